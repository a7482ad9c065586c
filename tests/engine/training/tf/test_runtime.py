"""What guards a run on real cards, as far as the CPU can show it."""

import threading
from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from gputui.engine.config import keys
from gputui.engine.devices.device import Device, cpus
from gputui.engine.doctor import tensorflow_probe
from gputui.engine.doctor.checks import Passed
from gputui.engine.errors import GputuiError
from gputui.engine.tasks.lm import models
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.optimizers import Optimizer


def summing(names, spoil):
    """Two towers whose traffic goes through `spoil`."""
    faulty = tf.distribute.ReductionToOneDevice(accumulation_fn=spoil)
    return tf.distribute.MirroredStrategy(names[:2], cross_device_ops=faulty)


def test_a_sum_that_counts_one_tower_twice_fails_the_run(device_names):
    with pytest.raises(GputuiError, match="known sum over the towers came out wrong"):
        runtime.checked(summing(device_names, lambda parts: parts[0] + parts[0]))


@pytest.mark.parametrize(("source", "target"), [(0, 2), (2, 0)])
@pytest.mark.parametrize("rank", [0, 2])
def test_a_bad_direct_copy_fails_the_run_though_the_sum_is_right(
    device_names, monkeypatch, source, target, rank
):
    copy_to = runtime._copy_to

    def losing_data(name, value):
        from_source = tf.is_tensor(value) and value.device.endswith(f"CPU:{source}")
        lost = from_source and name.endswith(f"CPU:{target}") and value.ndim == rank
        return copy_to(name, value * 0 if lost else value)

    monkeypatch.setattr(runtime, "_copy_to", losing_data)
    with pytest.raises(GputuiError, match="copy between towers 0 and 2 came out wrong.*one card"):
        runtime.mirror(device_names[:3])


def test_a_sum_that_hangs_fails_the_run_once_slower_hosts_have_had_their_time(
    device_names, monkeypatch
):
    entered, over = threading.Event(), threading.Event()

    def stuck(part):
        entered.set()
        over.wait()
        return part

    monkeypatch.setattr(runtime, "SUM_SECONDS", 0.02)
    monkeypatch.setattr(runtime, "check_copies", lambda _: None)  # it has the same time limit
    strategy = summing(device_names, lambda parts: tf.numpy_function(stuck, parts[:1], tf.float32))
    try:
        with pytest.raises(GputuiError, match="gave no answer in 0.05 s.*gputui doctor"):
            runtime.checked(strategy, wait=0.03)
        assert entered.wait(120)
    finally:
        over.set()


def test_the_doctors_operations_pass_and_a_wrong_answer_does_not(device_names):
    assert isinstance(list(tensorflow_probe.operations(device_names[1:2]))[-1], Passed)
    convolve = tf.nn.conv2d
    with (
        mock.patch.object(tf.nn, "conv2d", lambda *given: convolve(*given) + 1),
        pytest.raises(GputuiError, match="came out wrong"),
    ):
        list(tensorflow_probe.operations(device_names[1:2]))


def test_on_several_hosts_no_card_of_the_chief_is_blamed_for_anothers_memory():
    towers = [Device("gpu", 0, host=host) for host in ("first", "second")]
    with (
        pytest.raises(GputuiError, match="on first GPU 0, second GPU 0,"),
        runtime.memory_advice(towers, TrainingConfig()),
    ):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM on /task:1/device:GPU:0 by bfc")


@pytest.mark.parametrize(("compiled", "fused"), [(False, True), (True, False)])
def test_with_a_card_in_sight_cudnn_is_used_except_under_xla(compiled, fused):
    model = models.build(keys.build(LMConfig, {"model.name": "lstm", "train.compile": compiled}))
    state = [tf.zeros((2, *shape)) for shape in model.state_shapes]
    with mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", return_value=True):
        traced = tf.function(lambda x: model(x, state), autograph=False)
        graph = traced.get_concrete_function(tf.TensorSpec((2, 4), tf.int32)).graph
    assert (b"CudnnRNN" in graph.as_graph_def().SerializeToString()) == fused


def test_no_variable_is_int32_which_would_stay_on_the_host():
    config = keys.build(LMConfig, {"model.name": "gru", "model.dropout": 0.1})
    model = models.build(config)
    slots = Optimizer(config.optimizer, model.trainable_weights).slots
    variables = [*(variable.value for variable in model.variables), *slots.values()]
    assert {v.dtype.name for v in variables} == {"float32", "int64"}


@pytest.mark.parametrize(
    ("cores", "towers", "settings", "threads"),
    [
        (2, 2, {"model.name": "transformer"}, [1]),
        (2, 1, {"model.name": "transformer"}, []),
        (8, 2, {"model.name": "mlstm", "model.width": 192}, [4]),
        (1, 1, {"model.name": "mlstm", "model.width": 192}, [1]),
        (2, 2, {"train.compile": True}, []),
    ],
)
def test_operations_are_not_split_over_cores_that_have_other_work(
    monkeypatch, cores, towers, settings, threads
):
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores))
    asked = []
    monkeypatch.setattr(tf.config.threading, "set_intra_op_parallelism_threads", asked.append)
    runtime._set_threads(cpus(towers), keys.build(LMConfig, settings))
    assert asked == threads


@pytest.mark.parametrize(("share", "limits"), [(10 * 2**30, [[9216], [9216]]), (None, [])])
def test_a_share_limits_each_card_and_leaves_room_for_the_context(share, limits):
    """The cards are made up, in a context of TensorFlow's own that is never started."""
    unstarted = context.Context()
    cards = [context.PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(2)]
    unstarted._physical_devices = unstarted._visible_device_list = cards
    unstarted._memory_growth_map = dict.fromkeys(cards)
    with mock.patch.object(context, "context", lambda: unstarted):
        runtime._cards([Device("gpu", n, share=share) for n in range(2)])
    options = unstarted._compute_gpu_options()
    assert [list(card.memory_limit_mb) for card in options.experimental.virtual_devices] == limits
    assert options.allow_growth == (share is None)


def test_running_out_of_a_share_names_the_flag():
    with (
        pytest.raises(GputuiError, match=r"Resume with a --memory above its 4\.0 GiB"),
        runtime.memory_advice([Device("gpu", 0, share=2**32)], TrainingConfig()),
    ):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

"""Setting TensorFlow up on a run's devices. This can be done only once in a process."""

import contextlib
import os
from collections.abc import Iterator, Sequence

import tensorflow as tf

from gputui.engine.config.schema import Config, Train
from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError


def open_devices(devices: Sequence[Device], train: Train) -> list[str]:
    """TensorFlow's name for each tower's device."""
    if train.deterministic:
        tf.config.experimental.enable_op_determinism()
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if train.mode == "downpour" and "TF_NUM_INTEROP_THREADS" not in os.environ:
        # A learner that hangs keeps a thread, and the others and the master each need one.
        threads = max(len(os.sched_getaffinity(0)), len(devices) + 1)
        tf.config.threading.set_inter_op_parallelism_threads(threads)
    if devices[0].kind == "cpu":
        logical = [tf.config.LogicalDeviceConfiguration() for _ in devices]
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], logical
        )
        return [f"/CPU:{tower}" for tower in range(len(devices))]

    # The environment shows TensorFlow these cards alone, in the towers' order.
    cards = tf.config.list_physical_devices("GPU")
    if len(cards) < len(devices):
        raise GputuiError(
            f"TensorFlow can use {len(cards)} of the {len(devices)} GPUs given to it "
            f"({_labels(devices)}). Most often the CUDA libraries are missing: install gputui "
            "with its [gpu] extra. Or run on the CPU, with --cpu"
        )
    for card in cards:
        tf.config.experimental.set_memory_growth(card, True)
    return [f"/GPU:{tower}" for tower in range(len(devices))]


def mirror(names: Sequence[str]) -> tf.distribute.Strategy:
    """A strategy over these devices of this process."""
    # GPUs get the default, NCCL. CPU towers share memory, so a plain sum beats a ring.
    plain = None if "GPU" in names[0] else tf.distribute.ReductionToOneDevice()
    return checked(tf.distribute.MirroredStrategy(names, cross_device_ops=plain))


def checked(strategy: tf.distribute.Strategy) -> tf.distribute.Strategy:
    """The strategy, once a known sum has come out right on each of its devices."""

    @tf.function(autograph=False)
    def known_sum(ones: tf.Tensor) -> Sequence[tf.Tensor]:
        products = strategy.run(lambda: tf.matmul(ones, ones))
        (total,) = strategy.extended.batch_reduce_to("SUM", [(products, products)])
        totals: Sequence[tf.Tensor] = strategy.experimental_local_results(total)
        return totals

    expected = 8 * strategy.num_replicas_in_sync
    if any((total.numpy() != expected).any() for total in known_sum(tf.ones((8, 8)))):
        raise GputuiError(
            "a known sum over the towers came out wrong. IOMMU or ACS often breaks traffic "
            "between GPUs: try NCCL_P2P_DISABLE=1, and NCCL_DEBUG=INFO to see more"
        )
    return strategy


@contextlib.contextmanager
def memory_advice(devices: Sequence[Device], config: Config) -> Iterator[None]:
    """Turn running out of memory into a message that says what to change."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, tf.errors.InternalError, MemoryError) as error:
        if isinstance(error, tf.errors.InternalError) and "Dst tensor" not in str(error):
            raise
        named = [d for i, d in enumerate(devices) if f"device:{d.kind.upper()}:{i} " in str(error)]
        train = config.train
        rows = -(-train.batch_size // (len(devices) * train.accumulate))
        shape, smaller = f"{train.batch_size} × {train.seq_length}", " or train.seq_length"
        if config.data.bitext or config.data.source:
            tokens = f" or {train.batch_tokens} tokens" if train.batch_tokens else ""
            shape, smaller = f"up to {train.batch_size} pairs{tokens}", " or train.batch_tokens"
        elif config.frames.buffer == "shuffled":
            shape, smaller = f"{train.batch_size} frames", ""
        raise GputuiError(
            f"out of memory on {_labels(named or devices)}, with a batch of {shape} ({rows} rows "
            "a pass). Resume with a higher train.accumulate or more towers, which keep the "
            f"experiment the same, or with a lower train.batch_size{smaller}"
        ) from error


def _labels(devices: Sequence[Device]) -> str:
    return ", ".join(device.label for device in devices)

"""Sets TensorFlow up on a run's devices, which can be done only once in a process."""

import contextlib
import errno
import os
from collections.abc import Iterator, Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.devices import shares
from gputui.engine.devices.device import Device
from gputui.engine.devices.environment import NO_NCCL
from gputui.engine.devices.watchdog import CallTimeout, call_with_timeout
from gputui.engine.errors import GputuiError
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.memory_fit import out_of_memory_advice
from gputui.engine.training.tf import function_names, ordered_sum, program_cache

SUM_SECONDS = 120.0
"""The time limit of the test copies and sum, which hang if the cards cannot reach each other."""

_TEST_SIZE = 256
_COPY_SHAPES = ((), (1024, 1024))
"""A step's scalars and a layer's weights, which the driver may copy by different routes."""
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def open_devices(devices: Sequence[Device], config: TrainingConfig) -> list[str]:
    """Configures TensorFlow for these devices, and returns its name for each of them."""
    train = config.train
    if train.deterministic:
        tf.config.experimental.enable_op_determinism()
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if train.deterministic or devices[0].kind == "cpu":
        ordered_sum.keep_order()
    _set_threads(devices, config)
    names = _logical_cpus(len(devices)) if devices[0].kind == "cpu" else _cards(devices)
    if train.mode == "downpour" and len(names) > 1:
        # Learners use no NCCL, but they copy to and from the first device, as this sum does.
        copying = tf.distribute.ReductionToOneDevice()
        checked(tf.distribute.MirroredStrategy(names, cross_device_ops=copying))
    return names


def open_devices_for_run(devices: Sequence[Device], config: TrainingConfig) -> list[str]:
    """Does what `open_devices` does, and keeps compiled programs for the run's later starts."""
    function_names.make_stable()
    with program_cache.flags_set(devices, config):  # TensorFlow reads them as it lists devices
        return open_devices(devices, config)


def _set_threads(devices: Sequence[Device], config: TrainingConfig) -> None:
    """Sizes TensorFlow's thread pools, unless the user set its environment variables for them."""
    cores, threading = len(os.sched_getaffinity(0)), tf.config.threading
    if config.train.mode == "downpour" and "TF_NUM_INTEROP_THREADS" not in os.environ:
        # A learner that hangs keeps a thread, and the others and the master each need one.
        threading.set_inter_op_parallelism_threads(max(cores, len(devices) + 1))
    if devices[0].kind != "cpu" or config.train.compile or "TF_NUM_INTRAOP_THREADS" in os.environ:
        return
    # Operations gain more from running side by side than from being split, if there are enough.
    if len(devices) >= cores:
        threading.set_intra_op_parallelism_threads(1)
    elif config.has_small_operations:
        threading.set_intra_op_parallelism_threads(cores // 2)


def _logical_cpus(count: int) -> list[str]:
    logical = [tf.config.LogicalDeviceConfiguration() for _ in range(count)]
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    return [f"/CPU:{tower}" for tower in range(count)]


def _cards(devices: Sequence[Device]) -> list[str]:
    """Opens the GPUs. The environment makes only these visible, in the towers' order."""
    cards = tf.config.list_physical_devices("GPU")
    if len(cards) < len(devices):
        cause = "Most often the CUDA libraries are missing: install gputui with its [gpu] extra"
        if not tf.test.is_built_with_cuda():
            cause = "It is built without CUDA: install a build that has it"
        raise GputuiError(
            f"TensorFlow can use {len(cards)} of the {len(devices)} GPUs given to it "
            f"({_labels(devices)}). {cause}, and see `gputui doctor`. Or run on the CPU, with --cpu"
        )
    share = devices[0].share
    for card in cards:
        if share:  # TensorFlow takes a limit or growth, but not both
            mebibytes = shares.allocator_limit(share) // 2**20
            limited = tf.config.LogicalDeviceConfiguration(memory_limit=mebibytes)
            tf.config.set_logical_device_configuration(card, [limited])
        else:
            tf.config.experimental.set_memory_growth(card, True)
    return [f"/GPU:{tower}" for tower in range(len(devices))]


def mirror(names: Sequence[str]) -> tf.distribute.Strategy:
    """Builds a mirrored strategy over these local devices, and checks it with a known sum."""
    # GPUs get the default, NCCL. CPU towers share memory, so a plain sum beats a ring.
    nccl = "GPU" in names[0] and os.environ.get(NO_NCCL) != "1"
    plain = None if nccl else tf.distribute.ReductionToOneDevice()
    return checked(tf.distribute.MirroredStrategy(names, cross_device_ops=plain))


def checked(strategy: tf.distribute.Strategy, wait: float = 0.0) -> tf.distribute.Strategy:
    """Returns the strategy once copies and a known sum come out right, and in time, on its devices.

    `wait` is how many seconds later than this host another may start the sum.
    """
    local_names, towers = strategy.extended.worker_devices, strategy.num_replicas_in_sync

    def term() -> tf.Tensor:
        """Returns a different term on each tower, so that a repeated or missing one shows."""
        ones = tf.ones((_TEST_SIZE, _TEST_SIZE))
        tower = tf.distribute.get_replica_context().replica_id_in_sync_group
        return tf.matmul(ones, ones) * tf.cast(tower + 1, tf.float32)

    @tf.function(autograph=False)
    def known_sum() -> Sequence[tf.Tensor]:
        parts = strategy.run(term)
        (total,) = strategy.extended.batch_reduce_to("SUM", [(parts, parts)])
        totals: Sequence[tf.Tensor] = strategy.experimental_local_results(total)
        return totals

    def sum_is_right() -> bool:
        expected = _TEST_SIZE * towers * (towers + 1) // 2
        return all((total.numpy() == expected).all() for total in known_sum())

    # The driver may have a card's first kernels to compile, which is slow but no hang.
    for name in local_names:
        with tf.device(name):
            tf.matmul(tf.ones((_TEST_SIZE, _TEST_SIZE)), tf.ones((_TEST_SIZE, _TEST_SIZE))).numpy()
    check_copies(local_names)
    try:
        if call_with_timeout(SUM_SECONDS + wait, sum_is_right) if towers > 1 else sum_is_right():
            return strategy
        problem = "came out wrong"
    except CallTimeout as error:
        problem = f"gave {error}"
    advice = []
    if towers > len(local_names):
        advice.append("See that every host can reach every other's port")
    if "GPU" in local_names[0]:
        advice.append(
            "IOMMU or ACS often breaks traffic between GPUs: try NCCL_P2P_DISABLE=1 or "
            f"{NO_NCCL}=1, and NCCL_DEBUG=INFO to see more"
        )
    advice.append("`gputui doctor` tests the machine")
    raise GputuiError(". ".join([f"a known sum over the towers {problem}", *advice]))


def check_copies(names: Sequence[str]) -> None:
    """Raises GputuiError unless known numbers survive a copy to and from the first device.

    The first weights and each step's scalars take that route. It bypasses NCCL, so a right sum
    says nothing of it, and none of NCCL's settings can mend it.
    """
    for tower, name in enumerate(names[1:], start=1):
        try:
            if call_with_timeout(SUM_SECONDS, partial(_copies_are_right, names[0], name, tower)):
                continue
            problem = "came out wrong"
        except CallTimeout as error:
            problem = f"gave {error}"
        raise GputuiError(
            f"a direct copy between towers 0 and {tower} {problem}. IOMMU or ACS often breaks "
            "traffic between GPUs, and no setting of NCCL avoids these copies: have those turned "
            "off, or train on one card. `gputui doctor` tests the machine"
        )


def _copies_are_right(first: str, other: str, seed: int) -> bool:
    # The numbers differ each time, so that what an earlier copy left in memory cannot pass.
    random = np.random.default_rng(seed)
    for source, target in ((first, other), (other, first)):
        for shape in _COPY_SHAPES:
            numbers = random.random(shape, np.float32)
            if not np.array_equal(_copy_to(target, _copy_to(source, numbers)).numpy(), numbers):
                return False
    return True


def _copy_to(name: str, value: tf.Tensor | np.ndarray) -> tf.Tensor:
    with tf.device(name):
        return tf.identity(value)


@contextlib.contextmanager
def memory_advice(devices: Sequence[Device], config: TrainingConfig) -> Iterator[None]:
    """Turns running out of memory into a message that says what to change."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, tf.errors.InternalError, MemoryError) as error:
        if isinstance(error, tf.errors.InternalError) and "Dst tensor" not in str(error):
            raise
        if any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
            raise GputuiError(
                "the disk has no room for a compiled program: free some, or delete "
                f"{program_cache.folder()}, and resume"
            ) from error
        # Each host numbers its devices from 0, so with several hosts the number is ambiguous.
        local = enumerate(device for device in devices if not device.host)
        named = [d for i, d in local if f"device:{d.kind.upper()}:{i} " in str(error)]
        advice = out_of_memory_advice(config, len(devices), devices[0].share)
        raise GputuiError(f"out of memory on {_labels(named or devices)}, with {advice}") from error


def _labels(devices: Sequence[Device]) -> str:
    return ", ".join(device.label for device in devices)


def prepare_keras(config: TrainingConfig) -> None:
    """Seeds Keras and sets its precision, so that the next model depends on the config alone."""
    keras.utils.set_random_seed(config.seed)
    keras.config.set_dtype_policy(_POLICIES[config.train.precision])

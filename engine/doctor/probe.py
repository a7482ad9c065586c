"""`python -m gputui.engine.doctor.probe PROBE`: tries devices for `gputui doctor`."""

import ctypes
import os
import sys
from typing import NoReturn

import msgspec

from gputui.engine.doctor.checks import INSTALL, Failed, Passed, Probe, Stage, Stages, Word
from gputui.engine.errors import GputuiError
from gputui.engine.io.user_code import summary

LIBRARIES = (
    *("libcudart.so.12", "libcublas.so.12", "libcudnn.so.9", "libcufft.so.11", "libcusolver.so.11"),
    *("libcusparse.so.12", "libnccl.so.2", "libnvrtc.so.12", "libnvJitLink.so.12"),
)
_REINSTALL = "install gputui again, in a new environment"


def stages(probe: Probe) -> Stages:
    if probe.kind == "libraries":
        yield from _libraries()
    elif probe.kind == "k-means":
        yield Stage(probe.kind, "loading the kernels", _REINSTALL)
        from gputui.engine.doctor import kmeans_probe as kmeans

        yield from kmeans.stages(probe.devices[0])
    else:
        yield Stage(probe.kind, "loading TensorFlow", f"{_REINSTALL}; on x86 it needs AVX")
        from gputui.engine.training.tf.loader import load_tensorflow

        load_tensorflow()
        from gputui.engine.doctor import tensorflow_probe as training

        yield from training.stages(probe.devices)


def _libraries() -> Stages:
    """By the names and the search path that a worker has."""
    yield Stage("libraries", "loading CUDA's libraries", INSTALL)
    _load(*LIBRARIES)
    fix = "install all of NVIDIA's driver; a container needs the compute capability of its runtime"
    yield Stage("libraries", "loading the driver's own library", fix)
    _load("libcuda.so.1")
    yield Passed("CUDA 12, cuDNN 9, NCCL and NVRTC load")


def _load(*names: str) -> None:
    missing, faults = [], []
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError as error:
            if str(error).startswith(f"{name}: cannot open"):
                missing.append(name)
            else:
                faults.append(str(error))
    if missing or faults:
        raise GputuiError("; ".join([f"cannot find {', '.join(missing)}"] * bool(missing) + faults))


def main() -> NoReturn:
    words = os.dup(1)
    os.dup2(2, 1)  # NCCL, for one, talks on stdout

    def say(word: Word) -> None:
        os.write(words, msgspec.json.encode(word) + b"\n")

    try:
        for word in stages(msgspec.json.decode(sys.argv[1], type=Probe)):
            say(word)
    except GputuiError as error:
        say(Failed(str(error).partition(". ")[0]))  # advice may follow, but the stage has its own
    except Exception as error:
        say(Failed(summary(error)))
    os._exit(0)  # TensorFlow's own teardown is slow and can hang


if __name__ == "__main__":
    main()

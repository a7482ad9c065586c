"""Builds the environment of a child process that will load TensorFlow or CuPy."""

import importlib.util
import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from gputui.engine.devices import queue_folder
from gputui.engine.devices.device import Device
from gputui.engine.files import home

NO_NCCL = "GPUTUI_NO_NCCL"
"""Setting this variable to 1 makes a host's towers sum on their first card, without NCCL."""
OWNER = "GPUTUI_OWNER"
"""This has a new value in each process that gputui starts. It marks that process's descendants."""
TF_XLA_FLAGS = "TF_XLA_FLAGS"
CACHE_DIRECTORY_FLAG = "--tf_xla_persistent_cache_directory"


def cache_directory_flag(folder: Path) -> str:
    """Returns the entry of `TF_XLA_FLAGS` that keeps compiled programs in this folder."""
    escaped = re.sub(r'(["\\])', r"\\\1", str(folder))
    return f'{CACHE_DIRECTORY_FLAG}="{escaped}"'


def package_folders(name: str) -> list[Path]:
    """Returns where a top-level package is installed, without importing it."""
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or []]


def cuda_libraries() -> list[Path]:
    """Returns the library folders of the `gpu` extra, or none if it is not installed."""
    return sorted(folder for root in package_folders("nvidia") for folder in root.glob("*/lib"))


def environment(devices: Sequence[Device]) -> dict[str, str]:
    """Returns this process's environment, changed so that CUDA sees only `devices`."""
    # Cards are named by UUID, because CUDA's numbering need not match nvidia-smi's.
    uuids = [device.uuid for device in devices if device.kind == "gpu"]
    required = {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}
    required["GPUTUI_HOME"] = str(home())  # it may be relative, and the child changes directory
    if os.environ.get(queue_folder.VARIABLE):
        required[queue_folder.VARIABLE] = str(queue_folder.shared())
    required["PYTHONUNBUFFERED"] = "1"  # what a user's code prints must reach the log at once
    required[OWNER] = secrets.token_hex(8)
    return dict(os.environ) | tensorflow_variables(with_cuda=bool(uuids)) | required


def tensorflow_variables(*, with_cuda: bool) -> dict[str, str]:
    """Returns the variables that make Keras use the TensorFlow which is installed with gputui."""
    log_level = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1")
    variables = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": log_level}
    if with_cuda:
        # TensorFlow's own search path leaves out NVRTC and nvJitLink.
        folders = [*map(str, cuda_libraries()), *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
        variables["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    return variables

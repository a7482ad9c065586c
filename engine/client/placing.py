"""Choosing devices with the user's other runs in mind."""

import contextlib
import dataclasses
import fcntl
import socket
from collections.abc import Iterator

from gputui.engine import files
from gputui.engine.config.keys import Values
from gputui.engine.devices import choice
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.runs.folder import RunFolder


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """Held from choosing devices until their worker is there, so that no two runs choose alike."""
    files.home().mkdir(parents=True, exist_ok=True)
    with (files.home() / "placing.lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def as_set(request: choice.Request, values: Values) -> choice.Request:
    """`kmeans.backend = "cpu"` says what `--cpu` does."""
    on_cpu = values.get("kmeans.backend") == "cpu" and not request.gpus
    return dataclasses.replace(request, cpu=True) if on_cpu else request


def place(
    request: choice.Request,
    folder: RunFolder | None = None,
    *,
    held: bool = False,
    like: RunFolder | None = None,
) -> list[Device]:
    """Devices for a new run, or for the one in `folder`, which may have `held` its own so far.

    A new run may take the kind and the number of its towers from one that it is `like`.
    """
    taken: set[str] = set()
    for other in RunFolder.all():
        with contextlib.suppress(InputError, OSError):
            if not (folder and other.path.samefile(folder.path)) and other.locked:
                status = other.status()
                if status.live and status.host == socket.gethostname():
                    taken |= {device.uuid for device in other.devices()}
    model = folder or like
    return choice.choose(request, current=model.devices() if model else (), held=held, taken=taken)

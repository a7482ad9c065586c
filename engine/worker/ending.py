"""`end.command`. A worker that has ended becomes this program, and so holds nothing of its run."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from gputui.engine.config.schema import EndConfig
from gputui.engine.errors import describe_os_error
from gputui.engine.runs import launch, status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Note


def become(folder: RunFolder, end: EndConfig, visible: str | None) -> None:
    """Returns only if that fails. `visible` is the user's own CUDA_VISIBLE_DEVICES."""
    beat = status.read(folder.heartbeat)
    environment = dict(os.environ) | {
        "GPUTUI_RUN": folder.name,
        "GPUTUI_RUN_FOLDER": str(folder.path),
        "GPUTUI_STATE": beat.state,
        "GPUTUI_REASON": beat.reason,
        "GPUTUI_STEP": str(beat.step),
        "GPUTUI_BEST_LOSS": "" if beat.best_loss is None else repr(beat.best_loss),
    }
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    if visible is not None:
        environment["CUDA_VISIBLE_DEVICES"] = visible
    command = [*launch.python(__name__), str(folder.path), end.command, str(end.timeout)]
    try:
        os.execve(sys.executable, command, environment)
    except OSError as error:
        folder.tell([f"end.command could not start: {describe_os_error(error)}"])


def _fault(folder: RunFolder, command: str, timeout: float) -> str | None:
    try:
        shell = subprocess.Popen(
            command, shell=True, cwd=folder.path, stdin=subprocess.DEVNULL, start_new_session=True
        )
    except OSError as error:
        return f"could not start: {describe_os_error(error)}"
    try:
        code = shell.wait(timeout)
    except subprocess.TimeoutExpired:
        os.killpg(shell.pid, signal.SIGKILL)
        return f"was killed after {timeout:g} s, which is end.timeout"
    if code < 0:
        return f"was ended by signal {-code}"
    return f"failed with exit code {code}" if code else None


def main() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, launch.STOP_SIGNALS)  # a chief had them blocked
    path, command, timeout = sys.argv[1:]
    folder = RunFolder(Path(path))
    if not (fault := _fault(folder, command, float(timeout))):
        return
    text = f"end.command {fault}; its output is in {folder.log}"
    with contextlib.suppress(OSError):  # the run may have been removed
        if lock := folder.take_lock():
            with lock:
                folder.tell([text])
        else:
            folder.inbox.put(Note(text))


if __name__ == "__main__":
    main()

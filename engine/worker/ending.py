"""Runs the user's `end.command`: `python -m gputui.engine.worker.ending FOLDER COMMAND TIMEOUT`.

A worker that has ended execs into this program, which releases the run's lock and its devices.
"""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from gputui.engine.config.schema import EndConfig
from gputui.engine.errors import InputError, describe_os_error
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import PendingNotice
from gputui.engine.runs.status import Heartbeat


def exec_end_command(
    folder: RunFolder, end: EndConfig, heartbeat: Heartbeat, visible_devices: str | None
) -> None:
    """Replace the worker with this program. Returns only if that fails.

    `heartbeat` is the worker's last, which it may have failed to write down.
    `visible_devices` is the user's own CUDA_VISIBLE_DEVICES, which the command gets back.
    """
    environment = dict(os.environ) | {
        "GPUTUI_RUN": folder.name,
        "GPUTUI_RUN_FOLDER": str(folder.path),
        "GPUTUI_STATE": heartbeat.state,
        "GPUTUI_REASON": heartbeat.reason,
        "GPUTUI_STEP": str(heartbeat.step),
        "GPUTUI_BEST_LOSS": "" if heartbeat.best_loss is None else repr(heartbeat.best_loss),
    }
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    if visible_devices is not None:
        environment["CUDA_VISIBLE_DEVICES"] = visible_devices
    command = [*launch.python(__name__), str(folder.path), end.command, str(end.timeout)]
    try:
        with launch.stop_signals_blocked():  # exec drops the handlers, until `main` sets its own
            os.execve(sys.executable, command, environment)
    except OSError as error:
        folder.append_to_journal([f"end.command could not start: {describe_os_error(error)}"])


def _run_command(folder: RunFolder, command: str, timeout: float) -> str | None:
    """Run the command in a shell. Returns what went wrong, or None if it succeeded."""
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


def _creation_time(folder: RunFolder) -> float | None:
    try:
        return folder.status().created
    except InputError:
        return None


def main() -> None:
    # This process has the worker's pid, so a signal to stop a run that was just ending comes here.
    # Unlike an ignored or a blocked signal, a handled one is not inherited by the command.
    for number in launch.STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, launch.STOP_SIGNALS)
    path, command, timeout = sys.argv[1:]
    folder = RunFolder(Path(path))
    created = _creation_time(folder)
    problem = _run_command(folder, command, float(timeout))
    if not problem or _creation_time(folder) != created:  # another run may have its name by now
        return
    text = f"end.command {problem}; its output is in {folder.log}"
    with contextlib.suppress(OSError):  # the run may have been removed
        if lock := folder.take_lock():
            with lock:
                folder.append_to_journal([text])
        else:
            folder.inbox.put(PendingNotice(text))


if __name__ == "__main__":
    main()

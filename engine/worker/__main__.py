"""`python -m gputui.engine.worker FOLDER HANDOVER`, as `runs.launch` starts it."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.worker import ending
from gputui.engine.worker.control import Worker
from gputui.engine.worker.queued import Waiter


def main() -> None:
    folder = RunFolder(Path(sys.argv[1]))
    handover = msgspec.json.decode(sys.argv[2], type=launch.WorkerArgs)
    for descriptor in handover.descriptors:
        os.set_inheritable(descriptor, False)  # a child of ours must not keep the run alive
    sys.stdin.read()  # the starter's go-ahead

    if handover.claim.ticket:
        waiter = Waiter(folder, handover.claim)
        _on_signals(waiter.stop_soon)
        if devices := waiter.wait():
            launch.replace_worker(folder, devices, handover)
        return

    worker = Worker(folder, handover)
    (_await_signals if handover.member else _on_signals)(worker.stop_soon)
    code = worker.run()
    sys.stderr.flush()
    if worker.end.command:
        ending.become(folder, worker.end, handover.visible)
    os._exit(code)  # all is saved, and TensorFlow's own teardown is slow and can hang


def _on_signals(stop: Callable[[str], None]) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in launch.STOP_SIGNALS:
        signal.signal(number, lambda number, _: stop(signal.Signals(number).name))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, launch.STOP_SIGNALS)


def _await_signals(stop: Callable[[str], None]) -> None:
    """They stay blocked, since TensorFlow's cluster runtime takes SIGTERM for itself."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    launch.await_stop_signal(stop)


if __name__ == "__main__":
    main()

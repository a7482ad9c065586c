"""`python -m gputui.engine.worker FOLDER LOCK [--paused]`, as `runs.launch` starts it."""

import os
import signal
import sys
from pathlib import Path

from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.launch import STOP_SIGNALS
from gputui.engine.runs.lock import Lock
from gputui.engine.worker.control import Worker


def main() -> None:
    path, descriptor, *flags = sys.argv[1:]
    lock = Lock(int(descriptor))
    os.set_inheritable(lock.descriptor, False)  # a child of ours must not keep the run alive
    sys.stdin.read()  # the starter's go-ahead
    worker = Worker(RunFolder(Path(path)), lock, paused="--paused" in flags)

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: worker.stop_soon(signal.Signals(number).name))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    code = worker.run()
    sys.stderr.flush()
    os._exit(code)  # all is saved, and TensorFlow's own teardown is slow and can hang


if __name__ == "__main__":
    main()

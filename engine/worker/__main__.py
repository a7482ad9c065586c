"""The worker's entry point, `python -m gputui.engine.worker FOLDER ARGS`. See `runs.launch`."""

import os
import sys
from pathlib import Path

import msgspec

from gputui.engine.runs import launch, status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.worker import ending
from gputui.engine.worker.elastic_run import release_given_back
from gputui.engine.worker.lifecycle import Worker
from gputui.engine.worker.queued import QueuedWorker
from gputui.engine.worker.stop_flag import StopFlag


def main() -> None:
    folder = RunFolder(Path(sys.argv[1]))
    args = msgspec.json.decode(sys.argv[2], type=launch.WorkerArgs)
    for descriptor in args.descriptors:
        os.set_inheritable(descriptor, False)  # a child process must not keep the run locked
    os.register_at_fork(after_in_child=lambda: args.claim.release_except([]))
    sys.stdin.read()  # the launcher closes it after its last write to the heartbeat
    if not folder.is_held_by(args.lock):  # it is deleted or moved, and its name may be taken again
        return

    args.claim.refresh()
    stop = StopFlag()
    if args.claim.ticket or args.displaced:
        queued = QueuedWorker(folder, args, stop)
        stop.handle_signals()
        if devices := queued.wait_for_devices():
            args = msgspec.structs.replace(args, paused=queued.paused, displaced=None)
            launch.replace_worker(folder, devices, args)
        if args.displaced and folder.is_held_by(args.lock):  # it has run, and now it has ended
            heartbeat, end = status.read(folder.heartbeat), folder.spec().config.end
            if end.command:
                ending.exec_end_command(folder, end, heartbeat, args.visible_devices)
        return

    release_given_back(args)
    worker = Worker(folder, args, stop)
    if args.member:
        stop.watch_blocked_signals()
    else:
        stop.handle_signals()
    exit_code = worker.run()
    if worker.end_config.command and folder.is_held_by(args.lock):
        ending.exec_end_command(folder, worker.end_config, worker.heartbeat, args.visible_devices)
    os._exit(exit_code)  # everything is saved, and TensorFlow's own teardown is slow and can hang


if __name__ == "__main__":
    main()

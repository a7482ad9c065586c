"""`python crash_points.py FOLDER TASK`: real workers that die at each of their writes in turn.

Each worker is a fork of this process, which has the task's code loaded, so hundreds take
seconds. It prints what it finds after each death and recovery, as one JSON object a line.
"""

import asyncio
import gc
import hashlib
import itertools
import json
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from unittest import mock

import numpy as np

from gputui.engine import client, files, tasks
from gputui.engine.devices.claims import DeviceClaim
from gputui.engine.devices.device import cpus
from gputui.engine.events import Command
from gputui.engine.runs import journal, launch
from gputui.engine.runs.checkpoints import ROLLBACK_LABEL
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand, Rollback
from gputui.engine.worker.control import ControlLoop
from gputui.engine.worker.lifecycle import Worker
from gputui.engine.worker.stop_flag import StopFlag

SETTINGS = {"checkpoint.keep": 2, "tensorboard.enabled": False}
TASKS = {
    "toy": (
        "data.table",
        {"train.steps": 2, "train.batch_size": 8, "toy.all_arrays": True},
        {"train.steps": 4, "valid.every": 2, "optimizer.lr": 0.3},  # a rejection, and then a gain
    ),
    "kmeans": ("data.train", {"kmeans.k": 3, "kmeans.refine": False}, {"kmeans.max_iter": 3}),
}
"""For each task: the key of its data, its settings, and a limit that leads to pruning."""
_WRITES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link"}


def in_a_fork(work, fatal=None):
    """Whether the work got to its end. It is killed just before its write number `fatal`."""
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        assert status in (0, signal.SIGKILL), f"a fork ended with status {status}"
        return status == 0
    writes = itertools.count()

    def audit(event, arguments):
        writing = event in _WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        # The heartbeat's own thread would make the count depend on the clock.
        if writing and threading.current_thread().name != "heartbeat" and next(writes) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = lambda _: None  # only a power cut would tell
    sys.addaudithook(audit)
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def work(name, *commands):
    """One worker's life. The commands arrive once it has started."""
    folder = RunFolder.find(name)
    with folder.take_lock() as lock:
        folder.write_devices(cpus(1))
        for command in folder.inbox.pending():
            if not isinstance(command, Change):
                folder.inbox.remove(command)
        worker = Worker(folder, launch.WorkerArgs(lock.descriptor, DeviceClaim(), None), StopFlag())
        run_loop = ControlLoop.run

        def commanded(loop):
            for command in commands:
                folder.inbox.put(command)
            return run_loop(loop)

        with mock.patch.object(ControlLoop, "run", commanded):
            assert worker.run() == 0


def facts(name):
    folder = RunFolder.find(name)
    for path in folder.checkpoints.paths():
        folder.checkpoints.open(path).load()  # a death may leave no damaged checkpoint
    digests = {}
    for checkpoint_name in ("latest", "best"):
        checkpoint, snapshot = folder.checkpoints.load(checkpoint_name, sys.exit)
        content = b"".join(array.tobytes() for _, array in sorted(snapshot.arrays.items()))
        digests[checkpoint_name] = [checkpoint.step, hashlib.sha256(content).hexdigest()]
    return digests | {
        "task": folder.status().task,
        "state": folder.status().state,
        "answers": [e.id for e in journal.Reader(folder.journal) if isinstance(e, Command)],
        "minutes": folder.spec().config.checkpoint.minutes,
        "edits": folder.unapplied_edits(),
        "inbox": len(folder.inbox.pending()),
        "rollbacks": sum(
            kept.label.startswith(ROLLBACK_LABEL) and kept.manifest.best == kept.name
            for kept in folder.checkpoints.readable()
        ),
        "frozen": len({path.stat().st_ino for path in folder.path.glob("checkpoints/*/frozen.*")}),
        "rejected": any(c.manifest.kind == "rejected" for c in folder.checkpoints.readable()),
        "litter": [path.name for path in folder.path.parent.rglob("*.part")],
    }


def scenarios(task, points):
    """For each: what comes first, what is killed, and what a user then does about it."""

    data_key, task_settings, limit = TASKS[task]

    def make(more=None):
        settings = SETTINGS | task_settings | {data_key: points} | (more or {})
        asyncio.run(client.start(task, name="run", settings=settings))

    def make_to_prune():
        make({"checkpoint.every": 1} | limit)

    def finish():
        make()
        work("run")

    def begin():
        make()
        work("run", ControlCommand("stop", id="stop"))

    def change():
        return Change("set", {"checkpoint.minutes": 7.0}, id="change")

    def send_again_unless_delivered():
        folder = RunFolder.find("run")
        answers = [e.id for e in journal.Reader(folder.journal) if isinstance(e, Command)]
        delivered = folder.inbox.contains(change()) or "change" in answers
        work("run", *[] if delivered else [change()])

    def fork():
        asyncio.run(client.Run(RunFolder.find("parent")).fork("run"))

    def parent():
        finish()
        folder = RunFolder.find("run")
        folder.path.rename(folder.path.with_name("parent"))

    def unless_made(making):
        def recover():
            if "run" not in [folder.name for folder in RunFolder.all()]:
                making()
            work("run")

        return recover

    back = Rollback("step:0", id="back")

    def roll_back_again():
        folder = RunFolder.find("run")
        folder.inbox.remove(back)
        if "back" not in [e.id for e in journal.Reader(folder.journal) if isinstance(e, Command)]:
            asyncio.run(client.commands.roll_back(folder, back, None))
        work("run")

    return {
        "making": (lambda: None, make, unless_made(make)),
        "forking": (parent, fork, unless_made(fork)),
        "saving": (make_to_prune, lambda: work("run"), lambda: work("run")),
        "changing": (begin, lambda: work("run", change()), send_again_unless_delivered),
        "rolling back": (
            finish,
            lambda: work("run", back, ControlCommand("stop")),
            roll_back_again,
        ),
    }


def copy_keeping_links(source, target):
    (os.link if source.endswith("frozen.safetensors") else shutil.copy2)(source, target)


def main():
    base, task, chosen = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    points = np.random.default_rng(0).random((60, 2))
    np.save(base / "points.npy", points)
    tasks.get(task)
    if task == "kmeans":
        from gputui.engine.kmeans import KMeans

        KMeans(3).fit(points)
    gc.freeze()  # or each fork's collections would copy this process's memory
    launch.spawn = lambda *_, **__: None  # `work` is what starts a worker here
    files._ABANDONED_SECONDS = 0  # no two processes are alive at once here
    home, start = base / "home", base / "start"
    os.environ["GPUTUI_HOME"] = str(home)
    for name, (before, killed, recover) in scenarios(task, base / "points.npy").items():
        if chosen and name not in chosen:
            continue
        for path in (home, start):
            shutil.rmtree(path, ignore_errors=True)
        home.mkdir()
        in_a_fork(before)
        home.rename(start)
        for fatal in itertools.count():
            shutil.rmtree(home, ignore_errors=True)
            shutil.copytree(start, home, copy_function=copy_keeping_links)
            survived = in_a_fork(killed, fatal)
            in_a_fork(recover)
            print(json.dumps({"scenario": name, "survived": survived} | facts("run")), flush=True)
            if survived:
                break


if __name__ == "__main__":
    main()

"""The control loop, in this process, over a job that only counts."""

import itertools
import os

import numpy as np
import pytest

from gputui.engine.devices.claims import DeviceClaim
from gputui.engine.devices.device import cpus
from gputui.engine.events import Command
from gputui.engine.jobs import Job, Phase, Progress, Snapshot
from gputui.engine.runs import journal, launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import ControlCommand
from gputui.engine.tasks.lm.spec import LanguageModelSpec
from gputui.engine.worker import control
from gputui.engine.worker.lifecycle import Worker
from gputui.engine.worker.stop_flag import StopFlag
from support.specs import make_spec

STEPS = 10


class Counting(Job):
    progress = None

    def __init__(self, in_step_3):
        self._in_step_3, self._steps, self.progress = in_step_3, itertools.count(1), Progress()

    @property
    def finished(self):
        return "counted" if self.progress.step == STEPS else None

    def advance(self):
        yield Phase("counting")
        self.progress = Progress(step=next(self._steps))
        if self.progress.step == 3:
            self._in_step_3()

    def configure(self, spec, touched):
        return []

    def drain(self):
        return []

    def snapshot(self):
        return Snapshot({"weights/none": np.zeros(1)}, {})


@pytest.fixture
def work(home, corpus, monkeypatch):
    def work(in_step_3, check_seconds):
        monkeypatch.setattr(control, "_FULL_CHECK_SECONDS", check_seconds)
        with RunFolder.create("run", make_spec(corpus), exact=True) as (folder, lock):
            monkeypatch.setattr(
                LanguageModelSpec, "build_job", lambda *_: Counting(lambda: in_step_3(folder))
            )
            os.utime(folder.path / "inbox", ns=(1, 1))
            folder.write_devices(cpus(1))
            worker = Worker(
                folder, launch.WorkerArgs(lock.descriptor, DeviceClaim(), None), StopFlag()
            )
            try:
                return worker.run(), folder
            finally:
                worker._heartbeat.stop()

    return work


def answered_at(folder):
    return [event.step for event in journal.Reader(folder.journal) if isinstance(event, Command)]


def test_a_command_is_handled_after_the_step_in_which_it_arrived(work):
    _, folder = work(lambda folder: folder.inbox.put(ControlCommand("stop")), check_seconds=3600)
    assert answered_at(folder) == [3]


@pytest.mark.parametrize(("check_seconds", "step"), [(0, 3), (3600, STEPS)])
def test_a_command_that_keeps_the_inbox_mtime_is_found_by_a_full_check_or_at_the_end(
    work, check_seconds, step
):
    def within_one_tick(folder):
        folder.inbox.put(ControlCommand("stop"))
        os.utime(folder.path / "inbox", ns=(1, 1))

    assert answered_at(work(within_one_tick, check_seconds)[1]) == [step]


def test_the_commands_of_a_run_that_took_the_folders_name_are_left_alone(work, corpus):
    def replace(folder):
        folder.path.rename(folder.path.with_name("moved"))
        with RunFolder.create("run", make_spec(corpus), exact=True) as (other, _):
            other.inbox.put(ControlCommand("resume"))

    code, folder = work(replace, check_seconds=3600)
    assert code == 1 and len(folder.inbox.pending()) == 1

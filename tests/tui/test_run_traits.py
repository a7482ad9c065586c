"""Runs of tasks that the dashboard has no special code for, and of tasks that it does not know."""

import subprocess
import sys

import pytest

from gputui.engine import tasks
from gputui.engine.errors import InputError
from gputui.engine.tasks.traits import TaskTraits
from gputui.tui.cli import attach, status
from gputui.tui.cli.evaluate import describe_scores
from support.command import gputui


@pytest.fixture
def with_traits(record, monkeypatch):
    """Returns a run whose task has a title and the given traits."""

    def make(**fields):
        traits = TaskTraits(title="speech", **fields)
        monkeypatch.setattr(tasks, "traits_of", lambda name: traits)
        recording = record().three_rounds(rate=900.0)
        if not traits.known_end:
            recording.set_heartbeat(total_steps=None, epoch=None)
        return recording.run

    return make


@pytest.fixture
def unknown_run(record):
    recording = record("future").three_rounds()
    recording.set_heartbeat(task="speech")
    return recording.run


async def test_the_form_starts_a_new_task_and_its_run_fills_the_screen(home, toy, dashboard):
    async with dashboard(size=(100, 30)) as viewer:
        await viewer.press("n", "left", "down")
        await viewer.sees("[toy] table a file or a pattern")
        viewer.app.focused.value = str(toy.data)
        await viewer.press("enter")
        await viewer.sees("Data check")
        await viewer.press("enter")
        await viewer.sees("✓ done", "RunHeader")
        await viewer.sees("✓ 1", "Ledger")
        await viewer.sees("CPU 0", "TowerTable")
        await viewer.sees("done: ", "RunLog")


async def test_a_task_with_only_a_title_gets_the_general_screen(with_traits, dashboard):
    async with dashboard(with_traits(), (160, 48)) as viewer:
        await viewer.sees("round step train valid best lr", "Ledger")
        await viewer.sees("items/s", "TowerTable")
        await viewer.sees("started on", "RunLog")
        assert "●" in viewer.words("LossChart")
        await viewer.press("question_mark")
        await viewer.sees("set the learning rate")
        for words in ("nats", "tok/s", "sample", "prompt"):
            assert words not in viewer.words()


async def test_a_task_may_have_no_end_no_learning_rate_and_a_score(with_traits, dashboard):
    run = with_traits(known_end=False, has_learning_rate=False, headline_metric="wer")
    async with dashboard(run, (160, 48)) as viewer:
        await viewer.sees("● running step 300", "RunHeader")
        await viewer.sees("valid best wer ✓ 0", "Ledger")
        assert "ETA" not in viewer.words() and "inertia" not in viewer.words()
        assert "learning rate" not in viewer.words("KeyLine")
        await viewer.press("escape")
        await viewer.sees("best loss wer age", "RunTable")


async def test_a_run_of_an_unknown_task_is_listed_but_does_not_open(unknown_run, dashboard):
    async with dashboard() as viewer:
        await viewer.sees("future ● running")
        for key in ("enter", "c"):
            viewer.app.clear_notifications()
            await viewer.stops_seeing("unknown task")
            await viewer.press(key)
            await viewer.sees("unknown task 'speech'", "Toast")
            assert len(viewer.app.screen_stack) == 1


def test_the_command_line_lists_such_a_run_and_refuses_to_watch_it(unknown_run, monkeypatch):
    assert "future" in gputui("list").stdout
    monkeypatch.setattr(attach, "has_terminal", lambda: True)
    with pytest.raises(InputError, match="unknown task 'speech'"):
        status.watch("future")


async def test_a_task_that_cannot_be_loaded_is_reported_by_the_form(home, dashboard, monkeypatch):
    monkeypatch.setenv(tasks.EXTRA_TASKS, "no_such_module")
    async with dashboard() as viewer:
        await viewer.press("n")
        await viewer.sees("cannot load a task", "Toast")


def test_scores_of_an_unknown_kind_are_listed_by_name():
    assert describe_scores({"wer": 0.123456, "clips": 7, "cer": None}) == "wer 0.1235, clips 7"


def test_each_built_in_task_has_the_same_traits_with_or_without_its_spec():
    assert all(tasks.traits_of(task.name) is task.traits for task in tasks.every())


def test_the_first_frames_import_no_tasks_spec(record):
    record().three_rounds().set_heartbeat(task="lm")
    script = """
import asyncio, sys
from gputui.tui.app import Dashboard
from gputui.tui.cli import root

async def main():
    async with Dashboard().run_test() as pilot:
        while not pilot.app.screen.query("Ledger"):
            await pilot.press("enter")
    print(*sys.modules)

asyncio.run(main())
"""
    output = subprocess.check_output([sys.executable, "-Pc", script], text=True, timeout=120)
    assert "gputui.engine.tasks.lm.traits" in output.split()
    assert "gputui.engine.tasks.lm.spec" not in output.split()

"""How a script's figures become events: at which steps, how many, and each only once."""

import os

import pytest

from gputui.engine.devices.device import cpus
from gputui.engine.events import Decision, Logged, Notice, Step
from gputui.engine.runs.history import History
from gputui.engine.tasks.script.counter import StepCounter, Timeline
from gputui.engine.tasks.script.figure_events import FigureEvents
from gputui.engine.tasks.script.figures import FigureReporter, Rewind
from gputui.engine.tasks.script.messages import RankStep
from gputui.engine.tasks.script.readers.event_files import EventFileFinder
from gputui.engine.tasks.script.readers.tensorboard import TensorBoardReader
from gputui.engine.tasks.script.validations import Validation
from support.runs import events
from support.scripts import BARE_PYTHON, start


@pytest.fixture
def reporter(tmp_path):
    def make(step=0, may_go_back=True):
        finder = EventFileFinder(folder=tmp_path, agent_folder=tmp_path, reaper_pid=os.getpid())
        counter = StepCounter(step, may_go_back=may_go_back)
        return FigureReporter(counter, FigureEvents(cpus(2), 0.0), TensorBoardReader(finder))

    return make


def feed(figures, lines, step=None):
    figures.add_output(lines, step)
    return list(figures.take(step, flush=True, held=True))


def only(kind, news):
    return [one for one in news if isinstance(one, kind)]


def series(news, name):
    return [(one.step, one.metrics[name]) for one in only(Logged, news) if name in one.metrics]


def bar(done, loss):
    return f" 50%|██   | {done}/2 [00:00<00:00, 9.1it/s, loss={loss}]"


@pytest.mark.parametrize(
    ("lines", "steps"),
    [
        (["iter 0: loss 3.0", "iter 10: loss 2.0", "iter 20: loss 1.0"], [0, 10, 20]),
        (["loss 3.0", "val loss 3.0", "loss 3.0", "loss 1.0"], [1, 2, 3]),
        (["epoch 10 loss 3.0", "epoch 20 loss 2.0"], [10, 20]),
        ([f"epoch {e} batch {b} loss 1.0" for e in (0, 1) for b in (0, 1)], [0, 1, 2, 3]),
        (
            [f"Epoch [{e}/2], Step [{s}/25], Loss: 1.0" for e in (1, 2) for s in (10, 20)],
            [10, 20, 35, 45],
        ),
        (["Epoch 1/2", "3/3 - 0s - loss: 2.0", "Epoch 2/2", "3/3 - 0s - loss: 1.0"], [3, 6]),
        ([bar(1, 4), bar(2, 3), bar(2, 3), bar(0, 3), bar(1, 2)], [1, 2, 3]),
        (["step 50 loss 2.0", "Test: [90/99] Loss 1.5", "step 60 loss 1.0"], [50, 60]),
        (["step 50 loss 2.0", "episode 3 reward 1.5", "step 60 loss 1.0"], [50, 60]),
    ],
)
def test_with_no_agent_the_training_loss_makes_steps_that_never_go_back(reporter, lines, steps):
    assert [step.step for step in only(Step, feed(reporter(), lines))] == steps


def test_a_resumed_script_goes_back_only_by_a_number_that_counted_the_whole_run(reporter):
    lines = ["step 40 loss 2.0", "step 50 loss 1.0"]
    news = feed(reporter(70), lines)
    assert (news[0], [step.step for step in news[1:]]) == (Rewind(39), [40, 50])
    assert [step.step for step in feed(reporter(70, may_go_back=False), lines)] == [110, 120]
    assert [step.step for step in feed(reporter(30), lines)] == [40, 50]
    assert [step.step for step in feed(reporter(70), [bar(1, 4)])] == [71]


def test_a_loss_before_an_agents_first_step_is_no_step(reporter):
    figures = reporter()
    figures.add_output(["initial loss 4.0", "loss 4.0"], None)
    assert not list(figures.take(None, flush=False))
    assert series(feed(figures, [], step=0), "loss") == [(0, 4.0)]
    assert figures.counter.step == 0


def test_what_an_agent_gives_is_not_charted_or_validated_again_from_the_output(reporter):
    figures, news = reporter(), []
    figures.add_step(RankStep(step=1, seconds=1, loss=2.0, lr=0.1))
    for step in (5, 10):
        figures.add_output(["loss 2.0, lr 0.1, mfu 0.5", "{'eval_loss': '0.33'}"], step)
        news += figures.take(step, flush=False)
        figures.add_reported({"Eval/Loss": 0.333, "bleu": 9}, step, validation=True)
        news += feed(figures, [], step)
    assert series(news, "eval_loss") == [(5, 0.333), (10, 0.333)]
    assert series(news, "mfu") == [(5, 0.5), (10, 0.5)]
    assert not series(news, "loss") + series(news, "lr") + only(Step, news)
    assert only(Validation, news) == [(s, {"eval_loss": 0.333, "val_bleu": 9}) for s in (5, 10)]


def test_a_validation_over_several_lines_and_redraws_is_one(reporter):
    figures, news = reporter(), []
    running = [f"Validation:  50%|█ | {n}/9 [00:00<00:00, 9.1it/s, loss=0.{n}]" for n in (5, 4)]
    for step, lines in [(7, running), (7, ["val acc 0.9"]), (7, []), (8, running[1:]), (9, [])]:
        figures.add_output(lines, step)
        news += figures.take(step, flush=False)
    assert only(Validation, news) == [(7, {"validation_loss": 0.4, "val_acc": 0.9})]


def test_names_and_events_are_bounded(reporter):
    news = feed(reporter(), [*(f"class{n}_acc=0.5" for n in range(300)), "val_loss=0.5"])
    assert len({name for one in only(Logged, news) for name in one.metrics}) == 101
    assert series(news, "val_loss")
    assert ["only 100 figures" in notice.text for notice in only(Notice, news)] == [True]

    news = feed(reporter(), [f"step {n} loss {9 if n == 5500 else 1}" for n in range(6000)])
    *kept, merged = only(Step, news)
    assert [step.step for step in kept] == list(range(5000))
    assert (merged.step, merged.loss, merged.worst_loss, merged.worst_step) == (
        5999,
        1.008,
        9,
        5500,
    )


def test_the_pace_is_the_steps_between_arrivals():
    now = 0.0
    made = FigureEvents(cpus(2), 100.0, lambda: now)
    for step in (10, 30):
        made.add_loss(step, 1.0, 0.1)
        (event,) = made.take(flush=False)
        now += 2
    assert (event.rate, event.seconds, [tower.rate for tower in event.towers]) == (
        10,
        102,
        [10, 10],
    )


def test_a_late_figure_is_placed_by_its_time():
    timeline = Timeline(0)
    for second in range(1, 100):
        timeline.add(second, 10 * second)
    assert timeline.bounds(49.5, present=2000) == (480, 500)
    assert timeline.bounds(500, present=2000) == (990, 2000)


@pytest.mark.usefixtures("home")
async def test_a_shell_script_is_charted_and_its_curve_is_right_after_a_resume(tmp_path):
    source = """
    for i in $(seq ${1:-1} 6); do echo "step $i/8: loss $i.$# lr 0.1 val_loss 0.$i"; done
    test -n "$1"
    """
    run = await start(["sh", "-c", source, "sh"], tmp_path, {"script.resume_args": "4"})
    status = await run.wait()
    assert (status.state, status.step, status.total_steps, status.lr) == ("failed", 6, 8, 0.1)
    await run.resume()
    assert (await run.wait()).best_loss == 0.1
    history = History()
    for event in events(run):
        history.add(event)
    assert list(history.losses) == [1.0, 2.0, 3.0, 4.1, 5.1, 6.1]
    assert list(history.metrics["val_loss"].steps) == [1, 2, 3, 4, 5, 6]
    assert not events(run, Decision)


@pytest.mark.usefixtures("home")
async def test_a_script_that_only_writes_for_tensorboard_is_charted_to_its_end(tmp_path):
    source = """
import sys, time
sys.modules["tensorboard.compat.notf"] = sys.modules["tensorflow"] = None
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter
writer = EventFileWriter(sys.argv[1])
def add(tag, value, step):
    summary = {"value": [{"tag": tag, "simple_value": value}]}
    writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
for step in range(1, 1201):
    add("Loss/train", step, step)
    if step % 400 == 0:
        add("Loss/val", 0.5, step // 400)
writer.close()
"""
    (folder := tmp_path / "work").mkdir()
    run = await start([*BARE_PYTHON, "-c", source, str(tmp_path / "elsewhere")], folder)
    assert (await run.wait()).best_loss == 0.5
    assert [(one.step, one.loss) for one in events(run, Step)] == [(n, n) for n in range(1, 1201)]
    assert series(events(run), "loss_val") == [(400, 0.5), (800, 0.5), (1200, 0.5)]

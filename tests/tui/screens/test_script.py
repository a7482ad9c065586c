"""A script run on the dashboard, and in `gputui status` and `gputui list`."""

import shlex

from gputui.engine.events import Command, Logged
from support import scripts
from support.command import gputui
from support.waiting import DEADLINE

NO_AGENT = dict.fromkeys(("pause", "learning_rate", "rollback", "resume"), "it is not Python")


async def test_a_script_gains_panels_as_it_reports_and_refuses_what_it_lacks(record, dashboard):
    recording = record("train", ["CPU 0"]).script(controls=NO_AGENT)
    recording.print("reading [/data]\n")
    async with dashboard(recording.run) as viewer:
        await viewer.sees("reading [/data]", "LatestOutput")
        assert "output of python train.py --lr 3e-3" in viewer.words()
        assert "rollback, resume: it is not Python" in viewer.words("ControlsLine")
        assert not any(word in viewer.words() for word in ("n/a", "loss", "ranks", "p pause"))
        await viewer.press("p", "l")
        await viewer.sees("cannot pause: it is not Python", "Toast")
        await viewer.sees("cannot change the learning rate: it is not Python", "Toast")
        assert not recording.folder.inbox.pending()
        viewer.app.clear_notifications()
        await viewer.resize(40, 10)
        await viewer.sees("reading [/data]", "LatestOutput")
        await viewer.resize(80, 24)

        recording.write(*(Logged(step=step, metrics={"reward": step / 4}) for step in (1, 90)))
        await viewer.sees("latest 22.50", "MetricChart")
        assert "80" in viewer.words("MetricChart") and not viewer.words("LossChart")


async def test_a_training_script_shows_its_ranks_and_what_a_stop_would_lose(record, dashboard):
    recording = record("train", ["CPU 0"]).script().two_ranks()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("PyTorch × 2", "RunHeader")
        assert "25% step 300/1,200 ETA 3m 32s 4.25 steps/s" in viewer.words("RunHeader")
        assert "1 CPU 1 4.25" in viewer.words("TowerTable") and "rows" not in viewer.words()
        await viewer.press("s")
        await viewer.sees("This loses all 300 steps.")
        await viewer.press("n", "c", "enter")
        assert "batch" not in viewer.words()
        recording.write(Command(step=300, id="a", ok=True, reason="script.lr_scale = 0.5"))
        await viewer.sees("L rate")
        recording.set_heartbeat(state="paused", reason="the loss spiked three times")
        await viewer.sees("paused")
        await viewer.press("escape")
        await viewer.sees("the loss spiked three times", "RunHeader")


async def test_a_metric_is_chosen_from_a_list_and_kept_for_the_run(record, dashboard):
    recording = record("train", ["CPU 0"]).script().two_ranks()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("val_loss", "MetricChart")
        await viewer.press("M")
        await viewer.sees("▸ val_loss 1.757 grad_norm 0.829", "#frame")
        await viewer.press("down", "enter")
        await viewer.sees("grad_norm", "MetricChart")
    async with dashboard(recording.run) as viewer:
        await viewer.sees("grad_norm", "MetricChart")


async def test_the_form_starts_a_command_whose_failure_is_shown_everywhere(
    home, dashboard, tmp_path
):
    command = shlex.join([*scripts.BARE_PYTHON, "-c", "import os; print(*os.listdir()); exit(3)"])
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "a-file").touch()
    async with dashboard() as viewer:
        await viewer.press("n", "left")
        await viewer.sees("[script]")
        fields = viewer.app.screen.query("TaskFields").last().query("TextField")
        fields[0].value, fields[1].value = command, str(tmp_path / "work")
        await viewer.press("enter")
        await viewer.sees("enter start")
        await viewer.press("enter")
        await viewer.sees("exit code 3", "RunHeader", DEADLINE)
        await viewer.sees("a-file", "LatestOutput")
        await viewer.press("l")
        await viewer.sees("This sets script.lr_scale")
        await viewer.press(*"0.5", "enter")
        await viewer.sees("script.lr_scale = 0.5", "Toast")
        await viewer.press("escape")
        await viewer.sees("exit 3", "RunTable")
    name, *listed = gputui("list").stdout.splitlines()[1].split()
    assert listed[:5] == ["failed", "(exit", "3)", "python", "-s"]
    assert f"command {command} exit code 3" in " ".join(gputui("status", name).stdout.split())

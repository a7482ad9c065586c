"""What a run's screen shows, at 80 × 24 unless a test says otherwise."""

import re
import shutil
import time

import pytest

from gputui.engine.events import Command, Decision, Ended, Notice, Sample, Started
from gputui.tui import keys
from support.waiting import until

HOSTILE = "[/b] [$x] \x1b[2J \x9b"
SPELLED = r"[/b] [$x] \x1b[2J \x9b"
CARD = {"rate": 412e3, "busy": 0.96, "memory": 12 * 10**9, "memory_total": 80 * 2**30}


async def test_every_panel_fits_80_by_24(record, dashboard):
    recording = record("prose", ["GPU 0", "GPU 2"]).three_rounds(**CARD, temperature=61.0)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("3 1.814 1.764 1.733 0.0015", "Ledger")
        await viewer.sees("GPU 2", "TowerTable")
        header, chart, ledger, towers = map(
            viewer.words, ("RunHeader", "LossChart", "Ledger", "TowerTable")
        )
        assert "prose · mlstm · mirrored × 2 loss 1.657 lr 0.0015 ● running" in header
        assert "25% epoch 3/8 step 300/1,200 ETA 1m 12s" in header
        assert re.search("[\u2801-\u28ff]", chart)
        assert (chart.count("●"), chart.count("✗")) == (3 + 1, 1 + 1)  # and once in the legend
        assert "✓ 2 1.783 1.733 1.733 0.003 ✗ 3" in ledger
        assert "no gain: rolled back to round 2, rate halved" in ledger
        assert re.search("0 GPU 0 0–7 412k ▇+ 1.657 96% 11.2/80 GiB 61 °C", towers)
        assert re.search("1 GPU 2 8–15 412k ▇+ 1.667 96% 11.2/80 GiB 61 °C", towers)
        assert "the tower reads a row of bytes" in viewer.words("LatestSample")
        await viewer.sees("started on GPU 0, GPU 2", "RunLog")
        assert viewer.words("KeyLine") == (
            "p pause s stop c chart a ask e edit L logs esc runs ? help q leave"
        )


async def test_cpu_towers_show_the_workers_memory_and_no_made_up_readings(record, dashboard):
    async with dashboard(record().three_rounds(memory=800 * 2**20).run) as viewer:
        await viewer.sees("0 CPU 0 0–7 n/a 1.657 n/a", "TowerTable")
        assert "worker memory" in viewer.words("TowerTable")
        assert "800.0 MiB" in viewer.words("TowerTable")
        assert "temp" not in viewer.words("TowerTable")


async def test_values_from_other_devices_are_not_shown_after_a_move(record, dashboard):
    recording = record().three_rounds(**CARD)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("412k", "TowerTable")
        recording.set_heartbeat(state="starting", devices=("GPU 3",))
        await viewer.until(lambda: viewer.words("TowerTable") == "GPU 3")


async def test_one_tower_takes_one_line_until_there_are_more(record, dashboard):
    recording = record("prose", ["GPU 0"]).three_rounds(**CARD, temperature=61.0)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("412k", "TowerTable")
        assert len(viewer.text("TowerTable").splitlines()) == 1
        line = "GPU 0 412k tok/s ▇+ busy 96% mem 11.2/80 GiB 61 °C"
        assert re.fullmatch(line, viewer.words("TowerTable"))
        recording.set_heartbeat(devices=("GPU 0", "GPU 1"))
        await viewer.sees("1 GPU 1", "TowerTable")


async def test_the_footer_offers_what_applies_in_each_state(record, dashboard):
    recording = record().three_rounds()
    steering = "l learning rate t towers r reload"
    async with dashboard(recording.run, (160, 24)) as viewer:
        for state, offered in [
            ("paused", f"p resume s stop c chart a ask e edit L logs {steering}"),
            ("queued", f"s stop c chart a ask e edit L logs {steering}"),
            ("failed", f"L logs p resume c chart a ask e edit {steering}"),
            ("done", "c chart a ask e edit L logs"),
        ]:
            recording.set_heartbeat(state=state)
            await viewer.until(
                lambda offered=offered: viewer.words("KeyLine").startswith(f"{offered} esc runs"),
                offered,
            )


async def test_the_header_has_the_parameters_and_the_budget_if_they_are_recorded(record, dashboard):
    recording = record().three_rounds()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("ETA", "RunHeader")
        assert "params" not in viewer.words("RunHeader")
        recording.set_heartbeat(parameters=134_515_008)
        await viewer.sees("135M params ━", "RunHeader")
        recording.set_heartbeat(trained_parameters=4_884_480, total_steps=None, budget=600)
        await viewer.sees("4.88M/135M params budget 10m 00s", "RunHeader")


async def test_the_log_has_the_decisions_only_where_the_ledger_has_no_room(record, dashboard):
    async with dashboard(record().three_rounds().run) as viewer:
        await viewer.sees("started on", "RunLog")
        assert "round" not in viewer.words("RunLog")
        await viewer.resize(60, 24)
        await viewer.sees("✗ round 3, no gain", "RunLog")


async def test_many_towers_scroll_under_their_heading(record, dashboard):
    recording = record("many", [f"GPU {i}" for i in range(16)]).three_rounds(**CARD)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("GPU 0", "TowerTable")
        assert "GPU 15" not in viewer.words("TowerTable")
        await viewer.press("tab", "end")
        await viewer.sees("15 GPU 15 120–127", "TowerTable")
        assert "device rows" in viewer.words("TowerTable")
        assert "a row of bytes" in viewer.words("LatestSample")


async def test_a_starting_run_shows_its_phase_with_a_running_clock(record, dashboard):
    recording = record()
    recording.set_heartbeat(state="starting", phase="compiling", phase_since=time.time() - 65)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("◐ starting compiling 1m ", "RunHeader")
        await viewer.stops_seeing(viewer.words("RunHeader"), "RunHeader")
        recording.set_heartbeat(phase="validating", phase_done=0.4)
        await viewer.sees("40% validating", "RunHeader")


@pytest.mark.parametrize(("state", "shown"), [("failed", "✗ failed"), ("done", "✓ done")])
async def test_an_ended_run_says_why_and_marks_its_values_as_old(record, dashboard, state, shown):
    recording = record().three_rounds(**CARD)
    recording.set_heartbeat(state=state, reason="for this reason")
    async with dashboard(recording.run) as viewer:
        await viewer.sees("for this reason", "RunHeader")
        assert shown in viewer.words("RunHeader")
        assert "ETA" not in viewer.words("RunHeader")
        await viewer.sees("as of step 300", "TowerTable")
        await viewer.press("s")
        await viewer.sees(f"nothing to stop: prose is {state}", "Toast")


async def test_the_ledger_follows_its_newest_line_unless_one_is_selected(record, dashboard):
    recording = record()
    for round in range(30):
        recording.decide(round, 5 - round / 10)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("✓ 29", "Ledger")
        await viewer.press("home")
        await viewer.sees("✓ 0 n/a 5.000", "Ledger")
        recording.decide(30, 1.5)
        await viewer.until(lambda: viewer.app.screen._view.history.decisions[-1].round == 30)
        assert "✓ 0 n/a" in viewer.words("Ledger")
        await viewer.press("down", "j", "enter")
        await viewer.sees("Round 2 ")
        await viewer.sees("no longer kept")
        await viewer.press("b", "f", "a")
        assert "no longer kept" in viewer.words()
        await viewer.press("escape", "pagedown")
        await viewer.stops_seeing("✓ 1 ", "Ledger")
        await viewer.press("end")
        recording.decide(31, 1.4)
        await viewer.sees("✓ 31", "Ledger")


async def test_c_charts_and_w_tells_what_happened_since_the_last_visit(record, dashboard):
    recording = record().three_rounds()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("✗ 3", "Ledger")
        await viewer.press("c")
        await viewer.sees("s smooth")
    recording.decide(4, 1.7)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("1 round accepted, none rejected; best loss 1.700 w shows more", "Toast")
        await viewer.press("w")
        await viewer.sees("round 4 accepted, valid 1.700", "WrappedText")


async def test_a_keeps_the_question_and_says_why_there_is_no_answer(record, dashboard):
    async with dashboard(record().run) as viewer:
        await viewer.sees("running", "RunHeader")
        await viewer.press("a", *"[/b]", "enter", "escape", "a")
        await viewer.sees("[/b] the run has no checkpoint yet", "WrappedText")


async def test_scoring_on_new_data_is_explained_and_not_counted_as_a_round(record, dashboard):
    recording = record().three_rounds()
    figures = {"valid_loss": 2.5, "best_loss": 2.5, "lr": 1e-3}
    recording.write(Decision(step=300, round=3, accepted=True, reason="re-scored", **figures))
    async with dashboard(recording.run) as viewer:
        await viewer.sees("✓ n/a 2.500 2.500 0.001 re-scored", "Ledger")
        assert "2 accepted, 1 rejected" in viewer.words("Ledger")


async def test_the_log_shows_every_kind_of_event_and_scrolls(record, dashboard):
    recording = record()
    recording.write(
        Started(format=1, step=0, devices=["CPU 0"]),
        Notice(text="mapped in place"),
        Command(id="a", ok=True, step=7, reason="paused"),
        Command(id="b", ok=False, step=7, reason="no"),
        Started(format=1, step=5, devices=["GPU 1"]),
        Ended(state="stopped", reason="on request"),
    )
    async with dashboard(recording.run) as viewer:
        await viewer.sees("stopped: on request", "RunLog")
        assert "resumed at step 5 on GPU 1" in viewer.words("RunLog")
        assert "refused: no" in viewer.words("RunLog")
        await viewer.press("shift+tab", "pageup")
        await viewer.sees("started on CPU 0", "RunLog")
        assert "mapped in place" in viewer.words("RunLog")
        assert "step 7: paused" in viewer.words("RunLog")


async def test_what_a_restart_abandoned_leaves_the_screen(record, dashboard):
    recording = record().three_rounds()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("✗ 3", "Ledger")
        recording.write(Started(format=1, step=200))
        await viewer.stops_seeing("✗", "Ledger")
        await viewer.stops_seeing("✗", "LossChart")
        await viewer.sees("no sample yet")


async def test_markup_and_escapes_show_as_text_everywhere(record, dashboard):
    recording = record("run[b]x[$y]")
    recording.decide(1, None, reason=HOSTILE)
    recording.write(Sample(step=1, text=HOSTILE), Notice(text=HOSTILE))
    recording.set_heartbeat(state="paused", reason=HOSTILE, model="[i]")
    async with dashboard(recording.run) as viewer:
        for part in ("RunHeader", "Ledger", "LatestSample", "RunLog"):
            await viewer.sees(SPELLED, part)
        assert "run[b]x[$y] · [i]" in viewer.words("RunHeader")
        await viewer.press("s")
        await viewer.sees("Stop run[b]x[$y]?")
        await viewer.press("n", "escape")
        await viewer.sees("run[b]x[$y] ‖ paused [i]", "RunTable")


async def test_a_refusal_that_quotes_a_hostile_file_name_shows_as_text(record, dashboard):
    recording = record()
    recording.folder.config.write_text('[data]\ntrain = "/[/b]\\u001b[2J"\n')
    async with dashboard(recording.run, (160, 48)) as viewer:
        await viewer.press("r")
        await viewer.sees(r"[/b]\x1b[2J", "Toast")


async def test_panels_compact_in_stages_and_come_back(record, dashboard):
    async with dashboard(record().three_rounds(**CARD).run, (160, 48)) as viewer:
        await viewer.sees("round step train valid best lr", "Ledger")
        await viewer.sees("q leave (the run goes on)")
        await viewer.sees("CPU 1", "TowerTable")
        roomy = viewer.text()
        for size, kept, dropped in [
            ((80, 24), "round train valid", "round step"),
            ((50, 24), "CPU 1", "decisions"),
            ((80, 14), "CPU 1", "sample"),
            ((40, 9), "? help q leave", "towers"),
        ]:
            await viewer.resize(*size)
            await viewer.stops_seeing(dropped)
            await viewer.sees(kept)
        for size in [(12, 6), (3, 3), (1, 1), (200, 2), (160, 48)]:
            await viewer.resize(*size)
        await viewer.until(lambda: viewer.text() == roomy, "the first picture")


async def test_only_what_changed_is_repainted(record, dashboard, monkeypatch):
    recording = record().three_rounds(**CARD)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("ETA 1m 12s")
        painted = []

        def display(screen, update):
            if update is not None:
                painted.append(update.render_segments(viewer.app.console))

        monkeypatch.setattr(viewer.app, "_display", display)
        # The first change may share its frame with the last of the start-up.
        for step, loss in [(305, 1.651), (310, 1.652), (315, 1.653)]:
            painted.clear()
            recording.step(step, loss, **CARD)
            await until(lambda loss=loss: str(loss) in "".join(painted), "a repaint")
    assert not re.search(r"ETA|\(nats|device|decisions|1.733|the tower reads", "".join(painted))


async def test_a_run_removed_while_watched_is_reported(record, dashboard):
    recording = record().three_rounds()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("running")
        shutil.rmtree(recording.folder.path.rename(recording.folder.path.with_name(".gone")))
        await viewer.sees("✗ gone the run has been removed", "RunHeader")
        await viewer.press("p")
        await viewer.sees("cannot read the run", "Toast")
        await viewer.press("escape")
        await viewer.sees("No runs yet")


async def test_help_describes_every_key_of_the_screen(record, dashboard):
    async with dashboard(record().run, size=(80, 40)) as viewer:
        await viewer.press("question_mark")
        await viewer.sees("l set the learning rate")
        for key in (*keys.ON_RUN, *keys.MOVES, keys.INTERRUPT):
            assert key.tooltip in viewer.words()
        await viewer.press("escape")
        await viewer.stops_seeing("set the learning rate")
        await viewer.sees("decisions")


@pytest.mark.parametrize("presses", [["q"], ["ctrl+c"], ["l", "ctrl+c"], ["escape", "q"]])
async def test_leaving_sends_the_run_nothing(record, dashboard, presses):
    recording = record()
    async with dashboard(recording.run) as viewer:
        await viewer.press(*presses)
        await until(lambda: viewer.app.return_code == 0, "the app to exit")
    assert not recording.folder.inbox.pending()


async def test_keys_are_answered_while_a_command_waits(record, dashboard):
    recording = record()
    async with dashboard(recording.run) as viewer:
        await viewer.press("p")
        await viewer.sees("pausing… ● running", "RunHeader")
        (command,) = await until(recording.folder.inbox.pending, "the command")
        await viewer.press("escape")
        await viewer.sees("enter open")
        recording.write(Command(id=command.id, ok=True, step=7, reason="paused"))
        await viewer.sees("step 7: paused", "Toast")

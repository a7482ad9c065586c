"""The guard's actions on the dashboard, where they are never taken for rounds."""

from gputui.engine.events import Decision, Notice

REASON = "loss 9.1 at step 248: rolled back to step 200"


def roll_back(recording, step):
    nothing = {"valid_loss": None, "best_loss": None, "accepted": False}
    recording.write(Decision(step=step, lr=3e-3, reason=REASON, metric="guard", **nothing))


async def test_a_rollback_has_a_row_of_its_own_among_the_rounds(record, dashboard):
    recording = record().three_rounds()
    roll_back(recording, 300)
    recording.write(Notice(text="guard: loss 8 at step 300"))
    async with dashboard(recording.run, (160, 48)) as viewer:
        await viewer.sees(f"rate halved G guard at step 300 {REASON}", "Ledger")
        ledger = viewer.words("Ledger")
        assert "train valid best lr" in ledger and "2 accepted, 1 rejected, 1 G" in ledger
        assert "guard: loss 8" in viewer.words("RunLog") and REASON not in viewer.words("RunLog")
        assert "✗ rejected G guard" in viewer.words("LossChart")
        await viewer.press("enter")
        await viewer.sees(f"G {REASON} step 300 lr 0.003", "#frame")
        assert "fork" not in viewer.words("#frame") and "Round" not in viewer.words("#frame")
        await viewer.press("escape", "w")
        await viewer.sees("best loss 1.733 the guard: 1 rollback, 1 warning", "#frame")
        await viewer.press("escape", "c")
        await viewer.sees("✗ round 3 1.764")
        assert "G guard" in viewer.words()


async def test_a_script_gets_a_ledger_with_its_first_decision_and_no_action_on_it(
    record, dashboard
):
    recording = record().script().two_ranks()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("val_loss")
        assert not viewer.words("Ledger")
        roll_back(recording, 250)
        await viewer.sees(f"G guard at step 250 {REASON}", "Ledger")
        assert "G" in viewer.text("LossChart").splitlines()[1]
        recording.decide(3, 1.7)
        await viewer.sees("✓ 3", "Ledger")
        await viewer.press("enter")
        await viewer.sees("keeps its own checkpoints", "#frame")
        assert "fork" not in viewer.words("#frame")

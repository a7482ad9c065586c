"""What the screen of a token model's run shows, at 80 × 24 unless a test says otherwise."""

from gputui.engine.events import Sample, Started
from gputui.tui.charts import metrics
from gputui.tui.charts.charted_run import ChartedRun

PANEL = "LatestAnswers"


async def test_a_long_answer_hides_no_other_prompt_at_80_by_24(record, dashboard):
    async with dashboard(record().three_tuned_rounds().run) as viewer:
        await viewer.sees("Translate: the red cat A red cat", PANEL)
        await viewer.sees("Translate: good night Sleep well! buenas noches", PANEL)
        assert "bits/byte 0.400" in viewer.words("RunHeader")
        assert "valid bits/B" in viewer.words("Ledger")


async def test_a_named_sets_loss_stands_beside_where_the_base_started(record, dashboard):
    async with dashboard(record().three_tuned_rounds().run, (160, 48)) as viewer:
        await viewer.sees("2.000 → 2.300 (+15.0%)", "MetricChart")
        await viewer.sees("news loss", "MetricChart")
        await viewer.sees("✓ 3 300 1.050 1.000 1.000 0.400 2.300", "Ledger")
        await viewer.sees("base tuned reference", PANEL)


async def test_answers_stay_text(record, dashboard):
    recording = record().three_tuned_rounds()
    recording.answer(("[/x] \x1b[2J", "", None, "[b]\x07[/]"))
    async with dashboard(recording.run, (120, 40)) as viewer:
        await viewer.sees(r"[/x] \x1b[2J (asked at the next start) [b]\x07[/]", PANEL)


async def test_a_model_with_no_base_shows_a_plain_sample(record, dashboard):
    recording = record()
    recording.set_heartbeat(task="tokens")
    recording.write(Started(format=1, step=0), Sample(step=1, text="once upon a time"))
    async with dashboard(recording.run) as viewer:
        await viewer.sees("once upon a time", PANEL)


async def test_byte_and_token_models_compare_in_bits_a_byte(record):
    runs = [record("bytes").three_rounds().run, record("tokens").three_tuned_rounds().run]
    charted = [ChartedRun(run, view=await anext(run.watch())) for run in runs]
    (bits,) = (m for m in metrics.available(c.view for c in charted) if m.name == "bits/byte")
    assert [round(run.rounds(bits)[-1][1], 3) for run in charted] == [2.545, 0.4]
    trained = [run.curves(bits, "step", False)["train"].means[-1] for run in charted]
    assert [round(value, 2) for value in trained] == [2.39, 0.37]

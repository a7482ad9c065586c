"""Metrics other than the loss: a classifier's, a user's model's and those that hooks log."""

from gputui.engine.events import Logged, Started, Step


def measure(recording, step, **metrics):
    recording.write(Step(step=step, loss=1.0, lr=1e-3, rate=None, towers=[], metrics=metrics))


async def test_a_frames_run_shows_accuracy_beside_the_loss(record, dashboard):
    recording = record("digits")
    recording.set_heartbeat(task="frames", model="mlp", step=200, total_steps=400)
    for step in range(10, 201, 10):
        measure(recording, step, accuracy=step / 210)
    recording.decide_with_scores(2, 0.1, None, scores={"accuracy": 0.9778})
    async with dashboard(recording.run) as viewer:
        await viewer.sees("round valid acc lr ✓ 2 0.100 97.8% 0.003", "Ledger")
        await viewer.sees("highest 97.8%", "MetricChart")
        assert "accuracy" in viewer.words("MetricChart") and "●" in viewer.words("MetricChart")
        assert "accuracy 97.8%" in viewer.words("RunHeader")
        assert "rows/s" in viewer.words("TowerTable") and "()" not in viewer.words("LossChart")


async def test_a_chart_appears_with_the_first_metric_and_a_key_goes_through_them(record, dashboard):
    recording = record().three_rounds()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("✓ 1", "Ledger")
        await viewer.until(lambda: not viewer.words("MetricChart"), "the idle chart to go")
        for step in (301, 302):
            measure(recording, step, **{"top 5": step / 1000})
            recording.write(Logged(step=step, metrics={"drift": -1234.5 * step, "void": None}))
        await viewer.sees("top 5", "MetricChart")
        await viewer.press("m")
        await viewer.sees("drift", "MetricChart")
        await viewer.sees("latest -372,819", "MetricChart")

        recording.write(Started(format=1, step=301))
        await viewer.sees("latest -371,584", "MetricChart")
        await viewer.press("m")
        await viewer.sees("no score yet", "MetricChart")

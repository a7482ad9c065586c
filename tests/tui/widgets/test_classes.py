"""The panel of results by class."""

from gputui.engine.target_reports import ClassScore, TargetReport


def report(names, class_count):
    return TargetReport(
        metric="accuracy",
        score=0.82,
        guess="'no'",
        guess_score=0.925,
        classes=[ClassScore(name, 185, 0.958, None) for name in names],
        class_count=class_count,
        confusion=[[183 if i == j else 2 for j in names] for i in names],
    )


async def test_the_best_rounds_classes_and_the_guess_fit_a_small_screen(record, dashboard):
    recording = record()
    recording.set_heartbeat(task="frames")
    recording.decide_with_scores(1, 0.5, None, targets=[report(["no", "[/x]\x1b"], 2)])
    many = [report([f"a class with a long name {i}" for i in range(12)], 1000)]
    recording.decide_with_scores(2, 0.6, None, accepted=False, best_loss=0.5, targets=many)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("✗ accuracy 82.0%, always guessing 'no' 92.5%", "ClassResults")
        await viewer.sees(r"2 [/x]\x1b 185 95.8% n/a 2 183", "ClassResults")
        recording.decide_with_scores(3, 0.4, None, targets=many)
        await viewer.sees("the 12 most confused of 1,000", "ClassResults")

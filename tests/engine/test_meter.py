import numpy as np

from gputui.engine.devices.device import cpus
from gputui.engine.meter import Meter, StepResult


def measured(loss, seconds=1.0, **flags):
    tokens = np.array([30.0, 10.0])
    compute = np.array([0.9, 0.5]) * seconds
    return StepResult([range(3), range(3, 4)], tokens * loss, tokens, compute, seconds, **flags)


def test_a_report_has_the_mean_the_worst_step_and_each_towers_own_figures():
    now = [0.0]
    meter = Meter(cpus(2), lambda: now[0])
    meter.add(1, measured(1.0, seconds=50, warm_up=True))
    meter.add(2, measured(7.0))
    meter.add(3, measured(1.0))
    assert not meter.due
    now[0] = 0.3
    assert meter.due

    report = meter.report()
    assert (report.step, report.loss, report.worst_step, report.worst_loss) == (3, 3.0, 2, 7.0)
    assert report.rate == 40
    assert [(t.rate, t.busy, t.rows) for t in report.towers] == [
        (30, 0.9, (0, 3)),
        (10, 0.5, (3, 4)),
    ]
    assert meter.report() is None

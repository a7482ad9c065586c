from types import SimpleNamespace

import pytest

from gputui.engine.worker import poll_timer


@pytest.mark.parametrize(
    ("cost", "position", "rest"), [(0.001, 1, 0.5), (0.1, 1, 2), (0.01, 100, 5), (60, 1, 10)]
)
def test_dear_polls_are_rarer_but_a_ticket_never_goes_stale(monkeypatch, cost, position, rest):
    now = 0.0
    clocks = SimpleNamespace(monotonic=lambda: now, thread_time=lambda: now)
    monkeypatch.setattr(poll_timer, "time", clocks)
    timer = poll_timer.PollTimer()
    assert timer.is_due
    with timer.polling():
        now, timer.position = cost, position
    now += rest - 0.01
    assert not timer.is_due
    now += 0.02
    assert timer.is_due

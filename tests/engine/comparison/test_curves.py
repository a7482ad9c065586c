import math

import numpy as np

from gputui.engine.comparison.curves import end_range


def curves(*values):
    return [(100 * np.arange(len(one)), np.array(one, float)) for one in values]


def test_the_scale_leaves_out_the_start_and_a_run_that_diverged():
    learning = [5.5, 3.0, 2.0, 1.8, 1.7], [5.5, 2.5, 1.9, 1.7, 1.6]
    assert end_range(curves(*learning), maximise=False) == (1.6, 2.0)
    assert end_range(curves(*learning, [5.5, 90, math.nan]), maximise=False) == (1.6, 2.0)


def test_the_scale_keeps_a_run_that_stopped_early_unless_it_is_far_from_many_others():
    close = [[5.5, 1.7, 1.6 + i / 100] for i in range(5)]
    assert end_range(curves(close[0], [5.5, 3.3]), maximise=False) == (1.6, 3.3)
    assert end_range(curves(*close, [5.5, 3.3]), maximise=False) == (1.6, 1.7)


def test_a_rising_score_is_scaled_to_its_top():
    assert end_range(curves([0.1, 0.8, 0.9], [0.1, 0.7, 0.95]), maximise=True) == (0.7, 0.95)


def test_there_is_no_scale_before_training_has_shown_anything():
    assert end_range(curves([5.5], [5.4], [], [math.nan]), maximise=False) is None

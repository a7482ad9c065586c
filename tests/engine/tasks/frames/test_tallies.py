"""Results by class, and against a constant guess, on cases small enough to work by hand."""

import msgspec
import numpy as np
import pytest

from gputui.engine.target_reports import shortfall
from gputui.engine.tasks.frames.tallies import BinaryTally, ClassTally, LabelTally, RegressionTally


def test_a_mask_counts_each_position_but_the_ignored_ones():
    tally = ClassTally(["sky", "road", "car"], ignored=-1)
    tally.add(np.array([[[0, 0], [1, -1]]]), np.array([[[0, 1], [1, 2]]]))
    tally.add(np.array([[[0, 0], [0, 2]]]), np.array([[[0, 0], [1, 0]]]))
    report = tally.report("", tally.best_guess(), 12)
    assert report.confusion == [[3, 2, 0], [0, 1, 0], [1, 0, 0]]
    assert [(c.precision, c.recall) for c in report.classes] == [(0.75, 0.6), (1 / 3, 1), (None, 0)]
    expected = "no better than guessing: accuracy 57.1%, always guessing 'sky' 71.4%"
    assert shortfall([report]) == expected


def test_a_model_that_only_ranks_a_rare_class_well_is_told_of_a_threshold():
    tally = BinaryTally(["no", "yes"])
    tally.add(np.array([0, 0, 0, 0]), np.array([0.001, 0.002, 0.11, 0.3]))
    tally.add(np.array([1, 1]), np.array([0.2, 0.4]))
    assert shortfall([tally.report("", tally.best_guess(), 12)]) == (
        "no better than guessing: accuracy 66.7%, always guessing 'no' 66.7%; "
        "yet AUC 0.88: try a threshold of 0.11 for 'yes'"
    )


def test_a_thousand_classes_are_cut_to_the_most_confused():
    tally, labels = ClassTally([f"class {i}" for i in range(1000)]), np.arange(1000)
    tally.add(labels, np.roll(labels, 1))
    tally.add(np.array([700, 700]), np.array([30, 30]))
    short = tally.report("", None, 12)
    assert {"class 30", "class 700"} <= {one.name for one in short.classes}
    assert (short.class_count, max(map(max, short.confusion))) == (1000, 2)
    assert len(msgspec.json.encode(short)) < 1500
    two = tally.report("", None, 1000).shortened(2)
    assert ([c.name for c in two.classes], two.confusion) == (
        ["class 30", "class 700"],
        [[0, 0], [2, 0]],
    )


def test_each_label_of_a_multi_label_target_has_its_own_results():
    tally = LabelTally(["a", "b"])
    tally.add(np.array([[1, 0], [1, 1], [1, 0]]), np.array([[0.9, 0.6], [0.2, 0.7], [0.8, 0.1]]))
    report = tally.report("", tally.best_guess(), 12)
    assert [(c.precision, c.recall) for c in report.classes] == [(1, 2 / 3), (0.5, 1)]
    assert (report.score, report.guess_score, report.confusion) == (4 / 6, 5 / 6, [])


def test_a_regression_is_compared_with_the_training_mean_however_large():
    tally, labels = RegressionTally(), 1e9 + np.array([[1.0], [3.0]])
    tally.add(labels, labels + 0.5)
    report = tally.report("", np.array([1e9]), 12)
    assert (report.score, report.guess_score) == pytest.approx((0.5, 5**0.5))
    assert not shortfall([report])

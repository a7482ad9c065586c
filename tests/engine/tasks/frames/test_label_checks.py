import numpy as np
import pytest

from gputui.engine.config import keys
from gputui.engine.io.report import DataReport
from gputui.engine.tasks.frames import checks
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((40, 2)), np.arange(40) % 4 - 1


@pytest.mark.parametrize(
    ("arrays", "settings", "lines"),
    [
        ({"x": X}, {}, {"targets": "2, by regression: the features themselves"}),
        ({"x": X, "y": X > 0.5}, {}, {"classes": "2, any number to a row: 0, 1"}),
        (
            {"x": X, "y": RANDOM.integers(2, size=(40, 4, 4))},
            {},
            {"classes": "2, at each of 4 × 4 positions: 0, 1"},
        ),
        (
            {"x": X, "y": Y, "sample_weight": Y + 1},
            {"frames.ignore": -1, "frames.class_weight": "2:5"},
            {
                "classes": "3: 0, 1, 2",
                "ignored": "25.0% of the labels",
                "class weights": "0 1, 1 1, 2 5",
                "weights": "from 0 to 3, with a mean of 1.5",
            },
        ),
        (
            {"a": X, "b": Y, "y_kind": Y > 0, "y_size": X[:, :, None]},
            {},
            {
                "input b": "1 int64",
                "kind classes": "2: false, true",
                "size targets": "2 × 1, by regression",
            },
        ),
    ],
)
def test_check_describes_each_kind_of_data(home, tmp_path, arrays, settings, lines):
    np.savez(tmp_path / "a.npz", **arrays)
    values = keys.check({"data.frames": str(tmp_path / "a.npz"), "valid.fraction": 0} | settings)
    report = DataReport()
    checks.check_data(report, keys.build(FramesRunConfig, values), FrameSet.prepare(values), 1)
    assert {label: dict(report.lines).get(label) for label in lines} == lines
    assert not report.warnings

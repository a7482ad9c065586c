import numpy as np
import pytest

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.tasks.frames import quantiles, sizing
from gputui.engine.tasks.frames.data import FrameSet

FILL = 7.5
ENCODING = FeatureEncoding(("colour", "amount"), (0, FILL), {0: ("blue", "red")})


def encode(training, values):
    """Does in NumPy what the model's two layers do."""
    weights = quantiles.fit(ENCODING, np.c_[np.zeros((len(training), 2)), training])
    (starts, variances), (mix, bias) = weights.values()
    ramps = np.clip((np.c_[values] - starts) / np.sqrt(variances), 0, 1)
    return np.c_[ramps, np.equal(values, FILL)] @ mix[0] + bias[0]


def test_a_skewed_column_becomes_normal_scores_that_an_outlier_cannot_leave():
    normal = np.random.default_rng(0).normal(size=5000)
    scores = encode(np.exp(3 * normal), [*np.exp([-3, 0, 3]), 1e30])[:, 0]
    np.testing.assert_allclose(scores[:3], [-1, 0, 1], atol=0.15)
    assert 2 < scores[3] < 3.5


def test_a_missing_cell_has_a_flag_only_if_training_had_some():
    np.testing.assert_allclose(encode([*range(20), FILL], [FILL]), [[0] * 9 + [1]], atol=1e-9)
    below, missing, above = encode(range(20), [7, FILL, 8])
    np.testing.assert_allclose(missing, (below + above) / 2, atol=1e-9)


@pytest.mark.parametrize("column", [[3] * 9, [FILL] * 9])
def test_a_constant_or_empty_column_says_nothing(column):
    assert not encode(column, [-1, 3, 100]).any()


def test_it_is_the_default_only_where_the_mlp_classifies_a_table(tmp_path):
    (table := tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(40)))

    def is_on(settings):
        values = keys.check({"data.frames": table} | settings)
        return sizing.size_config(values, FrameSet.prepare(values), None).frames.quantiles

    assert is_on({}) and not is_on({"frames.kind": "regression"})
    assert not is_on({"model.name": "net.py"}) and not is_on({"frames.quantiles": False})
    with pytest.raises(InputError, match="is for the mlp"):
        is_on({"model.name": "net.py", "frames.quantiles": True})

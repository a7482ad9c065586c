"""The metrics of frames models, against Keras's own `evaluate`."""

import asyncio
import textwrap

import numpy as np
import pytest

from gputui.engine.client import run_request
from gputui.engine.devices.device import cpus
from gputui.engine.errors import GputuiError
from gputui.engine.events import Step
from gputui.engine.io import cache
from gputui.engine.training.tf import probe
from gputui.engine.training.tf.assembly import build_job_on
from support.jobs import JobDriver

BINARY = """
class Highest(keras.Metric):
    '''Its state does not add up, and it takes no notice of weights.'''
    def __init__(self):
        super().__init__(name="highest")
        self.top = self.add_variable((), "zeros")
        self.rows = self.add_variable((), "zeros")
    def update_state(self, y_true, y_pred, sample_weight=None):
        self.top.assign(ops.maximum(self.top, ops.max(y_pred)))
        self.rows.assign_add(ops.cast(ops.shape(y_pred)[0], "float32"))
    def result(self):
        return {"highest": self.top, "rows": self.rows}

def gap(y_true, y_pred):
    return ops.abs(ops.reshape(ops.cast(y_true, "float32"), (-1, 1)) - y_pred)

def build():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", weighted_metrics=["accuracy", metrics.Recall()],
                  metrics=["accuracy", metrics.AUC(), metrics.Precision(), gap, Highest()])
    return model
"""
TWO_HEADS = """
def build():
    x = keras.Input((4,))
    tags, size = layers.Dense(3, "sigmoid", name="tags")(x), layers.Dense(1, name="size")(x)
    model = keras.Model(x, {"tags": tags, "size": size})
    model.compile("sgd", {"tags": "binary_crossentropy", "size": "mse"}, metrics={
        "tags": [metrics.F1Score("macro", 0.5), metrics.AUC(multi_label=True)],
        "size": [metrics.R2Score(), metrics.RootMeanSquaredError(), "mae"]})
    return model
"""
MASKS = """
def build():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(12), layers.Reshape((2, 2, 3))])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True),
                  metrics=[metrics.MeanIoU(3, sparse_y_pred=False), "acc"])
    return model
"""
MASKED = """
def build():
    steps = [layers.Reshape((4, 1)), layers.ReLU(), layers.Masking(), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((4,)), *steps])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["acc"])
    return model
"""
ROWS = 52
"""In batches of 10, the last has two rows, which leaves one of three towers only padding."""
_random = np.random.default_rng(0)
X = _random.normal(size=(ROWS, 4)).astype(np.float32)
Y = (X[:, 0] + _random.normal(size=ROWS) > 0.8).astype(np.int64)
WEIGHTS = _random.uniform(0.5, 2, ROWS).astype(np.float32)
TAGS, SIZE = (X[:, :3] > 0).astype(np.float32), X[:, 3:] + 0.5
CASES = {
    "binary": (BINARY, {"y": Y, "sample_weight": WEIGHTS}, Y, WEIGHTS),
    "unweighted": (BINARY, {"y": Y}, Y, None),
    "heads": (TWO_HEADS, {"y_tags": TAGS, "y_size": SIZE}, {"tags": TAGS, "size": SIZE}, None),
    "masks": (MASKS, {"y": (MASK := _random.integers(3, size=(ROWS, 2, 2)))}, MASK, None),
    "masked": (MASKED, {"y": MASK.reshape(-1, 4)}, MASK.reshape(-1, 4), None),
}


@pytest.fixture
def make_spec(device_names, tmp_path):
    def make_spec(source, arrays, settings, towers=1):
        np.savez(data := tmp_path / "rows.npz", x=X, **arrays)
        np.savez(valid := tmp_path / "valid.npz", x=X, **arrays)
        settings = {"data.frames": data, "data.valid": valid, "train.batch_size": 10} | settings
        if source:
            header = "import keras\nfrom keras import layers, metrics, ops\n"
            (tmp_path / "net.py").write_text(header + textwrap.dedent(source))
            settings["model.name"] = str(tmp_path / "net.py")
        values = asyncio.run(run_request.read_settings(None, settings))
        return run_request.for_command("train", values).prepare(cpus(towers), None)

    return make_spec


@pytest.fixture
def make_job(make_spec, device_names, tmp_path):
    def make_job(source, arrays, settings, towers=1):
        spec = make_spec(source, arrays, settings, towers)
        return JobDriver(build_job_on(device_names[:towers], spec, cpus(towers), tmp_path), spec)

    return make_job


@pytest.mark.parametrize(
    ("case", "towers", "settings"),
    [
        ("binary", 3, {"train.accumulate": 2}),
        pytest.param("binary", 1, {}, marks=pytest.mark.soak),
        pytest.param("unweighted", 1, {"frames.class_weight": "balanced"}),
        pytest.param("binary", 3, {"train.mode": "downpour"}, marks=pytest.mark.soak),
        pytest.param("heads", 1, {"train.compile": True}, marks=pytest.mark.soak),
        pytest.param("heads", 3, {}, marks=pytest.mark.soak),
        pytest.param("masks", 3, {}, marks=pytest.mark.soak),
        pytest.param("masked", 1, {"frames.kind": "classes"}, marks=pytest.mark.soak),
    ],
)
def test_metrics_equal_those_of_keras_evaluate(make_job, tmp_path, case, towers, settings):
    import keras

    source, arrays, labels, weights = CASES[case]
    job = make_job(source, arrays, settings | {"train.steps": 2, "gate.policy": "off"}, towers)
    job.finish()
    keras.utils.clear_session()
    exec((tmp_path / "net.py").read_text(), module := {})
    reference = module["build"]()
    reference.set_weights([job.arrays[f"weights/{each.path}"] for each in reference.weights])
    # A masked loss depends on the batches. Keras weighs an output's loss wrongly in a short one.
    batch_size = ROWS if case == "heads" else 10
    expected = reference.evaluate(X, labels, batch_size, 0, weights, return_dict=True)
    last = job.decisions[-1]
    found = {"loss": last.valid_loss, **last.scores}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert set(expected) - {"loss"} <= set(job.of(Step)[-1].metrics)
    assert not any("positives" in name or "total" in name for name in job.arrays)


@pytest.mark.soak
def test_accuracy_counts_each_position_that_is_neither_ignored_nor_masked_once(make_job):
    labels = np.where(np.arange(ROWS)[:, None] < 8, [-1, -1, -1, 0], MASK.reshape(-1, 4))
    source = MASKED.replace(', metrics=["acc"]', "")
    settings = {"train.steps": 1, "frames.ignore": -1, "frames.kind": "classes"}
    last = make_job(source, {"y": labels}, settings).finish().decisions[-1]
    (report,) = last.targets
    assert np.sum(report.confusion) == np.sum((X > 0) & (labels != -1))
    assert last.scores["accuracy"] == np.trace(report.confusion) / np.sum(report.confusion)


@pytest.mark.soak
def test_the_logit_of_an_amount_is_scored_as_that_amount(make_job):
    source = """
    def build():
        model = keras.Sequential([keras.Input((4,)), layers.Dense(1, kernel_initializer="zeros")])
        model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=True))
        return model
    """
    amounts = (WEIGHTS[:, None] - 0.5) / 1.5
    first = make_job(source, {"y": amounts}, {"train.steps": 1}).finish().decisions[0]
    assert first.scores["mae"] == pytest.approx(np.abs(amounts - 0.5).mean())
    assert first.targets[0].score == pytest.approx(np.sqrt(np.square(amounts - 0.5).mean()))


@pytest.mark.soak
def test_a_built_in_binary_classifier_may_be_gated_on_auc(make_job):
    settings = {"gate.metric": "auc", "train.steps": 6, "model.width": 8}
    last = make_job(None, {"y": Y}, settings).finish().decisions[-1]
    assert (last.metric, last.best_score) == ("auc", last.scores["auc"])
    (report,) = last.targets
    assert [sum(row) for row in report.confusion] == np.bincount(Y).tolist()
    assert (report.score, report.guess_score) == pytest.approx(
        (last.scores["accuracy"], 1 - Y.mean())
    )


@pytest.mark.soak
def test_a_run_that_is_no_better_than_guessing_says_so_when_it_ends(make_job):
    source = """
    def build():
        model = keras.Sequential([layers.Dense(1, "sigmoid", True, "zeros", "ones")])
        return {"model": model, "metrics": {"found": metrics.Recall()}}
    """
    job = make_job(source, {"y": Y}, {"train.steps": 1, "gate.metric": "found"}).finish()
    assert job.decisions[-1].scores["found"] == 1
    assert job.job.finished.startswith(
        f"reached step 1, but no better than guessing: accuracy {Y.mean():.1%}, "
        f"always guessing '0' {1 - Y.mean():.1%}"
    )


@pytest.mark.soak
@pytest.mark.parametrize(
    ("source", "metric", "message"),
    [
        (BINARY, "f1", "use loss or accuracy or auc or precision or gap"),
        (BINARY, "gap", "max:gap if higher is better"),
        (
            BINARY.replace("gap, H", "metrics.IoU(2, [0], sparse_y_true=False, axis=5), H"),
            "loss",
            "io_u.* fail on",
        ),
    ],
    ids=["unknown", "no direction", "unsuited"],
)
def test_a_metric_that_cannot_be_used_is_refused_before_the_run(make_spec, source, metric, message):
    spec = make_spec(source, {"y": Y}, {"gate.metric": metric})
    with pytest.raises(GputuiError, match=message):
        probe.probe(spec, cache.folder(), overridden=True)


@pytest.mark.soak
def test_metrics_of_diverged_outputs_are_unknown_and_the_run_recovers(make_job):
    settings = {"optimizer.name": "sgd", "optimizer.lr": 1e30, "model.width": 8, "train.steps": 9}
    job = make_job(None, {"y": Y}, settings).advance(2)
    assert job.of(Step)[-1].metrics["auc"] is None
    assert "rolled back" in job.decisions[-1].reason


@pytest.mark.soak
def test_sequences_are_scored_without_their_padding(make_job):
    arrays = {"y": Y, "lengths": np.array([30, 1, 21])}
    settings = {"train.batch_size": 2, "train.seq_length": 8, "model.name": "mlp"}
    (report,) = make_job(None, arrays, settings).decisions[0].targets
    assert [one.count for one in report.classes] == np.bincount(Y).tolist()

"""Ordinary Keras models, against Keras's own steps, and the models that are refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from msgspec.structs import replace

from gputui.engine.client import run_request
from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.errors import GputuiError
from gputui.engine.events import Step
from gputui.engine.io import cache
from gputui.engine.tasks.frames.data import FrameBatch
from gputui.engine.tasks.frames.objective import FramesObjective
from gputui.engine.training.tf.assembly import build_job_on
from gputui.engine.training.tf.export import write_model
from gputui.engine.training.tf.probe import probe
from support import keras_models as models
from support.jobs import JobDriver
from support.keras_models import CASES, CLASSES, Case, X, simple
from support.own_models import prepare_probed

soak = pytest.mark.soak
pytestmark = pytest.mark.usefixtures("device_names")

# Eleven rows split unevenly among three towers, and again among their passes.
TEN_STEPS = {"train.batch_size": 11, "train.steps": 10, "valid.fraction": 0.0}
QUICK = ("named inputs and outputs",)
UNUSUAL_DIVISORS = ("masks with an ignored class", "added losses and regularisers")


def prepare_spec(values):
    return run_request.for_command("train", keys.check(values)).prepare(cpus(1), None)


@pytest.fixture
def make_job(device_names, tmp_path):
    def make_job(case, settings, towers=1):
        values = case.write(tmp_path) | settings
        if case.source:
            spec, _ = prepare_probed(values, cpus(towers))
        else:
            spec = prepare_spec(values)
        job = build_job_on(device_names[:towers], spec, cpus(towers), cache.folder())
        return JobDriver(job, spec)

    return make_job


def train_in_keras(case, driver):
    """Takes ten steps from the job's weights, on its batches. Returns the model and its losses."""
    plan, scope, losses = driver.job._task.plan(0), {}, []
    exec(case.code, scope)
    model = scope["build"]()
    model(keras.tree.map_structure(keras.ops.array, case.for_keras(*plan[0][:2])[0]))
    model.set_weights(driver.job._hooks._context.model.get_weights())
    for position in range(10):
        batch = plan[position]
        weights = None if case.class_weight else batch.sample_weights
        if isinstance(weights, dict):
            weights = [weights[name] for name in model.output_names]
        x, y = case.for_keras(batch.features, batch.labels)
        model.reset_metrics()
        losses.append(model.train_on_batch(x, y, weights, case.class_weight, True)["loss"])
    return model, losses


@pytest.mark.parametrize(
    ("name", "towers", "settings"),
    [
        *(
            pytest.param(name, towers, {}, marks=() if name in QUICK and towers == 3 else soak)
            for name in CASES
            for towers in ((1,) if name == "batch normalisation" else (1, 3))
        ),
        *(
            pytest.param(name, towers, settings, marks=soak)
            for name in UNUSUAL_DIVISORS
            for towers, settings in (
                (3, {"train.accumulate": 2, "train.compile": True}),
                (1, {"train.mode": "downpour", "train.accumulate": 3}),
            )
        ),
    ],
)
def test_ten_steps_end_where_keras_s_do(make_job, name, towers, settings):
    driver = make_job(CASES[name], TEN_STEPS | settings, towers)
    network = driver.job._hooks._context.model
    first = network.get_weights()
    model, losses = train_in_keras(CASES[name], driver)
    steps = driver.finish().of(Step)
    for ours, theirs in zip(network.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)
    assert np.abs(first[-1] - network.get_weights()[-1]).max() > 1e-3
    # With no reduction Keras reports the mean, and downpour reports several steps at once.
    if not name.endswith("None") and "train.mode" not in settings:
        assert [step.loss for step in steps] == pytest.approx(losses, rel=1e-4)


@soak
def test_rows_that_only_pad_a_tower_add_nothing_to_a_summed_loss(make_job):
    case = CASES["added losses and regularisers"]
    driver = make_job(case, TEN_STEPS | {"train.batch_size": 12, "train.accumulate": 2}, 3)
    model, _ = train_in_keras(case, driver)  # the tenth batch has two rows
    ours = driver.finish().job._hooks._context.model.get_weights()
    np.testing.assert_allclose(ours[0], model.get_weights()[0], rtol=0, atol=1e-5)


@soak
def test_in_bfloat16_masks_and_logits_still_reach_the_loss(make_job):
    case, settings = CASES["padded tokens with a mask"], TEN_STEPS | {"train.steps": 2}
    jobs = (make_job(case, settings | {"train.precision": p}) for p in ("bfloat16", "float32"))
    half, full = ([step.loss for step in job.finish().of(Step)] for job in jobs)
    assert half == pytest.approx(full, abs=2e-3)


@pytest.fixture
def objective_of(tmp_path):
    def objective_of(source, data=None, **changes):
        spec = prepare_spec(Case(source, data or {"x": X, "y": CLASSES}).write(tmp_path))
        return FramesObjective(spec.revise({}, replace(spec.data, **changes)))

    return objective_of


GATED = """
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.head, self.gate = L.Dense(3), L.Dense(4, "sigmoid")
    def call(self, x):
        return self.head(x * self.gate(x))
def build():
    return Net()
"""


@pytest.mark.parametrize(
    ("source", "labels", "are_probabilities"),
    [
        (GATED, CLASSES, False),
        (
            "def build(): return chain((4,), L.Dense(1, 'sigmoid'), L.Reshape(()))",
            X[:, 0] > 0,
            True,
        ),
        (
            "def build(): return chain((4,), L.Dense(1, None, 1, 'zeros', 'ones'))",
            X[:, 0] > 0,
            False,
        ),
    ],
    ids=["a gate declared last", "a sigmoid that is not last", "logits that start at 1"],
)
def test_the_outputs_tell_whether_they_are_probabilities(
    objective_of, source, labels, are_probabilities
):
    objective = objective_of(source, {"x": X, "y": labels})
    assert objective.head().gives_probabilities == are_probabilities
    shares = objective.probabilities(objective.predict(X, [])[0])
    assert shares.shape == (len(X), len(set(labels)))
    np.testing.assert_allclose(np.sum(shares, axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("first", "data"),
    [("x['c']", models.TABLE), ("x[1]", {"x_z": X, "x_a": X[:, 2:3], "y": CLASSES})],
    ids=["a table's columns", "a list of named arrays"],
)
def test_a_subclass_gets_its_inputs_in_the_form_that_it_takes(objective_of, first, data):
    objective = objective_of(GATED.replace("x * self.gate(x)", first), data)
    features = X if isinstance(data, str) else {"z": X, "a": X[:, 2:3]}
    expected = objective.model.network.head(X[:, 2:3])
    np.testing.assert_allclose(
        objective.predict(tf.nest.map_structure(tf.constant, features), [])[0], expected
    )


def test_an_older_run_still_leaves_regularisers_out_of_its_reported_loss(objective_of):
    source = "def build(): return chain((4,), L.Dense(3, None, 0, 'ones', kernel_regularizer='l1'))"
    batch = FrameBatch(X[:1], CLASSES[:1], np.ones(1, "f4"), np.ones(1, bool))
    old, new = (objective_of(source, keras_loss=each) for each in (False, True))
    losses = [float(objective.loss(batch, [], True)[0][0, 0]) for objective in (old, new)]
    assert losses == pytest.approx([np.log(3), np.log(3) + 0.12], rel=1e-5)


_FROM_LOGITS = "'adam', losses.SparseCategoricalCrossentropy(from_logits=True)"
_TWO_INPUTS = """
def build():
    inputs = [keras.Input((1,), name=name) for name in "ab"]
    return keras.Model(inputs, L.Dense(3)(L.Concatenate()(inputs)))
"""
REFUSED = {
    "logits, and its .* from_logits=True": simple("L.Dense(3)", "'adam', 'ce'"),
    "probabilities, and its .* has from_logits": simple("L.Dense(3, 'softmax')", _FROM_LOGITS),
    "frames.kind=regression": simple("L.Dense(1)", "'adam', 'mse'"),
    "train_step of its own.*gputui run": GATED.replace("def call", "def train_step"),
    "tf.data pipeline.*gputui run": "import tensorflow as tf\n"
    "def build(): return chain((4,), L.Dense(3)), tf.data.Dataset.range(3)",
    r"takes strings \(in\)": "def build():\n text = keras.Input((), dtype='string', name='in')\n"
    " return keras.Model(text, L.Hashing(3, output_mode='one_hot')(text))",
    r"2 inputs \(a.*b\), and the data has one array": _TWO_INPUTS,
    "loss names wrong": simple("L.Dense(3)", "'adam', {'wrong': 'mse', 'output_1': 'mse'}"),
    "TF_USE_LEGACY_KERAS is set": "import tf_keras",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_model_that_cannot_train_is_refused_with_the_cause(objective_of, monkeypatch, cause):
    if "LEGACY" in cause:
        monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    with pytest.raises(GputuiError, match=cause):
        objective_of(REFUSED[cause])


@soak
def test_a_new_language_model_is_refused_for_the_same_mistake(tmp_path, corpus):
    source = simple("L.Embedding(256, 256)", "'adam', 'sparse_categorical_crossentropy'", (None,))
    (tmp_path / "net.py").write_text(Case(source, {}).code)
    spec = prepare_spec({"data.train": corpus, "model.name": str(tmp_path / "net.py")})
    assert "from_logits=True" in probe(spec, cache.folder(), overridden=True).refusal


def test_columns_and_targets_that_the_model_would_not_use_are_named(objective_of):
    with pytest.raises(GputuiError, match=r"no inputs for these columns: c.*d\. .*--columns"):
        objective_of(_TWO_INPUTS, models.TABLE)
    with pytest.raises(GputuiError, match=r"trains the outputs .* targets are kind"):
        objective_of(GATED, {"x": X, "y_kind": CLASSES, "y_size": models.AMOUNTS})


_NAMED = CASES["named inputs and outputs"].data


@soak
@pytest.mark.parametrize(
    ("model", "data", "settings"),
    [
        ("mlp", {"x": X, "y": (X > 0).astype(int), "sample_weight": models.WEIGHTS}, {}),
        ("mlp", _NAMED, {}),
        ("mlp", {"x": X}, {"frames.autoencoder": True}),
        ("cnn", {"x": models.IMAGES, "y": models.PART_MASKS}, {"frames.ignore": 255}),
        ("cnn", {"x": models.IMAGES}, {"frames.autoencoder": True}),
        ("gru", _NAMED | {"lengths": np.full(11, 10)}, {"train.seq_length": 4}),
        ("lstm", {"x": X, "y": CLASSES, "lengths": np.full(11, 10)}, {"frames.ignore": 2}),
    ],
)
def test_the_built_in_models_learn_every_kind_of_target(make_job, model, data, settings):
    small = {"model.name": model, "model.width": 16, "model.dropout": 0.0, "optimizer.lr": 0.02}
    small |= {"train.steps": 60, "train.batch_size": 10, "schedule.warmup": 0}
    driver = make_job(Case("", data), small | settings | {"valid.fraction": 0.0}, 2).finish()
    losses = [step.loss for step in driver.of(Step)]
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:3])


@soak
def test_a_built_in_model_s_export_standardises_each_named_array(make_job, tmp_path):
    driver = make_job(Case("", _NAMED), {"train.steps": 2, "model.width": 4}).finish()
    write_model(driver.spec, driver.arrays, cache.folder(), tmp_path)
    features = {"words": models.TOKENS, "numbers": X}
    ours, _ = driver.job._mode._towers._objective.predict(features, [])
    exported = keras.saving.load_model(tmp_path / "model.keras")(features)
    for name in ("kind", "size"):
        np.testing.assert_allclose(exported[name], ours[name], atol=1e-5)

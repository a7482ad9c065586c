"""The optimiser of a user's `compile`, against Keras's own steps."""

import keras
import numpy as np
import pytest

from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.events import Notice, Step
from gputui.engine.io import cache
from gputui.engine.training import user_modules
from gputui.engine.training.tf.assembly import build_job_on
from support.jobs import JobDriver
from support.own_models import prepare_probed
from support.specs import identical, part

soak = pytest.mark.soak

MODEL = """
import keras
import tensorflow as tf
from keras import layers, ops
from keras.optimizers import *

class Signs(keras.Optimizer):
    def build(self, weights):
        super().build(weights)
        self.sums = [self.add_variable_from_reference(w, "sum") for w in weights]

    def update_step(self, gradient, weight, learning_rate):
        total = self.sums[self._get_variable_index(weight)]
        total.assign_add(gradient)
        weight.assign_sub(ops.tanh(total) * learning_rate)

class Untracked(SGD):
    def build(self, weights):
        super().build(weights)
        self.steps = tf.Variable(0)

def sparing(optimizer, model):
    optimizer.exclude_from_weight_decay([model.layers[0].kernel], ["bias"])
    return optimizer

def build(shape, outputs):
    first = layers.Dense(5, "tanh", kernel_constraint=keras.constraints.MaxNorm(1), name="first")
    model = keras.Sequential([keras.Input(shape), first, layers.Dense(outputs, name="last")])
    model.compile({}loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
"""
COSINE = "schedules.CosineDecay(0.0, 8, warmup_target=0.02, warmup_steps=3)"
EVERYTHING = (
    f"sparing(AdamW({COSINE}, weight_decay=0.5, clipnorm=0.1, use_ema=True, "
    "ema_overwrite_frequency=4, gradient_accumulation_steps=2), model)"
)
OTHERS = [
    "",
    "'adam'",
    "SGD(0.1, momentum=0.9, nesterov=True, global_clipnorm=0.2)",
    "RMSprop(1e-2, centered=True, momentum=0.5, clipvalue=0.05)",
    "LossScaleOptimizer(Adam(0.01, amsgrad=True))",
    "SGD(lambda: 0.05, loss_scale_factor=8.0)",
    "Signs(schedules.PiecewiseConstantDecay([4], [0.1, 0.01]))",
    f"MultiOptimizer(OptimizerMap(Adam({COSINE}), {{'.*last.*': SGD(0.1)}}))",
    *(f"{name}(0.01)" for name in ("Adadelta", "Adafactor", "Adagrad", "Adamax", "Ftrl", "Lamb")),
    *(f"{name}(0.01)" for name in ("Lion", "Muon", "Nadam", "ScheduleFreeAdamW")),
]


@pytest.fixture
def prepare(device_names, tmp_path):
    labels = np.arange(120) % 3
    features = np.random.default_rng(0).normal(labels[:, None] * 2 - 2, 1, (120, 4))
    np.savez(tmp_path / "rows.npz", features=features, labels=labels)

    def prepare(optimizer, settings=None, towers=1):
        (tmp_path / "net.py").write_text(MODEL.format(optimizer and f"{optimizer}, "))
        values = {"data.frames": tmp_path / "rows.npz", "model.name": str(tmp_path / "net.py")}
        values |= {"train.batch_size": 8, "train.steps": 10, "valid.fraction": 0.0}
        return prepare_probed(values | (settings or {}), cpus(towers))

    return prepare


@pytest.fixture
def make_job(prepare, device_names):
    def make_job(optimizer, settings=None, towers=1, after=None):
        spec, _ = prepare(optimizer, settings, towers)
        job = build_job_on(device_names[:towers], spec, cpus(towers), cache.folder())
        return JobDriver(job, spec, after)

    return make_job


def difference_from_keras(driver):
    """Finishes the job, and returns how far its weights are from those that Keras reaches."""

    def weights():
        return [driver.arrays[f"weights/{weight.path}"] for weight in model.weights]

    keras.backend.clear_session()
    model = user_modules.load(driver.spec.config.model.own[0], driver.spec.code).build((4,), 3)
    for weight in model.weights:
        (name,) = (n for n in part(driver.arrays, "weights/") if n.endswith(weight.path[10:]))
        weight._path = name.removeprefix("weights/")
    model.set_weights(weights())
    model.optimizer.build(model.trainable_weights)  # in a graph, ScheduleFreeAdamW starts wrongly
    plan = driver.job._task.plan(0)
    for position in range(10):
        model.train_on_batch(plan[position].features, plan[position].labels)
    model.optimizer.finalize_variable_values(model.trainable_weights)  # as `fit` does
    driver.finish()
    return max(np.abs(a - b).max() for a, b in zip(weights(), model.get_weights(), strict=True))


@pytest.mark.parametrize(
    ("optimizer", "towers", "settings"),
    [
        (EVERYTHING, 3, {}),
        pytest.param(EVERYTHING, 1, {}, marks=soak),
        pytest.param(EVERYTHING, 3, {"train.compile": True}, marks=soak),
        pytest.param(EVERYTHING, 1, {"train.mode": "downpour"}, marks=soak),
        *(pytest.param(name, towers, {}, marks=soak) for name in OTHERS for towers in (1, 3)),
    ],
)
def test_ten_steps_end_where_keras_s_do(make_job, optimizer, towers, settings):
    assert difference_from_keras(make_job(optimizer, settings, towers)) < 1e-5


@soak
@pytest.mark.parametrize("optimizer", [EVERYTHING, "Nadam()"])
def test_a_resume_is_exact_and_may_be_on_other_towers(make_job, optimizer):
    first = make_job(optimizer, towers=3).advance(5)
    same, fewer = (make_job(optimizer, towers=towers, after=first) for towers in (3, 1))
    assert identical(first.arrays, fewer.arrays)
    assert identical(first.finish().arrays, same.finish().arrays)


@soak
@pytest.mark.parametrize(
    "settings",
    [{"train.precision": "float16", "train.compile_update": True}, {"train.mode": "downpour"}],
)
def test_it_learns_in_float16_and_with_several_learners(make_job, settings):
    job = make_job("Adam(0.02, clipnorm=1.0)", settings | {"train.steps": 45}, 3).finish()
    losses = [step.loss for step in job.of(Step)]
    assert np.mean(losses[-15:]) < 0.9 * np.mean(losses[:15])


def test_the_reported_rate_is_the_schedule_s_times_halvings_and_optimizer_lr(make_job):
    job = make_job("SGD(schedules.ExponentialDecay(0.4, 1, 0.5))").advance(2)
    job.job._progress.state.gate.lr_factor = 0.5
    job.advance(1).change({"optimizer.lr": 4.0}).advance(1)
    job.change({"schedule.name": "constant"}).advance(1)
    assert [step.lr for step in job.of(Step)] == pytest.approx([0.4, 0.2, 0.05, 0.5, 4.0])


@soak
def test_an_edited_optimiser_is_refused_and_an_edited_rate_is_named(make_job):
    first = make_job("Adam(0.01)").advance(1)
    with pytest.raises(GputuiError, match=r"of Adam with momentum, velocity, .* now gives SGD\)"):
        make_job("SGD(0.01)", after=first)
    resumed = make_job("Adam(0.5)", {"optimizer.lr": 0.01}, after=first)
    texts = [notice.text for notice in resumed.of(Notice)]
    assert "optimizer.lr=0.01 overrides compile's rate, 0.5" in texts


@soak
def test_a_run_made_with_gputui_s_optimiser_resumes_with_it_and_says_so(make_job):
    first = make_job("SGD()", {"optimizer.name": "adamw"}).advance(2)
    resumed = make_job("SGD()", {"optimizer.name": "adamw"}, after=first)
    assert "compile's SGD is ignored" in resumed.of(Notice)[0].text
    assert identical(first.finish().arrays, resumed.finish().arrays)


@soak
def test_slots_that_copy_the_weights_copy_those_of_init_from(make_job, tmp_path):
    weights = part(make_job("SGD(0.5)").advance(2).arrays, "weights/")
    np.savez(tmp_path / "w.npz", **{n.removeprefix("weights/"): w for n, w in weights.items()})
    job = make_job("ScheduleFreeAdamW(0.01)", {"model.init_from": tmp_path / "w.npz"})
    assert difference_from_keras(job) < 1e-5


@soak
def test_a_language_model_takes_its_optimiser_and_metrics_too(device_names, corpus, tmp_path):
    (tmp_path / "net.py").write_text(
        "import keras\ndef build(inputs, outputs):\n"
        "    model = keras.Sequential([keras.layers.Embedding(inputs, outputs)])\n"
        "    top = keras.metrics.TopKCategoricalAccuracy(256, name='top')\n"
        "    metrics = ['accuracy', top, keras.metrics.AUC(name='auc')]\n"
        "    model.compile(keras.optimizers.Adagrad(0.5), metrics=metrics)\n"
        "    return model"
    )
    settings = {"data.train": corpus, "model.name": str(tmp_path / "net.py"), "train.steps": 3}
    spec, notices = prepare_probed(settings | {"valid.batches": 1}, cpus(2))
    assert "metrics: accuracy, top, from compile; ignored as no mean over tokens: auc" in notices
    job = JobDriver(build_job_on(device_names[:2], spec, cpus(2), cache.folder()), spec).finish()
    assert [step.lr for step in job.of(Step)] == [0.5] * 3
    assert job.arrays["optimizer/Adagrad/iteration/all"] == 3
    first, last = job.decisions[0].scores, job.decisions[-1].scores
    assert first["accuracy"] < last["accuracy"] < last["top"] == 1


@soak
def test_the_guard_rolls_a_compiled_optimiser_back_with_the_weights(make_job):
    settings = {"guard.policy": "rollback", "train.steps": 200, "optimizer.clip_norm": 0.0}
    job = make_job("SGD(0.05, momentum=0.9)", settings).advance(70)
    job.change({"optimizer.lr": 1e30}).advance(2).change({"optimizer.lr": 0.05}).advance(40)
    assert "guard" in [decision.metric for decision in job.decisions]
    assert all(np.abs(array).max() < 1000 for array in part(job.arrays, "optimizer/").values())
    losses = [step.loss for step in job.of(Step)]
    assert np.mean(losses[-15:]) < np.mean(losses[:15])


def test_the_run_says_what_it_took_and_what_it_ignores(prepare):
    spec, notices = prepare("RMSprop(1e-4, clipnorm=2.0)")
    assert (spec.config.optimizer.name, spec.config.optimizer.lr) == ("compiled", 1e-4)
    assert notices[:2] == [
        "loss: SparseCategoricalCrossentropy, from compile",
        "optimiser: RMSprop(learning_rate=0.0001, clipnorm=2.0), from compile",
    ]
    spec, notices = prepare("Untracked()", {"optimizer.name": "sgd"})
    assert (spec.config.schedule.name, spec.config.optimizer.clip_norm) == ("linear", 1.0)
    assert notices[1].endswith("from optimizer.name; compile's Untracked is ignored")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer.weight_decay": 0.1}, "optimizer.weight_decay would have no effect"),
        ({"schedule.gamma": 0.5}, "schedule.gamma would have no effect"),
        ({"optimizer.name": "sgd", "schedule.name": "compiled"}, "needs compile's optimiser"),
        ({"train.mode": "downpour", "downpour.average_from": 2}, "average_from does not work"),
    ],
)
def test_a_setting_that_could_not_work_is_refused(prepare, settings, message):
    with pytest.raises(InputError, match=message):
        prepare("SGD()", settings)


def test_a_run_s_whole_config_can_start_another_run(prepare):
    spec, _ = prepare(f"Adam({COSINE})")
    whole = {
        key: value
        for key, value in keys.flatten(spec.config).items()
        if key.startswith(("optimizer.", "schedule."))
    }
    assert prepare(f"Adam({COSINE})", whole)[0].config == spec.config


def test_state_that_no_checkpoint_would_hold_is_refused(prepare):
    with pytest.raises(GputuiError, match=r"Untracked keeps a tf\.Variable in steps"):
        prepare("Untracked()")

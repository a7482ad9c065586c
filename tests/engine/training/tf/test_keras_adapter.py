"""Users' models and hooks, and the frames task, in this process."""

import asyncio
import textwrap

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gputui import sample_data
from gputui.engine.client import run_request
from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.errors import GputuiError
from gputui.engine.events import Logged, Notice, Sample, Step, Translations
from gputui.engine.io import user_code
from gputui.engine.runs import export_weights
from gputui.engine.tasks.frames.objective import FramesObjective
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.assembly import build_job_on
from gputui.engine.training.tf.export import write_model
from gputui.engine.training.tf.trial import take_trial_step
from support.jobs import JobDriver
from support.pairs import sources, write_pairs
from support.specs import difference, identical, part

SGD = {"optimizer.name": "sgd", "optimizer.lr": 0.1, "schedule.name": "constant"}


@pytest.fixture
def make_job(device_names, tmp_path):
    def make_job(settings, towers=1, after=None, model=None, hooks=None, config=None):
        for key, name, source in (("model.name", "net", model), ("train.hooks", "hooks", hooks)):
            if source:
                path = tmp_path / f"{name}.py"
                path.write_text(
                    "import keras\nfrom keras import layers\n" + textwrap.dedent(source)
                )
                settings = settings | {key: str(path)}
        values = asyncio.run(run_request.read_settings(config, settings))
        spec = run_request.for_command("train", values).prepare(cpus(towers), None)
        job = build_job_on(device_names[:towers], spec, cpus(towers), tmp_path)
        return JobDriver(job, spec, after)

    return make_job


@pytest.fixture
def blobs(tmp_path):
    """60 frames of shape (3, 2), in three classes."""
    labels = np.arange(60) % 3
    features = np.random.default_rng(0).normal(labels[:, None, None], 0.3, (60, 3, 2))
    np.savez(tmp_path / "blobs.npz", features=features, labels=labels)
    return {
        "data.frames": tmp_path / "blobs.npz",
        "train.batch_size": 8,
        "valid.fraction": 0.2,
        "valid.every": 0,
    }


NOISY = """
def build(shape, outputs):
    return keras.Sequential([
        keras.Input(shape), layers.Flatten(), layers.Dense(8), layers.BatchNormalization(),
        layers.Dropout(0.3), layers.Dense(outputs, "softmax"),
    ])
"""
LINEAR = """
def build(outputs):
    return keras.Sequential([layers.Flatten(), layers.Dense(outputs, name="last")])
"""


def test_dropout_and_batch_normalisation_resume_exactly_on_towers(make_job, blobs):
    settings = blobs | {"train.steps": 8, "gate.policy": "off"}
    first = make_job(settings, 3, model=NOISY).advance(4)
    resumed = make_job(settings, 3, after=first, model=NOISY).finish()
    assert identical(first.finish().arrays, resumed.arrays)
    (mean,) = (
        w for name, w in first.job._mode._towers.train_state._named.items() if "moving_mean" in name
    )
    copies = [copy.numpy() for copy in mean.value.values]
    assert copies[0].any() and all((copy == copies[0]).all() for copy in copies)


@pytest.mark.soak
def test_in_downpour_a_noisy_constrained_model_learns_as_it_does_mirrored(make_job, blobs):
    options = "kernel_constraint='unit_norm', kernel_regularizer='l2', activity_regularizer='l1'"
    model = NOISY.replace("Dense(8)", f"Dense(8, {options})")
    settings = blobs | SGD | {"train.steps": 7, "train.batch_size": 23, "gate.policy": "off"}
    downpour = settings | {"train.mode": "downpour"}
    mirrored, learner = (make_job(s, model=model).finish() for s in (settings, downpour))
    assert difference(mirrored.arrays, learner.arrays) < 1e-6
    # An epoch's last batch has two rows, so one of three learners has no slice of it.
    several = make_job(downpour | {"downpour.average_from": 2, "train.steps": 30}, 3, model=model)
    assert several.finish().arrays["optimizer/iteration"] == 3 * 30 - 10
    assert several.decisions[-1].valid_loss < several.decisions[0].valid_loss


def test_a_model_may_end_in_a_softmax_or_not(make_job, blobs):
    models = (LINEAR, LINEAR.replace("outputs, name", 'outputs, "softmax", name'))
    losses = [make_job(blobs, model=model).decisions[0].valid_loss for model in models]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_running_means_move_alike_on_any_number_of_towers(make_job, blobs):
    jobs = [make_job(blobs | SGD, towers, model=NOISY).advance(1) for towers in (1, 3)]
    means = [part(job.arrays, "weights/sequential/batch_normalization/moving_mean") for job in jobs]
    assert difference(*means) < 1e-6


def test_an_own_loss_metric_and_regulariser_are_used_on_any_towers(make_job, blobs):
    model = """
    def build(outputs):
        half = keras.regularizers.L2(0.5)
        dense = layers.Dense(outputs, kernel_initializer="ones", kernel_regularizer=half)
        return {
            "model": keras.Sequential([layers.Flatten(), dense]),
            "loss": lambda labels, outputs: 0 * outputs[:, 0] + 7,
            "metrics": {"label": lambda labels, outputs: labels},
        }
    """
    settings = (
        blobs | SGD | {"optimizer.clip_norm": 0.0, "valid.fraction": 0.0, "train.batch_size": 60}
    )
    job = make_job(settings, 2, model=model).advance(1)
    (step,) = job.of(Step)
    assert step.loss == 7 + 0.5 * 18
    assert (step.metrics["label"], list(step.metrics)) == (1, ["accuracy", "label"])
    np.testing.assert_allclose(job.arrays["weights/sequential/dense/kernel"], 0.9, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (
            "def build(): return keras.Sequential([layers.Flatten(), layers.Dense(5)])",
            r"net.py:build turns an input of shape \(2, 3, 2\) into \(2, 5\), and \(2, 3\) was",
        ),
        ("def build(classes): pass", "takes 'classes'.*shape, outputs, config"),
        ("def build(): pass", "returned NoneType"),
        (
            "def build():\n"
            " return keras.Sequential([layers.Flatten(), layers.Dense(3, dtype='float64')])",
            "kernel is float64, and weights must be float32",
        ),
        (
            LINEAR.replace("return ", "return {'loss': lambda a, b: keras.ops.mean(b), 'model': ")[
                :-1
            ]
            + "}",
            "one value for each",
        ),
    ],
)
def test_a_model_that_breaks_the_contract_is_told_what_was_expected(make_job, blobs, model, cause):
    with pytest.raises(GputuiError, match=cause):
        make_job(blobs, model=model)


@pytest.mark.parametrize(
    ("call", "cause"),
    [("x.nothing", "AttributeError"), ("keras.ops.take(x, [99], axis=1)", "InvalidArgumentError")],
)
def test_an_error_is_traced_to_the_users_line(make_job, blobs, tmp_path, call, cause):
    model = f"""
    class Odd(keras.Model):
        def build(self, shape):
            self.w = self.add_weight((3,))
        def call(self, x, training=False):
            extra = {call} if training else x
            return self.w * keras.ops.sum(extra, axis=(1, 2))[:, None]
    def build():
        return Odd()
    """
    with pytest.raises((AttributeError, tf.errors.OpError)) as raised:
        make_job(blobs, model=model).advance(1)
    code = {str(tmp_path / "net.py"): (tmp_path / "net.py").read_text()}
    assert user_code.locate_error(raised.value, code).startswith(
        f"net.py, line 8, in call: {cause}"
    )


def test_a_stateless_language_model_trains_and_writes(make_job, corpus):
    model = """
    def build(outputs):
        return keras.Sequential([
            layers.Embedding(256, 16), layers.Conv1D(32, 3, padding="causal"), layers.Dense(outputs)
        ])
    """
    settings = {"data.train": corpus, "train.steps": 60, "optimizer.lr": 0.03}
    job = make_job(
        settings | {"sample.length": 40, "sample.temperature": 0.5}, model=model
    ).finish()
    assert job.decisions[-1].valid_loss < 1.5
    text = job.of(Sample)[-1].text
    pairs = [text[i : i + 2] in corpus.read_text() for i in range(len(text) - 1)]
    assert np.mean(pairs) > 0.8 and len(set(text)) > 3


@pytest.mark.soak
def test_an_own_translation_model_is_decoded_with_the_same_search(make_job, tmp_path):
    model = """
    def build(inputs, outputs):
        source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
        state = layers.GRU(48)(layers.Embedding(inputs, 16)(source))
        vectors = layers.Embedding(outputs, 16)(target)
        x = layers.GRU(48, return_sequences=True)(vectors, initial_state=state)
        return keras.Model([source, target], layers.Dense(outputs)(x))
    """
    pairs = write_pairs(tmp_path / "pairs.txt", sources(300))
    settings = {"data.bitext": pairs, "train.steps": 200, "optimizer.lr": 0.02, "valid.beam": 2}
    job = make_job(settings | {"valid.every": 200, "train.batch_size": 32}, model=model).finish()
    assert job.decisions[-1].scores["chrf"] > 80
    assert any(e.translation == e.reference for e in job.of(Translations)[-1].examples)


def test_chunked_sequences_lose_what_whole_ones_do_on_any_towers(make_job, tmp_path):
    random = np.random.default_rng(1)
    lengths = random.integers(1, 12, 17)
    features, targets = (random.normal(size=(lengths.sum(), n)) for n in (3, 2))
    np.savez(tmp_path / "s.npz", features=features, labels=targets, lengths=lengths)
    still = {"optimizer.lr": 0.0, "train.epochs": 1, "model.width": 8, "model.name": "lstm"}
    still |= {"data.frames": tmp_path / "s.npz", "data.valid": tmp_path / "s.npz"}
    losses = []
    for chunk, slots, towers in ((11, 17, 1), (1, 5, 2), (4, 3, 3)):
        job = make_job(
            still | {"train.seq_length": chunk, "train.batch_size": slots}, towers
        ).finish()
        losses += [job.decisions[-1].train_loss, job.decisions[-1].valid_loss]
        assert job.of(Step)[-1].tokens == lengths.sum()
    assert losses == pytest.approx([losses[0]] * 6, rel=1e-5)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(1, 7), min_size=1, max_size=6), st.integers(1, 4), st.integers(1, 5))
@pytest.mark.soak
def test_any_chunks_and_slots_lose_what_whole_sequences_do(tmp_path, lengths, slots, chunk):
    random = np.random.default_rng(0)
    features, targets = (random.normal(size=(sum(lengths), 2)).astype("f4") for _ in range(2))
    np.savez(tmp_path / "s.npz", features=features, labels=targets, lengths=lengths)
    chosen = {"data.frames": tmp_path / "s.npz", "valid.fraction": 0.0, "model.width": 4}
    chosen |= {"train.batch_size": slots, "train.seq_length": chunk}
    spec = run_request.for_command("train", keys.check(chosen)).prepare(cpus(1), None)
    objective = FramesObjective(spec)
    total, state = 0.0, objective.blank_state(slots)
    for batch in spec.data.open(tmp_path).plan(spec.config, 0):
        sums, state = objective.loss(batch, state, False)
        total += sums.numpy()[:, 0].sum()
    wholes = np.split(features, np.cumsum(lengths)[:-1])
    outputs = [objective.model(whole[None], objective.blank_state(1))[0][0] for whole in wholes]
    assert total == pytest.approx(np.square(np.concatenate(outputs) - targets).sum() / 2, rel=1e-4)


@pytest.mark.soak
def test_the_sample_transformer_trains(make_job, corpus):
    config = sample_data.path("transformer.toml")
    job = make_job({"data.train": corpus, "train.steps": 3, "sample.length": 0}, config=config)
    assert job.finish().decisions[-1].valid_loss < job.decisions[0].valid_loss


def test_a_compiled_loss_is_kept_and_an_infinite_metric_does_no_harm(make_job, blobs):
    model = """
    def build(outputs):
        last = layers.Dense(outputs, "sigmoid", kernel_initializer="zeros")
        model = keras.Sequential([layers.Flatten(), last])
        model.compile(loss="binary_crossentropy")
        return {"model": model, "metrics": {"wild": lambda labels, outputs: outputs[:, 0] / 0}}
    """
    first, last = make_job(blobs | {"train.steps": 3}, model=model).finish().decisions
    assert last.accepted and first.valid_loss == pytest.approx(np.log(2))


@pytest.mark.parametrize("noise", ["np.random.normal()", "keras.random.normal(())"])
def test_a_trial_notices_randomness_that_leaves_no_mark_in_the_graph(
    make_job, blobs, tmp_path, monkeypatch, device_names, noise
):
    model = f"""
    import numpy as np
    class Noise(keras.Layer):
        def call(self, x, training=False):
            return x + {noise} if training else x
    def build(outputs):
        parts = [layers.Flatten(), Noise(), layers.Dropout(0.5), layers.Dense(outputs)]
        return keras.Sequential(parts)
    """
    monkeypatch.setattr(runtime, "open_devices", lambda *_: device_names[:1])  # they are open
    tried = take_trial_step(make_job(blobs, model=model).spec, cpus(1), tmp_path, print)
    assert (bool(tried.unseeded), tried.dropout) == (noise.startswith("np"), True)


@pytest.mark.soak
def test_a_label_for_each_sequence_is_learnt_through_steps_that_hold_none(make_job, tmp_path):
    labels = np.arange(40) % 2
    features = np.random.default_rng(0).normal(labels[:, None, None], 0.5, (40, 6, 1))
    np.savez(tmp_path / "s.npz", features=features, labels=labels, lengths=np.full(40, 6))
    settings = {"data.frames": tmp_path / "s.npz", "train.seq_length": 3, "train.epochs": 4}
    job = make_job(settings | {"model.width": 8, "optimizer.lr": 0.03}).finish()
    assert job.of(Step)[0].loss is None and job.decisions[-1].scores["accuracy"] == 1


RECORDING = """
calls = []
def _noting(name):
    def hook(run):
        rows = run.batch and len(run.batch.labels)
        moved = float(abs(run.model.weights[1].numpy()).sum()) > 0
        calls.append((name, run.set, run.step, rows, run.loss is not None, moved))
        if name == "after_batch" and run.training:
            run.log("rows", rows)
            if run.step == 2:
                run.stop("enough")
    return hook
before_training, after_training = _noting("before_training"), _noting("after_training")
before_pass, after_pass = _noting("before_pass"), _noting("after_pass")
before_batch, after_batch = _noting("before_batch"), _noting("after_batch")
after_forward = _noting("after_forward")
"""


def test_the_seven_hooks_are_called_in_order_and_change_nothing(make_job, blobs):
    settings = blobs | SGD | {"train.batch_size": 40, "train.steps": 9}
    job = make_job(settings, 2, model=LINEAR, hooks=RECORDING).finish()
    calls = job.job._hooks._functions["after_pass"][0][0].__globals__["calls"]
    batch = ["before_batch", "after_forward", "after_batch"]
    valid = [(name, "valid") for name in ("before_pass", *batch, "after_pass")]
    train = [(name, "train") for name in ("before_pass", *batch, *batch, "after_pass")]
    assert [call[:2] for call in calls[1:-1]] == [*valid, *train, *valid]
    assert (calls[0][0], calls[-1][0]) == ("before_training", "after_training")
    assert [call[2:] for call in calls[7:10]] == [
        (0, 40, False, False),
        (0, 40, True, False),
        (1, 40, True, True),
    ]
    assert job.job.finished == "stopped by a hook: enough"
    assert [(event.step, event.metrics) for event in job.of(Logged)] == [
        (1, {"rows": 40}),
        (2, {"rows": 8}),
    ]
    plain = make_job(settings, 2, model=LINEAR).advance(2)
    assert identical(part(plain.arrays, "weights/"), part(job.arrays, "weights/"))


def test_first_weights_come_from_a_file_and_mismatches_are_named(make_job, blobs, tmp_path):
    trained = make_job(blobs | {"model.width": 8, "train.steps": 6}).finish()
    export_weights.write_weights(trained.snapshot(), tmp_path / "w.npz")
    given = blobs | {"model.init_from": tmp_path / "w.npz", "model.width": 8}
    assert make_job(given).decisions[0].valid_loss == trained.decisions[-1].valid_loss

    with pytest.raises(GputuiError, match=r"mlp0/kernel \(6×8 given, 6×4 needed\).*init_partial"):
        make_job(given | {"model.width": 4})
    deeper = make_job(given | {"model.layers": 3, "model.init_partial": True})
    assert "missing: mlp2/kernel, mlp2/bias" in deeper.of(Notice)[0].text
    assert identical(part(deeper.arrays, "weights/mlp1"), part(trained.arrays, "weights/mlp1"))


@pytest.mark.filterwarnings("ignore:A total of")
def test_first_weights_come_from_a_keras_file(make_job, blobs, tmp_path):
    trained = make_job(blobs | {"train.steps": 6}, model=LINEAR).finish()
    trained.job._hooks._context.model.save_weights(tmp_path / "m.weights.h5")
    job = make_job(blobs | {"model.init_from": tmp_path / "m.weights.h5"}, model=LINEAR)
    assert job.decisions[0].valid_loss == trained.decisions[-1].valid_loss
    write_model(trained.spec, trained.arrays, tmp_path, tmp_path)
    shaped = LINEAR.replace("[layers", "[keras.Input((3, 2)), layers")
    job = make_job(blobs | {"model.init_from": tmp_path / "model.keras"}, model=shaped)
    assert job.decisions[0].valid_loss == trained.decisions[-1].valid_loss
    wider = LINEAR.replace("Flatten(),", "Flatten(), layers.Dense(3),")
    with pytest.raises(GputuiError, match="another shape: sequential/last/kernel"):
        make_job(blobs | {"model.init_from": tmp_path / "m.weights.h5"}, model=wider)


@pytest.mark.soak
@pytest.mark.filterwarnings("ignore:A total of")
@pytest.mark.parametrize("quantiles", [True, False])
def test_a_tables_exported_weights_bring_their_encoding_of_numbers(make_job, tmp_path, quantiles):
    rows = "".join(f"{i**3 if i % 7 else ''},{i % 2}\n" for i in range(60))
    (tmp_path / "t.csv").write_text("x,y\n" + rows)
    table = {"data.frames": tmp_path / "t.csv", "model.width": 8, "train.steps": 6}
    trained = make_job(table | {"frames.quantiles": quantiles, "gate.policy": "off"}).finish()
    export_weights.write_weights(trained.snapshot(), tmp_path / "w.npz")
    write_model(trained.spec, trained.arrays, tmp_path, tmp_path)
    for name in ("w.npz", "model.keras"):
        job = make_job(table | {"model.init_from": tmp_path / name})
        assert job.spec.config.frames.quantiles == quantiles
        assert job.decisions[0].valid_loss == trained.decisions[-1].valid_loss


def test_a_language_model_that_looks_ahead_is_refused(make_job, corpus):
    model = """
    def build(outputs):
        around = layers.Conv1D(outputs, 3, padding="same")
        return keras.Sequential([layers.Embedding(256, 4), around])
    """
    with pytest.raises(GputuiError, match="looks ahead"):
        make_job({"data.train": corpus}, model=model)


def test_constraints_hold_and_a_layer_can_be_unfrozen_later(make_job, blobs):
    model = LINEAR.replace("Flatten(),", "Flatten(), layers.Dense(4, trainable=False),")
    model = model.replace('name="last"', 'name="last", kernel_constraint="non_neg"')
    frozen = make_job(blobs, 2, model=model).advance(2)
    assert frozen.arrays["weights/sequential/last/kernel"].min() == 0
    thawed = make_job(blobs, after=frozen, model=model.replace("False", "True")).advance(1)
    assert difference(*(part(job.arrays, "weights/sequential/dense") for job in (frozen, thawed)))


@pytest.mark.soak
def test_targets_of_any_size_are_learnt_alike(make_job, tmp_path):
    features = np.random.default_rng(0).normal(size=(200, 2))
    np.savez(tmp_path / "r.npz", features=features, labels=features * [1e-6, 1e6])
    settings = {"data.frames": tmp_path / "r.npz", "train.epochs": 12, "valid.epochs": 6}
    job = make_job(settings | {"model.width": 32, "optimizer.lr": 0.02}).finish()
    assert [decision.step for decision in job.decisions] == [0, 36, 72]
    outputs, _ = job.job._mode._towers._objective.model(features.astype(np.float32), [])
    assert (np.abs(outputs / [1e-6, 1e6] - features).mean(axis=0) < 0.1).all()

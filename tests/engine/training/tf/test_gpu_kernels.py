"""Every graph of built-in training is traced as on a card, and each operation needs a GPU kernel.

TensorFlow would run an operation that has none on the CPU, in silence, and XLA would refuse it.
"""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from dry_calls import dry_calls
from keras.src.backend.tensorflow import rnn

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.devices.device import Device
from gputui.engine.io import cache
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.assembly import build_job_on
from gputui.engine.training.tf.task_spec import KerasTaskSpec
from support.gpu_kernels import operations
from support.jobs import JobDriver
from support.keras_models import CASES
from support.pairs import sources, write_pairs
from support.tiny_models import FAMILIES, write_tiny_model

soak = pytest.mark.soak

MODELS = {
    "text": ["mlstm", "lstm", "gru", "transformer"],
    "pairs": ["lstm", "gru", "transformer"],
    "classes": ["mlp"],
    "regression": ["mlp"],
    "images": ["mlp", "cnn"],
    "sequences": ["mlp", "lstm", "gru"],
    "tokens": ["transformer"],
}
CAPABILITIES = {"float32": (6, 0), "float16": (7, 0), "bfloat16": (9, 0)}
SMALL = {"model.dropout": 0.1, "train.batch_size": 4, "train.steps": 1}
NARROW = {"model.width": 16, "model.layers": 1}
# A dry call gives size 1 to every axis that is not fixed, and only this search can go on from that.
ONE_SENTENCE = {"valid.sentences": 1, "sample.sentences": 1, "beam.shortest": 0.0}
MATRIX = [
    (data, model, mode, precision, compiled)
    for data, models in MODELS.items()
    for model, mode, precision, compiled in itertools.product(
        models, ["mirrored", "downpour"], CAPABILITIES, [False, True]
    )
]
QUICK = ("classes", "mlp", "mirrored", "bfloat16", True)
VARIANTS = [
    ("text", "transformer", {"train.seq_length": 160}),  # attention in blocks
    ("text", "transformer", {"optimizer.name": "muon", "train.accumulate": 2}),
    ("text", "gru", {"optimizer.name": "sgd", "optimizer.momentum": 0.9, "model.layers": 2}),
    ("classes", "mlp", {"train.mode": "downpour", "downpour.average_from": 1}),
    ("pairs", "transformer", {"train.accumulate": 2, "model.tie": "none"}),
    ("pairs", "gru", {"model.layers": 2, "model.layer_norm": False}),
    ("pairs", "lstm", {"model.attention": "dot", "model.conditional": False}),
]
FINE_TUNING = [
    *itertools.product(["llama", "gpt2"], [4, 0], [False, True]),
    *((family, 4, False) for family in FAMILIES if family not in ("llama", "gpt2")),
]
"""The base's family, `lora.rank` and `train.recompute`."""


@pytest.fixture(scope="module")
def data_settings(corpus, tmp_path_factory):
    """The task and the settings for each kind of data."""
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    features, classes = random.random((120, 3), np.float32), np.arange(120) % 3
    np.savez(folder / "classes.npz", features=features, labels=classes)
    np.savez(folder / "regression.npz", features=features, labels=random.random(120))
    np.savez(folder / "sequences.npz", features=features, labels=classes, lengths=[4] * 30)
    np.savez(folder / "images.npz", features=random.random((120, 8, 8, 3)), labels=classes)
    pairs = write_pairs(folder / "pairs.txt", sources(60))
    frames = ("classes", "regression", "images", "sequences")
    tokens = {"data.train": corpus, "train.seq_length": 8, "valid.fraction": 0.01}
    tokens |= {"sample.length": 2}
    bases = {name: write_tiny_model(folder / name, name, layers=1) for name in FAMILIES}
    return {
        "tokens": ("tokens", tokens | {"tokenizer.name": "bpe", "tokenizer.size": 300}),
        **{name: ("tokens", tokens | {"model.base": base}) for name, base in bases.items()},
        "text": ("lm", {"data.train": corpus, "train.seq_length": 4, "valid.fraction": 0.01}),
        "pairs": ("translation", {"data.bitext": pairs} | ONE_SENTENCE),
        **{name: ("frames", {"data.frames": folder / f"{name}.npz"}) for name in frames},
    }


def cards(precision):
    capability = CAPABILITIES[precision]
    return [Device("gpu", index, memory=2**34, capability=capability) for index in range(2)]


def prepare(task, settings, precision):
    shape = {} if "model.base" in settings else NARROW
    values = keys.check(SMALL | shape | settings | {"train.precision": precision})
    return tasks.get(task).prepare(values, cards(precision), lambda *_: None)


@pytest.fixture
def traced(data_settings, device_names, monkeypatch):
    """Returns the operations of a whole run on two cards: its step, validation and samples."""
    # The default sum is the collective operation that cards use. CPU towers get a plain one.
    monkeypatch.setattr(runtime, "mirror", tf.distribute.MirroredStrategy)

    def traced(data, precision, settings):
        task, files = data_settings[data]
        spec, functions = prepare(task, files | settings, precision), set()
        job = build_job_on(device_names[:2], spec, cards(precision), cache.folder())
        monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)  # Keras then chooses cuDNN
        with dry_calls(lambda function, *_: functions.add(function)):
            JobDriver(job, spec).finish()
        return set().union(*map(operations, functions))

    return traced


def without_a_kernel(found):
    return sorted((op.name, op.dtypes, op.compiled) for op in found if not op.has_kernel)


@pytest.mark.parametrize(
    ("data", "model", "mode", "precision", "compiled"),
    [pytest.param(*case, marks=() if case == QUICK else soak) for case in MATRIX],
)
def test_every_operation_has_a_gpu_kernel(traced, data, model, mode, precision, compiled):
    settings = {"model.name": model, "train.mode": mode, "train.compile": compiled}
    found = traced(data, precision, settings)

    assert without_a_kernel(found) == []
    names = {op.name for op in found}
    assert "ResourceApplyAdam" in names
    assert ("CollectiveReduceV2" in names) == (mode == "mirrored")
    assert ("CudnnRNNV3" in names) == (model in ("lstm", "gru") and not compiled)
    assert any(op.compiled for op in found) or not compiled
    assert any(f"={precision}" in op.dtypes for op in found)


@soak
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("precision", CAPABILITIES)
@pytest.mark.parametrize(("data", "model", "variant"), VARIANTS)
def test_so_has_every_operation_of_the_other_settings(
    traced, data, model, variant, precision, compiled
):
    found = traced(data, precision, variant | {"model.name": model, "train.compile": compiled})
    assert found and without_a_kernel(found) == []


@soak
@pytest.mark.parametrize(
    ("precision", "compiled"), [("bfloat16", True), ("float16", True), ("bfloat16", False)]
)
@pytest.mark.parametrize(("family", "rank", "recompute"), FINE_TUNING)
def test_so_has_every_operation_of_fine_tuning(
    traced, family, rank, recompute, precision, compiled
):
    settings = {"lora.rank": rank, "train.recompute": recompute, "train.compile": compiled}
    found = traced(family, precision, settings)
    assert without_a_kernel(found) == []
    assert any(op.name == "Softmax" and op.compiled == compiled for op in found)


COMPILED_MODEL = """
import keras
from keras.optimizers import *

def build(shape, outputs):
    model = keras.Sequential([keras.Input(shape), keras.layers.Dense(outputs, "softmax")])
    model.compile({}, "sparse_categorical_crossentropy")
    return model
"""


@soak
@pytest.mark.parametrize(
    ("mode", "precision", "compiled"),
    [("mirrored", "float32", False), ("mirrored", "float16", True), ("downpour", "float32", True)],
)
@pytest.mark.parametrize(
    "optimizer",
    [
        "RMSprop(global_clipnorm=1.0)",
        "AdamW(schedules.CosineDecay(0.1, 9), clipnorm=1.0, use_ema=True, "
        "ema_overwrite_frequency=2, gradient_accumulation_steps=2)",
    ],
)
def test_so_has_every_operation_of_a_compiled_optimiser(
    traced, tmp_path, optimizer, mode, precision, compiled
):
    (tmp_path / "net.py").write_text(COMPILED_MODEL.format(optimizer))
    settings = {"model.name": str(tmp_path / "net.py"), "optimizer.name": "compiled"}
    settings |= {"train.mode": mode, "train.compile_update": compiled}
    found = traced("classes", precision, settings)
    assert without_a_kernel(found) == []
    assert any(op.name == "AssignSubVariableOp" and op.compiled == compiled for op in found)


@soak
@pytest.mark.parametrize("compiled", [False, True])
def test_so_has_every_operation_of_a_loss_with_divisors(traced, tmp_path, compiled):
    settings = CASES["masks with an ignored class"].write(tmp_path) | {"frames.ignore": 255}
    found = traced(
        "classes", "float32", settings | {"model.name": "cnn", "train.compile": compiled}
    )
    assert without_a_kernel(found) == []
    assert any(op.name == "DivNoNan" for op in found)


def test_the_matrix_has_every_built_in_model_of_every_keras_task(data_settings):
    for data, (task, settings) in data_settings.items():
        spec = prepare(task, settings, "float32")
        assert (
            list(spec.task.choices(spec.data).models)
            == MODELS["tokens" if data in FAMILIES else data]
        )
    keras_tasks = {task.name for task in tasks.every() if isinstance(task, KerasTaskSpec)}
    assert keras_tasks == {task for task, _ in data_settings.values()}


def test_an_operation_with_no_gpu_kernel_is_found_even_inside_a_loop():
    def loop(x):
        return tf.while_loop(lambda x: x[0, 0] > 0, lambda x: [tf.linalg.sqrtm(x)], [x])

    function = tf.function(loop, autograph=False).get_concrete_function(tf.TensorSpec([2, 2]))
    assert without_a_kernel(operations(function)) == [("MatrixSquareRoot", "T=float32", False)]


def test_an_operation_whose_gpu_kernel_lacks_the_dtype_is_found():
    def missing(dtype):
        function = tf.function(tf.nn.lrn).get_concrete_function(tf.zeros([1] * 4, dtype))
        return without_a_kernel(operations(function))

    assert (missing(tf.float32), missing(tf.bfloat16)) == ([], [("LRN", "T=bfloat16", False)])


def test_an_operation_that_only_xla_lacks_is_found_only_in_a_compiled_function():
    def missing(compiled):
        inner = tf.function(lambda x: tf.sparse.segment_sum(x, [0], [0]), jit_compile=compiled)
        outer = tf.function(lambda x: inner(x), autograph=False).get_concrete_function([1.0])
        return [name for name, *_ in without_a_kernel(operations(outer))]

    assert (missing(False), missing(True)) == ([], ["SparseSegmentSum"])

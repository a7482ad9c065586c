"""Models in the style of Keras's own examples, each with data, and the way that `fit` takes it."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ROWS = 110
_random = np.random.default_rng(0)
X = _random.normal(size=(ROWS, 4)).astype("f4")
CLASSES = (X[:, :3] + _random.normal(size=(ROWS, 3))).argmax(axis=1)
BINARY = (X[:, 0] > 0.3).astype(int)
AMOUNTS = (X[:, :2] * X[:, 2:]).astype("f4")
WEIGHTS = _random.uniform(0.1, 3, ROWS).astype("f4")
IMAGES = _random.random((ROWS, 6, 6, 1), "f4")
MASKS = (IMAGES[..., 0] * 3).astype(int)
PART_MASKS = np.where(_random.random(MASKS.shape) < _random.random((ROWS, 1, 1)), 255, MASKS)
TOKENS = _random.integers(1, 9, (ROWS, 5)) * (np.arange(5) < _random.integers(1, 6, (ROWS, 1)))
TABLE = "a,b,c,d,label\n" + "".join(
    f"{','.join(map(str, row))},{label}\n" for row, label in zip(X, CLASSES, strict=True)
)

_HEADER = """
import keras
from keras import layers as L, losses, ops
from keras.optimizers import *

def chain(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])

def compiled(model, *arguments, **named):
    model.compile(*arguments, **named)
    return model
"""


class Case(NamedTuple):
    source: str
    data: dict | str
    """The arrays of an .npz, or the text of a table."""
    settings: dict = {}  # noqa: RUF012
    for_keras: Callable = lambda x, y: (x, y)
    """Turns a batch's features and labels into what a user would give to `fit`."""
    class_weight: dict | None = None

    def write(self, folder):
        """Returns the settings of a run on this case. With no source, the model is built in."""
        if isinstance(self.data, str):
            (data := folder / "rows.csv").write_text(self.data)
        else:
            np.savez(data := folder / "rows.npz", **self.data)
        (folder / "net.py").write_text(self.code)
        model = {"model.name": str(folder / "net.py")} if self.source else {}
        return {"data.frames": data, **model, **self.settings}

    @property
    def code(self):
        return _HEADER + textwrap.dedent(self.source)


def simple(layers, arguments, shape=(4,)):
    return f"def build(): return compiled(chain({shape}, {layers}), {arguments})"


_SOFTMAX = "L.Dense(6, 'tanh'), L.Dense(3, 'softmax')"
_WEIGHTED = {"x": X, "y": CLASSES, "sample_weight": WEIGHTS}
_CONV = "L.Conv2D(4, 3, padding='same', activation='tanh'), "
_IMAGE = (6, 6, 1)

CASES = {
    "one sigmoid with class weights": Case(
        simple("L.Dense(6, 'relu'), L.Dense(1, 'sigmoid')", "'adam', 'binary_crossentropy'"),
        {"x": X, "y": BINARY},
        {"frames.class_weight": "0:0.5,1:3"},
        class_weight={0: 0.5, 1: 3},
    ),
    "a saturated sigmoid": Case(
        simple("L.Dense(1), L.Rescaling(40), L.Activation('sigmoid')", "SGD(1e-4), 'bce'"),
        {"x": X, "y": BINARY},
    ),
    "multi-label logits": Case(
        simple("L.Dense(4)", "RMSprop(1e-2), losses.BinaryFocalCrossentropy(from_logits=True)"),
        {"x": X, "y": (X > 0).astype(int)},
    ),
    "one-hot with smoothing and a schedule": Case(
        simple(
            _SOFTMAX,
            "AdamW(schedules.CosineDecay(0.02, 8)), "
            "losses.CategoricalCrossentropy(label_smoothing=0.1)",
        ),
        _WEIGHTED,
        for_keras=lambda x, y: (x, np.eye(3)[y]),
    ),
    **{
        f"sample weights reduced by {reduction}": Case(
            simple(
                _SOFTMAX,
                f"SGD(0.02, 0.9), losses.SparseCategoricalCrossentropy(reduction={reduction!r})",
            ),
            _WEIGHTED,
        )
        for reduction in ("sum", "mean_with_sample_weight", None)
    },
    "an autoencoder": Case(
        simple(
            _CONV + "L.Conv2D(1, 3, padding='same', activation='sigmoid')", "Nadam(), 'bce'", _IMAGE
        ),
        {"x": IMAGES},
    ),
    "masks with an ignored class": Case(
        simple(
            _CONV + "L.Conv2D(3, 1)",
            "SGD(schedules.ExponentialDecay(0.3, 3, 0.5), clipnorm=0.5), "
            "losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)",
            _IMAGE,
        ),
        {"x": IMAGES, "y": PART_MASKS, "sample_weight": np.ones(MASKS.shape) + MASKS},
    ),
    "a binary mask": Case(
        simple(
            _CONV + "L.Conv2D(1, 1, activation='sigmoid')",
            "Adagrad(0.1), losses.Dice(axis=(1, 2, 3))",
            _IMAGE,
        ),
        {"x": IMAGES, "y": (MASKS > 0).astype(int)},
        for_keras=lambda x, y: (x, y[..., None]),
    ),
    "padded tokens with a mask": Case(
        simple(
            "L.Embedding(9, 4, mask_zero=True), L.GRU(5, return_sequences=True), "
            "L.Dense(3, 'softmax')",
            "SGD(0.5), 'sparse_categorical_crossentropy'",
            (5,),
        ),
        {"x": TOKENS, "y": TOKENS % 3},
    ),
    "named inputs and outputs": Case(
        """
        def build():
            words = keras.Input((5,), dtype="int32", name="words")
            numbers = keras.Input((4,), name="numbers")
            meaning = L.GlobalAveragePooling1D()(L.Embedding(9, 3)(words))
            h = L.Dense(6, "tanh")(L.Concatenate()([meaning, numbers]))
            outputs = [L.Dense(2, name="size")(h), L.Dense(3, "softmax", name="kind")(h)]
            return compiled(
                keras.Model([words, numbers], outputs),
                SGD(0.1, 0.9, nesterov=True),
                {"kind": "sparse_categorical_crossentropy", "size": losses.Huber()},
                loss_weights={"kind": 1.0, "size": 0.3},
            )
        """,
        {"x_words": TOKENS, "x_numbers": X, "y_kind": CLASSES, "y_size": AMOUNTS}
        | {"sample_weight_kind": WEIGHTS},
        for_keras=lambda x, y: (x, [y["size"], y["kind"]]),
    ),
    "a subclass with dicts": Case(
        """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.yes, self.size, self.gate = L.Dense(1), L.Dense(2), L.Dense(4, "sigmoid")
            def call(self, inputs):
                h = inputs["left"] * self.gate(inputs["right"])
                return {"yes": self.yes(h), "size": self.size(h)}
        def build():
            loss = {"yes": losses.BinaryCrossentropy(from_logits=True), "size": "mae"}
            return compiled(Net(), Adamax(0.01), loss)
        """,
        {"x_left": X, "x_right": X[:, ::-1], "y_yes": BINARY, "y_size": AMOUNTS},
    ),
    "a table's columns and an auxiliary head": Case(
        """
        def build():
            inputs = {name: keras.Input((1,), name=name) for name in "dbca"}
            h = L.Dense(6, "tanh")(L.Concatenate()(list(inputs.values())))
            heads = [L.Dense(3, "softmax", name=name)(h) for name in ("main", "aux")]
            loss = ["sparse_categorical_crossentropy"] * 2
            return compiled(keras.Model(inputs, heads), Adam(0.01), loss, loss_weights=[1.0, 0.4])
        """,
        TABLE,
        for_keras=lambda x, y: ({name: x[:, [i]] for i, name in enumerate("abcd")}, [y, y]),
    ),
    "added losses and regularisers": Case(
        """
        class Pull(L.Layer):
            def call(self, x):
                self.add_loss(0.01 * ops.mean(x * x, axis=1))
                self.add_loss(0.02 * ops.sum(ops.abs(x)))
                self.add_loss(losses.MeanSquaredError()(x, 0.5 * x))
                return x
        def build():
            dense = L.Dense(6, kernel_regularizer="l2", activity_regularizer="l1")
            return compiled(chain((4,), dense, Pull(), L.Dense(2)), SGD(0.05), "mse")
        """,
        {"x": X, "y": AMOUNTS},
    ),
    "add_loss alone": Case(
        """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.encode, self.decode = L.Dense(2), L.Dense(4)
            def call(self, x):
                code = self.encode(x)
                self.add_loss(ops.mean(ops.square(self.decode(code) - x)))
                return code
        def build():
            return compiled(Net(), Adam(0.01))
        """,
        {"x": X},
        for_keras=lambda x, y: (x, None),
    ),
    "a loss function of one-hot labels that takes the mean itself": Case(
        "def brier(y, p): return ops.mean(ops.square(y - p))\n"
        + simple(_SOFTMAX, "SGD(0.5), brier"),
        {"x": X, "y": np.eye(3)[CLASSES]},
        for_keras=lambda x, y: (x, np.eye(3)[y]),
    ),
    "more units than classes": Case(
        simple("L.Dense(6, 'softmax')", "SGD(0.1), 'sparse_categorical_crossentropy'"),
        {"x": X, "y": CLASSES + 1},
        for_keras=lambda x, y: (x, y + 1),
    ),
    "an ignored class that has a unit": Case(
        simple(
            "L.Dense(3, 'softmax')",
            "SGD(0.1), losses.SparseCategoricalCrossentropy(ignore_class=0)",
        ),
        {"x": X, "y": CLASSES},
    ),
    "its own compute_loss": Case(
        """
        class Net(keras.Sequential):
            def compute_loss(self, x, y, y_pred, sample_weight, training=True):
                smooth = ops.mean(ops.square(y_pred - ops.softmax(x[:, :3])))
                return super().compute_loss(x, y, y_pred, sample_weight) + smooth
        def build():
            model = Net([keras.Input((4,)), L.Dense(3, "softmax", kernel_regularizer="l2")])
            return compiled(model, SGD(0.1), "categorical_crossentropy")
        """,
        _WEIGHTED,
        for_keras=lambda x, y: (x, np.eye(3)[y]),
    ),
    "whole numbers as amounts": Case(
        simple("L.Dense(1)", "Adadelta(1.0), 'mse'"), {"x": X, "y": CLASSES}
    ),
    "batch normalisation": Case(
        simple("L.Dense(5), L.BatchNormalization(), L.Dense(2)", "SGD(0.05, 0.5), 'mse'"),
        {"x": X, "y": AMOUNTS},
    ),
}

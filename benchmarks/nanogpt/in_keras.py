"""The recipe's model in Keras, on bytes: for gputui to train, and for Keras's own `fit`.

    python in_keras.py TEXT STEPS

That runs `fit`, compiled with XLA, and prints one JSON object.
"""

import json
import sys
import time

import keras
import numpy as np
import recipe
from keras import layers, ops
from recipe import BATCH, CONTEXT, HEADS, WIDTH

BYTES = 256


def dense(units: int, std: float = recipe.INIT_STD) -> layers.Dense:
    normal = keras.initializers.RandomNormal(stddev=std)
    return layers.Dense(units, use_bias=False, kernel_initializer=normal)


def norm() -> layers.Layer:
    return layers.LayerNormalization(epsilon=1e-5, center=False)


def gelu(x):
    """Compute the exact GELU. Keras's own goes through erfc, which is slower."""
    return 0.5 * x * (1 + ops.erf(x * 0.5**0.5))


class Block(keras.Layer):
    """A transformer block. Its input has a row for each token, so a dense layer is one product."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = [norm(), norm()]
        self.project, self.merge = dense(3 * WIDTH), dense(WIDTH, recipe.RESIDUAL_STD)
        self.widen, self.narrow = dense(4 * WIDTH), dense(WIDTH, recipe.RESIDUAL_STD)

    def call(self, x, mask):
        size = WIDTH // HEADS
        query, key, value = (
            ops.transpose(ops.reshape(part, (-1, mask.shape[0], HEADS, size)), (0, 2, 1, 3))
            for part in ops.split(self.project(self.norms[0](x)), 3, axis=-1)
        )
        scores = ops.einsum("bhqd,bhkd->bhqk", query * size**-0.5, key)
        mixed = ops.transpose(ops.matmul(ops.softmax(scores + mask), value), (0, 2, 1, 3))
        x = x + self.merge(ops.reshape(mixed, (-1, WIDTH)))
        return x + self.narrow(gelu(self.widen(self.norms[1](x))))


class Model(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        normal = keras.initializers.RandomNormal(stddev=recipe.INIT_STD)
        self.symbols = self.add_weight((BYTES, WIDTH), normal, name="symbols")
        self.positions = self.add_weight((CONTEXT, WIDTH), normal, name="places")
        self.blocks = [Block() for _ in range(recipe.LAYERS)]
        self.norm = norm()

    def call(self, inputs):
        length = inputs.shape[1]
        future = np.triu(np.full((length, length), -1e9, np.float32), 1)
        x = ops.reshape(
            ops.take(self.symbols, inputs, axis=0) + self.positions[:length], (-1, WIDTH)
        )
        for block in self.blocks:
            x = block(x, future)
        logits = ops.einsum("nd,sd->ns", self.norm(x), self.symbols)
        return ops.reshape(logits, (-1, length, BYTES))


def build() -> keras.Model:
    return Model()


def fit(path: str, steps: int) -> None:
    text = np.fromfile(path, np.uint8)
    starts = np.random.default_rng(0).integers(int(0.9 * len(text)) - CONTEXT, size=steps * BATCH)
    windows = text[starts[:, None] + np.arange(CONTEXT + 1)].astype(np.int32)
    optimizer = keras.optimizers.AdamW(
        recipe.PEAK_LR, recipe.WEIGHT_DECAY, *recipe.BETAS, global_clipnorm=recipe.CLIP_NORM
    )
    model, step_times = build(), []
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, jit_compile=True)
    timer = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: step_times.append(time.perf_counter())
    )
    model.fit(windows[:, :-1], windows[:, 1:], BATCH, shuffle=False, callbacks=[timer], verbose=0)
    timed = step_times[recipe.UNTIMED_STEPS :]
    print(json.dumps({"throughput": (len(timed) - 1) * BATCH * CONTEXT / (timed[-1] - timed[0])}))


if __name__ == "__main__":
    fit(sys.argv[1], int(sys.argv[2]))

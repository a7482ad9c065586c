"""An ordinary Keras script, which learns to predict the next byte of Python's language reference.

Its schedule has a deliberate fault: three steps run at 300 times the learning rate. That undoes
what the model has learned, unless something puts its weights back.
"""

import argparse
from pydoc_data.topics import topics
from typing import Any

import keras
import numpy as np

CONTEXT, BATCH, RATE = 12, 256, 3e-3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--steps-per-epoch", type=int, default=400)
args = parser.parse_args()
total_steps = args.epochs * args.steps_per_epoch


class FaultySchedule(keras.optimizers.schedules.CosineDecay):  # type: ignore[misc]
    """Decays the learning rate, but for three steps that come a third of the way through."""

    def __call__(self, step: Any) -> Any:
        is_faulty = (step >= total_steps // 3) & (step < total_steps // 3 + 3)
        return super().__call__(step) * keras.ops.where(is_faulty, 300.0, 1.0)


keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
text = np.frombuffer(" ".join(" ".join(topics.values()).split()).encode("ascii", "ignore"), "uint8")
windows = random.permutation(np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1))
valid, train = windows[:4096], windows[4096:][: args.steps_per_epoch * BATCH]

model = keras.Sequential(
    [
        keras.Input((CONTEXT,), dtype="int32"),
        keras.layers.Embedding(128, 16),
        keras.layers.Flatten(),
        keras.layers.Dense(256, activation="relu"),
        keras.layers.Dense(256, activation="relu"),
        keras.layers.Dense(128),
    ]
)
model.compile(
    keras.optimizers.Adam(FaultySchedule(RATE, total_steps, alpha=0.05)),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)
model.fit(
    train[:, :-1],
    train[:, -1],
    batch_size=BATCH,
    epochs=args.epochs,
    validation_data=(valid[:, :-1], valid[:, -1]),
    validation_batch_size=len(valid),
    verbose=2,
)

sample = list(b"The value of the ")
for _ in range(200):
    logits = model.predict_on_batch(np.array([sample[-CONTEXT:]]))[0]
    sample.append(int(np.argmax(logits / 0.6 + random.gumbel(size=len(logits)))))
print(bytes(sample).decode())

"""Fits a small Keras classifier to made-up points, on whichever backend is set."""

import argparse
import hashlib
import json
import os
import time

import keras
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batches", type=int, default=20, help="in an epoch")
parser.add_argument("--rate", choices=["fixed", "schedule", "epoch", "plateau"], default="fixed")
parser.add_argument("--accumulate", type=int)
parser.add_argument("--per-execution", type=int, default=1)
parser.add_argument("--jit", action="store_true")
parser.add_argument("--blow-up", type=int, help="the step from which three have 300 times the rate")
parser.add_argument("--fine-tune", action="store_true", help="fit again, with another optimiser")
parser.add_argument("--models", type=int, default=1)
parser.add_argument("--wait", type=int, nargs="*", default=[], help="before batch N, for file go-N")
parser.add_argument("--crash", type=int, help="before this batch, unless the file `fixed` exists")
args = parser.parse_args()

keras.utils.set_random_seed(0)
x = np.random.randn(16 * args.batches + 128, 8).astype("float32")
y = (x[:, :3] + 0.3 * np.random.randn(len(x), 3)).argmax(axis=1)
losses, rates = [], []


class Recorder(keras.callbacks.Callback):
    """Notes what the script itself sees of its training."""

    def __init__(self, batches_before):
        super().__init__()
        self.before = batches_before

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        done = self.before + self.epoch * args.batches + batch
        if done in args.wait:
            print(f"waiting before batch {done}", flush=True)
            while not os.path.exists(f"go-{done}"):
                time.sleep(0.01)
        if done == args.crash and not os.path.exists("fixed"):
            raise RuntimeError("a bad batch")
        if args.blow_up is not None and done in (args.blow_up, args.blow_up + 3):
            self.model.optimizer.learning_rate = 3.0 if done == args.blow_up else 0.01
        rates.append(float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate)))

    def on_train_batch_end(self, batch, logs=None):
        losses.append(logs["loss"])


def fit(model, optimizer, batches_before):
    callbacks = [Recorder(batches_before)]
    if args.rate == "epoch":
        callbacks.append(keras.callbacks.LearningRateScheduler(lambda epoch, lr: lr * 0.5))
    if args.rate == "plateau":  # no epoch ever counts as better than the first
        callbacks.append(keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=2, min_delta=9))
    model.compile(
        optimizer,
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        jit_compile=args.jit,
        steps_per_execution=args.per_execution,
    )
    return model.fit(
        x[128:],
        y[128:],
        batch_size=16,
        epochs=args.epochs,
        validation_data=(x[:128], y[:128]),
        shuffle=False,
        callbacks=callbacks,
        verbose=2,
    )


histories, digest = [], hashlib.sha256()
for _ in range(args.models):
    model = keras.Sequential(
        [
            keras.layers.Dense(32, activation="tanh"),
            keras.layers.BatchNormalization(),
            keras.layers.Dropout(0.1),
            keras.layers.Dense(3, activation="softmax"),
        ]
    )
    rate = keras.optimizers.schedules.CosineDecay(0.01, 200) if args.rate == "schedule" else 0.01
    optimizers = [keras.optimizers.AdamW(rate, gradient_accumulation_steps=args.accumulate)]
    optimizers += [keras.optimizers.SGD(0.001, momentum=0.9)] if args.fine_tune else []
    for optimizer in optimizers:
        histories.append(fit(model, optimizer, len(histories) * args.epochs * args.batches).history)
    for weight in model.get_weights():
        digest.update(weight.tobytes())

with open("result.json", "w") as file:
    result = {"weights": digest.hexdigest(), "histories": histories}
    json.dump(result | {"running_losses": losses, "rates": rates}, file)

"""A small convolutional classifier for square grey images, such as scikit-learn's digits.

gputui train --data digits.npz --config sample_data/digits.toml
"""

import math

import keras
from keras import layers


def build(shape: tuple[int, ...], outputs: int) -> keras.Model:
    side = math.isqrt(math.prod(shape))
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Reshape((side, side, 1)),
            layers.Conv2D(16, 3, padding="same"),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(outputs),
        ]
    )

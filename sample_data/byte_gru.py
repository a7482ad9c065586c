"""A language model that carries its state along each row, with a metric of its own.

gputui train my.txt --config sample_data/own_model.toml
"""

from typing import Any

import keras
from keras import layers

WIDTH = 128


def build(outputs: int) -> dict[str, Any]:
    tokens, state = keras.Input((None,), dtype="int32"), keras.Input((WIDTH,))
    vectors = layers.Embedding(256, 32)(tokens)
    recurrence = layers.GRU(WIDTH, return_sequences=True, return_state=True)
    x, new_state = recurrence(vectors, initial_state=state)
    model = keras.Model([tokens, state], [layers.Dense(outputs)(x), new_state])
    return {"model": model, "metrics": {"top 5": keras.metrics.sparse_top_k_categorical_accuracy}}

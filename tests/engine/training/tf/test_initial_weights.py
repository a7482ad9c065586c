"""Keras's files can hold code and references to other files. `model.init_from` follows neither."""

import contextlib
import os

import h5py
import keras
import numpy as np
import pytest

from gputui.engine.errors import GputuiError
from gputui.engine.training.tf.initial_weights import _from_keras_file


def network():
    keras.config.set_dtype_policy("float32")
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])


def test_a_keras_file_gives_its_weights_and_its_own_model_is_never_built(tmp_path):
    mark, model = str(tmp_path / "ran"), network()
    leave_mark = keras.layers.Lambda(
        lambda x, at: open(at, "w").close() or x, arguments={"at": mark}
    )
    theirs = keras.Sequential([network().layers[0], leave_mark])
    theirs(np.ones((1, 2)))
    theirs.save(tmp_path / "given.keras")
    os.remove(mark)
    _from_keras_file(model, tmp_path / "given.keras", ".keras", "given.keras", allow_partial=False)
    model(np.ones((1, 2)))
    assert np.array_equal(model.get_weights(), theirs.get_weights()) and not os.path.exists(mark)


@pytest.mark.filterwarnings("ignore:A total of")
@pytest.mark.parametrize("how", ["storage", "link"])
def test_an_h5_file_cannot_draw_on_another_file(tmp_path, how):
    secret, given, model = np.full((2, 2), 7, "<f4"), tmp_path / "given.weights.h5", network()
    secret.tofile(tmp_path / "raw")
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["secret"] = secret
    model.save_weights(given)
    with h5py.File(given, "r+") as file:
        held = file["layers/dense/vars"]
        del held["0"]
        if how == "link":
            held["0"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "secret")
        else:
            held.create_dataset("0", (2, 2), "<f4", external=[(str(tmp_path / "raw"), 0, 16)])
    with contextlib.suppress(GputuiError):
        _from_keras_file(model, given, ".weights.h5", given.name, allow_partial=False)
    assert not (model.get_weights()[0] == 7).any()

"""Writes the files of an export: model.keras, saved_model/, about.json and the vocabularies."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf


class KerasSaveError(Exception):
    """Keras could not serialise the model. Everything except model.keras has been written."""


class Signature(NamedTuple):
    """Defines one entry point of a SavedModel. `function` takes the inputs in order."""

    function: Callable[..., dict[str, tf.Tensor]]
    inputs: Sequence[tf.TensorSpec | dict[str, tf.TensorSpec]]


def export_keras(
    model: keras.Model,
    target: Path,
    about: Mapping[str, Any],
    outputs: Sequence[str] = (),
    more: Callable[[Signature], Mapping[str, Signature]] = lambda _: {},
) -> None:
    """Writes a functional model in both formats. `about` has its `task` and more for about.json.

    Unless `outputs` names them, outputs are named by their keys, or `output`, or `output_0` and up.
    `more` makes further signatures from the one that calls the model.
    """
    names = outputs or _output_names(model)

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        nested = getattr(model, "input", model.inputs[0])  # a Sequential has no `input`
        results = model(keras.tree.pack_sequence_as(nested, list(inputs)), training=False)
        return dict(zip(names, keras.tree.flatten(results), strict=True))

    plain = Signature(serve, [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs])
    write_folder(model, names, model, {"serve": plain, **more(plain)}, target, about)


def write_folder(
    model: keras.Model,
    outputs: Sequence[str],
    served: keras.Layer,
    signatures: Mapping[str, Signature],
    target: Path,
    about: Mapping[str, Any],
) -> None:
    """Writes `model` as model.keras, and `signatures` as a SavedModel.

    The signatures use the weights of `served`. The first is also `serving_default`.
    """
    archive, described = keras.export.ExportArchive(), {}
    archive.track(served)
    for name, (function, inputs) in signatures.items():
        traced = archive.add_endpoint(name, function, list(inputs)).get_concrete_function()
        described[name] = {
            "inputs": _describe({spec.name: spec for spec in tf.nest.flatten(inputs)}),
            "outputs": _describe(traced.structured_outputs),
        }
    archive.write_out(str(target / "saved_model"), verbose=False)

    record = {
        **about,
        "inputs": _describe({x.name: x for x in model.inputs}),
        "outputs": _describe(dict(zip(outputs, model.outputs, strict=True))),
        "signatures": described,
        "versions": {"keras": keras.__version__, "tensorflow": tf.__version__},
    }
    (target / "about.json").write_text(json.dumps(record, indent=2) + "\n")
    try:
        model.save(target / "model.keras")
    except (NotImplementedError, TypeError, ValueError) as error:
        (target / "model.keras").unlink(missing_ok=True)
        raise KerasSaveError from error


def _output_names(model: keras.Model) -> list[str]:
    nested = getattr(model, "output", None)
    if isinstance(nested, dict):
        return ["_".join(map(str, path)) for path, _ in keras.tree.flatten_with_path(nested)]
    count = len(model.outputs)
    return ["output"] if count == 1 else [f"output_{i}" for i in range(count)]


def _describe(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {
            "shape": None if tf.TensorShape(x.shape).rank is None else list(x.shape),
            "dtype": tf.as_dtype(x.dtype).name,
        }
        for name, x in tensors.items()
    }

"""Exports a frames model, with the scaling of its features and targets built in.

Its SavedModel also has a signature that takes a table's own columns, or images of any size.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.tasks.frames import export_preparation
from gputui.engine.tasks.frames.data import FramesRun
from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.tasks.frames.objective import FramesObjective
from gputui.engine.training.tf.export import state_inputs
from gputui.engine.training.tf.export_folder import Signature, export_keras


def write_model(objective: FramesObjective, spec: FramesRun, target: Path) -> None:
    """Exports the model into the empty folder `target`."""
    schema = spec.data.schema
    about: dict[str, Any] = {
        "task": "frames",
        "kind": schema.kind,
        "classes": schema.classes,
        "columns": schema.columns,
    }
    if "" not in schema.targets:
        about["targets"] = {
            name: {"kind": each.kind, "classes": each.classes}
            for name, each in schema.targets.items()
        }
    encoding = schema.table_encoding
    if encoding.fills:
        about["table"] = [_describe_column(encoding, at) for at in range(len(encoding.columns))]
    model = _as_functional(objective, schema)
    export_keras(model, target, about, more=partial(_raw_signatures, objective, schema))


def _describe_column(encoding: FeatureEncoding, place: int) -> dict[str, Any]:
    name = encoding.columns[place]
    for key, known in (("categories", encoding.categories), ("words", encoding.words)):
        if place in known:
            return {"name": name, key: known[place]}
    return {"name": name, "fill": encoding.fills[place]}


def _as_functional(objective: FramesObjective, schema: FrameSchema) -> keras.Model:
    """Does what `Standardised` does with Keras's own layers, which load without gputui."""
    model, network, encoding = objective.model, objective.model.inner, schema.table_encoding
    inputs, features = {}, {}
    for name, each in schema.inputs.items():
        shape = (None, *each.shape) if schema.buffer == "sequences" else each.shape
        # The export takes a table's own numbers, so it needs float64 until the offsets are gone.
        dtype = "float64" if encoding.offsets else each.dtype
        x = inputs[name] = keras.Input(
            shape, dtype=dtype, name=name.replace("/", "_") or "features"
        )
        if encoding.offsets:
            x = keras.ops.cast(keras.ops.subtract(x, encoding.feature_offsets), "float32")
        mean, scale = map(np.array, model.moments_of("feature", name))
        is_kept = each.dtype != "float32" and model.keeps_integers
        features[name] = x if is_kept else _rescale(x, 1 / scale, -mean / scale)
    state = state_inputs(network)
    # Otherwise Keras would need the user's losses and metrics to load it.
    network.network.compiled = False
    # Unless they are told, layers that augment data take a call for training. `fit` overrides this.
    results = network.network(network.arrange(features.get("", features), state), training=False)
    outputs, carried = network.split(results)
    named = network.named(outputs)
    for head in model.scaled_heads:
        mean, scale = (
            np.reshape(x, head.shape) for x in model.moments_of("target", head.target_name)
        )
        named[head.output] = _rescale(named[head.output], scale, mean)
    given, outputs = inputs.get("", inputs), named if len(named) > 1 else next(iter(named.values()))
    return keras.Model(
        [given, *state] if state else given, [outputs, *carried] if carried else outputs
    )


def _rescale(x: Any, scale: Any, offset: Any) -> Any:
    if not np.any(offset) and np.all(scale == 1):
        return x
    return keras.layers.Rescaling(scale.tolist(), offset.tolist())(x)


def _raw_signatures(
    objective: FramesObjective, schema: FrameSchema, plain: Signature
) -> dict[str, Signature]:
    """Returns the signatures that prepare their input, and then call the `plain` one."""
    features: Any = plain.inputs[0]

    def signature(prepare: Callable[[Any], tf.Tensor], spec: Any) -> Signature:
        def serve(raw: Any, *state: tf.Tensor) -> dict[str, tf.Tensor]:
            results = plain.function(tf.cast(prepare(raw), features.dtype), *state)
            return results | _read_classes(objective, schema, results)

        return Signature(serve, [spec, *plain.inputs[1:]])

    if schema.images:
        height, width, channels = schema.shape
        resize = partial(export_preparation.resize, height=height, width=width)
        return {
            "images": signature(
                resize, tf.TensorSpec((None, None, None, channels), tf.uint8, "images")
            )
        }
    if schema.columns:
        encoding = schema.table_encoding
        columns = export_preparation.column_specs(encoding, axes=len(features.shape) - 1)
        return {"table": signature(partial(export_preparation.encode_columns, encoding), columns)}
    return {}


def _read_classes(
    objective: FramesObjective, schema: FrameSchema, results: Mapping[str, tf.Tensor]
) -> dict[str, tf.Tensor]:
    """Returns a classifier's `probabilities`, and the name of its likeliest class."""
    target, network = schema.targets.get(""), objective.model.inner
    if not target or target.kind == "regression" or not objective.heads:
        return {}
    names = sorted(network.output_names)  # the order in which Keras lists a dict's values
    outputs = dict(zip(names, results.values(), strict=False))
    found = {"probabilities": objective.probabilities(outputs)}
    if target.kind == "classes":
        found["prediction"] = tf.gather(target.classes, tf.argmax(found["probabilities"], axis=-1))
    return found

"""Gives a batch's features to a Keras model's inputs, and names the outputs that come back."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from types import MappingProxyType
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.text import listing
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.keras_adapter import TRIAL_ERRORS, KerasAdapter
from gputui.engine.training.tf.user_model import Builder

_Form = Literal["as given", "columns", "list"]
_BIAS_SHIFT = 5.0


def by_name(arrays: Any) -> dict[str, Any]:
    """Returns a batch's features or labels as a dict, in which a single array has the name ""."""
    return dict(arrays) if isinstance(arrays, Mapping) else {"": arrays}


def example_features(schema: FrameSchema, leading: Sequence[int]) -> Any:
    """Makes up features for a trial call. They are below 2, which any embedding can look up."""
    random = np.random.default_rng(0)
    arrays = {
        name: (2 * random.random((*leading, *each.shape), np.float32)).astype(each.dtype)
        for name, each in schema.inputs.items()
    }
    return arrays.get("", arrays)


class FramesNetwork(KerasAdapter):
    """Wraps a model of frames. Its outputs are one tensor, or a dict by name if it has several."""

    def __init__(self, builder: Builder, schema: FrameSchema, example: Any) -> None:
        super().__init__(builder)
        self._schema = schema
        self._form: _Form = "as given"
        inputs = self._declared_inputs()
        declared = _named_leaves(inputs, [tensor.name for tensor in keras.tree.flatten(inputs)])
        self._fed = tuple(self._match_inputs(list(declared)))
        """For each input that the model declares, the name of its data, or None for state."""
        pairs = zip(declared.values(), self._fed, strict=True)
        self.find_state([tensor for tensor, source in pairs if source is None])
        if self.state_shapes and schema.buffer != "sequences":
            raise GputuiError(f"{self.title} has state_shapes, and only sequences carry state")
        outputs = self.try_on(example) if declared else self._try_each_form(example)
        self.example_outputs = MappingProxyType(self.named(outputs))  # which Keras does not track

    def call(
        self, features: Any, state: Sequence[Tensor] = (), training: bool = False
    ) -> tuple[Any, list[Tensor]]:
        return self.split(self.run_network(self.arrange(features, state), training))

    def arrange(self, features: Any, state: Sequence[Tensor]) -> Any:
        """Arranges features and state as the network takes them. They may be symbolic."""
        if self._form == "columns":
            spans = _column_spans(self._schema).items()
            features = {name: features[..., span] for name, span in spans}
        if self._fed:
            named, rest = by_name(features), iter(state)
            flat = [next(rest) if source is None else named[source] for source in self._fed]
            return keras.tree.pack_sequence_as(self._declared_inputs(), flat)
        if self._form == "list":
            return [*(features[name] for name in self._schema.inputs), *state]
        return [features, *state] if state else features

    def split(self, results: Any) -> tuple[Any, list[Tensor]]:
        """Splits what the network returned into its outputs and its new state."""
        leaves = _named_leaves(results, getattr(self.network, "output_names", ()))
        flat = list(leaves.values())
        count = max(len(flat) - len(self.state_shapes), 1)
        self.output_names = tuple(leaves)[:count]
        self.returns_dict = isinstance(results, Mapping)
        named = dict(zip(self.output_names, flat, strict=False))
        return named if count > 1 else flat[0], flat[count:]

    def named(self, outputs: Any) -> dict[str, Tensor]:
        """Returns outputs as a dict by name, even if there is only one."""
        return dict(outputs) if isinstance(outputs, Mapping) else {self.output_names[0]: outputs}

    def as_returned(self, named: Mapping[str, Any]) -> Any:
        """Arranges one value for each output as the network arranges its outputs."""
        if self.returns_dict:
            return {name: named.get(name) for name in self.output_names}
        values = [named.get(name) for name in self.output_names]
        return values if len(values) > 1 else values[0]

    def stays_within_0_and_1(self, output: str, example: Any) -> bool:
        """Tells whether an output is bounded, by moving every bias far up and then far down."""
        if not _within_0_and_1(self.example_outputs[output]):
            return False
        biases = [weight for weight in self.weights if weight.path.endswith(("bias", "beta"))]
        for shift in (_BIAS_SHIFT, -_BIAS_SHIFT):
            with keras.StatelessScope([(bias, bias + shift) for bias in biases]):
                moved, _ = self(example, self.zero_state(len(tf.nest.flatten(example)[0])))
            if not _within_0_and_1(self.named(moved)[output]):
                return False
        return bool(np.any(self.example_outputs[output]))

    def _declared_inputs(self) -> Any:
        """Returns a functional model's inputs. A subclassed or unbuilt model declares none."""
        functional = getattr(self.network, "_functional", None) or self.network
        return getattr(functional, "_inputs_struct", [])

    def _match_inputs(self, declared: list[str]) -> list[str | None]:
        schema, carries_state = self._schema, self._schema.buffer == "sequences"
        given, what = list(schema.inputs), "arrays"
        if not declared:
            return []
        columns = list(_column_spans(schema))
        shared = set(declared) & set(columns)
        # With sequences, further inputs may be state, and one name in common may be chance.
        if shared and len(declared) > 1 and (len(shared) == len(columns) or not carries_state):
            self._form, given, what = "columns", columns, "columns"
        elif len(given) == 1 and given[0] not in declared:
            if len(declared) == 1 or carries_state:
                return [given[0], *[None] * (len(declared) - 1)]
            raise GputuiError(
                f"{self.title} has {len(declared)} inputs ({listing(declared)}), and the data has "
                "one array of features. Give a table with columns of those names, or an .npz "
                "with an array for each"
            )
        missing = [] if carries_state else [name for name in declared if name not in given]
        if missing:
            raise GputuiError(
                f"{self.title} has inputs that the data lacks: {listing(missing)}. Its {what} of "
                f"features are {listing(given)}"
            )
        if unused := [name for name in given if name not in declared]:
            advice = "Choose the features with --columns" if what == "columns" else "Leave them out"
            raise GputuiError(
                f"{self.title} has no inputs for these {what}: {listing(unused)}. {advice}"
            )
        return [name if name in given else None for name in declared]

    def _try_each_form(self, example: Any) -> Any:
        """Finds whether a subclassed model takes the features as they are, or in another form."""
        try:
            return self.try_on(example)
        except TRIAL_ERRORS as error:
            if not (isinstance(example, Mapping) or self._schema.columns):
                raise
            self._form = "list" if isinstance(example, Mapping) else "columns"
            try:
                return self.try_on(example)
            except TRIAL_ERRORS:
                raise error from None


def _named_leaves(structure: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """Names tensors by their keys in a dict, or else by `names`, or else by their place."""
    leaves = keras.tree.flatten_with_path(structure)
    found = []
    for place, (path, _) in enumerate(leaves):
        if path and isinstance(path[-1], str):
            found.append(path[-1])
        elif len(names) == len(leaves):
            found.append(names[place])
        else:
            found.append(f"output_{place + 1}")
    return dict(zip(weights.distinct(found), (leaf for _, leaf in leaves), strict=True))


def _column_spans(schema: FrameSchema) -> dict[str, slice]:
    """Locates each column of a table among the features. A category takes several."""
    encoding = schema.table_encoding
    widths = encoding.widths
    spans = (slice(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True))
    return dict(zip(encoding.columns, spans, strict=True))


def _within_0_and_1(outputs: Tensor) -> bool:
    return not np.any((outputs < 0) | (outputs > 1))

"""Adds up a frames model's loss as Keras's `compute_loss` does, with the metrics of each frame."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from gputui.engine.tasks.frames import head_losses
from gputui.engine.tasks.frames.data import FrameBatch, FramesRun
from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.tasks.frames.head_losses import HeadFunction
from gputui.engine.tasks.frames.heads import Head, find_heads
from gputui.engine.tasks.frames.network import by_name
from gputui.engine.tasks.frames.overridden_loss import OverriddenLoss
from gputui.engine.tasks.frames.standardised import Standardised
from gputui.engine.training.nested import flatten_arrays, flatten_batch, map_arrays
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import keras_losses, keras_outputs
from gputui.engine.training.tf.keras_adapter import plain_loss
from gputui.engine.training.tf.keras_losses import AddedLosses, RowSums
from gputui.engine.training.tf.user_model import overrides_compute_loss


class FramesLoss:
    """The heads' weighted losses plus the model's added ones, and the metrics beside them."""

    def __init__(self, model: Standardised, spec: FramesRun, example: Any) -> None:
        """`example` holds features for trial calls."""
        self._model, network = model, model.inner
        schema, own = spec.data.schema, spec.config.model.own
        self._added = AddedLosses(network.network, partial(self._try, example)) if own else None
        compiled = {}
        if not network.parts.loss:
            names = network.output_names
            compiled = keras_losses.compiled_losses(network.network, names, network.title)
        overrides = overrides_compute_loss(network.network) and not network.parts.loss
        only_added = (
            getattr(network.network, "compiled", False)
            and not (compiled or network.parts.loss)
            and self._added is not None
            and self._added.from_outputs
        )
        by_head = not (only_added or overrides)
        self.heads = find_heads(network, schema, example, compiled, required=by_head)
        self.losses = [self._loss_of(head, compiled) for head in self.heads] if by_head else []
        self.heads = [loss.head for loss in self.losses] or self.heads
        # Left unscaled, a sigmoid's outputs keep the logits that Keras's cross-entropy takes.
        model.scale_outputs(
            [
                head
                for head in self.heads
                if head.target.kind == "regression"
                and (spec.config.frames.standardise or not head.gives_probabilities)
            ]
        )
        self.label_forms = {loss.head.output: loss.label_form for loss in self.losses}
        self._overridden = OverriddenLoss(model, self.heads, example) if overrides else None
        if self._overridden:
            self.label_forms = {head.output: self._overridden.label_form for head in self.heads}
        self._metrics = self._metric_functions(schema)
        head_names = [f"{loss.head.output}_loss" for loss in self.losses]
        self.metrics = (*self._metrics, *(head_names if len(self.losses) > 1 else ()))
        self._divisor_graphs: dict[tuple[str, ...], Callable[..., Tensor] | None] = {}

    def describe(self) -> list[str]:
        """Names each part of the loss."""
        if self._overridden:
            return ["compute_loss"]
        parts = [
            loss.name + f" of {loss.head.output}" * (len(self.losses) > 1) for loss in self.losses
        ]
        return parts + ["add_loss"] * bool(self._added and self._added.from_outputs)

    def row_sums(self, batch: FrameBatch, outputs: Any, training: bool) -> Tensor:
        """Returns [rows, 1 + metrics]. Over a batch, a column sums to its value × the frames."""
        real = tf.convert_to_tensor(batch.weights)
        terms = self._terms(batch, outputs)
        given = _divisors(real, terms) if batch.divisors is None else batch.divisors[0]
        frames = given[0]
        columns = [
            sums if divisor is None else sums * tf.math.divide_no_nan(frames, given[place])
            for place, (sums, divisor) in enumerate(terms, 1)
        ]
        losses, metrics = columns[: len(self.losses)], columns[len(self.losses) :]
        parts = [column * loss.weight for column, loss in zip(losses, self.losses, strict=True)]
        if self._overridden:  # which decides for itself whether to add the model's losses
            others = [self._overridden.row_sums(batch, outputs, training)]
        else:
            others = self._added.row_sums(real, training) if self._added else []
        for sums, divisor in others:
            parts.append(sums if divisor is None else sums * frames)
        shown = [*metrics, *(losses if len(losses) > 1 else ())]
        # Even a gradient of 0 would come back as NaN through a metric that is not finite.
        return tf.stack([sum(parts[1:], parts[0]), *map(tf.stop_gradient, shown)], axis=1)

    def add_divisors(self, batch: FrameBatch) -> FrameBatch:
        """Notes in each row what the whole batch's sums are divided by, if not by its frames."""
        arrays = flatten_batch(batch)
        if tuple(arrays) not in self._divisor_graphs:
            self._divisor_graphs[tuple(arrays)] = self._trace_divisors(batch)
        if not (graph := self._divisor_graphs[tuple(arrays)]):
            return batch
        with tf.device("/CPU:0"):
            divisors = graph(*map(tf.constant, flatten_arrays(batch))).numpy()
        return batch._replace(divisors=np.tile(divisors, (len(batch.weights), 1)))

    def _trace_divisors(self, batch: FrameBatch) -> Callable[..., Tensor] | None:
        """Traces the model, and keeps only the few operations that its masks come from."""
        needed = bool(self._added and self._added.has_sums)
        needed |= bool(self._overridden and self._overridden.is_sum)

        def divisors(*tensors: Tensor) -> Tensor:
            nonlocal needed
            given = iter(tensors)
            rows = map_arrays(lambda _: next(given), batch)
            state = self._model.inner.zero_state(tf.shape(rows.weights)[0])
            terms = self._terms(rows, self._model(rows.features, state)[0])
            needed |= any(term.divisor is not None for term in terms)
            return _divisors(rows.weights, terms)

        if self._added is None and all(head.target.ignored is None for head in self.heads):
            return None  # a built-in model has no masks
        specs = [tf.TensorSpec((None, *x.shape[1:]), x.dtype) for x in flatten_arrays(batch)]
        traced = tf.compat.v1.wrap_function(divisors, specs)
        return traced.prune(traced.inputs[: len(specs)], traced.outputs[0]) if needed else None

    def _terms(self, batch: FrameBatch, outputs: Any) -> list[RowSums]:
        """Returns each head's loss, and then each metric."""
        real, labels = tf.convert_to_tensor(batch.weights), by_name(batch.labels)
        named, weights, terms = self._model.inner.named(outputs), batch.sample_weights, []
        for loss in self.losses:
            output, target = loss.head.output, loss.head.target_name
            own = weights.get(target) if isinstance(weights, Mapping) else weights
            terms.append(loss.row_sums(labels[target], named[output], real, own))
        for metric in self._metrics.values():
            head = metric.head
            constant = keras_outputs.convert(tf.stop_gradient, named[head.output])
            terms.append(metric.row_sums(labels[head.target_name], constant, real))
        return terms

    def _try(self, example: Any, copies: int, training: bool) -> None:
        features = tf.nest.map_structure(lambda x: tf.concat([x] * copies, 0), example)
        network = self._model.inner
        network(features, network.zero_state(len(tf.nest.flatten(features)[0])), training=training)

    def _loss_of(self, head: Head, compiled: Mapping[str, Any]) -> HeadFunction:
        network = self._model.inner
        if given := network.parts.loss:
            head_losses.check_from_logits(head, given, network.title)
            function = plain_loss(given, classifies=head.target.kind == "classes")
            return head_losses.plain_function(head, function, "loss")
        if not compiled:
            return head_losses.default_loss(
                head, self._model.moments_of("target", head.target_name)[1]
            )
        identifier, weight = compiled[head.output]
        title = network.title + f"'s output {head.output}" * (len(network.output_names) > 1)
        head_losses.check_from_logits(head, identifier, title)
        example = network.example_outputs[head.output]
        return head_losses.compiled_loss(head, identifier, weight, example)

    def _metric_functions(self, schema: FrameSchema) -> dict[str, HeadFunction]:
        """Scores each target's first head. The builder's metrics get the very first."""
        functions: dict[str, HeadFunction] = {}
        for head in self.heads:
            name = partial(metric_name, schema, head.target_name)
            if head.target.kind == "regression":
                functions.setdefault(name("mae"), head_losses.absolute_error(head))
            else:
                functions.setdefault(name("accuracy"), HeadFunction(head, head.accuracy))
        for title, function in self._model.inner.parts.metrics.items():
            functions[title] = head_losses.plain_function(self.heads[0], function, title)
        return functions


def metric_name(schema: FrameSchema, target: str, metric: str) -> str:
    return f"{target}_{metric}" if len(schema.targets) > 1 else metric


def _divisors(real: Tensor, terms: Sequence[RowSums]) -> Tensor:
    """Returns the number of real frames, and then each term's divisor."""
    frames = tf.reduce_sum(real)
    return tf.stack([frames, *(frames if term.divisor is None else term.divisor for term in terms)])

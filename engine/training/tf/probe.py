"""Builds a user's model in the query process, and reports what its `compile` asks for."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gputui.engine.files import text_to_path
from gputui.engine.queries import CompileInfo, OptimizerInfo
from gputui.engine.training import gate_metric, user_modules
from gputui.engine.training.config import COMPILED, TrainingRun
from gputui.engine.training.protocols import scorer_of
from gputui.engine.training.tf import keras_losses, trial
from gputui.engine.training.tf.compiled_optimizer import CompiledOptimizer, optimizer_of
from gputui.engine.training.tf.keras_adapter import OutputShapeError, TokenAdapter
from gputui.engine.training.tf.task_spec import keras_task_of
from gputui.engine.training.tf.user_model import explain_legacy_keras

_OPTIONS = (
    *("weight_decay", "clipnorm", "clipvalue", "global_clipnorm"),
    *("use_ema", "gradient_accumulation_steps"),
)
"""The arguments of every Keras optimiser that a notice lists, if they are set."""


def probe(spec: TrainingRun, data_folder: Path, *, overridden: bool) -> CompileInfo | None:
    """Build the model and trace its loss, on devices that are open.

    Its optimiser is traced too, unless it is `overridden`. Returns None for a built-in model.
    """
    task = keras_task_of(spec)
    if not spec.config.model.own:
        trial.trace_loss(task.build_objective(spec, data_folder), spec, data_folder)
        return None
    with _recording_builder(spec) as built:
        try:
            objective = task.build_objective(spec, data_folder)
            metrics = trial.trace_loss(objective, spec, data_folder)
        except Exception as error:
            # The data may have a class too many, until the loss's ignored class is taken out.
            # Or else its labels were taken for another kind than the loss takes.
            loss, misfits = _loss_of(built), isinstance(error, OutputShapeError)
            kind = keras_losses.label_kind(loss) if misfits else None
            early = CompileInfo(ignore_class=_ignored_class(loss), label_kind=kind)
            if task.data_settings(spec.config, early):
                return early
            raise
    task_scores = dict.fromkeys(task.choices(spec.data).scores)
    gate_metric.higher_is_better(spec.config.gate, {**metrics, **task_scores})
    scored = list(scorer.directions) if (scorer := scorer_of(objective)) else []
    ignored: list[str] = []
    if isinstance(objective.model, TokenAdapter):
        functions, ignored = objective.model.compiled_metrics
        scored = list(functions)
    network, required = built["model"], spec.config.optimizer.name == COMPILED
    return CompileInfo(
        optimizer=_describe_optimizer(objective.model, traced=not overridden, required=required),
        float16=any(layer.compute_dtype == "float16" for layer in network._flatten_layers()),
        ignore_class=_ignored_class(_loss_of(built)),
        losses=[_name(loss) for loss in tf.nest.flatten(_loss_of(built)) if loss],
        refusal=_misread_tokens(objective.model, _loss_of(built)),
        loss_parts=getattr(objective, "loss_parts", []),
        loss_is_returned=built.get("loss") is not None,
        compiled_loss=getattr(network, "loss", None) is not None,
        metrics=list(metrics),
        returned_metrics=list(built.get("metrics", ())),
        ignored_metrics=list(ignored),
        metrics_from_compile=[name for name in scored if name not in built.get("metrics", ())],
    )


@contextlib.contextmanager
def _recording_builder(spec: TrainingRun) -> Iterator[dict[str, Any]]:
    """Yields a dict that gets what the user's function returns, even if that is then refused."""
    assert spec.config.model.own
    file, function = spec.config.model.own
    with explain_legacy_keras(text_to_path(file).name):
        module, built = user_modules.load(file, spec.code), dict[str, Any]()
    build = getattr(module, function, None)
    if not callable(build):
        yield built
        return

    @functools.wraps(build, updated=())
    def recording(**arguments: Any) -> Any:
        returned = build(**arguments)
        built.update(returned if isinstance(returned, Mapping) else {"model": returned})
        return returned

    setattr(module, function, recording)
    try:
        yield built
    finally:
        setattr(module, function, build)


def _loss_of(built: Mapping[str, Any]) -> Any:
    return built.get("loss") or getattr(built.get("model"), "loss", None)


def _misread_tokens(model: Any, loss: Any) -> str:
    if not (loss and isinstance(model, TokenAdapter)):
        return ""
    loss = keras.losses.get(loss)
    return keras_losses.misread_outputs(loss, model.gives_probabilities, model.title)


def _ignored_class(losses: Any) -> int | None:
    ignored = (
        getattr(loss, "ignore_class", getattr(loss, "_fn_kwargs", {}).get("ignore_class"))
        for loss in tf.nest.flatten(losses)
    )
    return next((int(label) for label in ignored if label is not None), None)


def _name(thing: Any) -> str:
    return thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)


def _describe_optimizer(
    model: keras.Layer, *, traced: bool, required: bool
) -> OptimizerInfo | None:
    optimizer = optimizer_of(model)
    if not (required or (traced and optimizer)):  # one that is overridden need not even work here
        return OptimizerInfo(_name(optimizer)) if optimizer else None
    given = getattr(getattr(model, "network", model), "optimizer", None)
    scales_loss = given is not optimizer or getattr(given, "loss_scale_factor", None) is not None
    compiled = CompiledOptimizer(model)

    def step(gradients: list[tf.Tensor], number: tf.Tensor) -> None:
        compiled.update(gradients, number, number, own=lambda variable: variable)

    shapes = [tf.TensorSpec(weight.shape, weight.dtype) for weight in model.trainable_weights]
    tf.function(step, autograph=False).get_concrete_function(shapes, tf.TensorSpec([]))
    words = " and ".join(map(_in_words, compiled.parts))
    return OptimizerInfo(words, peak_rate=compiled.rate.peak, scales_loss=scales_loss)


def _in_words(optimizer: keras.Optimizer) -> str:
    rate = optimizer._learning_rate
    options = [f"learning_rate={_name(rate) if callable(rate) else f'{rate.numpy():g}'}"]
    options += [f"{name}={value}" for name in _OPTIONS if (value := getattr(optimizer, name))]
    return f"{_name(optimizer)}({', '.join(options)})"

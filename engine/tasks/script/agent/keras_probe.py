"""Makes Keras's `train_step` return the batch's own loss, and a few other figures, in its logs.

Keras logs only the epoch's running mean of the loss. That hides spikes, and the differences of it
lose precision as an epoch goes on. The code here may be traced into a graph, so it reads no values.
"""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from .session import session

_PREFIX = "gputui/"
_SAMPLED_VARIABLES, _SAMPLED_VALUES = 8, 256
_LARGE_VARIABLE = 2**20
"""TensorFlow copies the whole of an embedding to read some of it, so large ones are not sampled."""


class Settings(NamedTuple):
    """What a train function is made for. It must be made again when these change."""

    lr_scale: float = 1.0
    measures_updates: bool = False


class _Seen(threading.local):
    """What the `train_step` on this thread has done. TensorFlow gives each replica a thread."""

    losses: dict[str, Any] | None = None
    gradients: list[Any] | None = None


_seen = _Seen()


def take_figures(result: Any) -> dict[str, Any]:
    """Remove the added figures from what a train function has returned, and return them."""
    logs = _logs_of(result)
    names = [name for name in logs if str(name).startswith(_PREFIX)]
    return {name[len(_PREFIX) :]: logs.pop(name) for name in names}


def probed_step(keras: Any, model: Any, settings: Settings) -> Callable[..., Any] | None:
    """Return a stand-in for the model's `train_step`, or None if it must be left alone."""
    backend, train_step = keras.backend.backend(), model.train_step
    is_compiled = bool(model.jit_compile) and not model.run_eagerly
    if backend == "torch" and is_compiled:
        return None  # more code would change how torch.compile divides the step into graphs
    probe = _Probe(keras, model, settings, is_compiled)

    def step(*args: Any) -> Any:
        before = session.shield(probe.before)(args)
        _seen.losses, _seen.gradients = {}, None
        try:
            result = train_step(*args)
            losses, gradients = _seen.losses, _seen.gradients
        finally:
            _seen.losses = _seen.gradients = None
        figures = before is not None and session.shield(probe.after)(
            before, result, losses, gradients
        )
        if not figures:
            return result
        logs = {**_logs_of(result), **{_PREFIX + name: figures[name] for name in figures}}
        return (logs, *result[1:]) if isinstance(result, tuple) else logs

    return step


class _Probe:
    """Computes the figures of a batch inside `train_step`, where tensors may be symbolic."""

    def __init__(self, keras: Any, model: Any, settings: Settings, is_compiled: bool) -> None:
        self._keras, self._model, self._settings = keras, model, settings
        self._backend = keras.backend.backend()
        replicas = getattr(getattr(model, "distribute_strategy", None), "num_replicas_in_sync", 1)
        # A compiler fuses gradients into the update, and may round otherwise if they are also read.
        self._reads_gradients = not is_compiled and replicas == 1 and self._backend != "jax"

    def before(self, args: tuple[Any, ...]) -> dict[str, Any]:
        ops, optimizer = self._keras.ops, self._model.optimizer
        state = args[0] if self._backend == "jax" else None
        scope: Any = contextlib.nullcontext()
        if state:
            scope = self._keras.StatelessScope(list(zip(optimizer.variables, state[2])))
        with scope:
            rate = ops.cast(ops.convert_to_tensor(optimizer.learning_rate), "float32")
        return {"lr": ops.stop_gradient(rate) * self._settings.lr_scale}

    def after(
        self, before: dict[str, Any], result: Any, losses: dict[str, Any], gradients: Any
    ) -> dict[str, Any]:
        ops, logs = self._keras.ops, _logs_of(result)
        if not logs:
            return {}
        figures, graph = {"lr": before["lr"]}, _graph_of(before["lr"])
        name = next((name for name in ("loss", "total_loss", *losses) if name in losses), None)
        loss = losses[name] if name else logs.get("loss")  # with no mean, the log is the batch's
        # A tensor of an inner graph, such as a branch of a `cond`, cannot be used out here.
        if ops.is_tensor(loss) and _graph_of(loss) is graph:
            figures["loss"] = ops.mean(ops.cast(ops.stop_gradient(loss), "float32"))
        if (
            self._reads_gradients
            and gradients
            and (norm := self._norm(gradients, graph)) is not None
        ):
            figures["grad_norm"] = norm
        if (sample := self._sample(result[1] if self._backend == "jax" else None)) is not None:
            figures["sample"] = sample
        return figures

    def _norm(self, gradients: list[Any], graph: Any) -> Any:
        gradients = [gradient for gradient in gradients if gradient is not None]
        if self._backend == "torch":
            torch = sys.modules["torch"]
            norms = torch._foreach_norm([gradient.detach() for gradient in gradients])
            return torch.linalg.vector_norm(torch.stack([norm.float() for norm in norms]))
        if any(_graph_of(gradient) is not graph for gradient in gradients):
            return None
        if len({gradient.dtype for gradient in gradients}) > 1:
            return None
        return sys.modules["tensorflow"].linalg.global_norm(gradients)

    def _sample(self, state: Any) -> Any:
        """Return a copy of a fixed few of the weights, if the guard wants to know how they move."""
        ops, variables = self._keras.ops, self._model.trainable_variables
        if not (self._settings.measures_updates and variables):
            return None
        values = state[0] if state else variables
        small = [v for v in values if math.prod(v.shape) <= _LARGE_VARIABLE] or values
        chosen = small[:: math.ceil(len(small) / _SAMPLED_VARIABLES)]
        flat = [ops.reshape(ops.stop_gradient(ops.convert_to_tensor(v)), (-1,)) for v in chosen]
        return ops.concatenate([ops.cast(values[:_SAMPLED_VALUES], "float32") for values in flat])


def hook_figures(mean: Any, optimizer: Any) -> None:
    """Patch the classes `Mean` and `BaseOptimizer`, to see a step's loss and its gradients."""
    update_state, clip_gradients = mean.update_state, optimizer._clip_gradients

    @functools.wraps(update_state)
    def update(metric: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
        if _seen.losses is not None and type(metric) is mean and "loss" in metric.name:
            _seen.losses[metric.name] = values
        return update_state(metric, values, *args, **kwargs)

    @functools.wraps(clip_gradients)
    def clip(self: Any, grads: Any) -> Any:
        if _seen.losses is not None:
            _seen.gradients = list(grads)
        return clip_gradients(self, grads)

    mean.update_state, optimizer._clip_gradients = update, clip


def _logs_of(result: Any) -> dict[Any, Any]:
    """With JAX, a step returns its logs and the new state."""
    logs = result[0] if isinstance(result, tuple) and result else result
    return logs if isinstance(logs, dict) else {}


def _graph_of(tensor: Any) -> Any:
    """Return TensorFlow's graph or JAX's trace that a tensor is in, or None if it has a value."""
    for name in ("graph", "_trace"):
        with contextlib.suppress(AttributeError):
            return getattr(tensor, name)
    return None

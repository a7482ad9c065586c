"""Adds to the function with which a Keras model trains, which may be a compiled graph.

Keras logs only the epoch's running mean of the loss. So `train_step` is made to return the batch's
own loss too, with a few other figures, and those are taken out before Keras sees its logs.

A scale of the learning rate is a constant in the graph, which is traced again when the scale
changes. That works on every backend, and leaves the arithmetic of an unsteered script as it was.
"""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .session import session

_PREFIX = "gputui/"
_SAMPLED_VARIABLES, _SAMPLED_VALUES = 8, 256
_LARGE_VARIABLE = 2**20
"""TensorFlow copies the whole of an embedding to read some of it, so large ones are not sampled."""


class Execution(NamedTuple):
    """One call of the train function."""

    figures: dict[str, Any]
    """Tensors by name, which a device may still be computing."""
    began: float
    """When it began, plus any time for which it waited for data."""
    returned: float


class _Settings(NamedTuple):
    lr_scale: float = 1.0
    measures_updates: bool = False


class _Seen(threading.local):
    """What the `train_step` on this thread has done. TensorFlow gives each replica a thread."""

    losses: dict[str, Any] | None = None
    gradients: list[Any] | None = None


class _Shared:
    """The state of the hooks, which serve all models."""

    wanted = _Settings()
    lr_scale = 1.0
    """That of the train function which is running."""
    applying = 0
    """How many optimisers are in `apply`. Elsewhere the script must read its own rate."""
    execution: Execution | None = None
    hook_learning_rate: Callable[[], None] | None = None


_seen, _shared = _Seen(), _Shared()


def configure(model: Any, lr_scale: float, measures_updates: bool) -> None:
    """Have the model's next steps use these settings."""
    _shared.wanted = _Settings(lr_scale, measures_updates)
    if lr_scale != 1 and _shared.hook_learning_rate:
        _shared.hook_learning_rate()
        _shared.hook_learning_rate = None
    if getattr(model.train_function, "gputui_settings", _Settings()) != _shared.wanted:
        model.make_train_function(force=True)


def take_execution() -> Execution | None:
    """Return the last call of a train function, unless the script has made that function itself."""
    execution, _shared.execution = _shared.execution, None
    return execution


def watch_train_functions(keras: Any, *, can_steer: bool) -> None:
    """Wrap each train function that is made from now on."""
    if not can_steer:
        return
    make_train_function = keras.Model.make_train_function

    @functools.wraps(make_train_function)
    def make(model: Any, *args: Any, **kwargs: Any) -> Any:
        before, settings = model.train_function, _shared.wanted
        train_step = session.shield(_probed_step)(keras, model, settings)
        with _replaced(model, "train_step", train_step):
            result = make_train_function(model, *args, **kwargs)
        if model.train_function is not before:
            model.train_function = _watched(model, train_step, settings)
        return result

    keras.Model.make_train_function = make
    base = next(c for c in keras.optimizers.Optimizer.__mro__ if c.__name__ == "BaseOptimizer")
    _shared.hook_learning_rate = functools.partial(_hook_learning_rate, base)
    _hook_figures(keras.metrics.Mean, base)


def _watched(model: Any, train_step: Any, settings: _Settings) -> Callable[..., Any]:
    function = model.train_function

    def train_function(*args: Any) -> Any:
        waits: list[float] = []
        data, timed = args[-1], None
        if hasattr(data, "get_next_as_optional"):  # TensorFlow's iterator
            timed = _timed(data.get_next_as_optional, waits)
        elif hasattr(data, "__next__"):
            args = (*args[:-1], iter(_timed(data.__next__, waits), object()))
        began, _shared.lr_scale = time.perf_counter(), settings.lr_scale
        try:
            # Early releases of Keras 3 look `train_step` up only as they trace it.
            with (
                _replaced(model, "train_step", train_step),
                _replaced(data, "get_next_as_optional", timed),
            ):
                result = function(*args)
        finally:
            _shared.lr_scale = 1.0
        logs = _logs_of(result)
        names = [name for name in logs if str(name).startswith(_PREFIX)]
        figures = {name[len(_PREFIX) :]: logs.pop(name) for name in names}
        _shared.execution = Execution(figures, began + sum(waits), time.perf_counter())
        return result

    train_function.gputui_settings = settings  # type: ignore[attr-defined]
    return train_function


def _probed_step(keras: Any, model: Any, settings: _Settings) -> Callable[..., Any] | None:
    backend, train_step = keras.backend.backend(), model.train_step
    is_compiled = bool(model.jit_compile) and not model.run_eagerly
    if backend == "torch" and is_compiled:
        return None  # more code would change how torch.compile divides the step into graphs
    probe = _Probe(keras, model, settings, is_compiled)

    def probed_step(*args: Any) -> Any:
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

    return probed_step


class _Probe:
    """Computes the figures of a batch inside `train_step`, where tensors may be symbolic."""

    def __init__(self, keras: Any, model: Any, settings: _Settings, is_compiled: bool) -> None:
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
        return {
            "lr": ops.stop_gradient(rate) * self._settings.lr_scale,
            "sample": self._sample(state),
        }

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
        if before["sample"] is not None:
            moved = self._sample(result[1] if self._backend == "jax" else None) - before["sample"]
            figures["update_size"] = ops.sqrt(ops.sum(moved * moved))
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
        if not (self._settings.measures_updates and variables and self._model.built):
            return None
        values = state[0] if state else variables
        small = [v for v in values if math.prod(v.shape) <= _LARGE_VARIABLE] or values
        chosen = small[:: math.ceil(len(small) / _SAMPLED_VARIABLES)]
        flat = [ops.reshape(ops.stop_gradient(ops.convert_to_tensor(v)), (-1,)) for v in chosen]
        return ops.concatenate([ops.cast(values[:_SAMPLED_VALUES], "float32") for values in flat])


def _hook_figures(mean: Any, optimizer: Any) -> None:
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


def _hook_learning_rate(optimizer: Any) -> None:
    apply, current_rate = optimizer.apply, optimizer._get_current_learning_rate

    @functools.wraps(apply)
    def counted_apply(self: Any, *args: Any, **kwargs: Any) -> Any:
        _shared.applying += 1
        try:
            return apply(self, *args, **kwargs)
        finally:
            _shared.applying -= 1

    @functools.wraps(current_rate)
    def scaled_rate(self: Any) -> Any:
        rate = current_rate(self)
        return rate * _shared.lr_scale if _shared.applying and _shared.lr_scale != 1 else rate

    optimizer.apply, optimizer._get_current_learning_rate = counted_apply, scaled_rate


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


def _timed(function: Callable[[], Any], seconds: list[float]) -> Callable[[], Any]:
    def timed() -> Any:
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
        return result

    return timed


@contextlib.contextmanager
def _replaced(instance: Any, name: str, method: Any) -> Iterator[None]:
    """Give one object another method for a while, unseen by Keras's tracking of attributes."""
    if method is None:
        yield
        return
    attributes = vars(instance)
    own = attributes.get(name)
    attributes[name] = method
    try:
        yield
    finally:
        if own is None:
            del attributes[name]
        else:
            attributes[name] = own

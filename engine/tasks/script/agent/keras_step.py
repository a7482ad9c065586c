"""Adds to the function with which a Keras model trains, which may be a compiled graph.

The function is timed, and the figures that `keras_probe` adds to its logs are taken out again
before Keras sees them.

A scale of the learning rate is a constant in the graph, which is traced again when the scale
changes. That works on every backend, and leaves the arithmetic of an unsteered script as it was.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .keras_probe import Settings, hook_figures, probed_step, take_figures
from .session import session


class Execution(NamedTuple):
    """One call of the train function."""

    figures: dict[str, Any]
    """Tensors by name, which a device may still be computing."""
    began: float
    """When it began, plus any time for which it waited for data."""
    returned: float


class _Shared:
    """The state of the hooks, which serve all models."""

    wanted = Settings()
    lr_scale = 1.0
    """That of the train function which is running."""
    applying = 0
    """How many optimisers are in `apply`. Elsewhere the script must read its own rate."""
    execution: Execution | None = None
    hook_learning_rate: Callable[[], None] | None = None


_shared = _Shared()


def configure(model: Any, lr_scale: float, measures_updates: bool) -> None:
    """Have the model's next steps use these settings."""
    _shared.wanted = Settings(lr_scale, measures_updates)
    if lr_scale != 1 and _shared.hook_learning_rate:
        _shared.hook_learning_rate()
        _shared.hook_learning_rate = None
    if getattr(model.train_function, "gputui_settings", Settings()) != _shared.wanted:
        model.make_train_function(force=True)


def take_execution() -> Execution | None:
    """Return the last call of a train function, unless the script has made that function itself."""
    execution, _shared.execution = _shared.execution, None
    return execution


def watch_train_functions(keras: Any) -> None:
    """Wrap each train function that Keras 3 makes from now on."""
    make_train_function = keras.Model.make_train_function

    @functools.wraps(make_train_function)
    def make(model: Any, *args: Any, **kwargs: Any) -> Any:
        before, settings = model.train_function, _shared.wanted
        train_step = session.shield(probed_step)(keras, model, settings)
        with _replaced(model, "train_step", train_step):
            result = make_train_function(model, *args, **kwargs)
        if model.train_function is not before:
            model.train_function = _watched(model, train_step, settings)
        return result

    keras.Model.make_train_function = make
    base = next(c for c in keras.optimizers.Optimizer.__mro__ if c.__name__ == "BaseOptimizer")
    _shared.hook_learning_rate = functools.partial(_hook_learning_rate, base)
    hook_figures(keras.metrics.Mean, base)


def _watched(model: Any, train_step: Any, settings: Settings) -> Callable[..., Any]:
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
        figures = take_figures(result)
        _shared.execution = Execution(figures, began + sum(waits), time.perf_counter())
        return result

    train_function.gputui_settings = settings  # type: ignore[attr-defined]
    return train_function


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

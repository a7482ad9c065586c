"""Watches and steers `model.fit` of Keras, on any backend.

It hooks the methods of `CallbackList`, and adds no callback. A callback's `on_train_batch_end`
would either make a GPU wait at each step for its figures, or be run late on another thread.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from . import keras_step
from .keras_fit import Fit
from .keras_resume import Resumer
from .session import session


def attach(keras: Any) -> None:
    """Wrap `fit`, the function that it trains with, and the calls that it makes to callbacks."""
    is_keras_3 = hasattr(keras, "ops")
    watcher = _Watcher(keras, Resumer(keras) if is_keras_3 else None)
    keras.Model.fit = watcher.wrap_fit(keras.Model.fit)
    if is_keras_3:
        keras_step.watch_train_functions(keras)
    for name in ("train_begin", "epoch_begin", "train_batch_begin", "train_batch_end", "epoch_end"):
        original = getattr(keras.callbacks.CallbackList, f"on_{name}")
        setattr(keras.callbacks.CallbackList, f"on_{name}", watcher.wrap_hook(name, original))


class _Watcher:
    """Follows one call of `fit` at a time. One that is made during another is left alone."""

    def __init__(self, keras: Any, resumer: Resumer | None) -> None:
        self._keras = keras
        self._resumer = resumer
        self._lock = threading.Lock()
        self._thread: int | None = None
        self._fit: Fit | None = None
        self._trained: list[weakref.ref[Any]] = []
        """The model and the optimiser of the last call."""

    def wrap_fit(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def fit(model: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._lock.acquire(blocking=False):
                return original(model, *args, **kwargs)
            try:
                # A checkpoint that cannot be loaded must fail the run, so this is not shielded.
                if self._resumer and (history := self._resumer.skip_or_begin(model)):
                    return history
                session.shield(self._begin)(model, kwargs.get("initial_epoch", 0))
                history = original(model, *args, **kwargs)
                if self._fit:
                    session.shield(self._fit.finish)()
                return history
            finally:
                if self._fit:
                    session.shield(self._fit.close)()
                self._fit = None
                self._lock.release()

        return fit

    def wrap_hook(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def hook(callbacks: Any, *args: Any, **kwargs: Any) -> Any:
            fit = self._fit if threading.get_ident() == self._thread else None
            if fit and name == "train_begin" and fit.callbacks is None:
                fit.begin(callbacks, lambda: original(callbacks, *args, **kwargs))
                return None
            if not (fit and callbacks is fit.callbacks and session.active):
                return original(callbacks, *args, **kwargs)
            ours = session.shield(getattr(fit, f"on_{name}", lambda *args, **kwargs: None))
            if name == "epoch_end":  # callbacks may change the state that is to be kept
                original(callbacks, *args, **kwargs)
                return ours(*args, **kwargs)
            ours(*args, **kwargs)
            return original(callbacks, *args, **kwargs)

        return hook

    def _begin(self, model: Any, initial_epoch: int) -> None:
        if getattr(model, "optimizer", None) is None:
            return  # Keras is about to say that the model is not compiled
        if self._resumer and self._resumer.is_before_checkpoint:
            return
        trained = [model, model.optimizer]
        is_new = any(old() is not trained[index] for index, old in enumerate(self._trained))
        self._trained = [weakref.ref(one) for one in trained]
        self._thread = threading.get_ident()
        self._fit = Fit(self._keras, model, self._resumer, initial_epoch, is_new=is_new)

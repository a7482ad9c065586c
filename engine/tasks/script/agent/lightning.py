"""Attaches to Lightning, under either of its names, by wrapping methods of its trainer and loops.

A callback would not do. Its hooks all come before Lightning has finished with a batch or an epoch,
and a checkpoint made in one loses the validation or the scheduler's step that was still to come.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from . import pytorch, training_call
from .lightning_fit import FigureLogger, Fit
from .session import session

_fit: Fit | None = None
"""The call of `fit` that is in progress and watched."""


def attach(package: Any) -> None:
    """Wrap the classes of `lightning.pytorch` or `pytorch_lightning`."""

    def load(name: str) -> Any:
        return importlib.import_module(f"{package.__name__}.{name}")

    if int(package.__version__.split(".")[0]) < 2:
        reason = f"gputui saves through Lightning 2 or later, and this is {package.__version__}"
        session.on_connect(lambda: session.describe(controls={"resume": reason}))
        return
    fit_loop = load("loops.fit_loop")._FitLoop
    epoch_loop = load("loops.training_epoch_loop")._TrainingEpochLoop
    loggers = load("trainer.connectors.logger_connector.logger_connector")._LoggerConnector
    figures = FigureLogger()

    _wrap(package.Trainer, "fit", _number_fit)
    _wrap(package.Trainer, "_run", _watch_fit)
    for tuner in ("lr_finder", "batch_size_scaling"):
        _wrap(load(f"tuner.{tuner}"), "_try_loop_run", _leave_unwatched)
    _observe(load("loops.fetchers")._DataFetcher, "__iter__", before=Fit.before_iterator)
    _observe(fit_loop, "on_run_start", before=Fit.begin)
    _observe(fit_loop, "on_advance_start", before=Fit.before_epoch)
    _wrap(epoch_loop, "on_run_start", _position_data)
    _observe(epoch_loop, "advance", before=Fit.before_batch)
    _observe(fit_loop, "run", after=Fit.after_training)
    _observe(package.callbacks.ModelCheckpoint, "_save_checkpoint", after=Fit.after_checkpoint)
    for name, log in (("log_metrics", figures.log), ("log_eval_end_metrics", figures.log_result)):
        _wrap(loggers, name, functools.partial(_log_first, session.shield(log)))


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function by `wrapper`, which is given the original and then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def _observe(owner: Any, name: str, *, before: Any = None, after: Any = None) -> None:
    """Call a method of the watched `Fit` before or after one of Lightning's, with its arguments."""
    before, after = before and session.shield(before), after and session.shield(after)

    def observed(original: Any, *args: Any, **kwargs: Any) -> Any:
        if _fit and before:
            before(_fit, *args, **kwargs)
        result = original(*args, **kwargs)
        if _fit and after:
            after(_fit, *args, **kwargs)
        return result

    _wrap(owner, name, observed)


@contextlib.contextmanager
def _watching(fit: Fit | None) -> Iterator[None]:
    global _fit
    outer, _fit = _fit, fit
    try:
        yield
    finally:
        _fit = outer


def _number_fit(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    trainer._gputui_call = training_call.next_number()  # it goes along to spawned ranks
    return original(trainer, *args, **kwargs)


def _watch_fit(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Watch what `fit` does on each rank, and give it the checkpoint if the run is resumed."""
    prepared = session.shield(_prepare)(original, trainer, args, kwargs)
    if not prepared:
        return original(trainer, *args, **kwargs)
    fit, arguments = prepared
    if fit.call.is_repeat:
        return _leave_unwatched(original, trainer, *args, **kwargs)
    with _watching(fit):
        try:
            return original(*arguments.args, **arguments.kwargs)
        finally:
            session.shield(fit.call.end)()


def _prepare(
    run: Any, trainer: Any, args: Any, kwargs: Any
) -> tuple[Fit, inspect.BoundArguments] | None:
    if trainer.state.fn != "fit":
        return None
    signature = inspect.signature(run)
    arguments = signature.bind(trainer, *args, **kwargs)
    given = arguments.arguments
    call = training_call.TrainingCall("Lightning", trainer._gputui_call, given["model"])
    if point := call.resume_point:
        given["ckpt_path"] = point.path
        if "weights_only" in signature.parameters and given.get("weights_only") is None:
            given["weights_only"] = False  # this run wrote it, with any objects among its settings
        trainer.should_stop = point.details["finished"]
    return Fit(trainer, call), arguments


def _leave_unwatched(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a training that is not the run's, such as a trial of the `Tuner`."""
    with _watching(None), pytorch.ignoring_steps():
        return original(*args, **kwargs)


def _position_data(original: Any, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    if not _fit:
        return
    if session.shield(_fit.rewind_data)():
        iter(_fit.fetcher)  # this runs the script's loaders, whose errors are its own
        for _ in range(session.shield(_fit.prepare_skip)() or 0):
            next(_fit.fetcher, None)
    session.shield(_fit.before_first_batch)()


def _log_first(log: Any, original: Any, connector: Any, *args: Any, **kwargs: Any) -> Any:
    if session.active and (_fit or connector.trainer.state.fn != "fit"):
        log(connector.trainer, args[0] if args else kwargs.get("metrics"))
    return original(connector, *args, **kwargs)

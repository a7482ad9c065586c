"""Wraps a function of PyTorch so that the agent sees its calls, and `torch.compile` does not.

PyTorch's own optimiser hooks are not used, because they miss a step that raises, and because
`torch.compile` would trace them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from .session import session


class Call:
    """One call of a wrapped function. An observer may change its arguments."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.returned = False
        self.result: Any = None

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def replace(self, position: int, name: str, value: Any) -> None:
        if position < len(self.args):
            self.args = (*self.args[:position], value, *self.args[position + 1 :])
        else:
            self.kwargs = {**self.kwargs, name: value}


Observer = Callable[[Call], Iterator[None]]
"""A generator that yields at most once. The function runs there, and may return or raise."""


def _advance(observation: Iterator[None]) -> None:
    next(observation, None)


_advance_safely = session.shield(_advance)


class Hooks:
    """Puts observers around functions. An error in an observer never reaches the caller."""

    def __init__(self, torch: Any) -> None:
        self._cuda = torch.cuda
        self._is_compiling = getattr(
            getattr(torch, "compiler", None),
            "is_compiling",
            getattr(torch._utils, "is_compiling", lambda: False),
        )

    def patch(self, owner: Any, name: str, observer: Observer) -> None:
        """Observe a function of a class or module, if it exists and is not observed already."""
        function = getattr(owner, name, None)
        if function and not hasattr(function, "_gputui_observed"):
            setattr(owner, name, self.wrap(function, observer))

    def wrap(self, function: Callable[..., Any], observer: Observer) -> Callable[..., Any]:
        return _wrap(function, functools.partial(self._observe, observer), self._is_compiling)

    def _observe(self, observer: Observer, call: Call) -> Iterator[None]:
        cuda = self._cuda
        if not (cuda.is_initialized() and cuda.is_current_stream_capturing()):
            yield from observer(call)


def _wrap(
    function: Callable[..., Any], observer: Observer, is_compiling: Callable[[], bool]
) -> Callable[..., Any]:
    @functools.wraps(function)
    def observed(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or session.is_off:
            return function(*args, **kwargs)
        call = Call(args, kwargs)
        observation = observer(call)
        _advance_safely(observation)
        try:
            call.result = function(*call.args, **call.kwargs)
            call.returned = True
            return call.result
        finally:
            _advance_safely(observation)

    observed._gputui_observed = True  # type: ignore[attr-defined]
    return observed


def attach(dynamo: Any) -> None:
    """Keep the agent out of what `torch.compile` compiles, without adding a break to any graph.

    A wrapper that is traced as part of a graph only calls its function. Where the graph breaks
    anyway, as it does at `backward` and `step`, the wrapper runs as plain Python.
    """
    global _advance_safely
    dynamo.eval_frame.skip_code(_wrap(print, lambda call: iter(()), bool).__code__)
    for code in (Call.__init__.__code__, Hooks._observe.__code__):
        dynamo.eval_frame.skip_code(code)
    _advance_safely = dynamo.disable(_advance_safely)

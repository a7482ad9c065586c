"""Gathers the figures of each validation, which may come on several lines and from two sources."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gputui.engine.tasks.script.readers import names
from gputui.engine.tasks.script.readers.reading import Source

_MAX_NAMES = 200


class Validation(NamedTuple):
    """The figures of one validation, by their names in `logged` events."""

    step: int
    figures: dict[str, float]


class ValidationGatherer:
    """Holds a validation until training has moved on. Until then, a later value replaces its own.

    Each figure is taken from one source, so that `val_loss` in the output and `Loss/val` in an
    event file make one validation.
    """

    def __init__(self) -> None:
        self._sources: dict[tuple[bool, str], Source] = {}
        self._open: Validation | None = None
        self._complete: list[Validation] = []

    def add(self, step: int, figures: Mapping[str, float], source: Source) -> None:
        own = {name: value for name, value in figures.items() if self._is_from(name, source)}
        if not own:
            return
        # A name that is new may belong to the open validation, though its step was read later.
        if self._open and step > self._open.step and own.keys() & self._open.figures.keys():
            self._close()
        self._open = self._open or Validation(step, {})
        self._open.figures.update(own)

    def take(self, step: int, *, settled: bool) -> Iterator[Validation]:
        """Yield those that are over. `settled` says that the script can add nothing just now."""
        if self._open and (settled or step > self._open.step):
            self._close()
        complete, self._complete = self._complete, []
        yield from complete

    def _close(self) -> None:
        assert self._open
        self._complete.append(self._open)
        self._open = None

    def _is_from(self, name: str, source: Source) -> bool:
        key = (names.split_of(name) == "test", names.stem(name))
        if key not in self._sources and len(self._sources) >= _MAX_NAMES:
            return False
        if source is Source.AGENT and self._sources.get(key, source) is not source:
            self._sources[key] = source
            if self._open:  # the output has given the same validation a moment sooner
                self._open.figures.pop(name, None)
        return self._sources.setdefault(key, source) is source

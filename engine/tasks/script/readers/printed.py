"""Picks the figures out of a script's output, and leaves its prose, settings and errors alone."""

import re
import time
from collections.abc import Callable, Iterator, Sequence

from gputui.engine.tasks.script.agent.channel import FIGURES_PREFIX
from gputui.engine.tasks.script.readers import names
from gputui.engine.tasks.script.readers.line import LineParser, heading_split
from gputui.engine.tasks.script.readers.reading import Reading

_MAX_LINE_CHARACTERS = 4000
_LINE_COST = 50
"""What a line costs to parse beyond its length, in characters."""
_BURST_CHARACTERS = 2_000_000
_CHARACTERS_PER_SECOND = 100_000
_RESERVED_CHARACTERS = 20_000
_MAX_SHAPES = 200
_SIGHTINGS = 3

_HAS_NUMBER = re.compile(r"\d|nan|inf", re.IGNORECASE)
_ERROR = re.compile(r'[a-z](?:Error|Warning|Exception)\b|File ".*", line \d')
_CALL = re.compile(r"\w\(\w+=")


class PrintedReader:
    """Reads lines of output, in a bounded share of the worker's time.

    A line counts at once if it has a known measure, such as a loss. Any other line may be part of a
    dump of settings, so it counts only when its like has come several times with changing values.
    """

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.notices: list[str] = []
        """What the user should be told. The caller empties it."""
        self._clock = clock
        self._parser = LineParser()
        self._budget, self._refilled_at = float(_BURST_CHARACTERS), clock()
        self._sampled = False
        self._split: str | None = None
        self._after_error = False
        self._drawn: dict[str, str] = {}
        self._shapes: dict[tuple[str, ...], list[Reading] | None] = {}
        """For each set of unknown names: the readings that wait, or None once they count."""

    def read(self, lines: Sequence[str]) -> Iterator[Reading]:
        """Yield the figures of these lines. A reading with none only says where a counter is."""
        now, was_ambiguous = self._clock(), self._parser.ambiguous
        for line in self._within_budget(lines, now):
            if not (reading := self._parse(line[:_MAX_LINE_CHARACTERS])):
                continue
            reading.time = now
            if FIGURES_PREFIX in line or any(map(names.is_measure, reading.figures)):
                yield self._without_repeats(reading)
            elif not reading.figures:
                if reading.epoch:
                    yield Reading(epoch=reading.epoch, time=now)
            elif not _CALL.search(line):
                yield from map(self._without_repeats, self._confirm(reading))
        if self._parser.ambiguous != was_ambiguous:
            self.notices.append(
                f"`{self._parser.ambiguous}` is not charted, since its comma may mark thousands or "
                "decimals: print a decimal point, for example with LC_NUMERIC=C"
            )

    def _within_budget(self, lines: Sequence[str], now: float) -> Sequence[str]:
        refill = max(now - self._refilled_at, 0) * _CHARACTERS_PER_SECOND
        self._budget, self._refilled_at = min(self._budget + refill, _BURST_CHARACTERS), now
        if lines and _cost(lines) > self._budget - _RESERVED_CHARACTERS:
            if not self._sampled:
                self._sampled = True
                self.notices.append(
                    "the script prints too fast for every line to be read: while it does, "
                    "figures are taken from a sample of its lines"
                )
            if self._budget < 0:
                return []
            # Other lines must not use up the time, or a rare loss among them would be missed.
            likely = [line for line in lines if "oss" in line or "val" in line]
            if not likely and self._budget > _RESERVED_CHARACTERS:
                likely = list(lines[-1:])
            stride = int(_cost(likely) / max(self._budget, 1)) + 1
            lines = likely[::-stride][::-1]  # counted from the newest
        self._budget -= _cost(lines)
        return lines

    def _parse(self, line: str) -> Reading | None:
        if self._after_error and line.startswith("  "):  # Python shows the line of source
            return None
        self._after_error = bool(_ERROR.search(line))
        split, self._split = self._split, heading_split(line)
        if self._after_error or not _HAS_NUMBER.search(line):
            return None
        return self._parser.parse(line, split)

    def _confirm(self, reading: Reading) -> list[Reading]:
        """Return the readings that count, now that a line of unknown names has come again."""
        counted = reading.step or reading.epoch
        if not counted and all(value.is_integer() for value in reading.figures.values()):
            return [reading] if self._shapes.get(tuple(reading.figures), []) is None else []
        shape = tuple(reading.figures)
        if shape not in self._shapes and len(self._shapes) >= _MAX_SHAPES:
            waiting_shapes = (one for one, held in self._shapes.items() if held is not None)
            if (oldest := next(waiting_shapes, None)) is None:
                return []
            del self._shapes[oldest]
        if (waiting := self._shapes.setdefault(shape, [])) is None:
            return [reading]
        if all(reading.figures != earlier.figures for earlier in waiting):
            waiting.append(reading)
        if len(waiting) < _SIGHTINGS:
            return []
        self._shapes[shape] = None
        return waiting

    def _without_repeats(self, reading: Reading) -> Reading:
        """Drop the figures that a progress bar has only drawn again."""
        if reading.is_bar:
            if len(self._drawn) > _MAX_SHAPES:
                self._drawn.clear()
            drawn = {name: repr(value) for name, value in reading.figures.items()}
            new = {name for name in drawn if self._drawn.get(name) != drawn[name]}
            if any(map(names.is_validation, new)):  # a new validation may repeat some of its scores
                new.update(filter(names.is_validation, drawn))
            reading.figures = {n: value for n, value in reading.figures.items() if n in new}
            self._drawn |= drawn
        return reading


def _cost(lines: Sequence[str]) -> int:
    return min(sum(map(len, lines)), len(lines) * _MAX_LINE_CHARACTERS) + len(lines) * _LINE_COST

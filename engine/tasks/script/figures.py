"""Turns the figures that a script prints, logs or writes for TensorBoard into events."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gputui.engine.events import Logged, Notice, Step
from gputui.engine.tasks.script.counter import StepCounter, Timeline
from gputui.engine.tasks.script.figure_events import FigureEvents
from gputui.engine.tasks.script.messages import RankStep
from gputui.engine.tasks.script.readers import names
from gputui.engine.tasks.script.readers.printed import PrintedReader
from gputui.engine.tasks.script.readers.reading import Reading, Source
from gputui.engine.tasks.script.readers.tensorboard import TensorBoardReader
from gputui.engine.tasks.script.validations import Validation, ValidationGatherer

_MAX_NAMES, _SPARE_NAMES_FOR_LOSSES = 100, 10
_AGENT_WAIT_SECONDS = 0.5
"""How long a figure waits to see whether the agent reports it too."""
_FIRST_STEP_WAIT_SECONDS = 10.0
"""How long a first loss with no step waits. If an agent then connects, it was before training."""


class Rewind(NamedTuple):
    """Says that a resumed script has gone back to an earlier step."""

    step: int


class _Point(NamedTuple):
    time: float
    step: int
    figures: Mapping[str, float]
    source: Source


class FigureReporter:
    """Gathers a script's figures from all their sources.

    A name is charted from the first source that gives it, unless an agent gives it too. In these
    methods, `step` is the agent's count, or None if there has been no agent.
    """

    def __init__(
        self, counter: StepCounter, events: FigureEvents, tensorboard: TensorBoardReader
    ) -> None:
        self.counter = counter
        """How far the figures have got, in a script that has no agent."""
        self._events = events
        self._tensorboard = tensorboard
        self._printed = PrintedReader()
        self._validations = ValidationGatherer()
        self._timeline, self._taken_at = Timeline(counter.step), time.time()
        self._first_readings: list[Reading] | None = []
        self._file_readings: list[Reading] = []
        self._points: deque[_Point] = deque()
        self._news: list[Rewind | Notice] = []
        self._step_names: set[str] = set()
        self._charted: dict[str, tuple[Source, int]] = {}
        """The source of each name, and its last step."""
        self._reported: set[str] = set()
        self._too_many_names = False
        self._loss_name = ""
        self._learning_rate: float | None = None

    def add_output(self, lines: Sequence[str], step: int | None) -> None:
        """Read lines of output."""
        self._place_all(self._printed.read(lines), step)

    def add_step(self, report: RankStep) -> None:
        """Note which figures the `step` events have, so that they are not charted a second time."""
        if report.loss is not None:
            self._step_names.add("loss")
        if report.lr is not None:
            self._step_names.update(names.LEARNING_RATE_NAMES, ["train_learning_rate"])
        if report.grad_norm is not None:
            self._step_names.update(["grad_norm", "train_grad_norm"])
        if report.metrics and len(self._step_names) < _MAX_NAMES:
            self._step_names.update(map(names.normalise, report.metrics))

    def add_reported(self, values: Mapping[str, float], step: int, *, validation: bool) -> None:
        """Take figures that an agent has reported."""
        figures = {}
        for given, value in values.items():
            if not names.is_figure(name := names.normalise(given)):
                continue
            if validation and not names.split_of(name):  # training may have the same name
                self._reported.add(name)
                name = f"val_{name}"
            figures[name] = value
        if len(self._reported) < 10 * _MAX_NAMES:
            self._reported.update(figures)
        scores = {n: v for n, v in figures.items() if names.is_validation(n)}
        self._validations.add(step, scores, Source.AGENT)
        self._points.append(_Point(0.0, step, figures, Source.AGENT))

    def take(
        self, step: int | None, *, flush: bool, held: bool = False, ended: bool = False
    ) -> Iterator[Rewind | Step | Logged | Notice | Validation]:
        """Yield what is due, or with `flush` every event.

        `held` says that all ranks wait and that their output has been read, and `ended` that the
        command has ended. Either way, a validation that has begun is complete.
        """
        first, now = self._first_readings, time.time()
        if first and (step is not None or flush or now - first[0].time > _FIRST_STEP_WAIT_SECONDS):
            self._place_first(step)
        self._timeline.add(self._taken_at, self.counter.step if step is None else step)
        # What has just been written may follow a step that is not counted yet, so it waits a turn.
        self._place_all(self._file_readings, step)
        self._file_readings = []
        if held or flush:
            self._place_all(self._tensorboard.read(last=ended), step)
            self._place_first(step)
        else:
            self._file_readings += self._tensorboard.read(last=False)
        self._taken_at = time.time()

        while self._points and (flush or now - self._points[0].time >= _AGENT_WAIT_SECONDS):
            self._chart(self._points.popleft())
        for reader in (self._printed, self._tensorboard):
            self._news += [Notice(text=text) for text in reader.notices]
            reader.notices.clear()
        news, self._news = self._news, []
        news.sort(key=lambda one: not isinstance(one, Rewind))
        yield from news
        yield from self._events.take(flush=flush)
        present = self.counter.step if step is None else step
        yield from self._validations.take(present, settled=held or ended)

    def _place_all(self, readings: Iterable[Reading], step: int | None) -> None:
        for reading in readings:
            first = self._first_readings
            may_wait = step is None and reading.figures and not reading.step
            if may_wait and first is not None and len(first) < _MAX_NAMES:
                is_second = any(reading.figures.keys() & one.figures.keys() for one in first)
                if not is_second:
                    first.append(reading)
                    continue
            if reading.figures:
                self._place_first(step)
                self._first_readings = None
            self._place(reading, step)

    def _place_first(self, step: int | None) -> None:
        if not (first := self._first_readings):
            return
        self._first_readings = None
        for reading in first:
            self._place(reading, step)

    def _place(self, reading: Reading, step: int | None) -> None:
        counter, before = self.counter, self.counter.step
        if step is None and (
            counter.advance(reading) or reading.source is counter.source is Source.TENSORBOARD
        ):
            at = latest = counter.step
            if at < before:
                self._news.append(Rewind(max(at - 1, 0)))
        else:
            earliest, latest = self._timeline.bounds(
                reading.time, counter.step if step is None else step
            )
            # The script's own number is the more exact, unless it counts something else.
            own = reading.step.number if reading.step and reading.step.named else -1
            at = own if earliest <= own <= latest else latest
        figures = reading.figures
        if not figures:
            return
        scores = {name: value for name, value in figures.items() if names.is_validation(name)}
        self._validations.add(latest, scores, reading.source)
        if step is None:
            self._chart(_Point(0.0, at, self._chart_loss(at, reading), reading.source))
        else:
            self._points.append(_Point(time.time(), at, figures, reading.source))

    def _chart_loss(self, step: int, reading: Reading) -> dict[str, float]:
        """Make a step of the training loss and the learning rate, and return the other figures."""
        figures = dict(reading.figures)
        if reading.source is not self.counter.source or step < self.counter.step:
            return {n: v for n, v in figures.items() if n not in self._step_names}
        for name in filter(names.is_training_loss, figures):
            # `loss` is of each batch, where a script also prints a mean as `train loss`.
            self._loss_name = name if name == "loss" else self._loss_name or name
        for name in [name for name in figures if names.is_learning_rate(name)]:
            self._learning_rate = figures[name]
            if self._loss_name:
                self._step_names.add(name)
                del figures[name]
        if self._loss_name in figures:
            self._step_names.add(self._loss_name)
            self._events.add_loss(step, figures.pop(self._loss_name), self._learning_rate)
        self._step_names.difference_update(figures)
        return figures

    def _chart(self, point: _Point) -> None:
        figures, step = {}, point.step
        for name, value in point.figures.items():
            source, last_step = self._charted.get(name, (point.source, -1))
            if point.source is not Source.AGENT:
                if source is not point.source or name in self._reported or name in self._step_names:
                    continue
            elif name in self._step_names:
                continue
            elif source is not point.source and point.step <= last_step:
                self._charted[name] = (point.source, last_step)
                continue
            if name in self._charted or self._has_room_for(name):
                figures[name], step = value, max(step, last_step)
                self._charted[name] = (point.source, last_step)
        self._charted.update(dict.fromkeys(figures, (point.source, step)))
        self._events.add_figures(step, figures)

    def _has_room_for(self, name: str) -> bool:
        if len(self._charted) < _MAX_NAMES + _SPARE_NAMES_FOR_LOSSES * names.is_loss(name):
            return True
        if not self._too_many_names:
            self._too_many_names = True
            text = f"only {_MAX_NAMES} figures are charted: {name} and any later ones are left out"
            self._news.append(Notice(text=text))
        return False

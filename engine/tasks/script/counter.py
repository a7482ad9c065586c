"""Works out the run's step for each figure, from an agent's count or the script's own numbers."""

from bisect import bisect_left

from gputui.engine.tasks.script.readers import names
from gputui.engine.tasks.script.readers.reading import Count, Reading, Source

_MAX_TIMELINE_ENTRIES = 20_000


class Timeline:
    """Remembers how far the run had got at each time, for the figures that arrive late."""

    def __init__(self, step: int) -> None:
        self._times, self._steps = [0.0], [step]

    def add(self, time: float, step: int) -> None:
        """Note that by `time` the run had finished no more than `step`."""
        while len(self._steps) > 1 and self._steps[-1] >= step:
            del self._times[-1], self._steps[-1]
        if len(self._steps) >= _MAX_TIMELINE_ENTRIES:
            del self._times[1:-1:2], self._steps[1:-1:2]
        self._steps[0] = min(self._steps[0], step)
        self._times.append(time)
        self._steps.append(step)

    def bounds(self, time: float, present: int) -> tuple[int, int]:
        """Return the lowest and the highest step that the run can have been at, at a time."""
        if time <= 0 or (index := bisect_left(self._times, time)) == len(self._times):
            return min(self._steps[-1], present), present
        return self._steps[max(index - 2, 0)], self._steps[index]


class StepCounter:
    """Counts the steps of a script that has no agent.

    The count follows one source: the one that gives the training loss, or else the first. It goes
    by the numbers in that source, or by one for each new value where there are none. It goes back
    only at the first number after a resume.
    """

    def __init__(self, step: int, *, may_go_back: bool) -> None:
        self.step = step
        self.total_steps: int | None = None
        self.epoch: int | None = None
        self.total_epochs: int | None = None
        self.follows_script = may_go_back or step == 0
        """Whether the run's steps are still the script's own numbers, with nothing added."""
        self._may_go_back = may_go_back and step > 0
        self._leader: tuple[Source, str, int] | None = None
        self._offset = 0
        self._last: Count | None = None
        self._first_epoch: int | None = None
        self._new_epoch = False
        self._names_at_step: set[str] | None = None

    @property
    def source(self) -> Source | None:
        return self._leader[0] if self._leader else None

    def advance(self, reading: Reading) -> bool:
        """Move the count on to a reading. Returns False if the count does not follow it."""
        if reading.epoch:
            self._note_epoch(reading.epoch)
        if not self._leads(reading):
            return False
        before, count = self.step, reading.step
        if count and self._counts_training(reading):
            self._follow(count)
        elif count and count.named:
            if self._offset + count.number > self.step or self._may_go_back:
                self._follow(count)
        elif not count and reading.figures:
            self._count_line(reading)
        if self.step != before or self._names_at_step is None:
            self._names_at_step = set()
        if len(self._names_at_step) < 1000:
            self._names_at_step.update(reading.figures)
        return True

    def _leads(self, reading: Reading) -> bool:
        if not reading.figures:  # a bar that has moved on with the same values, or a heading
            return reading.is_bar and self.source is Source.OUTPUT
        name = max(reading.figures, key=_importance)
        source, importance = reading.source, _importance(name)
        if not self._leader or importance > self._leader[2]:
            if source is not Source.OUTPUT or source is not self.source:
                self._last = None
            self._leader = (source, name, importance)
        if source is not self.source:
            return False
        # The tags of an event file may count in different units, so only one is followed.
        return self._leader[1] in reading.figures or (source is Source.OUTPUT and importance > 0)

    def _counts_training(self, reading: Reading) -> bool:
        """Whether a reading's counter is the main one, so that a fall in it means a new epoch."""
        if reading.is_validation or not self._leader:
            return False
        return reading.is_bar or max(map(_importance, reading.figures)) >= self._leader[2]

    def _follow(self, count: Count) -> None:
        last, number = self._last, count.number
        is_whole_epoch = self._new_epoch and (count.named or number == count.total)
        if last is None:
            if self._may_go_back and count.named:
                self.step = min(self.step, number)
            elif number < self.step - 1 or (self.step and self._names_at_step is None):
                self._offset = self.step if number < self.step or not count.named else 0
        elif number < last.number or (number == last.number and is_whole_epoch):
            done = max(last.total or 0, last.number + (number == 0 and count.named))
            self._offset += done
        self._last, self._may_go_back, self._new_epoch = count, False, False
        self.follows_script = self._offset == 0
        self.step = max(self.step, self._offset + number)
        self.total_steps = None
        if count.total and self.epoch is None:
            self.total_steps = self._offset + count.total

    def _count_line(self, reading: Reading) -> None:
        if self._names_at_step is None:
            is_new = not reading.is_validation
        else:
            is_new = not self._names_at_step.isdisjoint(reading.figures)
            is_new |= self.step == 0 and not reading.is_validation
        if is_new:
            self.step += 1
        if reading.epoch and not self._last:  # an epoch may be a single step
            self.step = max(self.step, reading.epoch.number)

    def _note_epoch(self, count: Count) -> None:
        if self._first_epoch is None:
            self._first_epoch = count.number
        epoch = count.number + (self._first_epoch == 0)
        self._new_epoch |= self.epoch is not None and epoch != self.epoch
        self.epoch, total = epoch, count.total or self.total_epochs
        self.total_epochs = total and max(total, epoch)


def _importance(name: str) -> int:
    return 2 if names.is_training_loss(name) else int(names.is_measure(name))

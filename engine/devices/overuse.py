"""Notices when a run's processes take more of a card than its `--memory` declares."""

from collections.abc import Iterator, Sequence

from gputui.engine.devices.device import Device
from gputui.engine.text import format_bytes


class Overuse:
    """Keeps the most that the run has used of each card, where that was too much."""

    def __init__(self) -> None:
        self._peaks: dict[Device, int] = {}
        self._said_unknown = False

    @property
    def summary(self) -> str:
        """The worst excess so far, in words. It is empty if there has been none."""
        worst = max(self._peaks, key=self._peaks.__getitem__, default=None)
        return self._describe(worst) if worst else ""

    def observe(self, card: Device, sizes: Sequence[int | None]) -> Iterator[str]:
        """Takes the bytes of each of the run's processes on the card, and yields any new notice."""
        if not card.share:
            return
        used = sum(filter(None, sizes))
        if used > card.share:
            is_new = card not in self._peaks
            self._peaks[card] = max(used, self._peaks.get(card, 0))
            if is_new:
                yield (
                    f"warning: the run {self._describe(card)}. It goes on, but others on that card "
                    "may run out of memory: declare more, or use less"
                )
        elif None in sizes and not self._said_unknown:
            self._said_unknown = True
            yield f"--memory cannot be checked: the driver hides what the run uses of {card.label}"

    def _describe(self, card: Device) -> str:
        used, share = format_bytes(self._peaks[card]), format_bytes(card.share or 0)
        return f"has used {used} of {card.label}, which is over its --memory of {share}"

"""A titled box that shows one side of a run."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import ClassVar, Generic, TypeVar

from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import Stamped
from gputui.tui.widgets.line_view import LineView

_Event = TypeVar("_Event", bound=Stamped)


class Panel(LineView, can_focus=True):
    EMPTY: ClassVar[str] = ""
    """What it says while it has nothing to show."""

    def __init__(self) -> None:
        super().__init__()
        self._view: View | None = None
        self._version: Hashable = None

    def depict(self, view: View, width: int, height: int) -> Sequence[Content]:
        """Every line, or none while there is nothing to show."""
        raise NotImplementedError

    def show(self, view: View) -> None:
        self._view = view
        # Most of a status changes with each heartbeat, and concerns the header alone.
        version = (view.history.seq, view.status.state, view.status.devices)
        if version != self._version:
            self._version = version
            self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if self._view is None:
            return []
        return self.depict(self._view, width, height) or [Content.styled(self.EMPTY, "$muted")]


class LineCache(Generic[_Event]):
    """The lines of a list of events. Each event is set once, for as long as the layout holds."""

    def __init__(self) -> None:
        self._layout: Hashable = None
        self._by_seq: dict[int, list[Content]] = {}

    def lines(
        self, events: Iterable[_Event], layout: Hashable, write: Callable[[_Event], list[Content]]
    ) -> list[Content]:
        known = self._by_seq if layout == self._layout else {}
        self._layout = layout
        self._by_seq = {event.seq: known.get(event.seq) or write(event) for event in events}
        return [line for lines in self._by_seq.values() for line in lines]

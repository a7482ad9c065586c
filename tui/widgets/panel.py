"""The base class of the titled boxes on a run's screen."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import ClassVar, Generic, TypeVar

from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import BaseEvent
from gputui.engine.tasks.traits import TaskTraits
from gputui.tui.run_traits import traits_of
from gputui.tui.widgets.line_view import LineView

_Event = TypeVar("_Event", bound=BaseEvent)


class Panel(LineView, can_focus=True):
    """A titled box that shows one aspect of a run. A subclass implements `draw_view`."""

    EMPTY_TEXT: ClassVar[str] = ""
    """The text to show while there is nothing else."""

    def __init__(self) -> None:
        super().__init__()
        self._view: View | None = None
        self._version: Hashable = None

    @property
    def traits(self) -> TaskTraits:
        """The traits of the run that is being drawn."""
        assert self._view, "a panel draws nothing before it has a view"
        return traits_of(self._view.status)

    def draw_view(self, view: View, width: int, height: int) -> Sequence[Content]:
        """Return every line, or no lines while there is nothing to show."""
        raise NotImplementedError

    def version_of(self, view: View) -> Hashable:
        """Return something that changes whenever the panel must be drawn again."""
        # Most of a status changes with each heartbeat, and matters only to the header.
        return (view.history.seq, view.status.state, view.status.devices)

    def show(self, view: View) -> None:
        self._view, version = view, self.version_of(view)
        if version != self._version:
            self._version = version
            self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if self._view is None:
            return []
        return self.draw_view(self._view, width, height) or [
            Content.styled(self.EMPTY_TEXT, "$muted")
        ]


class LineCache(Generic[_Event]):
    """Caches the lines that each event is drawn as, until the layout changes."""

    def __init__(self) -> None:
        self._layout: Hashable = None
        self._by_seq: dict[int, list[Content]] = {}

    def lines(
        self,
        events: Iterable[_Event],
        layout: Hashable,
        draw_event: Callable[[_Event], list[Content]],
    ) -> list[Content]:
        cached = self._by_seq if layout == self._layout else {}
        self._layout = layout
        self._by_seq = {event.seq: cached.get(event.seq) or draw_event(event) for event in events}
        return [line for lines in self._by_seq.values() for line in lines]

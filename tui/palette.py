"""What the command palette offers: the keys of the screen beneath it, and the looks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from gputui.tui import keys
from gputui.tui.appearance import ThemedApp
from gputui.tui.text import safe_text
from gputui.tui.widgets.line_view import spread

_WIDTH = 74
_NAME_WIDTH = 14
_UNLISTED = {binding.id for binding in (*keys.MOVES, keys.PALETTE, keys.INTERRUPT)}


@dataclass(frozen=True)
class _Command:
    name: str
    meaning: str
    key: str
    run: Callable[[], object]


def palette() -> CommandPalette:
    return CommandPalette([CommandProvider], placeholder="a command or a theme")


class CommandProvider(Provider):
    async def startup(self) -> None:
        self._commands = [*self._keys(), *self._looks()]

    async def discover(self) -> Hits:
        for command in self._commands:
            yield DiscoveryHit(self._line(command), command.run, command.name)

    async def search(self, query: str) -> Hits:
        """Names match loosely, and come first. A meaning must hold every word of the query."""
        matcher = self.matcher(query)
        for command in self._commands:
            told = f"{command.name} {command.meaning}".lower()
            by_name = matcher.match(command.name) * (2 if command.name == query.lower() else 1)
            if by_name or all(word in told for word in query.lower().split()):
                yield Hit(by_name, self._line(command), command.run, command.name)

    def _keys(self) -> Iterator[_Command]:
        active = self.screen.active_bindings
        for binding in keys.at_hand(self.screen):
            if binding.id in _UNLISTED:
                continue
            node, _, enabled, _ = active[binding.key.split(",")[0]]
            if enabled:
                run = partial(self.app.run_action, binding.action, node)
                yield _Command(binding.description, binding.tooltip, keys.names(binding)[0], run)

    def _looks(self) -> Iterator[_Command]:
        looks = self.app
        assert isinstance(looks, ThemedApp)
        for name in looks.themes:
            now = "in use" if name == looks.theme_name else ""
            yield _Command(f"theme {name}", now, "", partial(looks.choose, "theme", name))
        name, meaning = (
            ("unicode", "braille and lines, not ascii") if looks.ascii else ("ascii", "plain text")
        )
        switch = partial(looks.choose, "ascii", not looks.ascii)
        yield _Command(f"{name} mode", f"draw with {meaning}, to suit the font", "", switch)

    def _line(self, command: _Command) -> Content:
        left = safe_text(f"{command.name:{_NAME_WIDTH}} ") + safe_text(command.meaning, "$muted")
        width = min(_WIDTH, self.app.size.width - 6)
        return spread(left, safe_text(command.key, "bold $accent"), width)

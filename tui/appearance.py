"""The part of the app that follows the user's themes and keys, and suits itself to the terminal."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from textual import work
from textual.app import App
from textual.driver import Driver
from textual.filter import LineFilter
from textual.theme import Theme

from gputui.engine.errors import InputError
from gputui.tui import preferences, theme
from gputui.tui.filters import glyphs
from gputui.tui.filters.colors import FewColorsFilter
from gputui.tui.keys import user_keys
from gputui.tui.text import toast
from gputui.tui.widgets.line_view import LineView

_POLL_SECONDS = 1.0
_NO = ("0", "no", "false", "off")


@dataclass(frozen=True)
class _Wishes:
    """What the user's files and environment ask for."""

    themes: dict[str, Theme]
    theme: str
    ascii: bool
    keys: dict[str, str]
    faults: list[str]


def _read(first: preferences.Preferences) -> _Wishes:
    """`first` goes before what is remembered."""
    themes, faults = theme.available()
    remembered, keys = preferences.Preferences(), {}
    try:
        remembered = preferences.choices()
    except InputError as error:
        faults.append(str(error))
    try:
        keys = user_keys.load()
    except InputError as error:
        faults.append(str(error))
    name = first.theme or remembered.theme or theme.DEFAULT
    if name not in themes:
        try:
            themes[name] = theme.load(name)
        except InputError as error:
            faults.append(str(error))
    plain = next(c for c in (first.ascii, remembered.ascii, glyphs.needed()) if c is not None)
    return _Wishes(themes, name, plain, keys, list(dict.fromkeys(faults)))


class ThemedApp(App[None], inherit_bindings=False):
    def __init__(self, driver_class: type[Driver]) -> None:
        super().__init__(driver_class=driver_class)
        self.no_color = bool(os.environ.get("NO_COLOR"))  # Textual counts an empty one too
        self._few_colors = self.no_color or self.console.color_system in ("standard", None)
        self.set_class(self._few_colors, "-few-colors", update=False)
        plain = os.environ.get("GPUTUI_ASCII", "").lower()
        self._first = preferences.Preferences(
            os.environ.get("GPUTUI_THEME"), plain not in _NO if plain else None
        )
        self.theme_name = theme.DEFAULT
        self.themes: dict[str, Theme] = {}
        self._serial = count()
        self._line_filters: list[LineFilter] = []
        self._before = self._stamps(self._first.theme)
        self._wishes = _read(self._first)
        self._wear(self._wishes)

    @property
    def ascii(self) -> bool:
        return self._wishes.ascii

    def get_line_filters(self) -> Sequence[LineFilter]:
        return self._line_filters

    def on_mount(self) -> None:
        user_keys.apply(self, self._wishes.keys)
        for fault in self._wishes.faults:
            toast(self, fault, "warning")
        self._follow_files()

    async def choose(self, name: str, value: str | bool) -> None:
        """Change the theme or ASCII mode, now and for next time."""
        self._first = preferences.Preferences(
            value if isinstance(value, str) else self._first.theme,
            value if isinstance(value, bool) else self._first.ascii,
        )
        try:
            await asyncio.to_thread(preferences.remember, name, value)
        except InputError as error:
            toast(self, str(error), "warning")
        await self._reload()

    @work
    async def _follow_files(self) -> None:
        """By polling, which also works in a home on a network file system."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            stamps = await asyncio.to_thread(self._stamps, self._wishes.theme)
            if stamps != self._before:
                self._before = stamps
                await self._reload()

    @staticmethod
    def _stamps(chosen: str | None) -> object:
        files = [preferences.keys_file(), preferences.choices_file(), *preferences.theme_files()]
        return preferences.stamps([*files, *([theme.path(chosen)] if chosen else [])])

    async def _reload(self) -> None:
        wishes = await asyncio.to_thread(_read, self._first)
        before, self._wishes = self._wishes, wishes
        for fault in wishes.faults:
            if fault not in before.faults:
                toast(self, fault, "warning")
        if replace(wishes, faults=before.faults) != before:
            user_keys.apply(self, wishes.keys)
            self._wear(wishes)
            self.call_after_refresh(self._repaint)

    def _wear(self, wishes: _Wishes) -> None:
        """A theme that has gone bad while in use keeps its last good colours."""
        if wishes.theme in wishes.themes:
            self.theme_name = wishes.theme
        worn = wishes.themes.get(self.theme_name) or self.current_theme
        self.themes = wishes.themes
        self._line_filters = [glyphs.AsciiFilter(strict=not glyphs.locale_is_utf8())] * wishes.ascii
        if self._few_colors:
            self._line_filters.append(FewColorsFilter(worn, colored=not self.no_color))
        # Textual applies a theme when its name changes, and makes a CSS class of that name.
        last = self.theme
        self.register_theme(worn := replace(worn, name=f"gputui-{next(self._serial)}"))
        self.theme = worn.name
        self.unregister_theme(last)

    def _repaint(self) -> None:
        for screen in self.screen_stack:
            for widget in screen.walk_children(LineView):
                widget.redraw()
            screen.query("*").refresh()

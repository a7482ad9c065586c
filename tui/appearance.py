"""The app's base class, which applies the user's theme and keys and adapts to the terminal."""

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
_FALSE_WORDS = ("0", "no", "false", "off")


@dataclass(frozen=True)
class _UserSettings:
    """The themes, keys and ASCII mode that the user's files and environment ask for."""

    themes: dict[str, Theme]
    theme: str
    ascii: bool
    keys: dict[str, str]
    errors: list[str]


def _read_settings(overrides: preferences.Preferences) -> _UserSettings:
    """Read the user's files. `overrides` take priority over the saved preferences."""
    themes, errors = theme.available()
    saved, keys = preferences.Preferences(), {}
    try:
        saved = preferences.load()
    except InputError as error:
        errors.append(str(error))
    try:
        keys = user_keys.load()
    except InputError as error:
        errors.append(str(error))
    name = overrides.theme or saved.theme or theme.DEFAULT
    if name not in themes:
        try:
            themes[name] = theme.load(name)
        except InputError as error:
            errors.append(str(error))
    ascii_mode = next(
        c for c in (overrides.ascii, saved.ascii, glyphs.ascii_needed()) if c is not None
    )
    return _UserSettings(themes, name, ascii_mode, keys, list(dict.fromkeys(errors)))


class ThemedApp(App[None], inherit_bindings=False):
    """An app that loads the user's theme and keys, and reloads them when their files change."""

    def __init__(self, driver_class: type[Driver]) -> None:
        super().__init__(driver_class=driver_class)
        self.no_color = bool(os.environ.get("NO_COLOR"))  # Textual would count an empty one too
        self._few_colors = self.no_color or self.console.color_system in ("standard", None)
        self.set_class(self._few_colors, "-few-colors", update=False)
        ascii_mode = os.environ.get("GPUTUI_ASCII", "").lower()
        self._overrides = preferences.Preferences(
            os.environ.get("GPUTUI_THEME"), ascii_mode not in _FALSE_WORDS if ascii_mode else None
        )
        self.theme_name = theme.DEFAULT
        self.themes: dict[str, Theme] = {}
        self._serial = count()
        self._line_filters: list[LineFilter] = []
        self._file_stamps = self._stamp_files(self._overrides.theme)
        self._settings = _read_settings(self._overrides)
        self._apply_theme(self._settings)

    @property
    def ascii(self) -> bool:
        return self._settings.ascii

    def get_line_filters(self) -> Sequence[LineFilter]:
        return self._line_filters

    def on_mount(self) -> None:
        user_keys.apply(self, self._settings.keys)
        for error in self._settings.errors:
            toast(self, error, "warning")
        self._watch_files()

    async def choose(self, name: str, value: str | bool) -> None:
        """Change the theme or ASCII mode now, and save the choice for the next start."""
        self._overrides = preferences.Preferences(
            value if isinstance(value, str) else self._overrides.theme,
            value if isinstance(value, bool) else self._overrides.ascii,
        )
        try:
            await asyncio.to_thread(preferences.save, name, value)
        except InputError as error:
            toast(self, str(error), "warning")
        await self._reload()

    @work
    async def _watch_files(self) -> None:
        """Reload when a file changes. Polling also works on a network file system."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            stamps = await asyncio.to_thread(self._stamp_files, self._settings.theme)
            if stamps != self._file_stamps:
                self._file_stamps = stamps
                await self._reload()

    @staticmethod
    def _stamp_files(theme_name: str | None) -> object:
        files = [
            preferences.keys_file(),
            preferences.preferences_file(),
            *preferences.theme_files(),
        ]
        return preferences.stamps([*files, *([theme.path(theme_name)] if theme_name else [])])

    async def _reload(self) -> None:
        settings = await asyncio.to_thread(_read_settings, self._overrides)
        before, self._settings = self._settings, settings
        for error in settings.errors:
            if error not in before.errors:
                toast(self, error, "warning")
        if replace(settings, errors=before.errors) != before:
            user_keys.apply(self, settings.keys)
            self._apply_theme(settings)
            self.call_after_refresh(self._repaint)

    def _apply_theme(self, settings: _UserSettings) -> None:
        """Apply the theme and line filters.

        If its file has become invalid, keep the old colours.
        """
        if settings.theme in settings.themes:
            self.theme_name = settings.theme
        active = settings.themes.get(self.theme_name) or self.current_theme
        self.themes = settings.themes
        self._line_filters = (
            [glyphs.AsciiFilter(strict=not glyphs.locale_is_utf8())] if settings.ascii else []
        )
        if self._few_colors:
            self._line_filters.append(FewColorsFilter(active, colored=not self.no_color))
        # Textual applies a theme when its name changes, and makes a CSS class of that name.
        previous_name = self.theme
        self.register_theme(active := replace(active, name=f"gputui-{next(self._serial)}"))
        self.theme = active.name
        self.unregister_theme(previous_name)

    def _repaint(self) -> None:
        for screen in self.screen_stack:
            for widget in screen.walk_children(LineView):
                widget.redraw()
            screen.query("*").refresh()

"""Loads theme files. Each colour becomes a variable of that name for style sheets and widgets."""

import os
from importlib import resources
from importlib.resources.abc import Traversable
from itertools import cycle
from pathlib import Path
from typing import Annotated

import msgspec
from textual.theme import Theme

from gputui.engine.errors import InputError
from gputui.engine.text import printable
from gputui.tui import preferences

DEFAULT = "dark"

SERIES = tuple(f"series-{index}" for index in range(8))
"""The colour variables for the lines of compared runs, and of towers."""

_CLUSTERS = tuple(f"cluster-{index}" for index in range(64))

Color = Annotated[str, msgspec.Meta(pattern=r"^#[0-9a-fA-F]{6}\Z")]


class Colors(msgspec.Struct, forbid_unknown_fields=True):
    """The `[colors]` table of a theme file. themes/dark.toml says what each is for."""

    background: Color
    surface: Color
    border: Color
    text: Color
    muted: Color
    accent: Color
    train: Color
    good: Color
    warning: Color
    bad: Color
    series: Annotated[list[Color], msgspec.Meta(min_length=8, max_length=8)] | None = None
    clusters: (
        Annotated[list[Color], msgspec.Meta(min_length=2, max_length=len(_CLUSTERS))] | None
    ) = None


class ThemeFile(msgspec.Struct, forbid_unknown_fields=True):
    """The contents of a theme file."""

    dark: bool
    colors: Colors


def shipped() -> dict[str, Traversable]:
    """Return the files of the themes that come with gputui, by name."""
    files = sorted(resources.files("gputui.themes").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}


def available() -> tuple[dict[str, Theme], list[str]]:
    """Return all themes by name, and an error message for each file that was skipped.

    A user's theme replaces a shipped theme of the same name.
    """
    themes = {name: _read(file) for name, file in shipped().items()}
    errors = []
    for file in preferences.theme_files():
        try:
            if printable(file.stem) != file.stem:
                raise InputError(f"{file} is not a theme: its name is not plain text")
            themes[file.stem] = _read(file)
        except InputError as error:
            errors.append(str(error))
    return themes, errors


def path(choice: str) -> Path:
    return Path(os.path.expanduser(choice))


def load(choice: str) -> Theme:
    """Load a theme by its name or its path. Raises InputError if it is missing or invalid."""
    names = shipped() | {file.stem: file for file in preferences.theme_files()}
    if choice not in names and not preferences.stamps([path(choice)]):
        raise InputError(f"no theme {choice!r}: give {', '.join(names)} or a file's path")
    return _read(names.get(choice) or path(choice))


def _read(source: Traversable) -> Theme:
    file = preferences.read(source, ThemeFile, "is not a theme")
    colors = file.colors
    variables = msgspec.structs.asdict(colors)
    fallback = [colors.accent, colors.warning, colors.good, colors.bad, colors.train, colors.muted]
    clusters = variables.pop("clusters") or fallback
    # Every theme defines all of them, since lines drawn under one theme may be repainted under
    # another.
    variables |= dict(zip(_CLUSTERS, cycle(clusters)), clusters=str(len(clusters)))
    if series := variables.pop("series"):
        variables |= dict(zip(SERIES, series, strict=True))
    else:
        defaults = _read(shipped()["dark" if file.dark else "light"]).variables
        variables |= {name: defaults[name] for name in SERIES}
    return Theme(
        name="gputui",
        dark=file.dark,
        primary=colors.accent,
        accent=colors.accent,
        foreground=colors.text,
        background=colors.background,
        surface=colors.surface,
        panel=colors.surface,
        success=colors.good,
        warning=colors.warning,
        error=colors.bad,
        variables=variables,
    )


def cluster_palette(theme: Theme) -> list[str]:
    """Return the theme's styles for colouring k-means clusters."""
    return [f"${name}" for name in _CLUSTERS[: int(theme.variables["clusters"])]]

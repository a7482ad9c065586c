"""Theme files. Each colour becomes a variable of the same name, for style sheets and widgets."""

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
"""The variables that tell lines apart."""

_CLUSTERS = tuple(f"cluster-{index}" for index in range(64))

Color = Annotated[str, msgspec.Meta(pattern=r"^#[0-9a-fA-F]{6}\Z")]


class Colors(msgspec.Struct, forbid_unknown_fields=True):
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
    dark: bool
    colors: Colors


def shipped() -> dict[str, Traversable]:
    """The themes that come with gputui, by name."""
    files = sorted(resources.files("gputui.themes").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}


def available() -> tuple[dict[str, Theme], list[str]]:
    """The themes by name, and the faults of the files that were skipped.

    A user's theme takes the place of a shipped one of its name.
    """
    themes = {name: _read(file) for name, file in shipped().items()}
    faults = []
    for file in preferences.theme_files():
        try:
            if printable(file.stem) != file.stem:
                raise InputError(f"{file} is not a theme: its name is not plain text")
            themes[file.stem] = _read(file)
        except InputError as error:
            faults.append(str(error))
    return themes, faults


def path(choice: str) -> Path:
    return Path(os.path.expanduser(choice))


def load(choice: str) -> Theme:
    """A theme by its name, or any other by its path. Raises InputError for a bad one."""
    names = shipped() | {file.stem: file for file in preferences.theme_files()}
    if choice not in names and not preferences.stamps([path(choice)]):
        raise InputError(f"no theme {choice!r}: give {', '.join(names)} or a file's path")
    return _read(names.get(choice) or path(choice))


def _read(source: Traversable) -> Theme:
    file = preferences.read(source, ThemeFile, "is not a theme")
    colors = file.colors
    variables = msgspec.structs.asdict(colors)
    borrowed = [colors.accent, colors.warning, colors.good, colors.bad, colors.train, colors.muted]
    clusters = variables.pop("clusters") or borrowed
    # Every theme has them all, since lines drawn in the last theme may be painted in this one.
    variables |= dict(zip(_CLUSTERS, cycle(clusters)), clusters=str(len(clusters)))
    if series := variables.pop("series"):
        variables |= dict(zip(SERIES, series, strict=True))
    else:
        stock = _read(shipped()["dark" if file.dark else "light"]).variables
        variables |= {name: stock[name] for name in SERIES}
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


def palette(theme: Theme) -> list[str]:
    """The styles that tell clusters apart."""
    return [f"${name}" for name in _CLUSTERS[: int(theme.variables["clusters"])]]

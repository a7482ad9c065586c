import itertools
from pathlib import Path

import numpy as np
import pytest
from textual.color import Color, rgb_to_lab

from gputui.engine.errors import InputError
from gputui.tui import theme

DARK = theme.shipped()["dark"].read_text()


def test_four_themes_are_shipped():
    assert {name: theme.load(name).dark for name in theme.shipped()} == {
        "colour-blind": True,
        "dark": True,
        "high-contrast": True,
        "light": False,
    }


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"#11141b"', '"blackish"', "colors.background"),
        ("accent =", "acent =", "acent"),
        ("dark = true", "", "dark"),
        ("[colors]", "[colors", "line"),
        ('series = ["#5fc9e8", ', "series = [", "length >= 8.*colors.series"),
        ('"#6c9bf5"', '"blue"', "colors.clusters"),
    ],
)
def test_a_bad_theme_is_refused_with_its_file_and_its_error(tmp_path, old, new, named):
    path = tmp_path / "mine.toml"
    path.write_text(DARK.replace(old, new))
    with pytest.raises(InputError, match=rf"mine\.toml is not a theme: .*{named}"):
        theme.load(str(path))


@pytest.mark.parametrize("rounds", ["three_rounds", "three_breaths"])
async def test_every_colour_on_the_screen_comes_from_the_users_theme(
    record, dashboard, tmp_path, monkeypatch, rounds
):
    colors = [name for name in theme.Colors.__struct_fields__ if name not in ("clusters", "series")]
    reds = "".join(f'{name} = "#{20 * i + 30:02x}0000"\n' for i, name in enumerate(colors))
    (tmp_path / "red.toml").write_text(f"dark = true\n[colors]\n{reds}")
    monkeypatch.setenv("GPUTUI_THEME", str(tmp_path / "red.toml"))
    monkeypatch.delenv("NO_COLOR", raising=False)
    figures = {"rate": 900.0, "busy": 0.5} if rounds == "three_rounds" else {}
    async with dashboard(getattr(record(), rounds)(**figures).run) as viewer:
        await viewer.sees("✗ 3")
        strips = viewer.app.screen._compositor.render_strips()
    inked = [part.style for strip in strips for part in strip if part.text.strip()]
    used = {color.triplet for style in inked for color in (style.color, style.bgcolor)}
    assert len(used) > 5
    assert {(green, blue) for _, green, blue in used} == {(0, 0)}


async def test_a_missing_theme_is_named_and_skipped(home, dashboard, monkeypatch):
    monkeypatch.setenv("GPUTUI_THEME", "[/b]")
    async with dashboard() as viewer:
        await viewer.sees("no theme '[/b]': give colour-blind, dark")
        assert viewer.app.current_theme.dark


def light(color):
    """Linear red, green and blue."""
    rgb = np.array(Color.parse(color).normalized)
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def contrast(one, other):
    low, high = sorted(light(color) @ [0.2126, 0.7152, 0.0722] + 0.05 for color in (one, other))
    return high / low


def least_distance(colors, sight):
    """Between any two of them in CIELAB, to an eye that mixes light by the matrix `sight`."""
    seen = [np.clip(np.dot(sight, light(color)), 0, 1) ** (1 / 2.2) for color in colors]
    labs = [np.array(rgb_to_lab(Color(*(255 * rgb).round()))) for rgb in seen]
    return min(np.linalg.norm(a - b) for a, b in itertools.combinations(labs, 2))


@pytest.mark.parametrize("name", theme.shipped())
def test_text_is_legible_and_the_eight_lines_differ(name):
    colors = theme.load(name).variables
    series = [colors[variable] for variable in theme.SERIES]
    text, lines = (7, 7) if name == "high-contrast" else (4.5, 3)
    for role in ("text", "muted", "accent", "train", "good", "warning", "bad"):
        assert contrast(colors[role], colors["background"]) >= text, role
    assert min(contrast(color, colors["background"]) for color in series) >= lines
    assert least_distance(series, np.eye(3)) > 25


@pytest.mark.parametrize(
    "sight",
    [
        pytest.param([[0.112, 0.888, 0], [0.112, 0.888, 0], [0.004, -0.004, 1]], id="no red"),
        pytest.param([[0.293, 0.707, 0], [0.293, 0.707, 0], [-0.022, 0.022, 1]], id="no green"),
    ],
)
def test_the_colour_blind_theme_holds_up_where_the_dark_one_does_not(sight):
    def distances(name):
        colors = theme.load(name).variables
        groups = (theme.SERIES, ("good", "warning", "bad"))
        return min(least_distance([colors[role] for role in group], sight) for group in groups)

    assert distances("colour-blind") > 15 > distances("dark")


def test_a_theme_with_no_line_colours_borrows_those_that_suit_its_background(tmp_path):
    lines = theme.shipped()["light"].read_text().splitlines()
    kept = "\r\n".join(line for line in lines if not line.startswith("series"))
    (tmp_path / "mine.toml").write_text(kept, encoding="utf-16")
    assert theme.load(str(tmp_path / "mine.toml")).variables == theme.load("light").variables


def test_the_manuals_example_is_a_theme(tmp_path):
    page = (Path(__file__).parents[2] / "docs/guide/dashboard.md").read_text()
    (tmp_path / "mine.toml").write_text(page.partition("```toml")[2].partition("```")[0])
    assert theme.load(str(tmp_path / "mine.toml")).variables["good"] == "#94d07a"


def test_what_was_drawn_in_one_theme_can_be_painted_in_any_other():
    themes = [theme.load(name) for name in theme.shipped()]
    assert len({len(theme.cluster_palette(one)) for one in themes}) > 1
    for last, current in itertools.permutations(themes, 2):
        assert {
            style.removeprefix("$") for style in theme.cluster_palette(last)
        } <= current.variables.keys()

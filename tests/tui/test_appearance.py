"""Choosing and editing themes, and terminals that can show less."""

import os
import subprocess
import sys

import pytest
from rich.color import ColorType
from rich.segment import Segment
from textual.color import BLACK

from gputui.engine.events import Sample
from gputui.tui import theme
from gputui.tui.filters.glyphs import AsciiFilter

DARK = theme.shipped()["dark"].read_text()


async def has_background(viewer, background):
    def backgrounds():
        return {style.bgcolor.triplet.hex for style in viewer.text_styles()}

    await viewer.until(lambda: backgrounds() == {background}, f"a background of {background}")


@pytest.fixture
def save(config_home):
    def save(name, text):
        (config_home / name).parent.mkdir(parents=True, exist_ok=True)
        (config_home / name).write_text(text)

    return save


async def test_a_chosen_theme_is_remembered_and_the_variable_overrides_it(
    record, dashboard, save, config_home, monkeypatch
):
    save("dashboard.toml", "# mine\n")
    run = record().three_breaths().run
    async with dashboard(run) as viewer:
        await viewer.sees("✗ 3")
        await viewer.run_command("high", "theme high-contrast")  # it has fewer cluster colours
        await has_background(viewer, "#000000")
    assert (config_home / "dashboard.toml").read_text() == '# mine\ntheme = "high-contrast"\n'
    async with dashboard() as viewer:
        assert viewer.app.theme_variables["background"] == "#000000"
    monkeypatch.setenv("GPUTUI_THEME", "light")
    async with dashboard() as viewer:
        assert not viewer.app.current_theme.dark


async def test_a_users_theme_is_reloaded_live_and_a_bad_edit_keeps_its_colours(
    record, dashboard, save, quick_polls
):
    save("themes/my [b] one.toml", DARK.replace("#11141b", "#101010"))
    save("dashboard.toml", 'theme = "my [b] one"')
    async with dashboard(record().three_rounds().run) as viewer:
        await viewer.sees("no gain")
        await has_background(viewer, "#101010")
        save("themes/my [b] one.toml", DARK.replace("#11141b", "#202020"))
        await has_background(viewer, "#202020")
        save("themes/my [b] one.toml", DARK.replace("#11141b", "black"))
        await viewer.sees("colors.background", "Toast")
        await has_background(viewer, "#202020")


async def test_bad_files_are_named_and_skipped(home, dashboard, save, config_home):
    save("themes/good[b].toml", DARK)
    save("themes/broken.toml", "dark = maybe")
    save("dashboard.toml", "theme = light")
    os.mkfifo(config_home / "themes/pipe.toml")
    async with dashboard(size=(240, 40)) as viewer:
        await viewer.sees("broken.toml is not a theme")
        await viewer.sees("pipe.toml is not a theme: it is not a file")
        await viewer.sees("dashboard.toml is not used")
        await viewer.press("colon")
        await viewer.sees("theme good[b]")
        assert "theme broken" not in viewer.words()
        await viewer.press("escape")
        await viewer.run_command("theme light", "theme light")
        await viewer.until(lambda: not viewer.app.current_theme.dark)
    assert (config_home / "dashboard.toml").read_text() == "theme = light"


async def test_ascii_mode_covers_a_screen_and_its_dialogs_but_not_users_letters(record, dashboard):
    recording = record().three_rounds(rate=900.0, temperature=61)
    recording.write(Sample(step=300, text="grün"))
    async with dashboard(recording.run) as viewer:
        await viewer.sees("grün")
        await viewer.run_command("ascii", "ascii mode")
        await viewer.until(lambda: viewer.text().replace("grün", "").isascii())
        assert "+- decisions -" in viewer.text()
        assert "x 3 " in viewer.words()
        await viewer.press("question_mark")
        await viewer.sees("+- Keys -")
        assert viewer.text().replace("grün", "").isascii()


def test_strict_ascii_keeps_every_cell_in_its_place():
    (segment,) = AsciiFilter(strict=True).apply([Segment("é塔e\u0301 ⠉⠒⠤⣀⡇⠀╭━▇")], BLACK)
    assert segment.text == "e??e '--_| +=#"


@pytest.mark.parametrize(
    ("environment", "needed"),
    [
        ({}, False),
        ({"LANG": "xx_XX.UTF-8"}, False),
        ({"LANG": "C.UTF-8", "TERM": "linux"}, True),
        ({"LANG": "C.UTF-8", "LC_ALL": "C"}, True),
        ({"LANG": "de_DE.ISO-8859-1"}, True),
    ],
)
def test_ascii_mode_comes_by_itself_where_the_terminal_needs_it(environment, needed):
    kept = {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
    script = "from gputui.tui.filters import glyphs; print(glyphs.ascii_needed())"
    output = subprocess.check_output([sys.executable, "-Pc", script], env=kept | environment)
    assert output.decode() == f"{needed}\n"


@pytest.mark.parametrize(
    ("variable", "value", "kinds"),
    [
        ("NO_COLOR", "1", {ColorType.DEFAULT}),
        ("TERM", "xterm", {ColorType.DEFAULT, ColorType.STANDARD}),
    ],
)
async def test_few_colours_are_the_terminals_own_and_the_selection_still_shows(
    record, dashboard, monkeypatch, variable, value, kinds
):
    monkeypatch.delenv("COLORTERM", raising=False)
    monkeypatch.setenv(variable, value)
    record().three_rounds()
    async with dashboard() as viewer:
        await viewer.sees("prose")
        assert any(style.underline for style in viewer.text_styles())
        await viewer.press("enter")
        await viewer.sees("no gain")
        await viewer.press("s")
        await viewer.sees("Stop prose?")
        assert {style.color.type for style in viewer.text_styles()} == kinds
        assert {style.bgcolor.type for style in viewer.text_styles()} == {ColorType.DEFAULT}

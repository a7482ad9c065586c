import pytest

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
        ('"#6c9bf5"', '"blue"', "colors.clusters"),
    ],
)
def test_a_bad_theme_is_refused_with_its_file_and_its_fault(tmp_path, old, new, named):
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
        await viewer.sees("no gain")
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

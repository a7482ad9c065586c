import pytest


@pytest.mark.parametrize("key", ["colon", "ctrl+p"])
async def test_it_lists_the_screens_commands_and_the_themes(home, dashboard, key):
    async with dashboard(size=(80, 40)) as viewer:
        await viewer.press(key)
        await viewer.sees("theme high-contrast")
        assert "open open the selected run enter" in viewer.words()
        assert "learning rate" not in viewer.words()
        await viewer.press("escape")
        await viewer.stops_seeing("theme high-contrast")


@pytest.mark.parametrize("query", ["stop", "free the dev"])
async def test_a_command_is_found_by_its_name_or_its_meaning(record, dashboard, query):
    async with dashboard(record().three_rounds().run) as viewer:
        await viewer.sees("no gain")
        await viewer.run_command(query, "stop save a checkpoint")
        await viewer.sees("Stop prose?")


async def test_what_a_run_lacks_is_not_offered(record, dashboard):
    async with dashboard(record().three_breaths().run) as viewer:
        await viewer.sees("✗ 3")
        await viewer.press("colon")
        await viewer.sees("stop save a checkpoint")
        assert "set the learning rate" not in viewer.words()


async def test_n_opens_the_form_for_a_new_run_from_any_screen(record, dashboard):
    async with dashboard(record().three_rounds().run) as viewer:
        await viewer.press("n")
        await viewer.sees("New run")
        await viewer.press("escape", "escape", "n")
        await viewer.sees("New run")


async def test_help_scrolls_where_it_does_not_fit(record, dashboard):
    async with dashboard(record().three_rounds().run, size=(80, 14)) as viewer:
        await viewer.sees("no gain")
        await viewer.press("question_mark")
        await viewer.sees("esc close ↑ ↓ for more")
        assert "the last line" not in viewer.words()
        await viewer.press("end")
        await viewer.sees("end the last line")

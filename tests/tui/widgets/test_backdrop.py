from textual.screen import ModalScreen

from gputui.tui.screens.dialog import Dialog


async def test_what_is_behind_a_dialog_is_dimmed_as_textual_dims_it(record, dashboard, monkeypatch):
    async with dashboard(record().three_rounds().run) as viewer:
        await viewer.sees("the tower reads")
        seen = []
        for render in (Dialog.render, ModalScreen.render):
            monkeypatch.setattr(Dialog, "render", render)
            await viewer.press("s")
            await viewer.sees("Stop prose?")
            seen.append(viewer.cells())
            await viewer.press("n")
            await viewer.stops_seeing("Stop prose?")
        assert seen[0] == seen[1]

"""The log screen."""

from gputui.engine.runs.log_reader import LogUpdate
from gputui.engine.runs.logs import LogWriter
from gputui.tui import log_buffer
from gputui.tui.log_buffer import LogBuffer


def numbered(start, stop):
    return "".join(f"line {n}{' Error' * (n % 1000 == 7)}\n" for n in range(start, stop))


async def test_the_logs_follow_their_end_until_scrolled_and_show_a_bar_live(record, dashboard):
    recording = record().script()
    recording.print(numbered(0, 50_000))
    async with dashboard() as viewer:
        await viewer.sees("prose")
        await viewer.press("L")
        await viewer.sees("line 49999")
        assert len(viewer.app.screen.query_one("LogView").lines) < 24
        LogWriter(recording.folder.output).write(b"\r10%\r20% [/x]")
        await viewer.sees("line 49999 20% [/x]")
        await viewer.press("up")
        recording.print("later\n")
        await viewer.sees("49,982–50,000 of 50,002")
        await viewer.press("home", "pagedown")
        assert viewer.words("LogView").split("╮ ")[1].startswith("line 19 line 20")
        await viewer.press("end")
        await viewer.sees("later 20% [/x]")


async def test_a_search_counts_marks_and_goes_through_its_matches(record, dashboard):
    recording = record()
    recording.folder.log.write_text(numbered(0, 3000) + "\x1b[31m" + "x" * 200 + "far\x1b[0m\n")
    async with dashboard(recording.run) as viewer:
        await viewer.press("L")
        await viewer.sees("xfar")
        plain = viewer.text_styles()
        await viewer.press("slash", *"error", "enter")
        await viewer.sees("“error” 3 of 3")
        assert "line 2007 Error" in viewer.words()
        assert any(style.reverse for style in viewer.text_styles() - plain)
        for key, line, count in [("N", 1007, 2), ("n", 2007, 3), ("n", 7, 1)]:
            await viewer.press(key)
            assert f"line {line} Error" in viewer.words() and f"{count} of 3" in viewer.words()
        await viewer.press("slash", "E", "R", "enter")
        await viewer.sees("“ER” not found")
        await viewer.press("escape", "end", "w")
        assert "far" not in viewer.words()
        await viewer.press("slash", *"far", "enter")
        assert "xfar" in viewer.words() and "from column" in viewer.words()
        await viewer.press("left", "left", "left", "left", "left", "escape")
        assert "line 2999" in viewer.words()
        await viewer.press("escape")
        await viewer.sees("no round judged yet")


def test_old_lines_and_their_matches_are_dropped_and_the_rest_keep_their_numbers(monkeypatch):
    monkeypatch.setattr(log_buffer, "MAX_LINES", 100)
    buffer = LogBuffer()
    buffer.search("7")
    for number in range(1000):
        buffer.add(LogUpdate([str(number)], ["77%"], caught_up=True))
    assert 900 <= buffer.first < 920 and buffer.line(950) == "950"
    assert buffer.matches == [n for n in range(buffer.first, 1000) if "7" in str(n)] + [1000]

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.progress import Progress

from gputui.engine.runs.terminal_text import MAX_LINE_CHARACTERS, SETTLE_SECONDS, TerminalText
from gputui.engine.text import printable

CASES = {
    "CRLF": (b"a\r\nb\r\n\r\nc", ["a", "b", "", "c"]),
    "a bar": (b"\r 10%|#  |\r100%|###|\nend\n", ["100%|###|", "end"]),
    "a shorter redraw": (b"loss 0.525\rloss 0.5\n", ["loss 0.5"]),
    "Keras": (b"\r1/2 loss: 3" + b"\b" * 11 + b"\r2/2 loss: 2\n", ["2/2 loss: 2"]),
    "a spinner": (b"wait |\b/\b-\n", ["wait -"]),
    "nested bars": (
        b"\router 0\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 1\n\r       \x1b[A\router 2\n",
        ["outer 2"],
    ),
    "erased lines": (b"a 1\nb 1\r\x1b[2K\x1b[1A\x1b[2Ka 2\nb 2\x1b[K\n", ["a 2", "b 2"]),
    "colours": (b"\x1b[1;38;5;208mred\x1b[0m\x1b(B\tplain\n", ["red\tplain"]),
    "a title and a clipboard": (b"\x1b]0;title\x07a\x1b]52;c;aGk=\x1b\\b\n", ["ab"]),
    "a title left open": (b"a\x1b]0;title\nb\n", ["a", "b"]),
    "a cleared screen": (b"a\n\x1b[2J\x1b[H\x1b[?1049h\x1bcb\x07\x00\n", ["a", "b"]),
    "UTF-8": ("█ 损失 🙂\n".encode(), ["█ 损失 🙂"]),
    "invalid bytes": (b"a\xff\xc2\x9bb\n\xe2\x96", ["a\ufffdb", "\ufffd"]),
}


def cleaned(*chunks):
    text, lines = TerminalText(clock=lambda: 0.0), []
    for chunk in chunks:
        text.feed(chunk)
        lines += text.take_finished()
    text.end()
    return lines + text.take_finished()


@pytest.mark.parametrize("name", CASES)
def test_output_becomes_the_same_plain_lines_wherever_reads_cut_it(name):
    output, expected = CASES[name]
    output = b"\r" + output  # a program is known to redraw once it has returned the carriage
    for cut in range(len(output)):
        assert cleaned(output[:cut], output[cut:]) == expected
    assert cleaned(*(bytes([byte]) for byte in output)) == expected


@given(st.lists(st.binary() | st.sampled_from([output for output, _ in CASES.values()])))
def test_no_control_character_gets_through(chunks):
    assert all(printable(line, keep="\t") == line for line in cleaned(*chunks))


def test_each_redraw_is_returned_once():
    text = TerminalText()
    assert text.feed(CASES["nested bars"][0])[:4] == ["outer 0", "inner 1", "inner 2", "outer 1"]
    assert text.feed(b"\rloss 1\rloss") == ["loss 1"]
    assert text.feed(b" 2") == []
    assert text.end() == ["loss 2"]


def test_a_plain_line_is_finished_at_once_and_a_bar_when_it_has_settled():
    now = 0.0
    text = TerminalText(lambda: now)
    text.feed(b"plain\n")
    assert text.take_finished() == ["plain"]
    text.feed(b"\rbar 1\rbar 2\nnext")
    assert (text.take_finished(), text.unfinished) == ([], ["bar 2", "next"])
    now += SETTLE_SECONDS
    assert (text.take_finished(), text.unfinished) == (["bar 2"], ["next"])


def test_a_slow_display_of_rich_leaves_its_last_state_and_what_was_printed_above_it():
    screen, now, lines = io.StringIO(), 0.0, []
    text = TerminalText(lambda: now)

    def read():
        nonlocal now
        text.feed(screen.getvalue().encode())
        screen.truncate(screen.seek(0))
        now += 60
        lines.extend(text.take_finished())

    console = Console(file=screen, force_terminal=True, force_interactive=True, _environ={})
    with Progress(
        "{task.description} {task.completed}", console=console, auto_refresh=False
    ) as bars:
        tasks = [bars.add_task(name) for name in ("epoch", "batch")]
        for step in (1, 2, 3):
            for task in tasks:
                bars.update(task, completed=step, refresh=True)
                read()
            console.print(f"step {step}")
        bars.refresh()
        read()
        assert lines == ["step 1", "step 2", "step 3"]
    read()
    assert lines[3:] == ["epoch 3", "batch 3"]


def test_many_lines_and_endless_ones_are_passed_on_and_not_held():
    numbers = [str(number) for number in range(500)]
    long = "x" * (2 * MAX_LINE_CHARACTERS + 1)
    broken = [long[:MAX_LINE_CHARACTERS]] * 2 + ["x"]
    assert cleaned("\n".join([*numbers, long, *numbers]).encode()) == numbers + broken + numbers
    text = TerminalText()
    text.feed(long.encode())
    assert (text.take_finished(), text.unfinished) == (broken[:2], ["x"])

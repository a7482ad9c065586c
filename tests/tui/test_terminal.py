"""The installed `gputui watch` in a real pseudo-terminal, and the decoding of its input."""

import asyncio
import contextlib
import signal

import pytest

from gputui.engine.events import Sample
from gputui.tui.terminal import InputDecoder
from support.runs import reaches
from support.terminal import Terminal
from support.trainers import FOREVER

MOUSE_REPORT = bytes.fromhex("1b5b4d439830")
REPORT_THAT_SPELLS_KEYS = b"\x1b[Mp\xc3q"


@pytest.fixture
def watch():
    with contextlib.ExitStack() as stack:
        yield lambda run, sighup="sent": stack.enter_context(Terminal(run, sighup))


@pytest.fixture(scope="module")
def live_run(toy):
    run = asyncio.run(toy.start(FOREVER, name="watched"))
    yield run
    asyncio.run(run.stop())


@pytest.mark.parametrize("sighup", ["sent", "ignored", "not sent"])
async def test_when_the_terminal_closes_the_viewer_exits_and_the_run_goes_on(
    live_run, watch, sighup
):
    terminal = watch(live_run, sighup)
    await terminal.sees("running")
    terminal.close()
    async with asyncio.timeout(120):
        assert await terminal.exit_code() == (-signal.SIGHUP if sighup == "sent" else 0)
    await reaches(live_run, "running", step=(await live_run.status()).step + 1)


async def test_mouse_reports_and_latin_1_cause_no_crash_and_no_stray_key(record, watch):
    terminal = watch(record().run)
    await terminal.sees("running")
    await terminal.send(b"l")
    await terminal.sees("Learning rate")  # its input shows whatever is taken for a key
    await terminal.send(b"<")
    for report in (MOUSE_REPORT, REPORT_THAT_SPELLS_KEYS):
        await terminal.send(report)
        for cut in range(2, len(report)):
            await terminal.send(report[:cut])
            await terminal.send(report[cut:])
    await terminal.send("é".encode("latin-1"))
    await terminal.send("é>".encode())
    await terminal.sees(">")
    assert " <é> " in terminal.text()


async def test_escape_and_arrow_keys_arrive_and_q_restores_the_terminal(record, watch):
    record("older")
    terminal = watch(record("newer").run)
    await terminal.sees("decisions")
    assert not terminal.echoes
    await terminal.send(b"\x1b")
    await terminal.sees("▸ newer")
    await terminal.send(b"\x1b[B")
    await terminal.sees("▸ older")
    await terminal.send(b"q")
    assert await terminal.exit_code() == 0
    assert terminal.echoes


async def test_sigterm_restores_the_terminal(record, watch):
    terminal = watch(record().run)
    await terminal.sees("running")
    terminal.process.terminate()
    assert await terminal.exit_code() == 128 + signal.SIGTERM
    assert terminal.echoes
    assert b"\x1b[?1049l" in terminal.output


async def test_a_samples_escapes_never_reach_the_terminal(record, watch):
    recording = record()
    recording.write(Sample(step=1, text=b"[/b]\x1b[2J\xff".decode(errors="backslashreplace")))
    terminal = watch(recording.run)
    await terminal.sees(r"[/b]\x1b[2J\xff")
    assert b"\x1b[2J" not in terminal.output


@pytest.mark.parametrize("report", [MOUSE_REPORT, b"\x1b[M\x1b[M", b"\x1b[M \xc3\xa9"])
@pytest.mark.parametrize("cut", range(9))
def test_a_mouse_report_is_dropped_wherever_a_read_cuts_it(report, cut):
    decoder, data = InputDecoder(), b"a" + report + b"b"
    assert decoder.feed(data[:cut]) + decoder.feed(data[cut:]) == "ab"


def test_a_character_cut_by_a_read_is_put_together():
    decoder = InputDecoder()
    assert [decoder.feed(bytes([byte])) for byte in "é".encode()] == ["", "é"]


def test_a_report_that_never_ends_does_not_swallow_later_keys():
    decoder = InputDecoder()
    decoder.feed(MOUSE_REPORT[:4])
    assert not decoder.escape_pressed(silence=3)
    assert decoder.feed(b"q") == "q"

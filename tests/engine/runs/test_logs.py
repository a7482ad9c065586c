import itertools
import resource

import pytest

from gputui.engine.runs import logs
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.log_reader import LogReader
from gputui.engine.runs.logs import LogWriter


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 2000)
    return RunFolder(tmp_path)


def writer_of(folder):
    return LogWriter(folder.output, clock=itertools.count().__next__)


def test_a_bar_shows_live_without_filling_the_log_and_outlives_a_killed_worker(folder):
    writer, reader = writer_of(folder), LogReader(folder)
    writer.write(b"start\n")
    for step in range(100):
        writer.write(b"\rstep %d" % step)
    assert reader.read() == (["start"], ["step 99"], True)
    assert folder.output.read_text() == "start\n"
    writer = writer_of(folder)
    writer.write(b"again")
    assert writer.close() == ["again"]
    assert reader.read() == (["step 99", "again"], [], True)
    assert list(folder.path.iterdir()) == [folder.output]


def test_a_follower_gets_each_line_once_across_trimming_and_a_late_one_is_told(folder):
    writer, follower, seen = writer_of(folder), LogReader(folder), []
    for number in range(1000):
        writer.write(b"line %d\n" % number)
        assert folder.output.stat().st_size <= 2000
        if number % 37 == 0:
            seen += follower.read().lines
    assert seen + follower.read().lines == [f"line {number}" for number in range(1000)]
    assert folder.output.read_text().startswith("(older lines have been dropped")
    note, *kept = LogReader(folder).read().lines
    assert note.startswith("(older lines have been dropped: ") and len(kept) > 100
    assert kept == [f"line {number}" for number in range(1000 - len(kept), 1000)]
    assert LogReader(folder, tail_bytes=20).read().lines == ["line 998", "line 999"]


def test_the_workers_log_is_cleaned_and_trimmed_in_the_same_way(folder):
    reader = LogReader(folder)
    with folder.log.open("ab", buffering=0) as log:
        log.write(b"chatter\n" * 1000)
        logs.trim(folder.log)
        log.write(b"\r1%\r\x1b[32m100%\x1b[0m\n\x1b]0;title\x07done\nmore")
    update = reader.read(follow=False)
    assert update.lines[0].startswith("(older lines") and len(update.lines) < 200
    assert (update.lines[-3:], update.unfinished) == (["chatter", "100%", "done"], ["more"])
    writer_of(folder).write(b"the script's\n")
    lines = LogReader(folder).read(follow=False).lines
    assert (lines[0], lines[-1]) == ("the script's", "[worker] done")


def test_lines_that_cannot_be_written_are_still_returned_and_then_counted_in_the_log(folder):
    writer, limits = writer_of(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6, limits[1]))
    try:
        lines = writer.write(b"one\ntwo\n") + writer.write(b"three\nan unfinished line")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert lines == ["one", "two", "three"]
    writer.close()
    assert folder.output.read_text().splitlines() == [
        *("one", "tw", "(2 lines lost here: File too large)", "an unfinished line")
    ]

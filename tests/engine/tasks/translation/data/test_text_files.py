import gzip
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gputui.engine.errors import InputError
from gputui.engine.tasks.translation.data import read_lines, text_files

LINES = ["¿Qué tal?", "", "naïve “café” €5", "end"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_lines_are_the_same_however_they_were_saved(write, encoding, end, pack):
    lines, notices = read_lines(write("a", pack((end.join(LINES) + end).encode(encoding))))
    assert lines == LINES
    legacy = ["a, lines 1 and 3: not UTF-8, so read as Windows-1252"]
    assert notices == (legacy if encoding == "cp1252" else [])


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("", []),
        ("\ufeff", []),
        ("\n", [""]),
        ("a\n\n", ["a", ""]),
        ("a\nb", ["a", "b"]),
        ("a\r\n\x1a", ["a"]),
        ("\ufeffa\n\ufeffb\n", ["a", "b"]),
        ("a\0\nb\nc\n", ["a", "b", "c"]),
    ],
)
def test_every_line_counts_and_no_more(write, content, lines):
    assert read_lines(write("a", content)) == (lines, [])


def test_a_pipe_is_read_like_a_file(pipe):
    assert read_lines(Path(pipe("a\n\nb\n"))) == (["a", "", "b"], [])


def test_standard_input_may_be_a_socket():
    code = (
        "from pathlib import Path; from gputui.engine.tasks.translation.data import read_lines; "
        "print(read_lines(Path('/dev/stdin'))[0])"
    )
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(b"a\n\nb\n")
    with theirs:
        printed = subprocess.check_output([sys.executable, "-P", "-c", code], stdin=theirs.fileno())
    assert printed == b"['a', '', 'b']\n"


def test_a_carriage_return_within_a_line_is_pointed_out(write):
    lines, [notice] = read_lines(write("a", "a\rb\nc\n"))
    assert len(lines) == 2
    assert "line 1: a carriage return" in notice


def test_utf16_without_a_byte_order_mark_is_read_with_a_notice(write):
    lines, notices = read_lines(write("a", "\n".join(LINES).encode("utf-16-le")))
    assert (lines, notices) == (LINES, ["a: no byte order mark, but read as UTF-16"])


def test_one_legacy_line_leaves_the_others_in_utf8(write):
    lines, [notice] = read_lines(write("a", "año\n".encode() + "niño\n".encode("cp1252")))
    assert lines == ["año", "niño"]
    assert "line 2" in notice


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Привет, как дела\n".encode("cp1251"), "does not look like Windows-1252"),
        ("こんにちは世界\n".encode("shift_jis"), "does not look like Windows-1252"),
        (bytes(100), "full of zero bytes"),
        ("hello\n".encode("utf-16")[:-1], "starts as UTF-16"),
        (gzip.compress(b"hello\n" * 100, mtime=0)[:-9], "damaged or cut short"),
        (b"PK\x03\x04rest", "zip archive"),
    ],
)
def test_what_would_be_misread_is_refused(write, content, message):
    with pytest.raises(InputError, match=message):
        read_lines(write("a", content))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="gone does not exist"):
        read_lines(tmp_path / "gone")
    with pytest.raises(InputError, match="Is a directory"):
        read_lines(tmp_path)


def test_a_file_past_the_limit_is_refused_unread(write):
    path = write("a", "")
    with path.open("wb") as file:
        file.truncate(text_files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="over 2.0 GiB"):
        read_lines(path)


def test_the_limits_apply_to_what_a_file_unpacks_to(write, monkeypatch):
    path = write("a.gz", gzip.compress(b"a\n" * 1000))
    monkeypatch.setattr(text_files, "MAX_LINES", 999)
    with pytest.raises(InputError, match="over 999 lines"):
        read_lines(path)
    monkeypatch.setattr(text_files, "MAX_BYTES", 1024)
    with pytest.raises(InputError, match="over 1.0 KiB"):
        read_lines(path)

import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.text import SNIFF_BYTES, decode, printable, to_utf8


def test_only_control_characters_and_undecodable_bytes_are_escaped():
    assert printable(b"[/b] \x1b[2J \xff caf\xc3\xa9\n", keep="\n") == "[/b] \\x1b[2J \\xff café\n"
    assert printable(os.fsdecode(b"a\xff\n")) == "a\\xff\\x0a"


@given(st.text(st.characters()))
def test_printable_text_has_no_control_and_always_encodes(text):
    shown = printable(text).encode().decode()
    assert not any(unicodedata.category(character) == "Cc" for character in shown)


def test_a_path_that_is_not_utf8_survives_as_text():
    path = Path(os.fsdecode(b"/data/caf\xe9 100%.txt"))
    assert text_to_path(path_to_text(path).encode().decode()) == path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "sí", "Café", "niño", "Zürich", "€5", "“ø”", "µm,°C"])
def test_short_western_text_is_not_taken_for_another_encoding(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_is_read_however_late_it_comes(encoding):
    text = "1.5,2\n" * 500_000 + "Zürich\n"
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_stream_becomes_utf8_wherever_its_chunks_end(encoding):
    text = "x,größe\n1,🙂\n" * 90
    raw = text.encode(encoding)
    for cut in range(SNIFF_BYTES, SNIFF_BYTES + 60):
        assert b"".join(to_utf8([raw[:cut], raw[cut:]], "strict")) == text.encode()


def test_plain_ascii_is_decoded_without_the_slow_import():
    code = (
        "import sys; from gputui.engine.text import decode; "
        "decode(b'seed = 3'); sys.exit('chardet' in sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)

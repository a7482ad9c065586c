import os
import unicodedata
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.text import printable


def test_escapes_and_stray_bytes_are_spelled_out_and_the_rest_is_left():
    assert printable(b"[/b] \x1b[2J \xff caf\xc3\xa9\n", keep="\n") == "[/b] \\x1b[2J \\xff café\n"
    assert printable(os.fsdecode(b"a\xff\n")) == "a\\xff\\x0a"


@given(st.text(st.characters()))
def test_printable_text_has_no_control_and_always_encodes(text):
    shown = printable(text).encode().decode()
    assert not any(unicodedata.category(character) == "Cc" for character in shown)


def test_a_path_that_is_not_utf8_survives_as_text():
    path = Path(os.fsdecode(b"/data/caf\xe9 100%.txt"))
    assert text_to_path(path_to_text(path).encode().decode()) == path

import pytest

from gputui.engine.errors import InputError
from gputui.tui.cli.output import print_streamed


def test_text_is_printed_as_it_comes_and_stays_text_however_it_is_cut(capsys):
    with print_streamed(b"> ") as on_text:
        on_text(b"caf")
        assert capsys.readouterr().out == "> caf"
        for byte in "é\r\n\x1b[2J\r".encode() + b"\xff":
            on_text(bytes([byte]))
    assert capsys.readouterr().out == "é\n\\x1b[2J\\x0d\\xff\n"


def test_a_refusal_prints_no_prompt(capsys):
    with pytest.raises(InputError), print_streamed(b"once upon"):
        raise InputError("no")
    assert not capsys.readouterr().out

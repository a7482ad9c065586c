import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.io.lines import MAX_LINE, split_lines


def split(data):
    return split_lines(np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last", [True, False])
def test_lines_are_the_same_however_they_were_saved(encoding, end, last):
    lines = ["é\u2028a\x0c", "", "b"]
    assert split((end.join(lines) + end * last).encode(encoding)) == [s.encode() for s in lines]


def test_a_line_past_the_limit_is_named():
    with pytest.raises(InputError, match="line 2 has 100,001 bytes"):
        split(b"a\n" + b"x" * (MAX_LINE + 1))

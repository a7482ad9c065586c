import gzip

import pytest

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.embedded_texts import read_texts

TEXT = "the café is open\n\nit closes at 6\n"
FILES = {
    "plain.txt": TEXT.encode(),
    "windows.txt": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "wide.txt": TEXT.encode("utf-16"),
    "western.txt": TEXT.encode("cp1252"),
    "packed.txt.gz": gzip.compress(TEXT.encode(), mtime=0),
    "records.jsonl": "".join(f'{{"text": "{line}"}}\n' for line in TEXT.splitlines()).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_of_saving_gives_the_same_texts(home, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert read_texts(tmp_path / name, "", lambda *_: None)[0] == TEXT.splitlines()


def test_a_missing_file_is_refused(home, tmp_path):
    with pytest.raises(InputError, match=r"absent\.txt"):
        read_texts(tmp_path / "absent.txt", "", lambda *_: None)

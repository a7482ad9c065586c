"""Every reader against every way of saving its files that applies to it."""

import bz2
import csv
import gzip
import io
import lzma
import os
from pathlib import Path

import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.corpus_files import Reading
from gputui.engine.tasks.lm import corpus as corpora
from gputui.tui import preferences, theme
from support import readers

TABLE = "größe,weight,label\n1.5,20.25,é\n-2.5,3,b\n0.125,4.5,é\n"
THEME = (Path(__file__).parents[2] / "themes/light.toml").read_text()
CLEAN = {
    "corpus": "¿Qué tal?\nBien.\n",
    "lines": "¿Qué tal?\nBien.\n",
    "sentences": "¿Qué tal?\nBien.\n",
    "pairs": 'Sí, señor.\tYes, sir.\nDijo "no".\tHe said "no".\nAdiós.\tBye.\n',
    "points": TABLE,
    "frames": TABLE,
    "config": '# café\nseed = 3\n[optimizer]\nlr = 0.5\n[end]\ncommand = "echo é"\n',
    "theme": "# café\n" + THEME,
    "remapped_keys": '# café\npause = ["P", "é"]\n',
}
TABLES, TOML = ("points", "frames"), ("config", "theme", "remapped_keys")
TEXT = ("lines", "sentences", "pairs", *TABLES, *TOML)
DATA = ("corpus", "lines", "sentences", "pairs", *TABLES)


def quoted(text):
    separator, out = "\t" if "\t" in text else ",", io.StringIO()
    rows = [line.split(separator) for line in text.splitlines()]
    csv.writer(out, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    return out.getvalue()


def european(text):
    return text.replace(",", ";").replace(".", ",")


VARIANTS = {
    "BOM": (TEXT, lambda text: text.encode("utf-8-sig")),
    "UTF-16": (TEXT, lambda text: text.encode("utf-16")),
    "UTF-16 BE": (TEXT, lambda text: ("\ufeff" + text).encode("utf-16-be")),
    "UTF-16 unmarked": (TEXT, lambda text: text.encode("utf-16-le")),
    "UTF-32": (TEXT, lambda text: text.encode("utf-32")),
    "Windows-1252": (TEXT[1:], lambda text: text.encode("cp1252")),
    "CRLF": (TEXT, lambda text: text.replace("\n", "\r\n")),
    "CR": (TEXT, lambda text: text.replace("\n", "\r")),
    "Notepad": (TEXT, lambda text: text.strip().replace("\n", "\r\n").encode("utf-16")),
    "no final newline": (TEXT, str.strip),
    "blank rows": (("pairs", *TABLES, *TOML), lambda text: "\n" + text.replace("\n", "\n\n")),
    "title rows": (TABLES, lambda text: "Results of 2024\n\n" + text),
    "title row": (("pairs",), lambda text: "Our phrases\nSpanish\tEnglish\n" + text),
    "semicolons": (TABLES, lambda text: text.replace(",", ";")),
    "semicolons for tabs": (("pairs",), lambda text: text.replace("\t", ";")),
    "decimal commas": (TABLES, european),
    "decimal comma": (("config",), lambda text: text.replace("0.5", "0,5")),
    "curly quotes": (TOML, lambda text: text.replace('"', "”")),
    "quoted cells": (("pairs", *TABLES), quoted),
    "Excel": (TABLES, lambda text: european(text).replace("\n", ";;\r\n").encode("cp1252")),
    "gzip": (DATA, lambda text: gzip.compress(text.encode())),
    "bz2": (DATA, lambda text: bz2.compress(text.encode())),
    "xz": (DATA, lambda text: lzma.compress(text.encode())),
}
REFUSED = {
    ("pairs", "semicolons for tabs"): "commas or semicolons needs a name that ends in .csv",
    ("config", "decimal comma"): "line 4.*`lr = 0,5`",
    ("config", "curly quotes"): "line 6.*”echo",
    ("theme", "curly quotes"): r"is not a theme: .*line \d",
    ("remapped_keys", "curly quotes"): "is not used.*line 2",
}


@pytest.fixture
def read(home, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def read(reader, content, name="clean"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return getattr(readers, reader)(path)

    return read


@pytest.mark.parametrize(
    ("reader", "variant"), [(reader, name) for name, (to, _) in VARIANTS.items() for reader in to]
)
def test_a_variant_gives_the_clean_result_or_its_cause(read, reader, variant):
    saved, clean = VARIANTS[variant][1](CLEAN[reader]), read(reader, CLEAN[reader])
    assert clean and saved not in (CLEAN[reader], CLEAN[reader].encode())
    if cause := REFUSED.get((reader, variant)):
        with pytest.raises(InputError, match=cause):
            read(reader, saved, "saved")
    else:
        assert read(reader, saved, "saved") == clean


@pytest.mark.parametrize("reader", CLEAN)
@pytest.mark.parametrize("name", ["Mes données/copy (2) [é].TXT", "caf\udce9.CSV"], ids=ascii)
def test_a_files_name_makes_no_difference(read, reader, name):
    assert read(reader, CLEAN[reader], name) == read(reader, CLEAN[reader])


@pytest.mark.parametrize("reader", CLEAN)
def test_a_pipe_is_read_unless_the_file_has_to_be_watched(read, reader):
    reading, writing = os.pipe()
    os.write(writing, CLEAN[reader].encode())
    os.close(writing)
    with open(reading):
        path = Path(f"/dev/fd/{reading}")
        if reader in ("theme", "remapped_keys"):
            with pytest.raises(InputError, match="it is not a file"):
                getattr(readers, reader)(path)
        else:
            assert getattr(readers, reader)(path) == read(reader, CLEAN[reader])


def test_a_redirected_file_is_copied_like_a_pipe_however_large(home, tmp_path, monkeypatch):
    """A worker would find something else under that name."""
    monkeypatch.setattr(cache, "IN_PLACE_BYTES", 1)
    np.save(tmp_path / "a.npy", np.eye(3))
    with (tmp_path / "a.npy").open() as file:
        path = Path(f"/dev/fd/{file.fileno()}")
        found = (
            corpora.prepare([path], reading=Reading("bytes")),
            readers.PointMatrix.prepare(path, readers.TableConfig()).file,
        )
    assert [(each.piped, each.in_place) for each in found] == [(True, None)] * 2


def test_paths_in_a_piped_config_start_from_the_current_folder(tmp_path):
    (tmp_path / "c.toml").write_text('data.train = "my.txt"')
    with (tmp_path / "c.toml").open() as file:
        values = readers.config(Path(f"/dev/fd/{file.fileno()}"))
    assert values == {"data.train": (str(Path.cwd() / "my.txt"),)}


def test_the_names_that_a_folder_is_searched_for_may_be_in_capitals(home, tmp_path):
    folder = tmp_path / "données"
    folder.mkdir()
    (folder / "INPUT.TXT").write_text("text")
    (folder / "FEATURES.NPY").write_bytes(readers.written(np.save, np.eye(2)))
    (folder / "Labels.Npy").write_bytes(readers.written(np.save, np.array(["a", "b"])))
    assert readers.corpus(folder) == b"text"
    assert readers.frames(folder) == ((), ("a", "b"), [[1, 0], [0, 1]], [0, 1])


def test_a_theme_is_found_with_its_extension_in_capitals(read):
    preferences.folder().mkdir(parents=True)
    expected = read("theme", THEME, preferences.folder() / "themes/Été 2.TOML")
    assert theme.load("Été 2").variables == expected

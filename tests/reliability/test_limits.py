"""Past a limit, a file is refused by a process that has little time, memory and disk to use."""

import bz2
import gzip
import json
import lzma
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gputui.engine.config import document
from gputui.engine.io import compression
from support import readers
from support.readers import npy_with_header, written

CAPPED = """
import json, resource, sys
from pathlib import Path
for limit, most in (("CPU", 40), ("DATA", 2**30), ("FSIZE", 2**25)):
    resource.setrlimit(getattr(resource, "RLIMIT_" + limit), (most, most))
from gputui.engine.io import compression
from gputui.engine.errors import InputError
from support import readers
compression.ANY_RATIO_BYTES = int(sys.argv[1])
for reader, path in json.load(sys.stdin):
    try:
        getattr(readers, reader)(Path(path))
        print("accepted", flush=True)
    except InputError as error:
        print(error, flush=True)
"""
MIB = 2**20
SWELLS = "unpacks to over .* MiB and over 500 times its size"


def bomb(pack, gibibytes):
    return pack(b"1" * 2 * MIB) * 512 * gibibytes


def npz_bomb(file, method=zipfile.ZIP_DEFLATED):
    mebibytes = compression.ANY_RATIO_BYTES // MIB + 1 if method == zipfile.ZIP_DEFLATED else 1
    with zipfile.ZipFile(file, "w", method) as archive:
        with archive.open("x.npy", "w") as member:
            member.write(array_of(f"({mebibytes * MIB // 4},)"))
            for _ in range(mebibytes):
                member.write(bytes(MIB))
        archive.writestr("y.npy", written(np.save, np.arange(2)))


def parquet_bomb():
    """A billion rows: a thousand row groups that all point at the same million zeros."""
    table = pa.table({"x": np.zeros(10**6), "label": np.zeros(10**6)})
    content = written(lambda file: pq.write_table(table, file))
    footer, group = (pq.read_metadata(pa.BufferReader(content)) for _ in range(2))
    for _ in range(999):
        footer.append_row_groups(group)
    return content + written(footer.write_metadata_file)[4:]


def parquet_of_one_list():
    table = pa.table({"v": [np.zeros(10**6, np.float32)], "label": [1]})
    return written(lambda file: pq.write_table(table, file))


def array_of(shape):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


def in_npz(file, content):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", content)
        archive.writestr("y.npy", content)


TABLES = ("points", "frames")
ZERO = Path("/dev/zero")
CASES = {
    "gzip bomb": (lambda: bomb(gzip.compress, 4), ("corpus", "pairs", "points"), SWELLS),
    "bz2 bomb": (lambda: bomb(bz2.compress, 20), ("frames",), SWELLS),
    "xz bomb": (lambda: bomb(lambda raw: lzma.compress(raw, preset=0), 10), ("corpus",), SWELLS),
    "npz bomb": (lambda: written(npz_bomb), ("frames", "first_weights"), SWELLS),
    "npz by bz2": (lambda: written(npz_bomb, zipfile.ZIP_BZIP2), ("frames",), "as NumPy does"),
    "Parquet bomb": (parquet_bomb, TABLES, SWELLS),
    "Parquet list": (parquet_of_one_list, TABLES, "1,000,00. columns of numbers"),
    "endless row": (ZERO, TABLES, "line 1 is longer than the limit of 1.0 MiB"),
    "endless sentence": (ZERO, ("pairs",), "line 1 is longer than the limit of 16.0 MiB"),
    "endless config": (ZERO, ("config",), "over 4.0 MiB"),
    "long row": (lambda: b"1,2\n" + b"3" * 9 * MIB, TABLES, "line 2 is longer than the limit"),
    "long sentence": (lambda: b"a\tb\n" + b"c" * 17 * MIB, ("pairs",), "line 2 is longer"),
    "wide table": (lambda: b"1," * 200_000 + b"1\n", TABLES, "200,001 columns"),
    "vast rows": (lambda: array_of((10**12, 8)), ("points",), "damaged or cut short"),
    "vast columns": (lambda: array_of((0, 10**12)), ("points",), "1,000,000,000,000 columns"),
    "vast member": (lambda: written(in_npz, array_of((10**12, 8))), ("frames",), "cut short"),
    "vast weights": (
        lambda: written(in_npz, array_of((10**12,))),
        ("first_weights",),
        "not a file",
    ),
    "no size": (lambda: array_of((-1,)).replace(b"<f4", b"|V0"), ("points",), "cells of 0 bytes"),
    "vast header": (lambda: b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", ("points",), "cut short"),
    "vast vector.fvecs": (lambda: b"\xff\xff\xff\x7f" * 9, ("points",), "claims 2,147,483,647"),
    "many keys": (
        lambda: b"".join(b"a.k%d=1\n" % i for i in range(20_000)),
        ("config",),
        "over 2,000 keys",
    ),
    "deep theme": (lambda: b"a." * 30_000 + b"a=1", ("theme",), "line 1 is over 2,000"),
    "nested theme": (lambda: b"a=" + b"[\n" * 30_000, ("theme",), "nested too deeply"),
    "deep key": (lambda: b"a." * MIB + b"a=1", ("config",), "not valid TOML|over 2,000 keys"),
}


@pytest.fixture(scope="module", params=[16, pytest.param(1, marks=pytest.mark.soak)])
def refusals(request, tmp_path_factory):
    """By case and reader. One process serves them all, so the caps hold for their sum.

    The quick form refuses a bomb at a sixteenth of the real size.
    """
    allowed = compression.ANY_RATIO_BYTES // request.param
    folder, jobs = tmp_path_factory.mktemp("limits"), {}
    for name, (make, those, _) in CASES.items():
        path = make if make is ZERO else folder / name
        if make is not ZERO:
            with mock.patch.object(compression, "ANY_RATIO_BYTES", allowed):
                path.write_bytes(make())
        jobs |= {(name, reader): (reader, str(path)) for reader in those}
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, str(allowed)],
        input=json.dumps(list(jobs.values())),
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[1],
        env=os.environ
        | {"GPUTUI_HOME": str(folder / "home"), "ARROW_DEFAULT_MEMORY_POOL": "system"}
        | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
    )
    answers = done.stdout.splitlines()
    assert done.returncode == 0, (list(jobs)[len(answers) :][:1], done.stderr)
    assert not list((folder / "home").glob("cache/*")), "a refusal leaves nothing behind"
    return dict(zip(jobs, answers, strict=True))


@pytest.mark.parametrize(
    ("name", "reader"), [(name, reader) for name, case in CASES.items() for reader in case[1]]
)
def test_a_file_past_a_limit_is_refused_under_a_cap(refusals, name, reader):
    assert re.search(CASES[name][2], refusals[name, reader])


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_file_within_either_bound_on_swelling_comes_out_whole(home, tmp_path, monkeypatch, pack):
    monkeypatch.setattr(compression, "ANY_RATIO_BYTES", 5 * MIB)
    sparse, noise = pack(bytes(MIB)) * 5, np.random.default_rng(0).bytes(20_000)
    for name, packed, content in (
        ("small", sparse, bytes(5 * MIB)),
        ("large", pack(noise) + sparse, noise + bytes(5 * MIB)),
    ):
        (tmp_path / name).write_bytes(packed)
        assert readers.corpus(tmp_path / name) == content


def test_paths_and_comments_do_not_count_as_keys(tmp_path):
    paths = [f"/data/day={day}/[a].txt" for day in range(document.MAX_KEYS + 1)]
    lines = "".join(f'"{path}", # a = b\n' for path in paths)
    (tmp_path / "c.toml").write_text(f"data.train = [\n{lines}]")
    assert readers.config(tmp_path / "c.toml") == {"data.train": tuple(paths)}

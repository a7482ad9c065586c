"""A death at each write of the protocols, in turn. `support/crash_points.py` does the killing."""

import subprocess
import sys

import pytest

from support import crash_points
from support.command import json_lines


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashes")
    done = subprocess.run(
        [sys.executable, "-P", crash_points.__file__, folder], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return json_lines(done.stdout.decode())


@pytest.mark.parametrize(
    ("scenario", "command"),
    [
        ("making", None),
        ("forking", None),
        ("saving", None),
        ("changing", "change"),
        ("rolling back", "back"),
    ],
)
def test_a_death_at_any_write_ends_as_no_death_does(outcomes, scenario, command):
    *killed, unbroken = (found for found in outcomes if found["scenario"] == scenario)
    assert len(killed) > 10 and unbroken["survived"]
    for write, found in enumerate(killed):
        assert found["state"] == "done", write
        for fact in ("latest", "best", "minutes", "rollbacks"):
            assert found[fact] == unbroken[fact], (write, fact)
        assert found["answers"].count(command) == bool(command), write
        assert (found["edits"], found["inbox"], found["litter"]) == ([], 0, []), write

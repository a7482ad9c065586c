"""The installed `gputui` command, as a script would call it."""

import json
import subprocess

from support.runs import GPUTUI
from support.waiting import DEADLINE


def gputui(*words, expect=0, program=GPUTUI, timeout=DEADLINE, **options):
    done = subprocess.run(
        [program, *map(str, words)], capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == expect, done.stderr
    return done


def json_lines(text):
    """Strict JSON: Python's own reader would let NaN through."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in text.split("\n")[:-1]]

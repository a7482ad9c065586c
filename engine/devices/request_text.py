"""Reads what users type for `--towers` and `--memory`, and puts changes to them in words."""

import re
from fractions import Fraction

from gputui.engine.devices.choice import Request
from gputui.engine.errors import InputError
from gputui.engine.text import excerpt, format_bytes

WHOLE = "whole"
"""The value of `--memory` that takes back what a run has declared."""

_TOWERS = re.compile(r"([+-]?[0-9]{1,9})(?:\.\.([+-]?[0-9]{1,9}))?")
_SIZE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}) ?(?:([MG])(?:i?B|i)?)?", re.I)
_UNITS = {"M": 2**20, "G": 2**30}


def parse_towers(text: str) -> tuple[int, int | None]:
    """Returns the `towers` and the `max_towers` of a request, from `2` or `1..4`."""
    if not (match := _TOWERS.fullmatch(text.strip())):
        raise InputError(
            f"--towers takes a number such as 2, or a range such as 1..4, not '{excerpt(text)}'"
        )
    fewest, most = int(match[1]), int(match[2] or match[1])
    return fewest, None if most == fewest else most


def parse_memory(text: str) -> int:
    """Returns the bytes in `10G`, `500M` or `1.5GiB`, or 0 for `whole`.

    G and GB mean GiB, as they do in the names of cards, and M and MB mean MiB.
    """
    if text.strip().lower() == WHOLE:
        return 0
    if not (match := _SIZE.fullmatch(text.strip())):
        raise InputError(f"--memory takes a size such as 10G or 500M, not '{excerpt(text)}'")
    if not match[2]:
        raise InputError("--memory needs a unit, as in 10G or 500M")
    size = int(Fraction(match[1]) * _UNITS[match[2].upper()])
    if size < _UNITS["M"]:
        raise InputError(f"--memory must be at least 1M, or `{WHOLE}` for whole cards")
    return size


def format_memory(size: int) -> str:
    """Returns a size as `parse_memory` reads it, to the nearest MiB."""
    in_gib = size % (_UNITS["G"] // 4) == 0
    return f"{size / _UNITS['G']:g}G" if in_gib else f"{round(size / _UNITS['M'])}M"


def describe_new_terms(before: Request, after: Request) -> str:
    """Says what has changed in how a run shares the host, or returns "" if nothing has."""
    return ", ".join(
        new for old, new in zip(_terms(before), _terms(after), strict=True) if new != old
    )


def _terms(request: Request) -> tuple[str, str, str]:
    most, memory = request.max_towers, request.memory
    return (
        f"elastic from {request.towers or 1} to {most} towers" if most else "no longer elastic",
        "yielding" if request.yields else "no longer yielding",
        f"{format_bytes(memory)} of each GPU" if memory else "whole GPUs",
    )

"""Parses one line of a script's output.

Every style of log puts a name before each number, so one scan serves for prose, `name=value`,
dictionaries, JSON and progress bars. It finds the numbers, and then reads the text before each.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from gputui.engine.metric_names import VALIDATION_WORDS
from gputui.engine.tasks.script.readers import names
from gputui.engine.tasks.script.readers.reading import Count, Reading

_NUMBER = re.compile(
    r"""
    (?<![\w.@])(?<!\w-)
    (?: \d++ (?: (?:[-:/.]\d++){2,} | :\d\d\b ) (?:,\d++)?   # a date, a time or a version
      | (?P<number> [-+−]? (?: \d{1,3} (?:,\d{3})++ (?!\d) (?:\.\d*+)?
                             | \d++ (?: ,\d++ (?![.,]\d) | \.\d*+ )? | \.\d++ )
                           (?:[eEdD][-+]?\d++)?
                  | [-+]? (?i: nan | inf (?:inity)? ) )
        (?: (?:\ ?/\ *+|\ of\ ) (?P<total>\d{1,3}(?:,\d{3})++|\d++) (?![.\w]) )?
        (?P<unit> [kM] | [mµun]?s | sec | min | [KMG]i?B | dB | it | x )? (?!\w)
    )""",
    re.VERBOSE | re.ASCII,
)
_NAME = re.compile(
    r"""
    (?P<phrase> (?:[^\W\d][\w/@.'-]*+ \ )*? [^\W\d][\w/@.()'-]*? ) ["']?
    (?: \s* (?P<sign>[:=]) \s* | \ is\ | \s+ | (?=\[) ) ["'\[]? \s*
    (?: (?i:[\w.]*(?:tensor|array|float\d*)) \(\[? )? $""",
    re.VERBOSE,
)
_BAR = re.compile(r"\d%\||[━█]|\[[=>.]{8}|it/s|s/it")
_BAR_PARTS = re.compile(r"\d+%\||\[[\d:]+<[^,\]]*,[^,\]]*|[\d.]+ ?(?:it/s|s/it)|\d+[mu]?s/step")
_LOGGER = re.compile(r"^(?:DEBUG|INFO|WARNING):[\w.]*:")
_SPLIT = re.compile(
    r"(?<![\w/.-])(train|val|valid|validation|validating|dev|eval|evaluation|evaluating|test)"
    r"(?:ing)?(?![\w/.-])",
    re.IGNORECASE,
)
_SPLIT_NAMES = {"validating": "val", "evaluating": "eval"}
_BARE_LOSS = re.compile(r"^(\d+ )?tensor\((?=[^,\[]+,.*grad_fn=)")
_PROSE = frozenset(
    re.findall(
        r"\w+",
        "a an the of to from in on at by for with and or but is was are were be been has have had "
        "than then not no if as after before about over under below above into this that it its "
        "we you our got took reached using current final new info debug set results metrics",
    )
)
_FACTORS = {"k": 1e3, "M": 1e6}
_NAME_CHARACTERS = 80
_NAME_WORDS = 3
_MAX_COUNT = 10**12


class _Label(NamedTuple):
    """What the text before a number says of it."""

    name: str
    assigned: bool
    """Whether a colon or an equals sign comes between them."""
    in_prose: bool
    split: str | None
    """The last word in the text that stands alone and names data, as in `Test set:`."""


class LineParser:
    """Parses the lines of one script in turn."""

    def __init__(self) -> None:
        self.ambiguous = ""
        """The first figure that was left out, because its comma may mean either of two things."""
        self._decimal_comma: bool | None = None

    def parse(self, line: str, split: str | None = None) -> Reading:
        """Return the figures and counters of a line. A heading above it may have set `split`."""
        reading = Reading(is_bar=bool(_BAR.search(line)))
        line = _BARE_LOSS.sub("loss=", _LOGGER.sub("", line))
        if reading.is_bar:
            line = _BAR_PARTS.sub("|", line)
        end = 0
        for match in _NUMBER.finditer(line):
            before, end = line[end : match.start()], match.end()
            if not (text := match["number"]):
                continue
            label = _read_label(before[-_NAME_CHARACTERS:])
            split = label.split or split
            if _read_counter(reading, label, match) or not names.is_figure(label.name):
                continue
            if not label.assigned and _is_prose(label, whole=text.isdigit() and not match["unit"]):
                continue
            if (value := self._read_value(match)) is None:
                self.ambiguous = self.ambiguous or f"{label.name} {text}"
                continue
            name = label.name
            if split in VALIDATION_WORDS and names.is_measure(name) and not names.split_of(name):
                qualified = "_".join([split, *_without_average(name)])
                name = name if qualified in reading.figures else qualified
            reading.figures.setdefault(name, value)
        measures = [name for name in reading.figures if names.is_measure(name)]
        reading.is_validation = bool(measures) and all(map(names.is_validation, measures))
        return reading

    def _read_value(self, match: re.Match[str]) -> float | None:
        text = match["number"].replace("−", "-").lower().replace("d", "e")
        if "." in text:
            self._decimal_comma = False
        elif text.count(",") == 1:
            if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
                self._decimal_comma = True
            if self._decimal_comma is None:
                return None
            text = text.replace(",", "." if self._decimal_comma else "")
        value = float(text.replace(",", "")) * _FACTORS.get(match["unit"], 1)
        if match["total"] and text.isdigit():  # as in `Accuracy: 9812/10000`
            value /= float(match["total"].replace(",", "")) or float("nan")
        return value


def heading_split(line: str) -> str | None:
    """Return the data that a heading such as `Test Error:` names, if the line is one."""
    if len(line) < _NAME_CHARACTERS and line.rstrip().endswith(":"):
        return _read_label(line).split
    return None


def _is_prose(label: _Label, *, whole: bool) -> bool:
    """Whether a word and a number with only a space between them are just part of a sentence."""
    if names.is_measure(label.name) or names.is_learning_rate(label.name):
        return whole and (label.in_prose or "_" in names.stem(label.name))
    return whole or label.in_prose


def _read_counter(reading: Reading, label: _Label, match: re.Match[str]) -> bool:
    """Note a number as the line's step or epoch, and return whether it is a counter."""
    digits, total_digits = match["number"].rstrip("."), match["total"] or ""
    digits, total_digits = digits.replace(",", ""), total_digits.replace(",", "")
    if not digits.isdigit() or max(len(digits), len(total_digits)) > len(str(_MAX_COUNT)):
        return False
    count = Count(int(digits), int(total_digits) if total_digits else None)
    word, after = label.name.rpartition("_")[2], match.string[match.end() :]
    if word == "epoch":
        reading.epoch = count
    elif word in names.STEP_NAMES or label.name in names.STEP_NAMES:
        if not (reading.step and reading.step.named):
            reading.step = count
    elif count.total and not names.is_measure(label.name):
        if re.match(r" \(\d+%\)", after) or (reading.step and reading.step.named):
            return True  # PyTorch's examples count rows in the first of these ways
        if reading.step and not reading.epoch:  # as in `[1/25][10/782]`
            reading.epoch = reading.step
        reading.step = count._replace(named=False)
    elif match.start() == 1 and after.startswith("]\t"):  # boosting libraries count rounds so
        reading.step = count
    else:
        return False
    return True


@lru_cache(maxsize=4096)
def _read_label(before: str) -> _Label:
    splits = _SPLIT.findall(before)
    split = _SPLIT_NAMES.get(splits[-1].lower(), splits[-1].lower()) if splits else None
    tail = re.split(r"[|,;{}\t]|\s-\s|\s\s(?=[^\s:=])|[\]:]\s*(?=[\w'\"].*[\s:=])", before)[-1]
    if not (match := _NAME.search(tail)) and not (match := _NAME.search(before)):
        return _Label("", False, False, split)
    phrase = match["phrase"]
    if re.search(r"^[./]|/.*/|\.(py|txt|json|pt|pth|csv)\b", phrase):  # a path
        return _Label("", False, False, split)
    words = phrase.replace("'s ", " ").split()
    prose = [i for i, word in enumerate(words) if word.lower() in _PROSE and len(words) > 1]
    prose = [i for i in prose if words[i].lower() != "it" and words[i] != "A"]
    kept = words[prose[-1] + 1 if prose else 0 :]
    if len(kept) > _NAME_WORDS or (len(kept) > 1 and "_" in kept[-1]):
        kept = kept[-2:] if _SPLIT.fullmatch(kept[-2]) else kept[-1:]
    name = names.normalise(" ".join(kept))
    if names.split_of(name) and len(kept) > 1:
        name = "_".join(_without_average(name))
    in_prose = len(kept) < len(words) or name in _PROSE
    return _Label(name, bool(match["sign"]), in_prose, split)


def _without_average(name: str) -> list[str]:
    return [word for word in name.split("_") if word not in names.AVERAGE_WORDS]

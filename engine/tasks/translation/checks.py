"""Findings in sentence pairs."""

from bisect import bisect_right
from functools import partial
from pathlib import Path

import numpy as np

from gputui.engine.files import path_to_text
from gputui.engine.io import cache, sources
from gputui.engine.io.report import DataReport, Location, cite
from gputui.engine.tasks.translation import alignment
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data import Bitext, text_files
from gputui.engine.tasks.translation.data.inputs import PairFiles, PairReader
from gputui.engine.tasks.translation.data.sentences import SentencePairs, gather
from gputui.engine.text import marked_encoding, pluralize, printable

MOST_PAIRS = 200_000
MOST_FILES = 200
WILD_RATIO = 3

_SLACK = 10
"""Characters added to both lengths, so that "Yes." may become "Selbstverständlich."."""


class _Heads:
    """Reads the first lines of files. The cache has only tokens, which know no line numbers."""

    def __init__(self, data: Bitext) -> None:
        self._copies = data.copies
        self.cut = False

    def read(self, files: PairFiles) -> SentencePairs:
        pairs, source, target = (paths[:MOST_FILES] for paths in files)
        count = len(pairs) + len(source)
        self.cut |= count < len(files.pairs) + len(files.sources)
        return gather(pairs, source, target, partial(self._lines, most=MOST_PAIRS // count))

    def _lines(self, path: Path, most: int) -> tuple[list[str], list[str]]:
        copy = self._copies.get(path_to_text(path))
        content, breaks = bytearray(), 0
        for chunk, _ in sources.chunks(cache.locate(copy, cache.folder()) if copy else path):
            content += chunk
            breaks += chunk.count(b"\n")
            encoding = marked_encoding(bytes(content[:4]))
            if breaks > most and encoding not in ("utf-16", "utf-32"):
                del content[content.rfind(b"\n") + 1 :]
                break
        lines = text_files.lines_in(bytes(content), path)[0]
        self.cut |= len(lines) > most
        return lines[:most], []


def check_data(found: DataReport, config: TranslationConfig, data: Bitext, towers: int) -> None:
    folder = cache.folder()
    found.add_line(
        "training",
        f"{pluralize(data.pairs, 'pair')}: {data.source_tokens:,} source tokens and "
        f"{data.target_tokens:,} target tokens",
        train_pairs=data.pairs,
        source_tokens=data.source_tokens,
        target_tokens=data.target_tokens,
    )
    inputs, held = PairReader(config.data, None, data.copies, folder), data.validation(folder)
    text = (
        pluralize(len(held), "sentence") + ", held out" * (not inputs.valid.paths) if held else ""
    )
    found.add_line("validation", text or "none", valid_sentences=len(held) if held else 0)
    for name, named in data.named_sets(folder).items():
        found.add_line(f"set {name}", pluralize(len(named), "sentence"))
    sizes = f"{data.source_size:,} source and {data.target_size:,} target tokens"
    found.add_line(
        "vocabulary",
        f"{data.source_size:,} joint tokens ({data.kind})"
        if data.joint
        else f"{sizes} ({data.kind})",
        vocabulary_kind=data.kind,
        source_vocabulary=data.source_size,
        target_vocabulary=data.target_size,
    )
    _steps(found, config, data, towers)

    heads = _Heads(data)
    train = heads.read(inputs.train)
    valid = heads.read(inputs.valid) if inputs.valid.paths else None
    if valid and held:
        _overlap(found, train, valid, whole=not heads.cut)
    elif held:  # all the pairs of a source go to one side
        found.add_overlap(0, len(held), "source")
    _suspects(found, train)
    for _, warning in alignment.faults(valid) if valid else ():
        found.warnings.append(warning)
    total = max(data.pairs, len(train) + 1) if heads.cut else len(train)
    found.add_coverage(
        len(train), total, f"{len(train):,} pairs were searched, from the start of files"
    )


def _steps(found: DataReport, config: TranslationConfig, data: Bitext, towers: int) -> None:
    rows, tokens = config.train.batch_size, config.train.batch_tokens
    if not tokens:
        found.add_steps(data.updates(config), pluralize(rows, "pair"), rows, towers)
        return
    plan = data.training(cache.folder()).plan(config, 0)
    each = f"up to {pluralize(rows, 'pair')} and {tokens:,} target tokens"
    found.add_steps(len(plan), each, len(plan[0].source), towers, "in the first step")


def _place(pairs: SentencePairs, index: int) -> Location:
    file = bisect_right([start for start, _ in pairs.files], index) - 1
    return printable(pairs.files[file][1].name), pairs.lines[index]


def _suspects(found: DataReport, pairs: SentencePairs) -> None:
    place, sides = partial(_place, pairs), (pairs.sources, pairs.targets)
    filled = {i: pair for i, pair in enumerate(zip(*sides, strict=True)) if all(pair)}
    copied = [i for i, (source, target) in filled.items() if source == target]
    found.flag("copied_pairs", copied, place, "line", "the target is the same as the source")

    lengths = np.array([[len(source), len(target)] for source, target in filled.values()])
    ratios = np.diff(np.log(lengths.reshape(-1, 2) + _SLACK))[:, 0]
    odd = np.abs(ratios - np.median(ratios)) > np.log(WILD_RATIO) if filled else []
    wild = [i for i, is_odd in zip(filled, odd, strict=True) if is_odd]
    why = f"one side is over {WILD_RATIO} times as long as is usual for the other"
    found.flag("lopsided_pairs", wild, place, "line", why)

    firsts: dict[tuple[str, str], int] = {}
    again = [i for i, pair in filled.items() if firsts.setdefault(pair, i) != i]
    found.flag("duplicate_pairs", again, place, "line", "the same as an earlier pair")

    faults = list(alignment.faults(pairs))
    found.figures["misaligned_files"] = [name for name, _ in faults]
    found.warnings += [warning for _, warning in faults[:5]]


def _overlap(found: DataReport, train: SentencePairs, valid: SentencePairs, *, whole: bool) -> None:
    known = set(filter(None, train.sources))
    shared = [i for i, source in enumerate(valid.sources) if source in known]
    found.add_overlap(len(shared), sum(map(bool, valid.sources)), "source")
    if whole:  # preparation has only counted them
        found.warnings = [text for text in found.warnings if "sources to validate on," not in text]
    if shared:
        found.warnings.append(
            f"{cite(shared, partial(_place, valid), 'line')}: the source is also in training, "
            "which flatters validation"
        )

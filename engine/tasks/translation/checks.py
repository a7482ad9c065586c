"""Checks a translation run's pairs for `gputui check`: sizes, overlap and suspect lines."""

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
from gputui.engine.text import SNIFF_BYTES, WIDE_ENCODINGS, detect_encoding, pluralize, printable

MAX_PAIRS = 200_000
MAX_FILES = 200
MAX_LENGTH_RATIO = 3

_SLACK = 10
"""Characters added to both lengths of a pair, so that "Yes." may become "Selbstverständlich."."""


class _HeadReader:
    """Reads the first lines of each file, since the cache holds only tokens and not the text."""

    def __init__(self, data: Bitext) -> None:
        self._copies = data.copies
        self.truncated = False

    def read(self, files: PairFiles) -> SentencePairs:
        pairs, source, target = (paths[:MAX_FILES] for paths in files)
        count = len(pairs) + len(source)
        self.truncated |= count < len(files.pairs) + len(files.sources)
        return gather(pairs, source, target, partial(self._lines, max_lines=MAX_PAIRS // count))

    def _lines(self, path: Path, max_lines: int) -> tuple[list[str], list[str]]:
        copy = self._copies.get(path_to_text(path))
        content, line_breaks = bytearray(), 0
        for chunk, _ in sources.chunks(cache.locate(copy, cache.folder()) if copy else path):
            content += chunk
            line_breaks += chunk.count(b"\n")
            encoding = detect_encoding(bytes(content[:SNIFF_BYTES]))
            if line_breaks > max_lines and encoding not in WIDE_ENCODINGS:
                del content[content.rfind(b"\n") + 1 :]
                break
        lines = text_files.decode_lines(bytes(content), path)[0]
        self.truncated |= len(lines) > max_lines
        return lines[:max_lines], []


def check_data(report: DataReport, config: TranslationConfig, data: Bitext, towers: int) -> None:
    """Adds the figures and the warnings about `data` to `report`."""
    folder = cache.folder()
    report.add_line(
        "training",
        f"{pluralize(data.pairs, 'pair')}: {data.source_tokens:,} source tokens and "
        f"{data.target_tokens:,} target tokens",
        train_pairs=data.pairs,
        source_tokens=data.source_tokens,
        target_tokens=data.target_tokens,
    )
    reader = PairReader(config.data, None, data.copies, folder)
    eval_sentences = data.validation(folder)
    if eval_sentences:
        origin = "" if reader.valid.paths else ", held out"
        text = pluralize(len(eval_sentences), "sentence") + origin
        report.add_line("validation", text, valid_sentences=len(eval_sentences))
    else:
        report.add_line("validation", "none", valid_sentences=0)
    for name, named in data.named_sets(folder).items():
        report.add_line(f"set {name}", pluralize(len(named), "sentence"))
    sizes = f"{data.source_size:,} source and {data.target_size:,} target tokens"
    report.add_line(
        "vocabulary",
        f"{data.source_size:,} joint tokens ({data.kind})"
        if data.joint
        else f"{sizes} ({data.kind})",
        vocabulary_kind=data.kind,
        source_vocabulary=data.source_size,
        target_vocabulary=data.target_size,
    )
    _describe_epoch(report, config, data, towers)

    heads = _HeadReader(data)
    train = heads.read(reader.train)
    valid = heads.read(reader.valid) if reader.valid.paths else None
    if valid and eval_sentences:
        _check_overlap(report, train, valid, whole=not heads.truncated)
    elif eval_sentences:  # all the pairs of a source go to one side
        report.add_overlap(0, len(eval_sentences), "source")
    _check_pairs(report, train)
    for _, warning in alignment.misaligned_files(valid) if valid else ():
        report.warnings.append(warning)
    total = max(data.pairs, len(train) + 1) if heads.truncated else len(train)
    report.add_coverage(
        len(train), total, f"{len(train):,} pairs were searched, from the start of files"
    )


def _describe_epoch(
    report: DataReport, config: TranslationConfig, data: Bitext, towers: int
) -> None:
    rows, tokens = config.train.batch_size, config.train.batch_tokens
    if not tokens:
        report.add_steps(data.updates(config), pluralize(rows, "pair"), rows, towers)
        return
    plan = data.training(cache.folder()).plan(config, 0)
    step_size = f"up to {pluralize(rows, 'pair')} and {tokens:,} target tokens"
    report.add_steps(len(plan), step_size, len(plan[0].source), towers, "in the first step")


def _location_of(pairs: SentencePairs, index: int) -> Location:
    file = bisect_right([start for start, _ in pairs.files], index) - 1
    return printable(pairs.files[file][1].name), pairs.lines[index]


def _check_pairs(report: DataReport, pairs: SentencePairs) -> None:
    location_of, sides = partial(_location_of, pairs), (pairs.sources, pairs.targets)
    nonempty = {i: pair for i, pair in enumerate(zip(*sides, strict=True)) if all(pair)}
    copied = [i for i, (source, target) in nonempty.items() if source == target]
    report.flag("copied_pairs", copied, location_of, "line", "the target is the same as the source")

    lengths = np.array([[len(source), len(target)] for source, target in nonempty.values()])
    ratios = np.diff(np.log(lengths.reshape(-1, 2) + _SLACK))[:, 0]
    is_outlier = np.abs(ratios - np.median(ratios)) > np.log(MAX_LENGTH_RATIO) if nonempty else []
    lopsided = [i for i, outlier in zip(nonempty, is_outlier, strict=True) if outlier]
    reason = f"one side is over {MAX_LENGTH_RATIO} times as long as is usual for the other"
    report.flag("lopsided_pairs", lopsided, location_of, "line", reason)

    first_seen: dict[tuple[str, str], int] = {}
    duplicates = [i for i, pair in nonempty.items() if first_seen.setdefault(pair, i) != i]
    report.flag("duplicate_pairs", duplicates, location_of, "line", "the same as an earlier pair")

    misaligned = list(alignment.misaligned_files(pairs))
    report.figures["misaligned_files"] = [name for name, _ in misaligned]
    report.warnings += [warning for _, warning in misaligned[:5]]


def _check_overlap(
    report: DataReport, train: SentencePairs, valid: SentencePairs, *, whole: bool
) -> None:
    train_sources = set(filter(None, train.sources))
    shared = [i for i, source in enumerate(valid.sources) if source in train_sources]
    report.add_overlap(len(shared), sum(map(bool, valid.sources)), "source")
    if whole:  # preparation has only counted them
        report.warnings = [
            text for text in report.warnings if "sources to validate on," not in text
        ]
    if shared:
        report.warnings.append(
            f"{cite(shared, partial(_location_of, valid), 'line')}: the source is also in "
            "training, which flatters validation"
        )

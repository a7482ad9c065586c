"""Checks a token run's data for `gputui check`: what is trained on, what is cut, and overlap."""

from itertools import groupby

import numpy as np

from gputui.engine.io import cache
from gputui.engine.io.report import DataReport, cite
from gputui.engine.io.sampling import Indices
from gputui.engine.tasks.tokens.data.batches import steps_in
from gputui.engine.tasks.tokens.data.record import TokenData, TokenRun
from gputui.engine.tasks.tokens.data.rows import CutRows, PackedRows, Rows
from gputui.engine.tasks.tokens.tokenizer import Tokenizer
from gputui.engine.text import listing, pluralize, printable

_SHOWN_TOKENS = 2000
_SHOWN_CHARACTERS = 160
"""The most that is shown of each trained or untrained part of the example."""
_SHOWN_PARTS = 7
_NOTABLE_OVERLAP = 0.01


def check_data(report: DataReport, spec: TokenRun, towers: int) -> None:
    """Add the figures and the warnings about a run's data to `report`."""
    data, train = spec.data, spec.config.train
    rows, tokenizer = data.rows(spec.config), data.tokenizer.open(cache.folder())
    _add_example(report, rows.train, tokenizer)
    report.add_line(
        "training",
        f"{_describe(rows.train)} from {pluralize(len(rows.train.tokens.files), 'file')}",
        train_tokens=rows.train.inputs,
        files=len(rows.train.tokens.files),
    )
    if data.train.fields:
        share = data.train.trained_tokens / data.train.tokens
        fields = listing([f"'{name}'" for name in data.train.fields])
        report.add_line("fields", f"{fields}; {share:.0%} of the tokens are trained on")
    origin = "" if data.valid else ", held out" + " from the end" * data.train.is_continuous
    report.add_line(
        "validation",
        "none" if rows.valid is None else _describe(rows.valid) + origin,
        valid_tokens=0 if rows.valid is None else rows.valid.inputs,
    )
    for name, each in rows.sets.items():
        report.add_line(f"set {name}", _describe(each))
    report.add_line(
        "vocabulary",
        f"{pluralize(tokenizer.size, 'token')}, from {printable(data.tokenizer.name)}",
        vocabulary=tokenizer.size,
    )
    steps = steps_in(rows.train, train.batch_size)
    step_size = f"{train.batch_size:,} rows × {train.seq_length:,} tokens"
    report.add_steps(steps, step_size, train.batch_size, towers)
    placed = rows.train.inputs - rows.train.saved_by_sharing
    filled = placed / max(steps * train.batch_size * train.seq_length, 1)
    report.add_line("rows", f"{filled:.1%} full", row_fill=filled)

    packed = [r for r in (rows.train, rows.valid, *rows.sets.values()) if isinstance(r, PackedRows)]
    if packed:
        _check_examples(report, packed)
    if isinstance(rows.train, PackedRows):
        report.figures["examples"] = len(rows.train.used)
        if isinstance(rows.valid, PackedRows):
            _check_overlap(report, rows.train, rows.valid)
    _check_template(report, data, rows.train, tokenizer)


def _describe(rows: Rows) -> str:
    tokens = pluralize(rows.inputs, "token")
    if isinstance(rows, CutRows):
        return tokens
    return f"{pluralize(len(rows.used), 'example')} ({tokens})"


def _add_example(report: DataReport, rows: Rows, tokenizer: Tokenizer) -> None:
    """Show the first example as the model reads it, with «» around what it is trained on."""
    if isinstance(rows, CutRows):
        start, count = rows.start, min(rows.length, rows.inputs) + 1
    else:
        entry = rows.tokens.index[rows.used[0]]
        start, count = int(entry["start"]), min(int(entry["length"]), rows.length + 1)
    ids, is_trained = rows.tokens.read(start, start + min(count, _SHOWN_TOKENS))
    is_trained[0] = False
    decode, parts = tokenizer.decode_stream(), []
    for trained, places in groupby(range(len(ids)), is_trained.__getitem__):
        parts.append([bool(trained), "".join(decode(ids[at]) for at in places)])
    shown = [(trained, _one_line(str(text))) for trained, text in parts[:_SHOWN_PARTS]]
    line = "".join(f"«{text}»" if trained else text for trained, text in shown)
    report.add_line("example", line + "…" * (len(parts) > _SHOWN_PARTS), example=parts)
    report.add_line("", "(the loss is on the tokens between « and »)")


def _one_line(text: str) -> str:
    if len(text) > _SHOWN_CHARACTERS:
        text = f"{text[: _SHOWN_CHARACTERS // 2]}…{text[-_SHOWN_CHARACTERS // 2 :]}"
    return printable(text.replace("\n", "\\n").replace("\t", "\\t"))


def _check_examples(report: DataReport, packed: list[PackedRows]) -> None:
    length, totals = packed[0].length, [0, 0, 0]
    reasons = (
        f"cut to train.seq_length ({length:,} tokens), so the end of the answer is not learned",
        f"left out, as the prompt alone fills train.seq_length ({length:,} tokens)",
        "left out, with no answer to learn from",
    )
    # The training examples and their held-out share are of one file, and get one warning.
    for _, group in groupby(packed, lambda rows: rows.tokens):
        shares = list(group)
        kinds = zip(
            *((rows.cut, rows.out_of_reach, rows.unanswered) for rows in shares), strict=True
        )
        for kind, (found, why) in enumerate(zip(kinds, reasons, strict=True)):
            if len(examples := np.sort(np.concatenate(found))):
                count = pluralize(len(examples), "example")
                report.warnings.append(f"{_cite(shares[0], examples)}: {count} {why}")
                totals[kind] += len(examples)
    cut, idle = totals[0], totals[1] + totals[2]
    report.add_line(
        "examples",
        f"{cut:,} cut, and {idle:,} with nothing to learn from",
        cut_examples=cut,
        untrained_examples=idle,
    )


def _check_overlap(report: DataReport, train: PackedRows, valid: PackedRows) -> None:
    def identities(rows: PackedRows) -> Indices:
        index = rows.tokens.index
        lengths: Indices = index["length"][rows.used].astype(np.int64)
        return np.asarray(lengths << 32 | index["checksum"][rows.used])

    shared = valid.used[np.isin(identities(valid), identities(train))]
    report.add_overlap(len(shared), len(valid.used), "example")
    if len(shared) and len(shared) >= _NOTABLE_OVERLAP * len(valid.used):
        report.warnings.append(
            f"{_cite(valid, shared)}: also in training, which flatters validation"
        )


def _check_template(report: DataReport, data: TokenData, rows: Rows, tokenizer: Tokenizer) -> None:
    if data.train.completions and tokenizer.template and not data.is_chat:
        report.warnings.append(
            "prompts and completions that are plain strings do not go through the chat template, "
            "which `gputui chat` uses: give them as lists of messages if the model is to chat"
        )
    if data.train.chats == data.train.examples and isinstance(rows, PackedRows):
        entry = rows.tokens.index[rows.used[0]]
        start = int(entry["start"])
        ids, is_trained = rows.tokens.read(start, start + int(entry["length"]))
        if not np.isin(ids[is_trained], tokenizer.stop_tokens).any():
            report.warnings.append(
                "the chat template puts no end token in the assistant's turn, "
                "so the model will not learn to stop"
            )


def _cite(rows: PackedRows, examples: Indices) -> str:
    unit = rows.tokens.files[rows.tokens.index["file"][examples[0]]][1]
    return cite(examples.tolist(), rows.tokens.location_of, "row" if unit == "row" else "line")

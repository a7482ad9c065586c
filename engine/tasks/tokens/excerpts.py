"""Finds the files and records that the rows of a token model's batch came from."""

from bisect import bisect_right
from pathlib import Path

from gputui.engine.events import BatchSlice
from gputui.engine.io.excerpts import Excerpt, ExcerptsAndNotices
from gputui.engine.tasks.tokens.data.record import TokenRun
from gputui.engine.tasks.tokens.data.token_set import MappedSet
from gputui.engine.tasks.tokens.tokenizer import Tokenizer


def excerpts(spec: TokenRun, data_folder: Path, batch_slice: BatchSlice) -> ExcerptsAndNotices:
    """Return each example or passage in some rows of a batch, from the run's own copy."""
    opened = spec.data.open(spec.config, data_folder)
    tokens, held = (
        opened.rows.train.tokens,
        opened.plan(batch_slice.epoch - 1).pieces(batch_slice.position),
    )
    trace = _trace_ids if spec.data.train.is_pretokenised else _trace_text
    result = []
    for row in batch_slice.rows_within(len(held)):
        for start, inputs in held[row]:
            stop = start + inputs + 1
            while start < stop:  # a row of continuous text may run into the next file
                excerpt, start = trace(tokens, opened.tokenizer, row, start, stop)
                result.append(excerpt)
    return result, []


def _trace_ids(
    tokens: MappedSet, tokenizer: Tokenizer, row: int, start: int, stop: int
) -> tuple[Excerpt, int]:
    """Return the excerpt of the .bin file that has token `start`, and the token after it."""
    file = bisect_right(tokens.part_starts, start) - 1
    end = tokens.part_starts[file + 1]
    stop, size = min(stop, end), tokens.record.files[file].size
    text = tokenizer.decode(tokens.read(start, stop)[0].tolist())
    # Counted from the end, since the file may start with a header.
    place = (size - 2 * (end - start), size - 2 * (end - stop))
    return Excerpt(row=row, file=tokens.files[file][0], bytes=place, text=text), stop


def _trace_text(
    tokens: MappedSet, tokenizer: Tokenizer, row: int, start: int, stop: int
) -> tuple[Excerpt, int]:
    """Return the excerpt of the record or passage that has token `start`, and the token after."""
    entry = tokens.index[bisect_right(tokens.index["start"], start) - 1]
    origin, (name, unit) = int(entry["start"]), tokens.files[entry["file"]]
    stop = min(stop, origin + int(entry["length"]))
    text = tokenizer.decode(tokens.read(start, stop)[0].tolist())
    first = last = int(entry["line"])
    if unit == "text":
        first += tokenizer.decode(tokens.read(origin, start + 1)[0][:-1].tolist()).count("\n")
        last = first + text.count("\n", 0, -1)
    if unit == "row":
        return Excerpt(row=row, file=name, rows=(first, last), text=text), stop
    return Excerpt(row=row, file=name, lines=(first, last), text=text), stop

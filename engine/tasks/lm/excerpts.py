"""Where a language model's rows lie in the files of its corpus."""

import contextlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io import cache, sources
from gputui.engine.io.excerpts import Excerpt, ExcerptsAndNotices
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.corpus import Corpus
from gputui.engine.tasks.lm.data import Texts, scored_paths

_CHUNK = 2**22


def excerpts(
    texts: Texts, config: LMConfig, folder: Path, position: int, rows: range
) -> ExcerptsAndNotices:
    """A row's inputs, and the one byte more that it has to predict."""
    plan, _ = texts.open(config, folder)
    text, starts = plan.text, plan.shard_starts.tolist()
    names, notices = _names(texts.train, config)
    found, counted, line = [], 0, 1
    for row, start in zip(rows, plan.starts(position)[rows].tolist(), strict=True):
        end = start + plan.window + 1
        while start < end:
            shard = int(np.searchsorted(plan.shard_starts, start, "right")) - 1
            first, stop = starts[shard], min([end, *starts[shard + 1 : shard + 2]])
            if not first <= counted <= start:
                counted, line = first, 1
            counted, line = start, line + _breaks(text[counted:start])
            excerpt = Excerpt(
                row=row,
                file=names[shard],
                lines=(line, line + _breaks(text[start : stop - 1])),
                bytes=(start - first, stop - first),
                text=text[start:stop].tobytes().decode(errors="backslashreplace"),
            )
            found.append(excerpt)
            start = stop
    return found, notices


def _breaks(text: NDArray[np.uint8]) -> int:
    chunks = (text[at : at + _CHUNK] for at in range(0, len(text), _CHUNK))
    return sum(int(np.count_nonzero(chunk == ord("\n"))) for chunk in chunks)


def _names(corpus: Corpus, config: LMConfig) -> tuple[list[str], list[str]]:
    """Of each shard. A run records only where they start, so the files are listed again."""
    data = config.data
    given = [text_to_path(text) for text in data.train]
    with contextlib.suppress(InputError, OSError):
        files = sources.expand(given, sources.expand(scored_paths(data)))
        known = None if corpus.piped else cache.recall(cache.stamp(files), Corpus)
        if corpus.in_place or (known and known.digest == corpus.digest):
            if len(files) > corpus.shards:  # an empty file is no shard
                files = [file for file in files if next(sources.chunks(file), None)]
            return sources.short_names(files), []
    notice = (
        "the corpus came through a pipe"
        if corpus.piped
        else "the files may have changed since the run read them"
    )
    notice += ": this text and its line numbers are from the run's own copy"
    if len(given) == corpus.shards and not any(path.is_dir() for path in given):
        return sources.short_names(given), [notice]
    return [f"file {n:,} of {corpus.shards:,}" for n in range(1, corpus.shards + 1)], [notice]

"""Finds the pairs that a translation batch held, and the file and line of each."""

from pathlib import Path

from gputui.engine.io import cache
from gputui.engine.io.excerpts import Excerpt, ExcerptsAndNotices
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data import Bitext
from gputui.engine.tasks.translation.data.sentences import read_origins


def excerpts(
    bitext: Bitext, config: TranslationConfig, folder: Path, epoch: int, position: int, rows: range
) -> ExcerptsAndNotices:
    """Returns the pairs in some rows of a batch, decoded from the tokens that the model saw."""
    training, vocabularies = bitext.training(folder), bitext.vocabularies(folder)
    members = training.plan(config, epoch).members(position)[rows.start : rows.stop]
    if not len(members):
        return [], []
    sources, targets = (
        [vocabulary.decode(ids) for ids in side.take(members).lists()]
        for vocabulary, side in zip(vocabularies, training.sides, strict=True)
    )
    places: list[tuple[str, tuple[int, int] | None]]
    if bitext.origins:
        origins = read_origins(cache.locate(bitext.origins, folder), members)
        places, notices = [(file, (line, line)) for file, line in origins], []
    else:
        places = [(f"pair {member + 1:,}", None) for member in members.tolist()]
        notices = ["this run has no record of its pairs' lines: `gputui reload` makes one"]
    return [
        Excerpt(row=row, file=file, lines=lines, text=source, target=target)
        for row, (file, lines), source, target in zip(rows, places, sources, targets, strict=False)
    ], notices

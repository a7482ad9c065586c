"""Answers one query about a saved model: JSON on stdin, and a line of JSON on stdout."""

import os
import sys

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.data import cache, corpus
from gputui.engine.data.lines import split_lines
from gputui.engine.data.pointset import PointSet
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.files import text_to_path
from gputui.engine.jobs import CENTROIDS, Setup, Snapshot
from gputui.engine.queries import Answer, Embed, Label, Query, Score, Write
from gputui.engine.runs import export
from gputui.engine.runs.folder import RunFolder


def answer(query: Query) -> Answer:
    result = Answer()
    folder = RunFolder(text_to_path(query.folder))
    # Read before the slow import: a refusal is quick, and a live run may soon prune the file.
    checkpoint, snapshot = folder.checkpoints.load(query.checkpoint, result.notices.append)
    result.step, result.checkpoint = checkpoint.step, checkpoint.name
    setup, ask = checkpoint.manifest.setup, query.ask
    if isinstance(ask, Label):
        _label(query, ask, folder, setup, snapshot)
        return result

    lines = split_lines(_text(ask)) if isinstance(ask, Embed) else []
    from gputui.engine.training.assembly import SavedModel

    model = SavedModel(setup.config, snapshot, query.devices)
    if isinstance(ask, Write):
        result.text = model.write(ask.prompt, ask.length, ask.temperature, ask.seed)
    elif isinstance(ask, Score):
        result.scores = model.score(_text(ask))
    else:
        result.shape = (len(lines), setup.config.model.width)
        export.features(model.embed(lines), result.shape, text_to_path(ask.target))
    return result


def _text(ask: Score | Embed) -> NDArray[np.uint8]:
    return corpus.load(ask.corpus, cache.folder())[0]


def _label(query: Query, ask: Label, folder: RunFolder, setup: Setup, snapshot: Snapshot) -> None:
    from gputui.engine.kmeans.job import backend_for
    from gputui.engine.kmeans.towers import Towers

    centroids = snapshot.arrays[CENTROIDS]
    points = setup.data_as(PointSet).points.open(folder.data)
    towers = Towers(points, None, backend_for(query.devices, len(centroids)))
    pieces = (labels for _, labels, _ in towers.nearest(centroids))
    export.labels(pieces, len(points), text_to_path(ask.target))


def main() -> None:
    try:
        result = answer(msgspec.json.decode(sys.stdin.buffer.read(), type=Query))
    except GputuiError as error:
        result = Answer(error=str(error), refused=isinstance(error, InputError))
    sys.stdout.flush()
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(result) + b"\n")
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

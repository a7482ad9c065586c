"""Answers one query about a saved model: JSON on stdin, and a line of JSON on stdout."""

import os
import sys

import msgspec

from gputui.engine.data import cache, corpus
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.files import text_to_path
from gputui.engine.queries import Answer, Query, Write
from gputui.engine.runs.folder import RunFolder


def answer(query: Query) -> Answer:
    result = Answer()
    folder = RunFolder(text_to_path(query.folder))
    # Read before the slow import: a refusal is quick, and a live run may soon prune the file.
    checkpoint, snapshot = folder.checkpoints.load(query.checkpoint, result.notices.append)
    from gputui.engine.training.assembly import SavedModel

    model = SavedModel(checkpoint.manifest.setup.config, snapshot, query.devices)
    result.step, ask = checkpoint.step, query.ask
    if isinstance(ask, Write):
        result.text = model.write(ask.prompt, ask.length, ask.temperature, ask.seed)
    else:
        result.scores = model.score(corpus.load(ask.corpus, cache.folder())[0])
    return result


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

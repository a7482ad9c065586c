"""Answers queries about saved models: a line of JSON on stdin, and one on stdout, for each."""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import GputuiError, InputError
from gputui.engine.files import text_to_path
from gputui.engine.io import cache, user_code
from gputui.engine.io.lines import split_lines
from gputui.engine.jobs import CENTROIDS, Arrays, RunSpec
from gputui.engine.queries import (
    Answer,
    Embed,
    Export,
    Label,
    Query,
    Score,
    ScoreFrames,
    Translate,
    Trial,
    Write,
)
from gputui.engine.runs import averaging, export
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.kmeans.data import PointSet
from gputui.engine.tasks.lm import corpus
from gputui.engine.tasks.translation.data import Bitext
from gputui.engine.training.tf.loader import load_tensorflow

_Model = TypeVar("_Model")
_last_built: dict[Hashable, Any] = {}


def answer(query: Query) -> Answer:
    result = Answer()
    folder = RunFolder(text_to_path(query.folder))
    # Read before the slow import: a refusal is quick, and a live run may soon prune the file.
    checkpoint, arrays = averaging.load(folder.checkpoints, query.checkpoint, result.notices.append)
    result.step, result.checkpoint = checkpoint.step, checkpoint.name
    spec, ask = checkpoint.manifest.spec, query.ask
    with _as_the_users(spec):
        if isinstance(ask, Label):
            _label(query, ask, folder, spec, arrays)
        elif isinstance(ask, Translate):
            _translate(query, ask, folder, (spec, arrays), result)
        elif isinstance(ask, Export):
            _export(text_to_path(ask.target), folder, spec, arrays, result)
        elif isinstance(ask, ScoreFrames):
            batches = spec.data_as(FrameSet).extra_plan(ask.frames, spec.config)
            load_tensorflow()
            from gputui.engine.training.tf import runtime, saved

            names = runtime.open_devices(query.devices, spec.config)
            result.scores = saved.score_frames(spec, arrays, batches, names, query.devices)
        else:
            _use_language_model(query, ask, spec, arrays, result)
    return result


def try_out(trial: Trial) -> Answer:
    load_tensorflow()
    from gputui.engine.training.tf.trial import take_a_step

    result = Answer()
    with _as_the_users(trial.spec):
        result.tried = take_a_step(trial.spec, trial.devices, cache.folder(), result.notices.append)
    return result


def _built(key: Hashable, build: Callable[[], _Model]) -> _Model:
    """The last model is kept, since the next question is likely to be for the same weights."""
    if key not in _last_built:
        _last_built.clear()
        _last_built[key] = build()
    model: _Model = _last_built[key]
    return model


@contextlib.contextmanager
def _as_the_users(spec: RunSpec) -> Iterator[None]:
    user_code.go_beside(spec.code)
    try:
        yield
    except GputuiError:
        raise
    except (Exception, SystemExit) as error:
        raise GputuiError(user_code.blame(error, spec.code) or user_code.summary(error)) from error


def _export(target: Path, folder: RunFolder, spec: RunSpec, arrays: Arrays, result: Answer) -> None:
    load_tensorflow()
    from gputui.engine.training.tf import export as exporting
    from gputui.engine.training.tf.export_folder import KerasSaveError

    with export.new_folder(target) as part:
        try:
            exporting.export(spec, arrays, folder.data, part)
        except KerasSaveError:
            result.notices.append(
                "there is only a SavedModel: for model.keras, each class of yours needs a "
                "get_config() of plain values, or else only such values as its arguments"
            )
        if spec.config.model.own:  # its own layers, if it has any, are needed to load it in Keras
            user_code.write(spec.code, part / "source")


def _use_language_model(
    query: Query, ask: Write | Score | Embed, spec: RunSpec, arrays: Arrays, result: Answer
) -> None:
    if isinstance(ask, Embed) and spec.config.model.own:
        raise InputError("embed needs a built-in model: gputui cannot tell your model's features")
    lines = split_lines(_text(ask)) if isinstance(ask, Embed) else []
    load_tensorflow()
    from gputui.engine.training.tf import runtime, saved

    names = runtime.open_devices(query.devices, spec.config)
    key = (query.folder, query.checkpoint, result.checkpoint)
    model = _built(key, lambda: saved.SavedModel(spec, arrays, names, query.devices))
    if isinstance(ask, Write):
        result.text = model.write(ask.prompt, ask.length, ask.temperature, ask.seed)
    elif isinstance(ask, Score):
        result.scores = model.score(_text(ask))
    else:
        result.shape = (len(lines), spec.config.model.width)
        export.features(model.embed(lines), result.shape, text_to_path(ask.target))


def _translate(
    query: Query, ask: Translate, folder: RunFolder, first: tuple[RunSpec, Arrays], result: Answer
) -> None:
    def tokens(spec: RunSpec, own: RunFolder) -> list[list[str]]:
        return [list(side.tokens) for side in spec.data_as(Bitext).vocabularies(own.data)]

    ensemble, config = [first], first[0].config
    for other in ask.others:
        own = RunFolder(text_to_path(other.folder))
        found, arrays = averaging.load(own.checkpoints, other.checkpoint, result.notices.append)
        if tokens(found.manifest.spec, own) != tokens(first[0], folder):
            raise InputError(
                f"{own.name} and {folder.name} have different vocabularies. The runs of an "
                "ensemble need the same training pairs and vocab keys: give them the same seed, "
                "or the same validation files"
            )
        ensemble.append((found.manifest.spec, arrays))
    source, _ = first[0].data_as(Bitext).vocabularies(folder.data)
    limit = config.data.max_length
    if long := [i for i, own in enumerate(source.encode(ask.lines), 1) if len(own) > limit]:
        more = f" and {len(long) - 1:,} more" if len(long) > 1 else ""
        result.notices.append(
            f"line {long[0]:,}{more}: over data.max_length ({limit} tokens), translated in pieces"
        )
    load_tensorflow()
    from gputui.engine.training.tf import runtime, saved

    names = runtime.open_devices(query.devices, config)
    key = (query.folder, query.checkpoint, result.checkpoint, *ask.others)
    model = _built(key, lambda: saved.SavedTranslator(ensemble, folder.data, names, query.devices))
    if ask.references is None:
        result.translations = model.translate(ask.lines, ask.beam, ask.n_best)
    else:
        result.scores = model.score(ask.lines, ask.references, ask.beam)


def _text(ask: Score | Embed) -> NDArray[np.uint8]:
    return corpus.load(ask.corpus, cache.folder())[0]


def _label(query: Query, ask: Label, folder: RunFolder, spec: RunSpec, arrays: Arrays) -> None:
    from gputui.engine.kmeans.towers import Backend, ShardedPoints

    centroids = arrays[CENTROIDS]
    points = spec.data_as(PointSet).points.open(folder.data)
    towers = ShardedPoints(points, None, Backend.for_devices(query.devices, len(centroids)))
    pieces = (labels for _, labels, _ in towers.nearest(centroids))
    export.labels(pieces, len(points), text_to_path(ask.target))


def main() -> None:
    # Whatever a user's model prints or reads stays clear of the questions and the answers.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for line in questions:
        try:
            asked = msgspec.json.decode(line, type=Query | Trial)
            result = answer(asked) if isinstance(asked, Query) else try_out(asked)
        except GputuiError as error:
            result = Answer(error=str(error), refused=isinstance(error, InputError))
        answers.write(msgspec.json.encode(result) + b"\n")
        answers.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

"""The questions that a saved frames model answers: evaluate and predict."""

from pathlib import Path
from typing import Any

import msgspec

from gputui.engine.config import keys
from gputui.engine.errors import GputuiError, wrap_os_errors
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.queries import Answer, Question
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FramesRun, StoredFrames
from gputui.engine.tasks.questions import DecodingOptions, LoadedCheckpoint
from gputui.engine.training.tf.loader import load_tensorflow
from gputui.engine.training.tf.task_spec import ExportModel, KerasQuestions

_MAX_CLASSES = 2000
"""Beyond this, the confusion matrix has only the classes that are most confused."""


class ScoreFrames(Question, frozen=True):
    """Asks for the loss and the metrics on frames that are in the cache."""

    frames: StoredFrames


class Predict(Question, frozen=True):
    """Asks for the answers for the rows of `source` to be written to `target`."""

    source: str
    target: str
    settings: dict[str, Any]
    """Keys that say how this one input is read."""


class FramesQuestions(KerasQuestions):
    """Prepares the question in the client, and answers it in the query process."""

    question_type = ScoreFrames | Predict | ExportModel

    def evaluate(
        self,
        spec: FramesRun,
        files: list[Path],
        options: DecodingOptions,
        notices: list[str],
        on_progress: OnProgress,
    ) -> Question:
        frames = spec.data.prepare_eval_frames(files, spec.config, on_progress)
        notices += frames.notices
        return ScoreFrames(frames)

    def predict(self, source: Path, target: Path, settings: keys.Values) -> Question:
        return Predict(path_to_text(source), path_to_text(target), dict(settings))

    def answer(self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer) -> None:
        if isinstance(question, Predict):
            answer.shape = _predict(question, checkpoint, answer.notices)
            return
        if not isinstance(question, ScoreFrames):
            super().answer(question, checkpoint, answer)
            return
        spec: FramesRun = checkpoint.spec
        batches = spec.data.eval_plan(question.frames, spec.config)
        load_tensorflow()
        from gputui.engine.tasks.frames.objective import FramesObjective
        from gputui.engine.training.tf import runtime, saved

        names = runtime.open_devices(checkpoint.devices, spec.config)
        objective, mode = saved.restore(
            FramesObjective, spec, checkpoint.arrays, names, checkpoint.devices
        )
        try:
            objective.scorer.guess_from(spec.data.open(checkpoint.folder.data).train)
        except (GputuiError, OSError) as error:
            answer.notices.append(f"without the training data there is no guess to beat: {error}")
        scores, count = saved.mean_scores(mode, batches)
        reports = msgspec.to_builtins(objective.scorer.reports(_MAX_CLASSES))
        answer.scores = scores | {"labels": count, "targets": reports}


def _predict(
    question: Predict, checkpoint: LoadedCheckpoint, notices: list[str]
) -> tuple[int, int]:
    from gputui.engine.tasks.frames import predict  # this loads Arrow

    def load(for_table: bool) -> predict.Model:
        load_tensorflow()
        from gputui.engine.tasks.frames.saved import SavedModel

        return SavedModel(checkpoint, for_table)

    config = keys.build(
        FramesRunConfig, keys.merge(keys.flatten(checkpoint.spec.config), question.settings)
    )
    spec = msgspec.structs.replace(checkpoint.spec, config=config)
    source, target = text_to_path(question.source), text_to_path(question.target)
    with wrap_os_errors(f"cannot read {source}"):
        return predict.predict(spec, load, source, target, notices)

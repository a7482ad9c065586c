"""The questions that a saved frames model answers: evaluate and predict."""

from pathlib import Path
from typing import Any

import msgspec

from gputui.engine.errors import GputuiError
from gputui.engine.io.cache import OnProgress
from gputui.engine.queries import Answer, Question
from gputui.engine.tasks.frames.data import FramesRun, StoredFrames
from gputui.engine.tasks.questions import DecodingOptions, LoadedCheckpoint, Predict
from gputui.engine.training.tf.loader import load_tensorflow
from gputui.engine.training.tf.task_spec import ExportModel, KerasQuestions

_MAX_CLASSES = 2000
"""Beyond this, the confusion matrix has only the classes that are most confused."""


class ScoreFrames(Question, frozen=True):
    """Asks for the loss and the metrics on frames that are in the cache."""

    frames: StoredFrames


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

    def answer(self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer) -> None:
        if isinstance(question, Predict):
            answer.shape = question.write(_predict, checkpoint, answer.notices)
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
    checkpoint: LoadedCheckpoint, source: Path, target: Path, notices: list[str]
) -> tuple[int, int]:
    from gputui.engine.tasks.frames import predict  # this loads Arrow

    def load(for_table: bool) -> predict.Model:
        load_tensorflow()
        from gputui.engine.tasks.frames.saved import SavedModel

        return SavedModel(checkpoint, for_table)

    return predict.predict(checkpoint.spec, load, source, target, notices)

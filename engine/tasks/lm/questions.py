"""The questions that a saved language model answers: sample, evaluate and embed."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.lines import split_lines
from gputui.engine.queries import Answer, Question
from gputui.engine.tasks.lm import corpus
from gputui.engine.tasks.lm.corpus import Corpus
from gputui.engine.tasks.lm.data import LMRun
from gputui.engine.tasks.questions import DecodingOptions, LoadedCheckpoint
from gputui.engine.training.text_files import reading_of, refuse_unused_field
from gputui.engine.training.tf.loader import load_tensorflow
from gputui.engine.training.tf.task_spec import ExportModel, KerasQuestions

if TYPE_CHECKING:
    from gputui.engine.tasks.lm.saved import SavedLanguageModel


class GenerateText(Question, tag="Write", frozen=True):
    """Asks for `length` bytes that continue the prompt."""

    INTERACTIVE = True

    prompt: bytes
    length: int
    temperature: float
    seed: int


class ScoreText(Question, frozen=True):
    """Asks for the loss on a text that is in the cache."""

    text: Corpus


class EmbedLines(Question, frozen=True):
    """Asks for the features of each line of a text to be written to `target`."""

    text: Corpus
    target: str


class LanguageModelQuestions(KerasQuestions):
    """Prepares the questions in the client, and answers them in the query process."""

    question_type = GenerateText | ScoreText | EmbedLines | ExportModel
    evaluate_keys = ("data.field", "data.format")

    def sample(self, prompt: bytes, length: int, temperature: float, seed: int) -> Question:
        keys.check({"sample.temperature": temperature})
        return GenerateText(prompt, length, temperature, seed)

    def embed(self, spec: LMRun, lines: Path, target: Path, on_progress: OnProgress) -> Question:
        reading = reading_of(spec.config.data)._replace(as_lines=True)
        text = corpus.prepare([lines], (), on_progress, reading)
        if text.shards > 1:
            raise InputError(f"{lines} matches several files: name one file of lines")
        return EmbedLines(text, path_to_text(target))

    def evaluate(
        self,
        spec: LMRun,
        files: list[Path],
        options: DecodingOptions,
        notices: list[str],
        on_progress: OnProgress,
    ) -> Question:
        data = keys.revise(spec.config, options.settings).data
        text = corpus.prepare(files, (), on_progress, reading_of(data))
        refuse_unused_field(options.settings.get("data.field", ""), text.documents > 0)
        notices += text.notices
        if text.size < 2:
            raise InputError("the text is too small to score: it needs at least 2 bytes")
        return ScoreText(text)

    def answer(self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer) -> None:
        match question:
            case GenerateText(prompt, length, temperature, seed):
                answer.text = _load_model(checkpoint).generate(prompt, length, temperature, seed)
            case ScoreText(text):
                answer.scores = _load_model(checkpoint).score(_read(text))
            case EmbedLines(text, target):
                if checkpoint.spec.config.model.own:
                    raise InputError(
                        "embed needs a built-in model: gputui cannot tell your model's features"
                    )
                lines = split_lines(_read(text))
                answer.notices += text.notices if text.documents else ()
                answer.shape = _load_model(checkpoint).write_features(lines, text_to_path(target))
            case _:
                super().answer(question, checkpoint, answer)


def _read(text: Corpus) -> NDArray[np.uint8]:
    return corpus.load(text, cache.folder())[0]


def _load_model(checkpoint: LoadedCheckpoint) -> "SavedLanguageModel":
    load_tensorflow()
    from gputui.engine.tasks.lm.saved import SavedLanguageModel

    return checkpoint.model(partial(SavedLanguageModel, checkpoint))

"""The questions that a saved token model answers: sample, chat, evaluate and embed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.queries import Answer, Message, Question
from gputui.engine.tasks.questions import DecodingOptions, LoadedCheckpoint, TaskQuestions
from gputui.engine.tasks.tokens.data.batches import PreparedSet
from gputui.engine.tasks.tokens.data.record import TokenRun
from gputui.engine.tasks.tokens.embedded_texts import read_texts
from gputui.engine.training import text_files
from gputui.engine.training.tf.loader import load_tensorflow

if TYPE_CHECKING:
    from gputui.engine.tasks.tokens.saved import SavedTokenModel


class WriteTokens(Question, frozen=True):
    """Asks for up to `length` tokens that continue a text, or that answer a chat."""

    INTERACTIVE = True

    prompt: str | list[Message]
    length: int
    temperature: float
    seed: int


class ScoreTokens(Question, frozen=True):
    """Asks for the loss on examples that are in the cache."""

    examples: PreparedSet


class EmbedTexts(Question, frozen=True):
    """Asks for the features of each of these lines to be written to `target`."""

    lines: list[str]
    notices: list[str]
    target: str


class TokenQuestions(TaskQuestions):
    """Prepares the questions in the client, and answers them in the query process."""

    question_type = WriteTokens | ScoreTokens | EmbedTexts
    evaluate_keys = ("data.field", "data.format")

    def sample(self, prompt: bytes, length: int, temperature: float, seed: int) -> Question:
        keys.check({"sample.temperature": temperature})
        try:
            return WriteTokens(prompt.decode(), length, temperature, seed)
        except UnicodeDecodeError:
            raise InputError("the prompt is not UTF-8, which a tokenizer needs") from None

    def chat(self, messages: list[Message], length: int, temperature: float, seed: int) -> Question:
        keys.check({"sample.temperature": temperature})
        return WriteTokens(messages, length, temperature, seed)

    def has_chat_template(self, spec: TokenRun) -> bool:
        return spec.data.tokenizer.template is not None

    def trains_on_chats(self, spec: TokenRun) -> bool:
        return spec.data.is_chat

    def embed(self, spec: TokenRun, lines: Path, target: Path, on_progress: OnProgress) -> Question:
        texts, notices = read_texts(lines, spec.config.data.field, on_progress)
        return EmbedTexts(texts, notices, path_to_text(target))

    def evaluate(
        self,
        spec: TokenRun,
        files: list[Path],
        options: DecodingOptions,
        notices: list[str],
        on_progress: OnProgress,
    ) -> Question:
        data = keys.revise(spec.config, options.settings).data
        examples = spec.data.prepare_scored(files, data, on_progress)
        field = options.settings.get("data.field", "")
        text_files.refuse_unused_field(field, bool(examples.tokens.fields))
        notices += examples.notices
        return ScoreTokens(examples)

    def check_pretrained(self, spec: TokenRun, what: str, target: Path, dtype: str) -> None:
        from gputui.engine.tasks.tokens.export import formats

        formats.check(spec, what, target, dtype)

    def write_pretrained(
        self,
        checkpoint: LoadedCheckpoint,
        what: str,
        target: Path,
        dtype: str,
        on_progress: OnProgress,
    ) -> list[str]:
        from gputui.engine.tasks.tokens.export import formats

        return formats.write(checkpoint, what, target, dtype, on_progress)

    def stream(
        self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer
    ) -> Iterator[bytes]:
        if not isinstance(question, WriteTokens):
            yield from super().stream(question, checkpoint, answer)
            return
        for piece in _load_model(checkpoint).write(question, answer.notices):
            yield piece.encode()

    def answer(self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer) -> None:
        match question:
            case ScoreTokens(examples):
                answer.scores = _load_model(checkpoint).score(examples)
            case EmbedTexts(lines, notices, target):
                answer.notices += notices
                model, path = _load_model(checkpoint), text_to_path(target)
                answer.shape = model.write_features(lines, path, answer.notices)


def _load_model(checkpoint: LoadedCheckpoint) -> "SavedTokenModel":
    load_tensorflow()
    from gputui.engine.tasks.tokens.saved import SavedTokenModel

    return checkpoint.model(partial(SavedTokenModel, checkpoint))

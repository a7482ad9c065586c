"""The dialog for giving a run's model a prompt or a sentence while training goes on."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from textual.app import ComposeResult
from textual.content import Content

from gputui.engine.client import Answer, GputuiError, Run
from gputui.engine.config.keys import flatten
from gputui.engine.tasks.traits import TaskTraits
from gputui.tui import keys
from gputui.tui.keys import actions
from gputui.tui.screens.form import FormDialog, error_message
from gputui.tui.text import safe_text
from gputui.tui.widgets.fields import ChoiceField, FormRow, TextField
from gputui.tui.widgets.wrapped_text import Paragraph, WrappedText

_CHECKPOINTS = ("latest", "best")
_LENGTH = 300
"""The bytes or the most tokens in an answer."""
_AFRESH = "/new"
_HINTS = {
    "prompt": "text to go on from",
    "message": f"to answer; {_AFRESH} starts afresh",
    "sentence": "to translate",
}
_MAX_ENTRIES = 50
_INTRODUCTION = "A process on the CPU answers from a checkpoint, and training goes on."


@dataclass
class _TranscriptEntry:
    question: str
    note: Content
    answer: bytes = b""


class AskSession:
    """Holds a run's questions and answers, and the process that answers. It outlives the dialog."""

    def __init__(self, run: Run, traits: TaskTraits, *, is_chat: bool = False) -> None:
        self.kind = "message" if is_chat else "prompt"
        """What a question is: a message to answer, a prompt to continue, or a sentence."""
        if "translate" in traits.features:
            self.kind = "sentence"
        self.on_change: Callable[[], None] = lambda: None
        self._run = run
        self._conversation = run.conversation()
        self._entries: list[_TranscriptEntry] = []
        self._chat: list[dict[str, str]] = []
        self._turn = asyncio.Lock()
        self._model_loaded = False

    async def ask(self, question: str, checkpoint: str) -> None:
        wait = (
            "thinking…"
            if self._model_loaded
            else "loading the model, which only the first waits for…"
        )
        entry = _TranscriptEntry(question, safe_text(wait, "$muted"))
        self._entries = [*self._entries[-_MAX_ENTRIES:], entry]
        self.on_change()
        if self._starts_afresh(question):
            self._conversation.stop_writing()
        async with self._turn:  # a message must follow the answer to the one before
            try:
                entry.note = safe_text(await self._answer(entry, checkpoint), "$muted")
            except (GputuiError, OSError) as error:
                entry.note = safe_text(error_message(error), "$bad")
        self.on_change()

    def _starts_afresh(self, question: str) -> bool:
        return self.kind == "message" and question.strip() == _AFRESH

    async def _answer(self, entry: _TranscriptEntry, checkpoint: str) -> str:
        """Fill in the entry's answer as it is written, and return a note on where it came from."""
        if self._starts_afresh(entry.question):
            self._chat = []
            return "started afresh"
        if self.kind == "sentence":
            answer = await self._conversation.translate([entry.question], checkpoint=checkpoint)
            entry.answer = answer.translations[0][0].text.encode()
        else:
            answer = await self._write(entry, checkpoint)
        self._model_loaded = True
        source = f"answered by step {answer.step:,}, the {checkpoint} checkpoint"
        return "; ".join([source, *answer.notices])

    async def _write(self, entry: _TranscriptEntry, checkpoint: str) -> Answer:
        def show(piece: bytes) -> None:
            entry.answer += piece
            entry.note = safe_text("writing…", "$muted")
            self.on_change()

        temperature = flatten(await self._run.config())["sample.temperature"]
        options = {"temperature": temperature, "checkpoint": checkpoint, "on_text": show}
        if self.kind == "prompt":
            return await self._conversation.sample(entry.question.encode(), _LENGTH, **options)
        chat = [*self._chat, {"role": "user", "content": entry.question}]
        answer = await self._conversation.chat(chat, _LENGTH, **options)
        self._chat = [*chat, {"role": "assistant", "content": answer.text.decode()}]
        return answer

    async def aclose(self) -> None:
        await self._conversation.aclose()

    def transcript(self) -> list[Paragraph]:
        texts = [] if self._entries else [safe_text(_INTRODUCTION, "$muted"), Content()]
        for entry in self._entries:
            answer = entry.answer.decode(errors="backslashreplace")
            gap = "\n" if answer and self.kind != "prompt" else ""
            question = safe_text(entry.question, "bold $accent")
            dialogue = question + safe_text(gap + answer, multiline=True)
            texts += [dialogue, entry.note, Content()]
        return list(map(Paragraph, texts))


class _Transcript(WrappedText):
    FOLLOW_END = True


class AskDialog(FormDialog[None]):
    """Shows a session's transcript, with fields for a question and the checkpoint to ask."""

    RESERVED_LINES = 8
    AUTO_FOCUS = "TextField"

    def __init__(self, session: AskSession, submit: Callable[[str, str], object]) -> None:
        """`submit` takes a question and a checkpoint, and starts answering in the background."""
        super().__init__()
        self._session = session
        self._submit = submit
        self._transcript = _Transcript(session.transcript())
        self._question = TextField(_HINTS[session.kind])
        self._checkpoint = ChoiceField(_CHECKPOINTS)

    def compose(self) -> ComposeResult:
        yield self.frame(
            "Ask the model",
            self._transcript,
            FormRow(self._session.kind, self._question),
            FormRow("checkpoint", self._checkpoint),
            footer_keys=(actions.SEND, *actions.ARROWS, replace(keys.CANCEL, description="close")),
        )

    def on_mount(self) -> None:
        self._session.on_change = self._show

    def _show(self) -> None:
        self._transcript.show(self._session.transcript())

    def on_unmount(self) -> None:
        if self._session.on_change == self._show:
            self._session.on_change = lambda: None

    def action_go(self) -> None:
        if self._question.value.strip() or self._session.kind == "prompt":
            self._submit(self._question.value, _CHECKPOINTS[self._checkpoint.index])
            self._question.select_all()  # typing replaces it, and enter asks it again

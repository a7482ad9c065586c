"""The dialog for giving a run's model a prompt or a sentence while training goes on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from textual.app import ComposeResult
from textual.content import Content

from gputui.engine.client import GputuiError, Run
from gputui.engine.config.keys import flatten
from gputui.engine.tasks.traits import TaskTraits
from gputui.tui import keys
from gputui.tui.keys import actions
from gputui.tui.screens.form import FormDialog, error_message
from gputui.tui.text import safe_text
from gputui.tui.widgets.fields import ChoiceField, FormRow, TextField
from gputui.tui.widgets.wrapped_text import Paragraph, WrappedText

_CHECKPOINTS = ("latest", "best")
_SAMPLE_BYTES = 300
_MAX_ENTRIES = 50
_INTRODUCTION = "A process on the CPU answers from a checkpoint, and training goes on."


@dataclass
class _TranscriptEntry:
    question: str
    note: Content
    answer: str = ""


class AskSession:
    """Holds a run's questions and answers, and the process that answers. It outlives the dialog."""

    def __init__(self, run: Run, traits: TaskTraits) -> None:
        self.translating = "translate" in traits.features
        """Whether a question is a sentence to translate. Otherwise it is a prompt to continue."""
        self.on_change: Callable[[], None] = lambda: None
        self._run = run
        self._conversation = run.conversation()
        self._entries: list[_TranscriptEntry] = []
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
        try:
            if self.translating:
                answer = await self._conversation.translate([question], checkpoint=checkpoint)
                entry.answer = "\n" + answer.translations[0][0].text
            else:
                temperature = flatten(await self._run.config())["sample.temperature"]
                answer = await self._conversation.sample(
                    question.encode(), _SAMPLE_BYTES, temperature=temperature, checkpoint=checkpoint
                )
                entry.answer = answer.text.decode(errors="backslashreplace")
        except (GputuiError, OSError) as error:
            entry.note = safe_text(error_message(error), "$bad")
        else:
            self._model_loaded = True
            source = f"answered by step {answer.step:,}, the {checkpoint} checkpoint"
            entry.note = safe_text("; ".join([source, *answer.notices]), "$muted")
        self.on_change()

    async def aclose(self) -> None:
        await self._conversation.aclose()

    def transcript(self) -> list[Paragraph]:
        texts = [] if self._entries else [safe_text(_INTRODUCTION, "$muted"), Content()]
        for entry in self._entries:
            dialogue = safe_text(entry.question, "bold $accent") + safe_text(
                entry.answer, multiline=True
            )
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
        self._question = TextField("to translate" if session.translating else "text to go on from")
        self._checkpoint = ChoiceField(_CHECKPOINTS)

    def compose(self) -> ComposeResult:
        yield self.frame(
            "Ask the model",
            self._transcript,
            FormRow("sentence" if self._session.translating else "prompt", self._question),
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
        if self._question.value.strip() or not self._session.translating:
            self._submit(self._question.value, _CHECKPOINTS[self._checkpoint.index])
            self._question.select_all()  # typing replaces it, and enter asks it again

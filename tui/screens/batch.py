"""The dialog that shows the data that the tower with the worst loss read at a step."""

from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content

from gputui.engine.client import GputuiError, Run
from gputui.engine.client.worst_batch import WorstBatch
from gputui.engine.io.excerpts import Excerpt
from gputui.tui import formats, keys
from gputui.tui.screens.dialog import Dialog
from gputui.tui.screens.form import error_message
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import labelled
from gputui.tui.widgets.wrapped_text import Paragraph, WrappedText

_MAX_CHARACTERS = 100_000


class BatchDialog(Dialog[None]):
    """Loads the worst tower's batch at a step, and shows each row's text and where it is from."""

    BINDINGS: ClassVar[list[BindingType]] = [keys.CLOSE]

    def __init__(self, run: Run, step: int) -> None:
        super().__init__()
        self._run, self._step = run, step
        self._body = WrappedText([Paragraph(Content.styled("looking…", "$muted"))])

    def compose(self) -> ComposeResult:
        frame = self.frame("The worst tower's batch", self._body, footer_keys=(keys.CLOSE,))
        frame.styles.width = 120
        yield frame

    def on_mount(self) -> None:
        self._load()

    @work
    async def _load(self) -> None:
        try:
            self._body.show(_describe(await self._run.worst_batch(self._step)))
        except (GputuiError, OSError) as error:
            self._body.show([Paragraph(safe_text(error_message(error), "$warning"))])


def _describe(batch: WorstBatch) -> list[Paragraph]:
    fields = {
        "step": f"{batch.step:,}",
        "step's loss": "not finite" if batch.loss is None else formats.loss(batch.loss),
        "epoch": f"{batch.epoch:,}",
        "tower": f"{batch.tower} ({safe_text(batch.device).plain})",
        "rows": _range((batch.rows[0], batch.rows[1] - 1)),
    }
    paragraphs = [
        Paragraph(labelled(fields)),
        *(Paragraph(safe_text(n, "$warning")) for n in batch.notices),
    ]
    paragraphs.append(Paragraph(Content()))
    budget, margin = _MAX_CHARACTERS, len(f"{batch.rows[1]:,}")
    for count, excerpt in enumerate(batch.excerpts):
        if budget < 0:
            more = (
                f"and {len(batch.excerpts) - count:,} more, which Run.worst_batch gives in Python"
            )
            return [*paragraphs, Paragraph(Content.styled(more, "$muted"))]
        budget -= len(excerpt.text) + len(excerpt.target) + 50
        row, indent = Content.styled(f"{excerpt.row:>{margin},}  ", "$muted"), " " * (margin + 2)
        where = safe_text(excerpt.file, "$accent") + Content.styled(_where(excerpt), "$muted")
        if excerpt.rows or not (excerpt.lines or excerpt.bytes):
            paragraphs.append(Paragraph(where + "  " + safe_text(excerpt.text), row))
            continue
        paragraphs.append(Paragraph(where, row))
        paragraphs.append(Paragraph(safe_text(excerpt.text.replace("\n", "\\n")), Content(indent)))
        if excerpt.target:
            paragraphs.append(
                Paragraph(safe_text(excerpt.target), Content.styled(f"{indent}→ ", "$muted"))
            )
    return paragraphs


def _where(excerpt: Excerpt) -> str:
    byte_span = excerpt.bytes and (excerpt.bytes[0], excerpt.bytes[1] - 1)
    spans = {"line": excerpt.lines, "byte": byte_span, "row": excerpt.rows}
    return "".join(
        f"  {name}{'' if span[0] == span[1] else 's'} {_range(span)}"
        for name, span in spans.items()
        if span
    )


def _range(span: tuple[int, int]) -> str:
    return f"{span[0]:,}" if span[0] == span[1] else f"{span[0]:,}–{span[1]:,}"

"""The panel for a base's and its tuned model's answers during training."""

from itertools import zip_longest

from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import AnswerPair, Answers
from gputui.tui.text import safe_text
from gputui.tui.widgets.panel import LineCache
from gputui.tui.widgets.sample import LatestSample

_STYLES = {"base": "$muted", "tuned": "$train", "reference": ""}
_MIN_WIDTH_FOR_REFERENCES = 90
_DIVIDER = Content.styled(" │ ", "$muted")


class LatestAnswers(LatestSample):
    """Shows a few held-out prompts, each above its answers. A run with no base has a sample."""

    def __init__(self) -> None:
        super().__init__()
        self._line_cache = LineCache[Answers]()

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        latest = view.history.answers
        if latest is None:
            return super().draw_view(view, width, height)
        names = list(_STYLES)[: 3 if width >= _MIN_WIDTH_FOR_REFERENCES else 2]
        has_heading = height > 2 * len(latest.pairs)
        self.set_title("answers" if has_heading else f"answers: {', '.join(names)}")
        self.set_caption(Content(f"step {latest.step:,}"))
        return self._line_cache.lines(
            [latest],
            (width, height),
            lambda one: _page(one.pairs, names, width, height, has_heading=has_heading),
        )


def _page(
    pairs: list[AnswerPair], names: list[str], width: int, height: int, *, has_heading: bool
) -> list[Content]:
    """Shorten the longest answers until all fit, so that one long answer hides no other."""
    column = max((width + _DIVIDER.cell_length) // len(names) - _DIVIDER.cell_length, 4)
    heading = _row([Content.styled(name, f"bold {_STYLES[name]}") for name in names], column)
    prompts = [_wrap(safe_text(" ".join(pair.prompt.split()), "bold"), width) for pair in pairs]
    answers = [[_wrap(_text(pair, name), column) for name in names] for pair in pairs]
    for most in range(max(height, 1), 0, -1):
        lines = [heading] if has_heading else []
        for prompt, columns in zip(prompts, answers, strict=True):
            lines += _shortened(prompt, width, most // 2 or 1)
            kept = (_shortened(one, column, most) for one in columns)
            lines += [_row(list(row), column) for row in zip_longest(*kept, fillvalue=Content())]
        if len(lines) <= height:
            break
    return lines


def _text(pair: AnswerPair, name: str) -> Content:
    text: str | None = getattr(pair, name)
    if text is None or not text.strip():
        note = "(asked at the next start)" if text is None else "(empty)"
        return Content.styled(note, "italic $muted")
    return safe_text(text.strip(), _STYLES[name], multiline=True)


def _wrap(text: Content, width: int) -> list[Content]:
    return [line for line in text.wrap(width) if line.plain.strip()]


def _shortened(lines: list[Content], width: int, height: int) -> list[Content]:
    if len(lines) <= height:
        return lines
    return [*lines[: height - 1], lines[height - 1].rstrip().truncate(width - 1) + "…"]


def _row(cells: list[Content], width: int) -> Content:
    return _DIVIDER.join(cell.pad_right(width - cell.cell_length) for cell in cells).rstrip()

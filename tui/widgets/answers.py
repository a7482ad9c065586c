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
        self.set_title("answers")
        self.set_caption(Content(f"step {latest.step:,}"))
        return self._line_cache.lines(
            [latest], (width, height), lambda one: _page(one.pairs, width, height)
        )


def _page(pairs: list[AnswerPair], width: int, height: int) -> list[Content]:
    """Give each prompt an equal share of the height, so that one long answer hides no other."""
    names = list(_STYLES)[: 3 if width >= _MIN_WIDTH_FOR_REFERENCES else 2]
    column = max((width + _DIVIDER.cell_length) // len(names) - _DIVIDER.cell_length, 4)
    share = max((height - 1) // max(len(pairs), 1), 2)
    lines = [_row([Content.styled(name, f"bold {_STYLES[name]}") for name in names], column)]
    for pair in pairs:
        prompt = _shortened(
            safe_text(" ".join(pair.prompt.split()), "bold"), width, share // 3 or 1
        )
        columns = [_shortened(_text(pair, name), column, share - len(prompt)) for name in names]
        lines += prompt
        lines += [_row(list(row), column) for row in zip_longest(*columns, fillvalue=Content())]
    return lines


def _text(pair: AnswerPair, name: str) -> Content:
    text: str | None = getattr(pair, name)
    if text is None or not text.strip():
        note = "(asked at the next start)" if text is None else "(empty)"
        return Content.styled(note, "italic $muted")
    return safe_text(text.strip(), _STYLES[name], multiline=True)


def _shortened(text: Content, width: int, height: int) -> list[Content]:
    lines = [line for line in text.wrap(width) if line.plain.strip()]
    if len(lines) > height:
        lines[height - 1 :] = [lines[height - 1].rstrip().truncate(width - 1) + "…"]
    return lines


def _row(cells: list[Content], width: int) -> Content:
    return _DIVIDER.join(cell.truncate(width, pad=True) for cell in cells)

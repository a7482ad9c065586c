"""The panel for sample translations during training."""

import re

from textual.content import Content, Span

from gputui.engine.client import View
from gputui.engine.events import Example, Translations
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import ACCEPTED
from gputui.tui.widgets.line_view import hanging_indent
from gputui.tui.widgets.panel import LineCache, Panel

_LABELS = ("source", "reference", "translation")
_SHORT_LABELS = ("src", "ref", "out")
_MIN_WIDTH_FOR_LABELS = 72
"""A narrower panel uses the short labels, to leave room for the sentences."""

# Chinese, Japanese and Thai put no spaces between words, so there each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")


class LatestTranslations(Panel):
    """Shows a few validation sentences, each with its reference and the model's translation."""

    BORDER_TITLE = "translations"
    EMPTY_TEXT = "no translations yet"

    def __init__(self) -> None:
        super().__init__()
        self._line_cache = LineCache[Translations]()

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        latest = view.history.translations
        self.set_caption(Content(f"step {latest.step:,}" if latest else ""))
        if latest is None:
            return []
        return self._line_cache.lines(
            [latest], (width, height), lambda one: _page(one, width, height)
        )


def _page(translations: Translations, width: int, height: int) -> list[Content]:
    examples = translations.examples
    digits = len(str(len(examples)))
    blocks = [_block(str(n).rjust(digits), one, width) for n, one in enumerate(examples, 1)]
    spaced = [line for block in blocks for line in (*block, Content())][:-1]
    return spaced if len(spaced) <= height else [line for block in blocks for line in block]


def _block(number: str, example: Example, width: int) -> list[Content]:
    labels = _LABELS if width >= _MIN_WIDTH_FOR_LABELS else _SHORT_LABELS
    exact = example.translation.split() == example.reference.split()
    rows = (
        (number, "$muted", safe_text(example.source, "bold")),
        ("", "", safe_text(example.reference)),
        (ACCEPTED if exact else "", "$good", _translation(example, exact)),
    )
    lines = []
    for label, (mark, style, text) in zip(labels, rows, strict=True):
        prefix = Content.assemble(
            (mark.rjust(len(number)), style), (f" {label:{len(labels[-1])}}  ", "$muted")
        )
        lines += hanging_indent(prefix, text, width)
    return lines


def _translation(example: Example, exact: bool) -> Content:
    """Style a translation, underlining the words that are not in the reference."""
    if not example.translation.strip():
        return Content.styled("(empty)", "italic $muted")
    text = safe_text(example.translation, "$good" if exact else "$train")
    reference_words = set(_WORD.findall(safe_text(example.reference).plain))
    missing = (word for word in _WORD.finditer(text.plain) if word[0] not in reference_words)
    return text.add_spans([Span(*word.span(), "underline $warning") for word in missing])

"""Draws a comparison's curves as SVG or PNG. Import this only to draw, since it is slow to load."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from gputui.engine.comparison import curves
from gputui.engine.comparison.description import LEADERS, Comparison
from gputui.engine.errors import InputError
from gputui.engine.runs.export_files import atomic_file
from gputui.engine.text import excerpt, pluralize

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7d45c7")
_MARKERS = "osD^vPX*"
"""Each named run has a colour and a marker, so that the chart also reads in grey."""
_MAX_MARKERS = 20
_MAX_LABEL = 60
_MAX_LABEL_BESIDE = 30
"""With a longer label, the legend goes under the chart."""
_MAX_SETTINGS = 3
_MARGIN = 0.06
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "svg.fonttype": "none",  # text stays text, which can be searched and edited
    "svg.hashsalt": "gputui",  # the same runs give the same file
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


def write_chart(comparison: Comparison, target: Path, file_format: str) -> None:
    """Draw the best runs in colour and the others in grey. `file_format` is `svg` or `png`."""
    if not any(np.isfinite(values).any() for _, values in comparison.curves):
        raise InputError(f"nothing to chart: none of these runs has reported {comparison.metric}")
    # Starting from the defaults keeps a user's matplotlibrc from sending names through TeX.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        if file_format == "svg":  # whoever shows it supplies the fonts
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _draw(comparison)
        with atomic_file(target) as temp, temp.open("wb") as file:
            figure.savefig(
                file, format=file_format, dpi=150, bbox_inches="tight", metadata={"Date": None}
            )


def _draw(comparison: Comparison) -> Figure:
    figure = Figure(figsize=(8, 4.5))
    axes = figure.subplots()
    named, others = np.split(comparison.ranking, [LEADERS])
    lines, labels = [], _labels(comparison)
    for place, index in enumerate(named):
        steps, values = comparison.curves[index]
        lines += axes.plot(
            steps,
            values,
            color=_COLORS[place],
            marker=_MARKERS[place],
            markersize=4,
            markevery=max(len(steps) // _MAX_MARKERS, 1),
            zorder=2 + len(named) - place,
        )
    grey = [axes.plot(*comparison.curves[i], color="0.75", linewidth=0.8)[0] for i in others]
    # Passing the labels here shows a name that starts with `_`, which `plot` would hide.
    axes.legend(
        lines + grey[:1],
        [labels[index] for index in named] + [pluralize(len(grey), "other run")] * bool(grey),
        title=excerpt(comparison.shared_name, _MAX_LABEL) or None,
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(0, -0.13) if max(map(len, labels)) > _MAX_LABEL_BESIDE else (1.01, 1),
        frameon=False,
    )
    if span := comparison.end_range:
        margin = _MARGIN * (span[1] - span[0])
        axes.set_ylim(span[0] - margin, span[1] + margin)
    axes.set(xlabel="step", ylabel=_axis_title(comparison))
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.grid(alpha=0.25)
    return figure


def _labels(comparison: Comparison) -> list[str]:
    """Name each run, with the settings that differ if they are few."""
    shown = comparison.settings if len(comparison.settings) <= _MAX_SETTINGS else []
    return [
        "   ".join(
            excerpt(text, _MAX_LABEL)
            for text in (name, *(f"{row.title}={row.texts[index]}" for row in shown))
        )
        + _why_unseen(comparison, index)
        for index, name in enumerate(comparison.names)
    ]


def _why_unseen(comparison: Comparison, index: int) -> str:
    values, (low, high) = comparison.curves[index][1], comparison.end_range or (-np.inf, np.inf)
    if not np.isfinite(values).any():
        return "   (no values)"
    return "" if ((low <= values) & (values <= high)).any() else "   (off the scale)"


def _axis_title(comparison: Comparison) -> str:
    losses = {curves.VALID_LOSS: "validation loss", curves.TRAINING_LOSS: "training loss"}
    if comparison.metric not in losses:
        return excerpt(comparison.metric, _MAX_LABEL)
    units = " or ".join(dict.fromkeys(filter(None, comparison.loss_units)))
    return losses[comparison.metric] + (f" ({units})" if units else "")

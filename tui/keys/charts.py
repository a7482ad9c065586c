"""The keys of the charts, and of comparing runs."""

from functools import partial

from gputui.tui.keys.binding import key

_hidden_key = partial(key, show=False)

NEXT_METRIC = key("m,tab", "next_metric", "metric", "chart the next metric")
CURSOR_LEFT = key("left,h", "cursor_left", "cursor", "move the cursor left")
ZOOM_IN = key("plus,equals_sign", "zoom_in", "zoom", "zoom in on the cursor")
SMOOTH = key("s", "smooth", "smooth", "smooth more, or not at all; the raw line stays")
BATCH = key("enter", "batch", "batch", "show the worst tower's batch at the cursor")
BACK = key("escape", "leave_chart", "back", "go back")

_ON_ANY_CHART = (
    NEXT_METRIC,
    _hidden_key("M,shift+tab", "previous_metric", "previous metric", "chart the previous metric"),
    CURSOR_LEFT,
    _hidden_key("right,l", "cursor_right", "cursor right", "move the cursor right"),
    _hidden_key("left_square_bracket", "seek(-1)", "previous spike", "the previous spike or mark"),
    _hidden_key("right_square_bracket", "seek(1)", "next spike", "the next spike or mark"),
    _hidden_key("home", "to_end(-1)", "first step", "put the cursor on the first step"),
    _hidden_key("end", "to_end(1)", "last step", "put the cursor on the last step"),
    ZOOM_IN,
    _hidden_key("minus", "zoom_out", "zoom out", "zoom out"),
    _hidden_key("pageup,shift+left", "pan(-1)", "pan left", "half a screen to the left"),
    _hidden_key("pagedown,shift+right", "pan(1)", "pan right", "half a screen to the right"),
    _hidden_key("0", "whole_run", "whole run", "show the whole run, with no cursor"),
    SMOOTH,
    _hidden_key("x", "x_axis", "x axis", "chart against steps, tokens or time"),
    _hidden_key("y", "log_y", "log y", "a logarithmic scale for the values, or a linear one"),
    _hidden_key("X", "log_x", "log x", "the same, for the x axis"),
)
ON_CHART = (
    *_ON_ANY_CHART,
    _hidden_key("t", "tower_lines", "tower lines", "a line for each tower, or one for all"),
    BATCH,
    BACK,
)
ON_COMPARISON = (*_ON_ANY_CHART, BACK)

"""The form for a new run of any kind, and the check of its data."""

import glob
import os
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical

from gputui.engine import client, tasks
from gputui.engine.config.keys import parse
from gputui.engine.runs.names import check_name
from gputui.tui import keys
from gputui.tui.keys import actions
from gputui.tui.screens.form import ActionDialog, FormDialog, parse_settings
from gputui.tui.screens.run import open_run_screen
from gputui.tui.text import safe_text
from gputui.tui.widgets.fields import ChoiceField, FormRow, TextField, complete_key, complete_path
from gputui.tui.widgets.picker import DevicePicker
from gputui.tui.widgets.wrapped_text import Paragraph, WrappedText


@dataclass(frozen=True)
class _Ask:
    label: str
    key: str
    hint: str
    needed: bool = False


_VALID = _Ask("validation", "data.valid", "none holds out part of the data")
_ASKED: dict[str, tuple[_Ask, ...]] = {
    "lm": (_Ask("corpus", "data.train", "a text file, a folder or a pattern", True), _VALID),
    "translation": (
        _Ask("source", "data.source", "sentences, or a file of pairs", True),
        _Ask("target", "data.target", "their translations; none for a file of pairs"),
        _Ask("valid source", "data.valid_source", "none holds out part of the data"),
        _Ask("valid target", "data.valid_target", "their references; none for a file of pairs"),
    ),
    "frames": (
        _Ask("frames", "data.frames", "an .npz, a folder of .npy files, or a table", True),
        _Ask("labels", "data.labels", "only where the frames are one .npy file"),
        _VALID,
    ),
    "kmeans": (
        _Ask("points", "data.train", "CSV, .npy, .npz, Parquet, .fvecs or .bvecs", True),
        _Ask("k", "kmeans.k", "how many clusters to find", True),
        _Ask("columns", "points.columns", "such as a,b,3; none is all"),
    ),
}
_PAIRS = {
    "data.source": ("data.target", "data.bitext"),
    "data.valid_source": ("data.valid_target", "data.valid"),
}
"""Without its other half, a file of sentences is taken for one of pairs."""


class NewRunForm(FormDialog[None]):
    """It opens the run that it starts."""

    RESERVED_LINES = 18
    DEFAULT_CSS = "NewRunForm Vertical.data { height: auto; }"

    def __init__(self) -> None:
        super().__init__()
        self._kind = ChoiceField(tasks.get(task).traits.title for task in _ASKED)
        self._data = {
            task: {a: TextField(a.hint, complete_path if "data." in a.key else None) for a in asked}
            for task, asked in _ASKED.items()
        }
        self._run_name = TextField("none names it after its data")
        self._config = TextField("a TOML file of settings, if you have one", complete_path)
        self._settings = TextField("KEY=VALUE KEY=VALUE", complete_key)
        self._picker = DevicePicker()
        self._when = ChoiceField(["now", "in the queue, once the devices are free"])

    def compose(self) -> ComposeResult:
        yield self.frame(
            "New run",
            FormRow("kind", self._kind),
            *(
                Vertical(*(FormRow(a.label, f) for a, f in fields.items()), id=task, classes="data")
                for task, fields in self._data.items()
            ),
            FormRow("name", self._run_name),
            FormRow("config", self._config),
            FormRow("settings", self._settings),
            FormRow("devices", self._picker),
            FormRow("start", self._when),
            self.message_line,
            footer_keys=(
                actions.CHECK,
                actions.COMPLETE,
                *actions.ARROWS,
                actions.TICK,
                keys.CANCEL,
            ),
        )

    def on_mount(self) -> None:
        self.on_choice_field_changed()

    def on_choice_field_changed(self) -> None:
        for group in self.query(".data"):
            group.display = group.id == self._task_chosen

    def action_go(self) -> None:
        self.run_task("checking the data", self._check)

    @property
    def _task_chosen(self) -> str:
        return list(_ASKED)[self._kind.index]

    def _values(self) -> dict[str, Any]:
        values: dict[str, Any] = parse_settings(self._settings.value)
        for ask, field in self._data[self._task_chosen].items():
            if text := field.value.strip():
                is_path = ask.key.startswith("data.")
                values |= {ask.key: _paths(text)} if is_path else parse([f"{ask.key}={text}"])
            elif ask.needed and ask.key not in values and not self._config.value.strip():
                field.focus()
                raise client.InputError(f"fill in {ask.label}: {ask.hint}")
        for half, (other, whole) in _PAIRS.items():
            if half in values and other not in values:
                values[whole] = values.pop(half)
        return values

    async def _check(self) -> None:
        values, name = self._values(), self._run_name.value.strip() or None
        if name:
            check_name(name)
        given: dict[str, Any] = {
            "config": os.path.expanduser(self._config.value.strip()) or None,
            "devices": replace(self._picker.request, queue=bool(self._when.index)),
            "on_progress": self.show_progress,
        }
        report = await client.check(values, step=False, **given)
        self.show_message("")
        if report.task != self._task_chosen:
            kind = tasks.get(self._task_chosen).traits.title
            raise client.InputError(f"the config and the settings are not those of a {kind} run")
        if await self.app.push_screen_wait(DataCheckDialog(report)):
            self.show_message("starting…")
            start = client.cluster if report.task == "kmeans" else client.train
            open_run_screen(self.app, await start(settings=values, name=name, **given))


class DataCheckDialog(ActionDialog[bool]):
    RESERVED_LINES = 6
    BINDINGS: ClassVar[list[BindingType]] = [actions.GO, keys.CANCEL]

    def __init__(self, report: client.Report) -> None:
        super().__init__()
        self._survey = report.data

    def compose(self) -> ComposeResult:
        back = replace(keys.CANCEL, description="back to the form")
        count = len(self._survey.warnings)
        title = "Data check" + f": {count} {'warning' if count == 1 else 'warnings'}" * bool(count)
        scroll = replace(keys.MOVES[1], description="scroll", show=True)
        yield self.frame(
            title, WrappedText(self._findings()), footer_keys=(actions.START, scroll, back)
        )

    def _findings(self) -> list[Paragraph]:
        entries = [(label, text, "$muted") for label, text in self._survey.lines]
        entries += [("warning", text, "$warning") for text in self._survey.warnings]
        margin = max(len(label) for label, *_ in entries) + 2
        return [
            Paragraph(safe_text(text), safe_text(label.ljust(margin), color))
            for label, text, color in entries
        ]

    def action_go(self) -> None:
        self.dismiss(True)


def _paths(text: str) -> list[str]:
    """A name that is no file may be a pattern."""
    path = os.path.expanduser(text)
    return [path] if os.path.lexists(path) else sorted(glob.glob(path)) or [path]

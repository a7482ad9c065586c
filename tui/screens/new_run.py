"""The form for starting a run of any task, and the dialog that reports on its data."""

import os
from dataclasses import replace
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical

from gputui.engine import client, tasks
from gputui.engine.config.keys import parse
from gputui.engine.runs.names import check_name
from gputui.engine.tasks.spec import AnyTask
from gputui.engine.tasks.traits import FormField
from gputui.tui import keys
from gputui.tui.keys import actions
from gputui.tui.screens.form import ActionDialog, FormDialog, parse_settings
from gputui.tui.screens.run import open_run_screen
from gputui.tui.text import safe_text
from gputui.tui.widgets.fields import ChoiceField, FormRow, TextField, complete_key, complete_path
from gputui.tui.widgets.picker import DevicePicker
from gputui.tui.widgets.sharing_row import SharingRow
from gputui.tui.widgets.wrapped_text import Paragraph, WrappedText


class TaskFields(Vertical):
    """The rows of the form that belong to one task."""

    DEFAULT_CSS = "TaskFields { height: auto; }"

    def __init__(self, spec: AnyTask) -> None:
        fields = spec.traits.form_fields or [
            FormField(key.rpartition(".")[2], key, "a file or a pattern") for key in spec.input_keys
        ]
        self.spec = spec
        self.inputs = {
            field: TextField(field.hint, complete_path if field.is_path else None)
            for field in fields
        }
        super().__init__(*(FormRow(field.label, widget) for field, widget in self.inputs.items()))


class NewRunForm(FormDialog[None]):
    """Asks for a task, its data and devices. It checks the data, starts the run and opens it."""

    RESERVED_LINES = 19

    def __init__(self) -> None:
        super().__init__()
        self._kind = ChoiceField(task.traits.title for task in tasks.every())
        self._groups = [TaskFields(task) for task in tasks.every()]
        self._run_name = TextField("none names it after its data")
        self._config = TextField("a TOML file of settings, if you have one", complete_path)
        self._settings = TextField("KEY=VALUE KEY=VALUE", complete_key)
        self._picker = DevicePicker()
        self._when = ChoiceField(["now", "in the queue, once the devices are free"])
        self._sharing = SharingRow()

    def compose(self) -> ComposeResult:
        yield self.frame(
            "New run",
            FormRow("kind", self._kind),
            *self._groups,
            FormRow("name", self._run_name),
            FormRow("config", self._config),
            FormRow("settings", self._settings),
            FormRow("devices", self._picker),
            FormRow("start", self._when),
            self._sharing,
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
        for group in self._groups:
            group.display = group is self._chosen_group

    def action_go(self) -> None:
        self.run_in_background("checking the data", self._check_and_start)

    @property
    def _chosen_group(self) -> TaskFields:
        return self._groups[self._kind.index]

    def _values(self) -> dict[str, Any]:
        """Merge the settings field and the chosen task's fields into config values."""
        values: dict[str, Any] = parse_settings(self._settings.value)
        inputs = self._chosen_group.inputs
        for field, widget in inputs.items():
            text = widget.value.strip()
            if text and field.is_path:
                values[field.key] = [os.path.expanduser(text)]  # the task expands a pattern
            elif text:
                values |= parse([f"{field.key}={text}"])
            elif field.required and field.key not in values and not self._config.value.strip():
                widget.focus()
                raise client.InputError(f"fill in {field.label}: {field.hint}")
        for field in inputs:
            if field.partner_key and field.key in values and field.partner_key not in values:
                values[field.key_without_partner] = values.pop(field.key)
        return values

    async def _check_and_start(self) -> None:
        task = self._chosen_group.spec
        values, name = self._values(), self._run_name.value.strip() or None
        if name:
            check_name(name)
        arguments: dict[str, Any] = {
            "config": os.path.expanduser(self._config.value.strip()) or None,
            "devices": replace(
                self._sharing.add_to(self._picker.request), queue=bool(self._when.index)
            ),
            "on_progress": self.show_progress,
        }
        report = await client.check(values, step=False, **arguments)
        self.show_message("")
        if report.task != task.name:
            kind = task.traits.title
            raise client.InputError(f"the config and the settings are not those of a {kind} run")
        if await self.app.push_screen_wait(DataCheckDialog(report)):
            self.show_message("starting…")
            run = await client.start(task.name, settings=values, name=name, **arguments)
            open_run_screen(self.app, run)


class DataCheckDialog(ActionDialog[bool]):
    """Shows the report on a new run's data. Returns True if the user starts the run."""

    RESERVED_LINES = 6
    BINDINGS: ClassVar[list[BindingType]] = [actions.GO, keys.CANCEL]

    def __init__(self, report: client.Report) -> None:
        super().__init__()
        self._data_report = report.data

    def compose(self) -> ComposeResult:
        back = replace(keys.CANCEL, description="back to the form")
        count = len(self._data_report.warnings)
        title = "Data check"
        if count:
            title += f": {count} {'warning' if count == 1 else 'warnings'}"
        scroll = replace(keys.MOVES[1], description="scroll", show=True)
        yield self.frame(
            title, WrappedText(self._findings()), footer_keys=(actions.START, scroll, back)
        )

    def _findings(self) -> list[Paragraph]:
        entries = [(label, text, "$muted") for label, text in self._data_report.lines]
        entries += [("warning", text, "$warning") for text in self._data_report.warnings]
        if not entries:
            return [Paragraph(safe_text("The data was read, with nothing to report."))]
        margin = max(len(label) for label, *_ in entries) + 2
        return [
            Paragraph(safe_text(text), safe_text(label.ljust(margin), color))
            for label, text, color in entries
        ]

    def action_go(self) -> None:
        self.dismiss(True)

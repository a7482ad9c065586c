"""The dialogs with which the list stops, deletes, tags and renames runs."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.widgets import Static

from gputui.engine import client
from gputui.engine.client import batch
from gputui.engine.files import text_to_path
from gputui.engine.runs import tags
from gputui.engine.text import listing, pluralize
from gputui.tui import keys, last_seen
from gputui.tui.listing.rows import Row
from gputui.tui.screens.confirm import ConfirmDialog
from gputui.tui.screens.form import FormDialog
from gputui.tui.text import safe_text, toast
from gputui.tui.widgets.fields import TextField

_MAX_NAMED = 8


async def open_rows(rows: Sequence[Row]) -> list[client.Run | client.Sweep]:
    return [
        await client.open_sweep(row.sweep.name)
        if row.sweep
        else await client.open_run(text_to_path(row.status.folder))
        for row in rows
    ]


def counted(rows: Sequence[Row]) -> str:
    """Name one row, or count several: `3 runs and 1 sweep`."""
    if len(rows) == 1:
        return rows[0].status.name
    sweeps = sum(row.sweep is not None for row in rows)
    counts = {"run": len(rows) - sweeps, "sweep": sweeps}
    return " and ".join(pluralize(count, noun) for noun, count in counts.items() if count)


def _named(rows: Sequence[Row]) -> str:
    """List the rows' names, unless the dialog's title says it all."""
    if len(rows) == 1 and not rows[0].sweep:
        return ""
    names = [
        row.status.name + (f" ({pluralize(len(row.trials), 'trial')})" if row.sweep else "")
        for row in rows
    ]
    return listing(names, _MAX_NAMED)


async def _confirm(app: App[None], question: str, *paragraphs: str) -> bool:
    if len(app.screen_stack) > 1:  # a later key has left the list, or has asked already
        return False
    dialog = ConfirmDialog(question, "\n\n".join(filter(None, paragraphs)))
    return bool(await app.push_screen_wait(dialog.add_class("-several")))


def _report(app: App[None], done: str, rows: Sequence[Row], results: Sequence[object]) -> None:
    errors = [str(result) for result in results if isinstance(result, client.GputuiError)]
    succeeded = [
        row
        for row, result in zip(rows, results, strict=True)
        if not isinstance(result, client.GputuiError)
    ]
    if succeeded:
        toast(app, f"{done} {counted(succeeded)}")
    if errors:
        toast(app, listing(errors, 2), "error")


async def stop(app: App[None], rows: Sequence[Row]) -> None:
    """Ask, and then stop those of the rows that are live. Call this from a worker."""
    rows = [row for row in rows if row.status.live]
    chosen = await open_rows(rows)
    detail = "Each saves a checkpoint and frees its devices. You can resume them later."
    if losses := await batch.lost_by_stop(chosen):
        detail = f"S{listing(losses, 4)[1:]}."
    elif len(rows) == 1:
        detail = "It saves a checkpoint and frees its devices. You can resume it later."
    if await _confirm(app, f"Stop {counted(rows)}?", _named(rows), detail):
        toast(app, f"stopping {counted(rows)}…")
        _report(app, "stopped", rows, await batch.stop_all(chosen))


async def delete(app: App[None], rows: Sequence[Row]) -> None:
    """Ask, and then delete those of the rows that have ended. Call this from a worker."""
    live = [row.status.name for row in rows if row.status.live]
    rows = [row for row in rows if not row.status.live]
    chosen = await open_rows(rows)
    removal = await client.plan_removal(chosen)
    kept = f"Still live, and so kept: {listing(live, 3)}." if live else ""
    if await _confirm(app, f"Delete {counted(rows)}?", _named(rows), str(removal), kept):
        results = [await batch.attempt(lambda one: one.remove(), one) for one in chosen]
        _report(app, "deleted", rows, results)


class _TextDialog(FormDialog[str]):
    """Asks for one line of text. It returns the name of the run to select afterwards, if any."""

    WIDTH: ClassVar[int | None] = 64

    def __init__(self, title: str, explanation: str, value: str) -> None:
        super().__init__()
        self._title, self._explanation = title, explanation
        self._field = TextField("", value=value)

    def compose(self) -> ComposeResult:
        yield self.frame(
            self._title,
            Static(safe_text(self._explanation, "$muted")),
            self._field,
            self.message_line,
            footer_keys=(keys.SUBMIT, keys.CANCEL),
        )

    def action_go(self) -> None:
        async def apply() -> None:
            name = await self.apply(self._field.value.strip())
            if self.is_active:
                self.dismiss(name)

        self.run_in_background("saving", apply, outlive_dialog=True)

    async def apply(self, text: str) -> str:
        raise NotImplementedError


class RenameDialog(_TextDialog):
    """Asks for a run's new name."""

    def __init__(self, row: Row) -> None:
        explanation = "It keeps its checkpoints, curves, tags and forks."
        super().__init__(f"Rename {row.status.name}", explanation, row.status.name)
        self._folder = text_to_path(row.status.folder)

    async def apply(self, text: str) -> str:
        run = await client.open_run(self._folder)
        renamed = await run.rename(text)
        last_seen.move(run.folder, renamed.folder)
        return renamed.name


class TagDialog(_TextDialog):
    """Edits the tags that all of the rows have. Their other tags stay."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._shared = set.intersection(*(set(row.status.tags) for row in rows))
        explanation = "Put spaces between tags, and delete one to take it off."
        if len(rows) > 1 or rows[0].sweep:
            explanation += " Tags that only some of the runs have will stay."
        typed = "".join(f"{tag} " for tag in sorted(self._shared))
        super().__init__(f"Tag {counted(rows)}", explanation, typed)

    async def apply(self, text: str) -> str:
        wanted = set(text.replace(",", " ").split())
        tags.check(wanted)
        for run in await client.runs_of(await open_rows(self._rows)):
            await run.tag(*wanted, remove=self._shared - wanted)
        return ""

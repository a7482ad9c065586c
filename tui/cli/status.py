"""The commands that only read: watch, list, status and keys."""

import asyncio
import textwrap
from typing import Annotated

import typer

from gputui.engine import client
from gputui.engine.config import keys as config_keys
from gputui.engine.text import excerpt
from gputui.tui import controls, formats, queue_text
from gputui.tui.cli import options, sweep
from gputui.tui.cli.attach import Attachment, attach
from gputui.tui.cli.output import print_json, print_table, print_text
from gputui.tui.listing.rows import Row, RowBuilder
from gputui.tui.run_traits import best_bits_per_byte, traits_of

commands = typer.Typer()

_COMMAND_CHARACTERS = 32


@commands.command()
def watch(run: options.RunName, headless: options.Headless = False) -> None:
    """Open a run's dashboard. Leaving it never stops the run.

    With --headless, prints the run's events from its first, and exits when the run ends.
    """

    async def find(_: client.OnProgress) -> Attachment:
        return Attachment(await client.open_any(run))

    attach(find, headless=headless)


@commands.command("list")
def list_runs(
    json: options.Json = False,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="List only the runs with this tag.")
    ] = None,
    trials: Annotated[
        bool, typer.Option("--trials", help="List each sweep's trials under it.")
    ] = False,
) -> None:
    """List the runs and sweeps, newest first.

    A sweep takes one line. With --json or --tag, its trials are listed as the runs that they are.
    """
    runs = [run for run in asyncio.run(client.list_runs()) if set(tag or ()) <= set(run.tags)]
    if json:
        print_json(runs)
        return
    sweeps = [] if tag else asyncio.run(client.list_sweeps())
    rows = sorted(RowBuilder().build(runs, sweeps, {}), key=lambda row: -row.status.created)
    if not rows:
        hint = "No runs yet. Try `gputui demo`, or `gputui train my.txt`."
        print_text(f"No run is tagged {' and '.join(tag)}." if tag else hint)
        return
    tags_heading = "TAGS" if any(run.tags for run in runs) else ""
    table = [("NAME", "STATE", "MODEL", "TOWERS", "STEP", "BEST LOSS", tags_heading)]
    for row in rows:
        table.append(_listed(row))
        table += [_listed(trial, indent="  ") for trial in row.trials if trials]
    print_table(table)


def _listed(row: Row, indent: str = "") -> tuple[str, str, str, str, str, str, str]:
    run = row.status
    return (
        indent + run.name,
        run.state + (f" (exit {run.exit_code})" if run.state == "failed" and run.exit_code else ""),
        excerpt(formats.short_command(run.command), _COMMAND_CHARACTERS) or run.model,
        _towers(run),
        formats.out_of(run.step, run.total_steps) + (" trials" if row.sweep else ""),
        formats.task_loss(traits_of(run), run.best_loss),
        " ".join(run.tags),
    )


def _towers(run: client.Status) -> str:
    """Name the run's devices or its place in the queue, and how a live run shares the machine."""
    where = f"number {run.queue_place} in the queue" if run.queue_place else ", ".join(run.devices)
    terms = [queue_text.start(run), queue_text.sharing(run)] if run.live else []
    notes = ", ".join(filter(None, terms))
    return f"{where} ({notes})".lstrip() if notes else where


@commands.command()
def status(run: options.RunName, json: options.Json = False) -> None:
    """Show a run's state and progress, or a sweep's trials."""

    async def read_status() -> client.Status | client.SweepStatus:
        return await (await client.open_any(run)).status()

    current = asyncio.run(read_status())
    if json:
        print_json(current)
        return
    if isinstance(current, client.SweepStatus):
        sweep.print_status(current)
        return
    detail = current.reason or (current.phase if current.phase != current.state else "")
    devices = ", ".join(current.devices)
    bits = best_bits_per_byte(current)
    rows = {
        "name": current.name,
        "state": f"{current.state} ({detail})" if detail else current.state,
        **_what_runs(current, devices),
        "sharing": queue_text.sharing(current),
        "parameters": formats.parameters(current.parameters, current.trained_parameters),
        "step": formats.out_of(current.step, current.total_steps),
        "time budget": current.budget and _budget(current),
        "time left": current.eta and formats.duration(current.eta),
        "starts": current.starts_at
        and f"{'by' if current.or_sooner else 'at'} about {formats.moment(current.starts_at)}",
        "memory": current.over_memory,
        "learning rate": current.lr is not None and formats.learning_rate(current.lr),
        "best loss": (current.best_loss is not None or not current.command)
        and formats.task_loss(traits_of(current), current.best_loss),
        "bits a byte": bits is not None and formats.loss(bits),
        "points": current.n_points and f"{current.n_points:,} in {current.k:,} clusters",
        "inertia": current.inertia is not None and f"{current.inertia:.8g}",
        **_choice_of_k(current),
        "worker": current.pid and f"pid {current.pid} on {current.host}",
        "tags": " ".join(current.tags),
        "folder": current.folder,
    }
    print_table([(label, str(value)) for label, value in rows.items() if value])


def _choice_of_k(status: client.Status) -> dict[str, str]:
    choice = status.k_choice
    if not choice or status.state == "done":  # then the reason says it
        return {}
    return {"k": choice.summary, "warning": choice.warning}


def _budget(status: client.Status) -> str:
    text = f"{formats.duration(status.budget_used)} used of {formats.duration(status.budget)}"
    return text if status.total_steps else f"{text}; its steps are set once the pace is known"


def _what_runs(status: client.Status, devices: str) -> dict[str, str]:
    """Describe the run's model, or else its command and the ways in which that can be steered."""
    if not status.command:
        return {"model": f"{status.model}, {status.mode}" + (devices and f" on {devices}")}
    groups = controls.by_obstacle(status)
    available = ", ".join(groups.pop("", []))
    return {
        "command": status.command,
        "exit code": "" if status.exit_code is None else str(status.exit_code),
        "devices": devices or "none yet",
        "framework": status.framework or "",
        "controls": available,
        "lacks": "; ".join(f"{', '.join(names)} ({why})" for why, names in groups.items()),
        "a stop loses": status.lost_by_stop if status.live else "",
    }


@commands.command()
def keys() -> None:
    """List the config keys.

    Each comes with its default, and with when a change takes effect: at once (live), after a
    restart that is done for you (restart), or never (fixed).
    """
    for key in config_keys.every().values():
        default = "sized to the run" if key.sized else key.shown_default
        print_text(f"{key.name} ({key.when}; default: {default})")
        print_text(
            textwrap.fill(
                f"{key.meta.description}: {key.expects}",
                80,
                initial_indent=" " * 4,
                subsequent_indent=" " * 4,
            )
        )

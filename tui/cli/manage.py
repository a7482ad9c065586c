"""The commands that keep runs in order: stop, wait, remove and tag for several, and rename."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from gputui.engine import client
from gputui.engine.client import batch
from gputui.engine.runs import tags as run_tags
from gputui.engine.text import listing, pluralize
from gputui.tui import formats, last_seen
from gputui.tui.cli import options
from gputui.tui.cli.attach import has_terminal, report_outcome
from gputui.tui.cli.output import command, print_stderr, print_table, print_text

commands = typer.Typer()

_WORST_FIRST = (1, 2, 4, 3)
"""Of several runs' exit codes, the first of these that occurs is the command's."""


def _exit_with_worst(codes: Iterable[int]) -> None:
    if failures := set(codes) - {0}:
        raise typer.Exit(min(failures, key=_WORST_FIRST.index))


def _report(result: str | client.GputuiError) -> int:
    """Print one run's result or error, and return its exit code."""
    if isinstance(result, str):
        print_text(result)
        return 0
    print_stderr(f"error: {result}")
    return result.exit_code


@commands.command()
def stop(
    runs: options.RunNames,
    force: Annotated[
        bool, typer.Option("--force", help="Kill a worker that hangs. It saves no checkpoint.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask first, even if work would be lost.")
    ] = False,
    timeout: options.Timeout = None,
) -> None:
    """Save a checkpoint, end the worker and free its devices.

    A script may have no way to save. This then says what would be lost, and on a terminal it asks
    first.
    """
    chosen = asyncio.run(client.select(runs))
    if not force and (losses := asyncio.run(batch.lost_by_stop(chosen))):
        for line in losses:
            print_stderr(line)
        question = "Stop it?" if len(chosen) == 1 else f"Stop all {len(chosen):,}?"
        if has_terminal() and not yes and not typer.confirm(question):
            return
    _exit_with_worst(map(_report, asyncio.run(batch.stop_all(chosen, timeout, force=force))))


@commands.command()
def wait(runs: options.RunNames, timeout: options.Timeout = None) -> None:
    """Wait for runs to end.

    Exits with 0 if all are done, 1 if any failed or crashed, and otherwise 3 if any was stopped.
    """

    async def until_ended(one: client.Run | client.Sweep) -> int:
        return report_outcome(await one.wait(timeout))

    async def wait_for_all() -> list[int]:
        waits = (batch.attempt(until_ended, one) for one in await client.select(runs))
        results = await asyncio.gather(*waits)
        return [code if isinstance(code, int) else _report(code) for code in results]

    _exit_with_worst(asyncio.run(wait_for_all()))


@commands.command()
def remove(
    runs: options.RunNames,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Delete runs' folders, checkpoints and all.

    It asks first on a terminal. Elsewhere a pattern only lists what it matches, unless --yes is
    given. If any of the runs has a worker, none is deleted.
    """
    chosen = asyncio.run(client.select(runs))
    by_pattern = any(asyncio.run(client.is_pattern(text)) for text in runs)
    question = f"Delete {chosen[0].name!r} and its checkpoints?"
    for one in chosen:
        asyncio.run(batch.check_removable(one))
    if by_pattern or len(chosen) > 1 or isinstance(chosen[0], client.Sweep):
        asyncio.run(_show_removal(chosen))
        question = "Delete it?" if len(chosen) == 1 else f"Delete all {len(chosen):,}?"
    if by_pattern and not (yes or has_terminal()):
        raise client.InputError("nothing was deleted: add --yes to delete what the pattern matches")
    if has_terminal() and not yes and not typer.confirm(question):
        return

    async def delete(one: client.Run | client.Sweep) -> str:
        await one.remove()
        return f"removed {one.name}"

    _exit_with_worst([_report(asyncio.run(batch.attempt(delete, one))) for one in chosen])


async def _show_removal(chosen: Sequence[client.Run | client.Sweep]) -> None:
    rows = []
    for one in chosen:
        status = await one.status()
        if isinstance(status, client.Status):
            size = f"step {formats.out_of(status.step, status.total_steps)}"
            rows.append((status.name, status.state, size, " ".join(status.tags)))
        else:
            rows.append((status.name, status.state, pluralize(len(status.trials), "trial"), ""))
    print_table(rows, print_stderr)
    print_stderr(str(await client.plan_removal(chosen)))


@commands.command()
def tag(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run, a sweep or a pattern.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TAG]...", help="The tags, or with --add or --remove more runs."),
    ] = None,
    add: Annotated[list[str] | None, typer.Option(metavar="TAG", help="Add this tag.")] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="Take this tag off.")
    ] = None,
) -> None:
    """Tag runs, and print their tags. A sweep stands for its trials.

    `tag:TAG` then names those runs wherever a pattern does.

    \b
    gputui tag my-run baseline paper
    gputui tag 'lr-*' old
    gputui tag first second --add keep --remove old
    """
    names, added, removed = [run], add or [], remove or []
    if add or remove:
        names += words or []
    else:
        added = words or []
        asyncio.run(_refuse_runs_as_tags(run, added))

    async def apply() -> list[tuple[str, str]]:
        run_tags.check([*added, *removed])
        runs = await client.runs_of(await client.select(names))
        present = {tag for one in runs for tag in (await one.status()).tags}
        for missing in sorted(set(removed) - present):
            print_stderr(f"{listing([one.name for one in runs], 3)}: no tag {missing!r} to remove")
        return [(one.name, " ".join(await one.tag(*added, remove=removed))) for one in runs]

    print_table([(name, text or "(no tags)") for name, text in asyncio.run(apply())])


async def _refuse_runs_as_tags(run: str, words: Sequence[str]) -> None:
    """`tag a b keep` may mean two runs or two tags, if `b` is a run."""
    for word in words[:-1]:
        try:
            await client.select(word)
        except client.InputError:
            continue
        several = command("tag", run, *words[:-1], "--add", words[-1])
        raise client.InputError(
            f"{word!r} names a run: use {several} to tag several runs, or --add for each tag"
        )


@commands.command()
def rename(
    run: options.RunName, new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")]
) -> None:
    """Give a run another name. It keeps its checkpoints, curves, tags and forks.

    A run with a worker is refused, and so is a sweep. A trial stays in its sweep.
    """
    opened = asyncio.run(client.open_any(run))
    if isinstance(opened, client.Sweep):
        raise client.InputError(f"{opened.name} is a sweep, and its trials know it by this name")
    renamed = asyncio.run(opened.rename(new))
    last_seen.move(opened.folder, renamed.folder)
    print_text(f"renamed {opened.name} to {renamed.name}")

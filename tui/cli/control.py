"""The commands that change a run. Each returns once the change is applied or refused."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Annotated

import typer

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.text import format_rate
from gputui.tui.cli import options
from gputui.tui.cli.attach import Attachment, attach
from gputui.tui.cli.join import join_chief
from gputui.tui.cli.output import flush, print_stderr, print_text, show_preparation

commands = typer.Typer()


def _send(
    name: str,
    command: Callable[[client.Run, client.OnProgress], Awaitable[client.Reply]],
    *,
    changes_settings: bool = False,
) -> None:
    async def deliver() -> None:
        run = await client.open_run(name)
        async with _schedule_notice(run) if changes_settings else contextlib.nullcontext():
            with show_preparation() as on_progress:
                reply = await command(run, on_progress)
            print_text(f"{run.name} at {reply}")

    asyncio.run(deliver())


@contextlib.asynccontextmanager
async def _schedule_notice(run: client.Run) -> AsyncIterator[None]:
    """Say so if the change made in this block leaves the decay ending away from the limit."""
    before = await run.schedule_warning()
    yield
    if (warning := await run.schedule_warning()) and warning != before:
        print_stderr(warning)


@commands.command()
def pause(run: options.RunName, timeout: options.Timeout = None) -> None:
    """Pause a run between two steps. It keeps its devices and memory.

    A sweep pauses its running trials, and starts no more.
    """
    if isinstance(sweep := asyncio.run(client.open_any(run)), client.Sweep):
        print_text(f"{sweep.name}: {asyncio.run(sweep.pause(timeout))}")
    else:
        _send(run, lambda opened, _: opened.pause(timeout))


@commands.command()
def resume(
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A run's name, or its folder.")
    ] = None,
    towers: options.Towers = None,
    gpus: options.Gpus = None,
    cpu: options.Cpu = False,
    queue: options.Queue = False,
    yields: options.Yield = None,
    memory: options.Memory = None,
    cluster: options.Cluster = False,
    settings: options.Settings = None,
    headless: options.Headless = False,
    detach: options.Detach = False,
    timeout: options.Timeout = None,
    trials: Annotated[
        int | None, typer.Option("--trials", metavar="N", help="A sweep's new number of trials.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="After a reboot, put back all that was running or queued.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With --all, only say what would be put back.")
    ] = False,
) -> None:
    """Continue a run after a pause, a stop or a crash, and follow it.

    It keeps its towers or their range, --yield and --memory unless told otherwise; the batches are
    the same on any number of towers. A finished run continues once its limit is raised, and a sweep
    with more --trials.

    \b
    gputui resume my-run --detach
    gputui resume my-run --towers 3 --set train.epochs=8
    gputui resume --all
    """
    devices = options.devices(towers, gpus, cpu, queue, cluster, yields=yields, memory=memory)
    values = keys.parse(settings or ())
    if everything:
        is_plain = devices in (client.Request(), client.Request(queue=True))
        if run or values or headless or trials or timeout is not None or not is_plain:
            raise client.InputError("--all puts each run back as it was: only --dry-run applies")
        raise typer.Exit(asyncio.run(_resume_all(dry_run)))
    if dry_run:
        raise client.InputError("--dry-run is for --all")
    if run is None:
        raise client.InputError("name a run, or give --all to put back what a reboot cut off")
    if cluster and not client.is_chief():
        join_chief(partial(client.join, devices=devices, settings=values), detach=detach)

    async def resume_run(on_progress: client.OnProgress) -> Attachment:
        opened = await client.open_any(run)
        if isinstance(opened, client.Sweep):
            if values or devices not in (client.Request(), client.Request(queue=True)):
                raise client.InputError(
                    "a sweep keeps its settings and devices: only --trials applies"
                )
            owned = (await opened.status()).state not in ("starting", "running")
            print_stderr(f"{opened.name}: {await opened.resume(trials, timeout)}")
            return Attachment(opened, owned=owned)
        if trials is not None:
            raise client.InputError(f"--trials is for a sweep, and {opened.name} is a run")
        since, before = opened.mark(), await opened.status()
        # A run that is followed gives the notice itself.
        async with _schedule_notice(opened) if detach else contextlib.nullcontext():
            reply = await opened.resume(values, devices, timeout, on_progress)
            print_stderr(f"{opened.name} at {reply}")
        return Attachment(
            opened, since, owned=before.state not in ("queued", "starting", "running")
        )

    attach(resume_run, headless=headless, detach=detach)


async def _resume_all(dry_run: bool) -> int:
    """Print a line for each run as it is put back, and return the exit code."""
    results = []
    async for result in client.resume_all(dry_run=dry_run):
        results.append(result)
        print_text(str(result)) if result.ok else print_stderr(f"error: {result}")
        flush()
    if not results:
        print_stderr("nothing to put back: no run was cut off when this machine went down")
    return int(not all(result.ok for result in results))


@commands.command()
def reload(run: options.RunName, timeout: options.Timeout = None) -> None:
    """Apply edits to a run's config.toml, and read its data again.

    If any edit is refused, none applies. Changed training data starts a new epoch, and changed
    validation data re-scores the best checkpoint.
    """
    _send(
        run, lambda opened, on_progress: opened.reload(timeout, on_progress), changes_settings=True
    )


@commands.command("set")
def set_keys(
    run: options.RunName,
    settings: Annotated[list[str], typer.Argument(metavar="KEY=VALUE", help="See `gputui keys`.")],
    timeout: options.Timeout = None,
) -> None:
    """Change a run's settings, and write them to its config.toml.

    If any is refused, none applies. If the run has no worker, they apply at its next start,
    but kmeans.pick and kmeans.criterion apply at once.

    \b
    gputui set my-run optimizer.lr=1e-4 gate.patience=8
    """
    _send(
        run,
        lambda opened, on_progress: opened.set(keys.parse(settings), timeout, on_progress),
        changes_settings=True,
    )


@commands.command()
def rollback(
    run: options.RunName,
    checkpoint: Annotated[
        str, typer.Option("--to", metavar="CKPT", help="best, step:N or epoch:N.")
    ] = "best",
    restore_lr: Annotated[
        bool, typer.Option("--restore-lr", help="Go back to that checkpoint's learning rate too.")
    ] = False,
    timeout: options.Timeout = None,
) -> None:
    """Restore earlier weights, and make them the best.

    The optimiser's state comes with them, and with --restore-lr the learning rate. The step and
    the position in the data stay as they are; use `gputui fork` to go back in those too.
    """

    async def roll_back(opened: client.Run, _: client.OnProgress) -> client.Reply:
        rates = await opened.rollback_rates(checkpoint)
        reply = await opened.rollback(checkpoint, timeout, restore_lr=restore_lr)
        if restore_lr or not (rates and rates.differ):
            return reply
        offer = f"add --restore-lr to go on at that checkpoint's {format_rate(rates.restored, 3)}"
        return client.Reply(reply.step, f"{reply.text} ({offer})")

    _send(run, roll_back)


@commands.command()
def accept(
    run: options.RunName,
    number: Annotated[
        int | None, typer.Option("--round", metavar="N", help="The default is the last rejected.")
    ] = None,
    timeout: options.Timeout = None,
) -> None:
    """Accept a rejected round anyway.

    Its weights are restored and become the best, and its halving of the learning rate is undone.
    The step and the position in the data stay as they are.
    """
    _send(run, lambda opened, _: opened.accept(number, timeout))

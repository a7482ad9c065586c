"""The `doctor` command, which runs the engine's checks of this machine and prints them."""

import asyncio
from typing import Annotated

import typer

from gputui.engine.doctor import machine, terminal
from gputui.engine.doctor.checks import Check
from gputui.tui.cli import options
from gputui.tui.cli.output import flush, print_json, print_text

commands = typer.Typer()


@commands.command()
def doctor(
    gpus: options.Gpus = None,
    timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=1, help="A step that takes longer counts as hung."),
    ] = machine.TIMEOUT,
    json: options.Json = False,
) -> None:
    """Test this machine: its disk, terminal, driver and GPUs.

    It runs real operations on each idle card, or on the CPU where there is none. Each failure comes
    with its fix, and makes the exit code 1.
    """
    checks: list[Check] = []

    def record(check: Check) -> None:
        checks.append(check)
        if not json:
            _print_check(check)

    async def check_machine() -> None:
        async for check in machine.examine(options.devices(None, gpus, False).gpus, timeout):
            record(check)

    asyncio.run(check_machine())
    for check in terminal.examine(terminal_support):
        record(check)
    passed = all(check.state != "failed" for check in checks)
    if json:
        print_json({"ok": passed, "checks": checks})
    raise typer.Exit(0 if passed else 1)


def terminal_support() -> terminal.TerminalSupport:
    """Detects what the terminal can show, in the same way as the dashboard does."""
    from rich.console import Console

    from gputui.tui.filters import glyphs  # which loads Textual

    return terminal.TerminalSupport(
        utf8=glyphs.locale_is_utf8(),
        braille=not glyphs.ascii_needed(),
        colours_256=Console(force_terminal=True).color_system not in ("standard", None),
    )


def _print_check(check: Check) -> None:
    state = "FAILED" if check.state == "failed" else check.state
    where = f"{', '.join(check.devices)}: " if check.devices else ""
    print_text(f"{state:7}  {check.name:10}  {where}{check.text}")
    if check.fix:
        print_text(f"{'':21}{'' if state == 'skipped' else 'fix: '}{check.fix}")
    flush()

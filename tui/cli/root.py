"""The `gputui` command as a whole: its subcommands, its own options, and its exit codes."""

import os
import signal
import sys
from typing import Annotated

import typer

from gputui import __version__
from gputui.engine.errors import GputuiError, describe_os_error
from gputui.tui.cli import (
    attach,
    chat,
    check,
    control,
    demo,
    describe,
    doctor,
    evaluate,
    logs,
    manage,
    models,
    queue,
    report,
    start,
    status,
    sweep,
)
from gputui.tui.cli.completion import is_completing, with_run_names
from gputui.tui.cli.output import StdoutClosed, flush, print_stderr

app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # users' text turns up in usage errors, and must stay text
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done; 1 failed or crashed; 2 bad input or a refused command; "
    "3 stopped before the end; 4 no answer in time.",
)
for group in (
    demo,
    start,
    sweep,
    status,
    queue,
    logs,
    control,
    manage,
    evaluate,
    models,
    describe,
    report,
    chat,
    check,
    doctor,
):
    app.add_typer(group.commands)


@app.callback(invoke_without_command=True)
def dashboard(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Train models on per-GPU towers, and watch and steer them live.

    With no command, opens the dashboard of all runs. Try `gputui demo` first. Runs are kept
    under $GPUTUI_HOME, and go on after their terminal closes.
    """
    if version:
        print(f"gputui {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        if attach.has_terminal():
            raise typer.Exit(attach.dashboard(None))
        status.list_runs()


def _open_dashboard_early(words: list[str]) -> None:
    """Handle plain `gputui` and `gputui watch RUN` without Typer, since they have no options.

    Typer would build every command and import Pydantic before the first frame.
    """
    if attach.has_terminal() and not is_completing():
        match words:
            case []:
                raise typer.Exit(attach.dashboard(None))
            case ["watch", name] if not name.startswith("-"):
                status.watch(name)


def run() -> None:
    """Run the command line, and turn errors into messages and exit codes."""
    try:
        try:
            _open_dashboard_early(sys.argv[1:])
            with_run_names(app)(prog_name="gputui")
        finally:
            flush()
    except typer.Exit as exit_request:
        sys.exit(exit_request.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except GputuiError as error:
        print_stderr(f"error: {error}")
        sys.exit(error.exit_code)
    except StdoutClosed:
        os._exit(0)  # skips the final flush, which would fail
    except OSError as error:
        print_stderr(f"error: {describe_os_error(error)}")
        sys.exit(1)

"""Completes run names for the shell.

Typer completes the rest, and handles each shell's protocol.
"""

import os
import re
from typing import Annotated, Any

import typer
from typer._click.shell_completion import CompletionItem
from typer.core import TyperGroup

from gputui.engine.files import home
from gputui.engine.text import printable

RUN_COMMANDS = frozenset(
    {"accept", "embed", "evaluate", "export", "fork", "logs", "pause", "reload", "remove"}
    | {"resume", "rollback", "sample", "set", "status", "stop", "translate", "verify", "wait"}
    | {"chat", "describe", "predict", "rename", "report", "tag", "watch"}
)
"""The commands whose first argument is a run. Any that is missing still completes, but slowly."""

_COMPLETE_VARIABLE = "_GPUTUI_COMPLETE"


def with_run_names(app: typer.Typer) -> TyperGroup:
    """Build the app's command, with completion for every RUN argument and option."""
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    for command in group.commands.values():
        for parameter in command.params:
            if (parameter.metavar or "").startswith("RUN"):
                parameter.shell_complete = _run_names  # type: ignore[method-assign,assignment]
    return group


def is_completing() -> bool:
    """Whether the shell started this process to ask for completions."""
    return _COMPLETE_VARIABLE in os.environ


def complete_run_name_early() -> None:
    """Complete a line such as `gputui watch <tab>` and exit, without importing the engine."""
    line = os.environ.get("_TYPER_COMPLETE_ARGS") or os.environ.get("COMP_WORDS", "")
    words = line.split()[1:]
    no_options = words and not any(word.startswith("-") for word in words)
    if is_completing() and no_options and words[0] in RUN_COMMANDS:
        app = typer.Typer()
        app.callback()(lambda: None)
        app.command(words[0], context_settings={"allow_extra_args": True})(_takes_a_run)
        with_run_names(app)(prog_name="gputui")


def _takes_a_run(run: Annotated[str, typer.Argument(metavar="RUN")]) -> None:
    pass


def _run_names(_: Any, incomplete: str) -> list[CompletionItem]:
    try:
        names = sorted(origin.parent.name for origin in home().glob("runs/[!.]*/run.json"))
    except OSError:
        return []
    names = [name for name in names if name.startswith(incomplete) and printable(name) == name]
    if os.environ.get(_COMPLETE_VARIABLE) == "complete_bash":  # Bash inserts names without quoting
        names = [re.sub(r"[^\w.@%+,-]", r"\\\g<0>", name) for name in names]
    # Zsh evaluates names, and Typer's quoting is weak.
    elif os.environ.get(_COMPLETE_VARIABLE) == "complete_zsh":
        names = [name for name in names if not re.search(r"""[\\'"]|  """, name)]
    return [CompletionItem(name) for name in names]

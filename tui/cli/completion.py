"""Run names for the shell's tab key. Typer completes the rest, and speaks each shell's protocol."""

import os
import re
from typing import Annotated, Any

import typer
from typer._click.shell_completion import CompletionItem
from typer.core import TyperGroup

from gputui.engine.files import home
from gputui.engine.text import printable

TAKE_A_RUN = frozenset(
    {"accept", "embed", "evaluate", "export", "fork", "pause", "reload", "remove", "resume"}
    | {"rollback", "sample", "set", "status", "stop", "translate", "verify", "wait", "watch"}
)
"""The commands whose first argument is a run. One left out is completed too, but more slowly."""

_ASKED = "_GPUTUI_COMPLETE"


def with_run_names(app: typer.Typer) -> TyperGroup:
    """The app as a command, in which every RUN argument and option completes."""
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    for command in group.commands.values():
        for parameter in command.params:
            if (parameter.metavar or "").startswith("RUN"):
                parameter.shell_complete = _runs  # type: ignore[method-assign,assignment]
    return group


def is_asked() -> bool:
    return _ASKED in os.environ


def answer_if_for_a_run() -> None:
    """Answer `gputui watch <tab>` and its like, and exit, before the engine is imported."""
    line = os.environ.get("_TYPER_COMPLETE_ARGS") or os.environ.get("COMP_WORDS", "")
    words = line.split()[1:]
    plain = words and not any(word.startswith("-") for word in words)
    if is_asked() and plain and words[0] in TAKE_A_RUN:
        app = typer.Typer()
        app.callback()(lambda: None)
        app.command(words[0], context_settings={"allow_extra_args": True})(_takes_a_run)
        with_run_names(app)(prog_name="gputui")


def _takes_a_run(run: Annotated[str, typer.Argument(metavar="RUN")]) -> None:
    pass


def _runs(_: Any, incomplete: str) -> list[CompletionItem]:
    try:
        names = sorted(origin.parent.name for origin in home().glob("runs/[!.]*/run.json"))
    except OSError:
        return []
    names = [name for name in names if name.startswith(incomplete) and printable(name) == name]
    if os.environ.get(_ASKED) == "complete_bash":  # it puts them on the line as they come
        names = [re.sub(r"[^\w.@%+,-]", r"\\\g<0>", name) for name in names]
    elif os.environ.get(_ASKED) == "complete_zsh":  # it evaluates them, and Typer's quoting is weak
        names = [name for name in names if not re.search(r"""[\\'"]|  """, name)]
    return [CompletionItem(name) for name in names]

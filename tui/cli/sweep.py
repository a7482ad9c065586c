"""The `sweep` command, and how a sweep's status is printed."""

from typing import Annotated, Any

import typer

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.config.key import quoted
from gputui.engine.errors import InputError
from gputui.tui.cli import options, start
from gputui.tui.cli.attach import Attachment, attach
from gputui.tui.cli.output import print_table, print_text

commands = typer.Typer()

_COMMANDS = ("train", "cluster", "run")
_KEYS_OF_ARGUMENTS = {
    "corpus": "data.train",
    "points": "data.train",
    "base": "model.base",
    "k": "kmeans.k",
    "command": "script.command",
} | {name: f"data.{name}" for name in options.DATA_FLAGS}


@commands.command()
def sweep(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The sweep's name. Trials are NAME-01 and so on.")
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND", help="train, cluster or run, with its arguments and flags."
        ),
    ] = None,
    over: Annotated[
        list[str] | None,
        typer.Option(
            "--over",
            metavar="KEY=SPACE",
            help="A key to vary, over a,b,c or LOW..HIGH or LOW..HIGH:log; repeat it for more.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            "--trials", metavar="N", help="The default is 20, or every combination of lists."
        ),
    ] = None,
    settings: options.Settings = None,
    headless: options.Headless = False,
    detach: options.Detach = False,
) -> None:
    """Try many settings, and stop the worse trials early.

    Each trial is an ordinary run, one on each free GPU. The best third go on from each rung, and
    at least the best trial runs to its end. In a script's command, {KEY} is the trial's value.

    \b
    gputui sweep lr --over optimizer.lr=1e-4..1e-1:log --trials 24 -- train my.txt
    gputui sweep acc --over model.width=64,128 --set sweep.metric=accuracy -- train --data t.csv
    gputui sweep mine --over lr=1e-4..1e-2:log -- run -- python train.py --lr={lr}
    """
    if not words or words[0] not in _COMMANDS:
        raise InputError(
            "end with -- and the command of a trial, as in `-- train my.txt`, "
            "`-- cluster points.csv` or `-- run -- python train.py`"
        )
    spaces, arguments = _read_over(over or []), _read_command(words[0], words[1:])
    arguments["settings"] |= keys.parse(settings or ())

    async def start_sweep(on_progress: client.OnProgress) -> Attachment:
        started = await client.sweep(
            name, spaces, trials=trials, command=words[0], on_progress=on_progress, **arguments
        )
        return Attachment(started, owned=True, new=True)

    attach(start_sweep, headless=headless, detach=detach)


def _read_over(assignments: list[str]) -> dict[str, str]:
    spaces: dict[str, str] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--over takes KEY=SPACE, not {quoted(assignment)}")
        if key.strip() in spaces:
            raise InputError(f"--over has {quoted(key)} twice")
        spaces[key.strip()] = text
    return spaces


def _read_command(verb: str, words: list[str]) -> dict[str, Any]:
    """Parse a trial's command with that command's own parser, into arguments of `client.sweep`."""
    group: Any = typer.main.get_command(start.commands)
    flags = group.commands[verb].make_context(f"gputui sweep NAME -- {verb}", words).params
    pop = flags.pop
    values = options.with_guard(keys.parse(pop("settings") or ()), pop("guard", False))
    values |= options.column_settings(
        pop("columns", None), pop("standardise", False), of_pairs=bool(flags.get("bitext"))
    )
    options.base_model(flags.get("base"))
    for argument, key in _KEYS_OF_ARGUMENTS.items():
        if (value := pop(argument, None)) not in (None, (), []):
            values[key] = value
    devices = options.devices(
        pop("towers"),
        pop("gpus"),
        pop("cpu"),
        pop("queue"),
        pop("cluster", False),
        yields=pop("yields"),
        memory=pop("memory"),
    )
    arguments = {"settings": keys.check(values), "devices": devices, "config": pop("config")}
    for flag in filter(flags.get, flags):
        where = "put it before the --" if flag in ("headless", "detach") else "leave it out"
        raise InputError(f"--{flag.replace('_', '-')} is not for a sweep's trials: {where}")
    return arguments


def print_status(status: client.SweepStatus) -> None:
    """Print a sweep's state, and its trials with the best first."""
    print_table(
        [
            ("name", status.name),
            ("state", f"{status.state} ({status.reason})" if status.reason else status.state),
            ("trials", f"{len(status.trials):,} of {status.planned:,} begun"),
            ("objective", f"{'highest' if status.maximise else 'lowest'} {status.objective}"),
            ("best", status.best or "none yet"),
            *(("note", edge) for edge in status.edges),
            ("folder", status.folder),
        ]
    )
    rows = [
        (
            trial.name,
            "stopped early" if trial.pruned else trial.state,
            f"{trial.step:,}",
            "" if trial.value is None else f"{trial.value:.5g}",
            *(status.space[key].word(value) for key, value in trial.settings.items()),
        )
        for trial in status.ranked
    ]
    if rows:
        print_text("")
        print_table([("TRIAL", "STATE", "STEP", status.objective, *status.space), *rows])
    for trial in status.trials:
        if trial.has_failed:
            print_text(f"{trial.name}: {trial.reason}")

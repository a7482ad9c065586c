"""The commands that look for problems and change nothing: check and verify."""

import asyncio
import dataclasses
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from gputui.engine import client
from gputui.engine.client.verification import STEPS
from gputui.engine.config import keys
from gputui.engine.text import format_bytes
from gputui.tui import formats
from gputui.tui.cli import options
from gputui.tui.cli.output import (
    print_json,
    print_stderr,
    print_table,
    print_text,
    show_preparation,
)

commands = typer.Typer()

_IGNORED_HELP = "Ignored, so that a `train` command can be checked as it stands."


@commands.command()
def check(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="A corpus, or with -k the points.")
    ] = None,
    valid: options.Valid = None,
    source: options.Source = None,
    target: options.Target = None,
    valid_source: options.ValidSource = None,
    valid_target: options.ValidTarget = None,
    bitext: options.Bitext = None,
    frames: options.Frames = None,
    labels: options.Labels = None,
    base: options.Base = None,
    k: options.K = None,
    columns: options.Columns = None,
    standardise: options.Standardise = False,
    step: Annotated[
        bool | None,
        typer.Option(help="Take one training step. The default is to, if a model key is set."),
    ] = None,
    towers: options.Towers = None,
    gpus: options.Gpus = None,
    cpu: options.Cpu = False,
    queue: options.Queue = False,
    yields: options.Yield = None,
    memory: options.Memory = None,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    json: options.Json = False,
    name: Annotated[str | None, typer.Option("--name", hidden=True, help=_IGNORED_HELP)] = None,
    cluster: Annotated[bool, typer.Option("--cluster", hidden=True, help=_IGNORED_HELP)] = False,
    headless: Annotated[bool, typer.Option("--headless", hidden=True, help=_IGNORED_HELP)] = False,
    detach: Annotated[bool, typer.Option("--detach", hidden=True, help=_IGNORED_HELP)] = False,
) -> None:
    """Report on data, and on a model, without starting a run.

    It takes the arguments of `train` or of `cluster`.

    \b
    gputui check --source train.es --target train.en --towers 2
    gputui check --data digits.npz --set model.name=my_model.py:build
    """
    flags = options.data_files(
        valid, source, target, valid_source, valid_target, bitext, frames, labels
    )
    data_settings = {"data.train": files, "kmeans.k": k, "model.base": options.base_model(base)} | {
        f"data.{flag}": v for flag, v in flags.items()
    }
    values = keys.parse(settings or ()) | options.column_settings(
        columns, standardise, of_pairs=bool(bitext)
    )
    values |= {key: value for key, value in data_settings.items() if value is not None}
    devices = options.devices(towers, gpus, cpu, queue, yields=yields, memory=memory)
    with show_preparation() as on_progress:
        report = asyncio.run(
            client.check(values, config=config, devices=devices, step=step, on_progress=on_progress)
        )
    data, model = report.data, report.model
    if json:
        model_report = msgspec.to_builtins(model)
        print_json(
            {"task": report.task, **data.figures, "warnings": data.warnings, "model": model_report}
        )
        return
    lines = list(data.lines)
    if model:
        lines += [
            ("parameters", f"{model.parameters:,}"),
            ("checkpoint", format_bytes(model.weight_bytes)),
            ("peak memory", f"{format_bytes(model.peak_memory)} on {model.device}"),
            ("first loss", formats.loss(model.loss)),
            ("one step", f"{1000 * model.step_seconds:,.1f} ms"),
        ]
    print_table(lines)
    for warning in data.warnings:
        print_text(f"warning: {warning}")
    if model and model.unseeded:
        print_text(
            f"warning: unseeded randomness makes a resume inexact: {', '.join(model.unseeded)}"
        )


@commands.command()
def verify(
    run: options.RunName,
    towers: Annotated[int, typer.Option(metavar="N", help="How many to compare with one.")] = 3,
    json: options.Json = False,
) -> None:
    """Test that towers and resumes leave a run's model the same.

    It takes a few steps from the run's latest weights, on the CPU and in a scratch folder. The
    exit code is 1 if either test fails.
    """

    async def work() -> list[client.Finding]:
        return await (await client.open_run(run)).verify(towers, print_stderr)

    findings = asyncio.run(work())
    claims = {
        "towers": f"1 tower equals {towers}",
        "resume": "a kill and a resume equal no interruption",
    }
    if json:
        print_json({finding.claim: dataclasses.asdict(finding) for finding in findings})
    for finding in [] if json else findings:
        where = f", in {finding.weight}" if finding.difference else ""
        print_text(f"{'ok' if finding.holds else 'FAILED':6}  {claims[finding.claim]}")
        print_text(
            f"        largest difference after {STEPS} steps: {finding.difference:.2g}{where}"
        )
        if finding.cause:
            print_text(f"        cause: {finding.cause}")
        if finding.difference_without is not None:
            without = f"{finding.difference_without:.2g}"
            print_text(f"        with dropout and batch normalisation as in validation: {without}")
    raise typer.Exit(int(not all(finding.holds for finding in findings)))

"""Commands that use what a run has learned: sample, evaluate and export."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gputui.engine import client
from gputui.engine.text import printable
from gputui.tui import figures
from gputui.tui.cli import options
from gputui.tui.cli.output import preparation, say, say_json, tell

commands = typer.Typer()

From = Annotated[
    str,
    Option(
        "--from",
        metavar="CKPT",
        help="best, latest, step:N or epoch:N. In a run with no validation, best means latest.",
    ),
]
Gpu = Annotated[str | None, Option("--gpus", metavar="N", help="Use this GPU, and not the CPU.")]


def _with_notices(answer: client.Answer) -> client.Answer:
    for notice in answer.notices:
        tell(notice)
    return answer


@commands.command()
def sample(
    run: options.RunName,
    prompt: Annotated[str, Option(metavar="TEXT", help="Text for the model to go on from.")] = "",
    length: Annotated[int, Option(metavar="N", help="Bytes to write.")] = 500,
    temperature: Annotated[float, Option(metavar="T", help="0 takes the likeliest byte.")] = 0.8,
    seed: Annotated[int | None, Option(metavar="N", help="For the same text every time.")] = None,
    raw: Annotated[
        bool, Option("--raw", help="Print bytes as they are, escapes included.")
    ] = False,
    checkpoint: From = "best",
    gpu: Gpu = None,
) -> None:
    """Print text that a run's model writes.

    The prompt comes first. Control characters and bytes that are not UTF-8 are spelled out.
    The run may be training meanwhile.
    """
    given = os.fsencode(prompt)

    async def write() -> client.Answer:
        found = await client.open_run(run)
        return await found.sample(
            given, length, temperature=temperature, seed=seed, checkpoint=checkpoint, gpu=gpu
        )

    text = given + _with_notices(asyncio.run(write())).text
    if raw:
        sys.stdout.buffer.write(text)
    else:
        say(printable(text.replace(b"\r\n", b"\n"), keep="\n\t"))


@commands.command()
def evaluate(
    run: options.RunName,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="Text to score, as `train` takes it.")
    ],
    json: options.Json = False,
    checkpoint: From = "best",
    gpu: Gpu = None,
) -> None:
    """Score a run's model on some text, in nats a byte.

    Several files are scored as one text. Every byte but the first is predicted once.
    """

    async def score() -> client.Answer:
        found = await client.open_run(run)
        with preparation() as on_progress:
            return await found.evaluate(
                files, checkpoint=checkpoint, gpu=gpu, on_progress=on_progress
            )

    answer = _with_notices(asyncio.run(score()))
    scores = answer.scores
    if json:
        say_json(scores | {"step": answer.step})
    else:
        say(
            f"loss {figures.loss(scores['loss'])} nats/byte "
            f"({figures.loss(scores['bits_per_byte'])} bits/byte) "
            f"on {scores['bytes']:,} bytes, with the weights of step {answer.step:,}"
        )


@commands.command()
def export(
    run: options.RunName,
    weights: Annotated[Path | None, Option(metavar="F.npz", help="The weights, by name.")] = None,
    metrics: Annotated[
        Path | None, Option(metavar="F.csv", help="A row for every step event and decision.")
    ] = None,
    checkpoint: From = "best",
) -> None:
    """Write a run's weights or figures to files."""
    if not (weights or metrics):
        raise client.InputError("say what to export: --weights F.npz, --metrics F.csv, or both")

    async def write() -> None:
        found = await client.open_run(run)
        if weights:
            answer = _with_notices(await found.export_weights(weights, checkpoint))
            tell(f"wrote the weights of step {answer.step:,} to {weights}")
        if metrics:
            await found.export_metrics(metrics)
            tell(f"wrote the metrics to {metrics}")

    asyncio.run(write())

"""Commands that use what a run has learned: sample, embed, predict and export."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gputui.engine import client
from gputui.engine.client.results import EXPORT_FORMATS
from gputui.engine.config import keys
from gputui.engine.runs.export_formats import choose_format
from gputui.engine.text import pluralize
from gputui.tui.cli import options
from gputui.tui.cli.output import print_notices, print_stderr, print_streamed

commands = typer.Typer()


@commands.command()
def sample(
    run: options.RunName,
    prompt: Annotated[str, Option(metavar="TEXT", help="Text for the model to continue.")] = "",
    length: Annotated[int, Option(metavar="N", help="Bytes to write, or the most tokens.")] = 500,
    temperature: options.Temperature = 0.8,
    seed: options.Seed = None,
    raw: Annotated[
        bool, Option("--raw", help="Print bytes as they are, escapes included.")
    ] = False,
    checkpoint: options.From = "best",
    gpu: options.Gpu = None,
) -> None:
    """Print text that a run's model writes.

    The prompt comes first. Control characters and bytes that are not UTF-8 are spelled out.
    The run may be training meanwhile.
    """
    prompt_bytes = os.fsencode(prompt)

    async def write() -> client.Answer:
        opened = await client.open_run(run)
        with print_streamed(prompt_bytes, raw=raw) as on_text:
            return await opened.sample(
                prompt_bytes,
                length,
                temperature=temperature,
                seed=seed,
                checkpoint=checkpoint,
                gpu=gpu,
                on_text=on_text,
            )

    print_notices(asyncio.run(write()))


@commands.command()
def embed(
    run: options.RunName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A text on each line.")],
    output: Annotated[Path, Option("--output", "-o", metavar="F.npy", help="Where to write.")],
    checkpoint: options.From = "best",
    gpu: options.Gpu = None,
) -> None:
    """Turn each line into a language model's features.

    There is a row for every line, in order, empty lines too. `gputui cluster` reads the result.
    """

    async def write() -> client.Answer:
        return await (await client.open_run(run)).embed(
            file, output, checkpoint=checkpoint, gpu=gpu
        )

    rows, width = print_notices(asyncio.run(write())).shape or (0, 0)
    print_stderr(f"wrote {width} features for each of {rows:,} lines to {output}")


@commands.command()
def predict(
    run: options.RunName,
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A table, its shards, arrays, or images."),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="Where to write: a table or .npy.")
    ],
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="How to read this table, as points.separator."),
    ] = None,
    checkpoint: options.From = "best",
    gpu: options.Gpu = None,
) -> None:
    """Write a run's answers for new rows or images.

    They are prepared as the run's own were, and need no labels. A table (.csv, .tsv, .json, .jsonl
    or .parquet) gets the input's columns, and then `prediction` and a `p_CLASS` for each class, or
    for k-means `cluster` and `distance`. An .npy file gets the model's outputs, or the clusters.
    """

    async def write() -> client.Answer:
        opened = await client.open_run(run)
        return await opened.predict(
            file, output, settings=keys.parse(settings or ()), checkpoint=checkpoint, gpu=gpu
        )

    answer = print_notices(asyncio.run(write()))
    rows, where = pluralize((answer.shape or (0, 0))[0], "row"), _describe_target("labels", output)
    print_stderr(f"wrote the answers of step {answer.step:,} for {rows} to {where}")


@commands.command()
def export(
    run: options.RunName,
    weights: Annotated[
        Path | None, Option(metavar="F", help="The weights by name, as .npz or .safetensors.")
    ] = None,
    model: Annotated[
        Path | None, Option(metavar="DIR", help="The model, for Keras and as a SavedModel.")
    ] = None,
    hf: Annotated[
        Path | None, Option(metavar="DIR", help="Token models: a merged folder for transformers.")
    ] = None,
    adapter: Annotated[
        Path | None, Option(metavar="DIR", help="Token models: the LoRA adapter, for PEFT.")
    ] = None,
    gguf: Annotated[
        Path | None, Option(metavar="F", help="Token models: a file for llama.cpp.")
    ] = None,
    dtype: Annotated[
        str | None,
        Option(
            metavar="TYPE",
            help="For those three: float32 (the default), bfloat16, float16, or q8_0 in a GGUF.",
        ),
    ] = None,
    metrics: Annotated[
        Path | None, Option(metavar="F", help="A table with every step event and decision.")
    ] = None,
    centroids: Annotated[
        Path | None, Option(metavar="F", help="k-means: the centroids, as .npy or a table.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="F", help="k-means: each point's cluster, as .npy or a table.")
    ] = None,
    ids: Annotated[
        bool, Option("--ids", help="Put each row's number and ids beside its label.")
    ] = False,
    checkpoint: options.From = "best",
    gpu: options.Gpu = None,
) -> None:
    """Write a run's model, weights, clusters or metrics to files.

    A file's name chooses its format. A table is .csv, .tsv, .json, .jsonl or .parquet, and all but
    the last may be compressed, as in metrics.csv.gz.
    """
    flags = {
        "model": model,
        "hf": hf,
        "adapter": adapter,
        "gguf": gguf,
        "weights": weights,
        "centroids": centroids,
        "labels": labels,
        "metrics": metrics,
    }
    targets = {what: target for what, target in flags.items() if target}
    if not targets:
        raise client.InputError(
            "say what to export: --model, --hf, --adapter, --gguf, --weights, --metrics, "
            "--centroids or --labels"
        )
    if dtype is not None and not (hf or adapter or gguf):
        raise client.InputError("--dtype is for --hf, --adapter and --gguf: give one of them too")
    number_type = "float32" if dtype is None else dtype
    if ids and not labels:
        raise client.InputError("--ids adds columns to the file of --labels: give that too")
    if len({target.resolve() for target in targets.values()}) < len(targets):
        raise client.InputError("give each export a file of its own")

    async def write() -> None:
        opened, source = await client.open_run(run), checkpoint
        for what, path in targets.items():  # check every target before writing any
            opened.check_export(what, path, number_type)
        exports: list[tuple[str, Path | None, Callable[..., Awaitable[client.Answer]]]] = [
            ("model", model, opened.export_model),
            ("model", hf, partial(opened.export_hf, dtype=number_type)),
            ("adapter", adapter, partial(opened.export_adapter, dtype=number_type)),
            ("model", gguf, partial(opened.export_gguf, dtype=number_type)),
            ("weights", weights, opened.export_weights),
            ("centroids", centroids, opened.export_centroids),
            ("labels", labels, partial(opened.export_labels, gpu=gpu, ids=ids)),
        ]
        for what, target, save in exports:
            if target:
                answer = print_notices(await save(target, source))
                if "," not in source and not source.startswith("last:"):  # an average has no name
                    source = answer.checkpoint  # so that all exports match as the run trains on
                where = _describe_target(what, target)
                print_stderr(f"wrote the {what} of step {answer.step:,} to {where}")
        if metrics:
            await opened.export_metrics(metrics)
            print_stderr(f"wrote the metrics to {_describe_target('metrics', metrics)}")

    asyncio.run(write())


def _describe_target(what: str, target: Path) -> str:
    """Name an export's target, with its format if the name does not say it."""
    if what in EXPORT_FORMATS:
        chosen = choose_format(target, EXPORT_FORMATS[what])
        if chosen.is_default:
            return f"{target}, as {chosen.suffix}{chosen.compression}"
    return str(target)

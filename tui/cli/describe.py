"""The command that says what each cluster of a k-means run holds."""

import asyncio
from typing import Annotated

import msgspec
import typer
from typer import Option

from gputui.engine import client
from gputui.engine.text import printable
from gputui.tui import cluster_text
from gputui.tui.cli import options
from gputui.tui.cli.output import print_json, print_notices, print_text

commands = typer.Typer()

_PRINTED_CLUSTERS = 30


@commands.command()
def describe(
    run: options.RunName,
    clusters: Annotated[
        list[int] | None,
        Option("--cluster", metavar="N", help="Only this cluster, counted from 0; repeat it."),
    ] = None,
    largest: Annotated[
        int | None,
        Option(metavar="N", help=f"The N largest; by default {_PRINTED_CLUSTERS}, or all in JSON."),
    ] = None,
    every: Annotated[bool, Option("--all", help="Every cluster, however many.")] = False,
    rows: Annotated[
        int, Option(metavar="N", help="How many nearest and farthest rows to give.")
    ] = 3,
    text: options.PointText = None,
    checkpoint: options.From = "best",
    gpu: options.Gpu = None,
    as_json: options.Json = False,
) -> None:
    """Say what each cluster of a k-means run holds.

    For each, from the largest down: its size and spread, the words and columns that set it apart,
    its commonest categories, and its nearest and farthest rows.

    \b
    gputui describe iris
    gputui describe features --text lines.txt --cluster 7 --rows 20
    """
    if every and (clusters or largest is not None):
        raise client.InputError("--all, --cluster and --largest each choose clusters: give one")
    is_cut = not (every or as_json or clusters or largest is not None)

    async def ask() -> client.Answer:
        return await (await client.open_run(run)).describe(
            checkpoint,
            clusters=clusters or (),
            largest=_PRINTED_CLUSTERS if is_cut else largest,
            rows=rows,
            text=text,
            gpu=gpu,
        )

    answer = print_notices(asyncio.run(ask()))
    report = answer.description
    assert report
    if as_json:
        fields = msgspec.structs.asdict(report)
        del fields["plot"]
        source = {"step": answer.step, "checkpoint": answer.checkpoint, "notices": answer.notices}
        print_json(source | fields)
        return
    print_text(cluster_text.overview(report, answer.step))
    for cluster in report.clusters:
        print_text(f"\n{cluster_text.heading(cluster)}")
        for label, words, place in cluster_text.details(report, cluster):
            print_text(printable(f"  {label:{cluster_text.LABEL_WIDTH}}{place}{words}").rstrip())
    if is_cut and report.k > _PRINTED_CLUSTERS:
        print_text(
            f"\nThese are the {_PRINTED_CLUSTERS} largest of {report.k:,} clusters. "
            "--all, --largest N and --cluster N show others."
        )

"""The commands that create a run: train, cluster and fork."""

from functools import partial
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import typer

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.tui.cli import options
from gputui.tui.cli.attach import Attachment, attach
from gputui.tui.cli.join import join_chief

commands = typer.Typer()


@commands.command()
def train(
    corpus: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="CORPUS",
            help="Text, JSON lines, JSON, Parquet or CSV, plain or in gzip, bz2, xz or zstd. "
            "A folder or a quoted pattern means its input.txt, or else the text in its files.",
        ),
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
    columns: options.Columns = None,
    name: options.Name = None,
    towers: options.Towers = None,
    gpus: options.Gpus = None,
    cpu: options.Cpu = False,
    queue: options.Queue = False,
    yields: options.Yield = None,
    memory: options.Memory = None,
    cluster: options.Cluster = False,
    guard: options.Guard = False,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    headless: options.Headless = False,
    detach: options.Detach = False,
) -> None:
    """Train on text, on sentence pairs or on arrays.

    The model, the batch and the length of the run are sized to the corpus and the device. The
    run takes one idle GPU, or the CPU where none is visible, and is named after its corpus.

    \b
    gputui train my.txt
    gputui train chat.jsonl --base HuggingFaceTB/SmolLM2-135M-Instruct
    gputui train shards/ --gpus 0,2 --set model.name=transformer
    gputui train 'shards/*.jsonl.zst' --set data.field=content
    gputui train --source train.es --target train.en
    gputui train --bitext pairs.tsv
    gputui train --data digits.npz --set model.name=my_model.py:build
    """
    arguments: dict[str, Any] = {
        **options.data_files(
            valid, source, target, valid_source, valid_target, bitext, frames, labels
        ),
        "base": options.base_model(base),
        "devices": options.devices(towers, gpus, cpu, queue, cluster, yields=yields, memory=memory),
        "config": config,
        "settings": options.with_guard(keys.parse(settings or ()), guard)
        | options.column_settings(columns, of_pairs=bool(bitext)),
    }
    if cluster and not client.is_chief():
        join_chief(partial(client.join, corpus or (), **arguments), detach=detach)

    async def start(on_progress: client.OnProgress) -> Attachment:
        run = await client.train(corpus or (), name=name, on_progress=on_progress, **arguments)
        return Attachment(run, owned=True, new=True)

    attach(start, headless=headless, detach=detach)


@commands.command("run", context_settings={"allow_interspersed_args": False})
def run_command(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND", help="The program and its arguments."),
    ] = None,
    guard: options.Guard = False,
    name: options.Name = None,
    towers: options.ScriptTowers = None,
    gpus: options.Gpus = None,
    cpu: options.Cpu = False,
    queue: options.Queue = False,
    yields: options.Yield = None,
    memory: options.Memory = None,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    headless: options.Headless = False,
    detach: options.Detach = False,
    print_module: Annotated[
        bool,
        typer.Option(
            "--print-module",
            help="Print gputui_script.py, with which a script can log figures, save and resume.",
        ),
    ] = False,
) -> None:
    """Run any command, and watch and steer it with no change to it.

    It starts in this folder and environment, on one idle GPU or on --towers of them, and goes on
    after the terminal closes. The figures that it prints become charts. A script in PyTorch,
    Lightning, Hugging Face Trainer or Keras can also be paused, and given another learning rate.

    \b
    gputui run -- python train.py
    gputui run --guard --towers 2 --queue -- torchrun --nproc-per-node 2 train.py
    gputui run --print-module > gputui_script.py
    """
    if print_module:
        if command:
            raise InputError("--print-module runs nothing: leave out the command")
        module = resources.files("gputui.engine.tasks.script") / "agent/site/gputui_script.py"
        typer.echo(module.read_text(encoding="utf-8"), nl=False)
        return

    async def start(on_progress: client.OnProgress) -> Attachment:
        run = await client.run_command(
            command or (),
            name=name,
            devices=options.devices(towers, gpus, cpu, queue, yields=yields, memory=memory),
            config=config,
            settings=options.with_guard(keys.parse(settings or ()), guard),
        )
        return Attachment(run, owned=True, new=True)

    attach(start, headless=headless, detach=detach)


@commands.command()
def cluster(
    points: Annotated[
        Path | None,
        typer.Argument(
            metavar="POINTS",
            help="A row for each point: CSV or other text, JSON, Parquet, word vectors, .npy, .npz "
            "or .fvecs. It may be compressed, a folder of shards or a quoted glob.",
        ),
    ] = None,
    k: options.K = None,
    columns: options.Columns = None,
    standardise: options.Standardise = False,
    text: options.PointText = None,
    name: options.Name = None,
    towers: options.Towers = None,
    gpus: options.Gpus = None,
    cpu: options.Cpu = False,
    queue: options.Queue = False,
    yields: options.Yield = None,
    memory: options.Memory = None,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    headless: options.Headless = False,
    detach: options.Detach = False,
) -> None:
    """Cluster points with k-means.

    After Lloyd's algorithm, rounds of refinement move centroids to where they are needed, and
    each is kept or undone. The run takes one idle GPU, or the CPU where none is visible.

    \b
    gputui cluster iris.csv -k 3 --standardise
    gputui cluster points.npy -k 2..12
    gputui export iris --centroids centroids.csv --labels labels.csv
    """

    flags = options.column_settings(columns, standardise)
    if text:
        flags["describe.text"] = text

    async def start(on_progress: client.OnProgress) -> Attachment:
        run = await client.cluster(
            points,
            k,
            name=name,
            devices=options.devices(towers, gpus, cpu, queue, yields=yields, memory=memory),
            config=config,
            settings=keys.parse(settings or ()) | flags,
            on_progress=on_progress,
        )
        return Attachment(run, owned=True, new=True)

    attach(start, headless=headless, detach=detach)


@commands.command()
def fork(
    run: options.RunName,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new run's name.")],
    checkpoint: Annotated[
        str, typer.Option("--from", metavar="CKPT", help="latest, best, step:N or epoch:N.")
    ] = "latest",
    rebuild_vocabulary: Annotated[
        bool,
        typer.Option(
            "--rebuild-vocabulary",
            help="Rebuild it from the data files. Tokens that stay keep their embeddings.",
        ),
    ] = False,
    towers: options.Towers = None,
    gpus: options.Gpus = None,
    cpu: options.Cpu = False,
    queue: options.Queue = False,
    yields: options.Yield = None,
    memory: options.Memory = None,
    cluster: options.Cluster = False,
    guard: options.Guard = False,
    settings: options.Settings = None,
    headless: options.Headless = False,
    detach: options.Detach = False,
) -> None:
    """Start a new run from another's checkpoint.

    It copies the checkpoint's whole state: weights, step, position in the data and settings. The
    other run is left as it is, and may be training.

    \b
    gputui fork my-run slower --from epoch:2 --set optimizer.lr=3e-4
    """
    devices = options.devices(towers, gpus, cpu, queue, cluster, yields=yields, memory=memory)
    values = options.with_guard(keys.parse(settings or ()), guard)
    if cluster and not client.is_chief():
        join_chief(partial(client.join, devices=devices, settings=values), detach=detach)

    async def start(on_progress: client.OnProgress) -> Attachment:
        forked = await (await client.open_run(run)).fork(
            new,
            checkpoint,
            settings=values,
            devices=devices,
            rebuild_vocabulary=rebuild_vocabulary,
            on_progress=on_progress,
        )
        return Attachment(forked, owned=True)

    attach(start, headless=headless, detach=detach)

"""The `demo` command, which starts a small run on data that comes with gputui."""

import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import typer

from gputui import sample_data
from gputui.engine import client, files
from gputui.engine.config import keys
from gputui.engine.devices.environment import tensorflow_variables
from gputui.sample_data import generated, grammar
from gputui.tui.cli import options
from gputui.tui.cli.attach import Attachment, attach

commands = typer.Typer()

_TOWERS = {"downpour": 4, "script": 1}
_DEFAULT_TOWERS = 2
_DEMOS = {
    "lm": ("demo.txt", generated.language_reference, "demo.toml"),
    "translation": ("demo-translation.txt", grammar.bitext, "demo-translation.toml"),
    "downpour": ("demo.txt", generated.language_reference, "demo-downpour.toml"),
    "kmeans": ("demo-kmeans.npy", generated.blobs, "demo-kmeans.toml"),
}


@commands.command()
def demo(
    kind: Annotated[
        Literal["lm", "translation", "downpour", "kmeans", "script"],
        typer.Argument(metavar="KIND", help="Which demo."),
    ] = "lm",
    name: options.Name = None,
    towers: options.Towers = None,
    gpus: options.Gpus = None,
    cpu: options.Cpu = False,
    yields: options.Yield = None,
    memory: options.Memory = None,
    settings: options.Settings = None,
    headless: options.Headless = False,
    detach: options.Detach = False,
) -> None:
    """Watch a small run, on data that comes with gputui.

    The model learns English from the language reference that ships with Python. Its starting
    learning rate is too high on purpose: watch the gate reject a round, roll back and halve it.

    `gputui demo translation` learns to put made-up English sentences into German, where words
    agree and verbs move. Watch BLEU climb, and the translations come right.

    `gputui demo downpour` learns the same English with four learners that never wait for each
    other. Watch each one's throughput, updates and staleness.

    `gputui demo kmeans` starts from random rows of made-up points, and leaves it to the rounds
    of refinement to find the clusters that Lloyd missed.

    `gputui demo script` runs an ordinary Keras script that knows nothing of gputui, as
    `gputui run --guard` would. Three of its steps have 300 times the learning rate: watch the
    guard roll them back.

    Nothing is downloaded. A demo uses GPUs where enough are idle, and otherwise the CPU.
    """

    async def start(on_progress: client.OnProgress) -> Attachment:
        default_towers = _TOWERS.get(kind, _DEFAULT_TOWERS)
        count = str(default_towers) if towers is None and gpus is None else towers
        devices = options.devices(count, gpus, cpu, yields=yields, memory=memory)
        ready = partial(client.gpus_ready, library="CuPy" if kind == "kmeans" else "TensorFlow")
        on_cpu = cpu or (gpus is None and not await ready(devices.towers or default_towers))
        devices, values = replace(devices, cpu=on_cpu), keys.parse(settings or ())
        if kind == "script":
            return Attachment(await _start_script(name, devices, values), owned=True)
        file_name, content, config = _DEMOS[kind]
        path = files.make_private_folder(files.home()) / file_name
        files.write_atomically(path, content(), durable=False)
        start_run: Callable[..., Awaitable[client.Run]] = (
            partial(client.train, bitext=path)
            if kind == "translation"
            else partial(client.cluster if kind == "kmeans" else client.train, path)
        )
        run = await start_run(
            name=name,
            devices=devices,
            config=sample_data.path(config),
            settings=values,
            on_progress=on_progress,
        )
        return Attachment(run, owned=True)

    attach(start, headless=headless, detach=detach)


async def _start_script(
    name: str | None, devices: client.Request, settings: dict[str, Any]
) -> client.Run:
    # A script gets this process's environment, and this one needs gputui's own TensorFlow.
    os.environ.update(tensorflow_variables(with_cuda=not devices.cpu))
    folder = files.make_private_folder(files.home())
    return await client.run_command(
        [sys.executable, sample_data.path("demo_script.py")],
        name=name,
        devices=devices,
        settings={"script.folder": folder, "guard.policy": "rollback"} | settings,
    )

"""Making a new run. Everything that can be refused is checked before its folder exists."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gputui.engine.client.placing import as_set, place, turn
from gputui.engine.client.preparing import prepare
from gputui.engine.client.run import Run
from gputui.engine.config import document, keys, sizing
from gputui.engine.config.schema import Data
from gputui.engine.data.cache import OnProgress
from gputui.engine.data.pointset import PointSet
from gputui.engine.data.texts import Texts
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.devices.environment import cuda_libraries
from gputui.engine.errors import InputError, explain
from gputui.engine.files import text_to_path
from gputui.engine.jobs import Setup
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder, check_name

Paths = str | Path | Sequence[str | Path]


async def train(
    corpus: Paths = (),
    *,
    valid: Paths = (),
    name: str | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Start training a byte-level language model, in a worker that outlives this process.

    `settings` (by flat key) override the `config` file, which overrides the defaults. A run
    with no `name` is named after its corpus. `on_progress` is called, from another thread, while
    a corpus is prepared. Raises InputError, with nothing changed, on bad input.
    """
    given = {"data.train": corpus or None, "data.valid": valid or None}
    return await _start("lm", given, name, devices, config, settings, on_progress)


async def cluster(
    points: str | Path | None = None,
    k: int | None = None,
    *,
    name: str | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Start k-means on a file of points. The other arguments are as for `train`."""
    given = {"data.train": points, "kmeans.k": k}
    return await _start("kmeans", given, name, devices, config, settings, on_progress)


async def _start(
    task: keys.Task,
    given: Mapping[str, Any],
    name: str | None,
    devices: Request | None,
    config: str | Path | None,
    settings: Mapping[str, Any] | None,
    on_progress: OnProgress | None,
) -> Run:
    chosen = keys.merge(
        {} if config is None else await asyncio.to_thread(document.read, Path(config)),
        keys.check(settings or {}),
        keys.check({key: value for key, value in given.items() if value is not None}),
    )
    keys.refuse_others(chosen, task)
    if task == "kmeans" and "kmeans.k" not in chosen:
        raise InputError("say how many clusters to find, with -k")
    if name is not None:
        check_name(name)
    request = as_set(devices or Request(), chosen)
    towers = await asyncio.to_thread(place, request)  # refuse now, not after a long preparation
    if task == "kmeans":
        whole = keys.build(chosen)
        setup = Setup(whole, await prepare(partial(PointSet.prepare, whole), on_progress))
    else:
        sources = Data(chosen.get("data.train", ()), chosen.get("data.valid", ()))
        texts = await prepare(partial(Texts.prepare, sources), on_progress)
        setup = Setup(sizing.sized(chosen, texts.train.size, _weakest(towers)), texts)
    setup.check(towers)
    wanted = name or _named_after(text_to_path(setup.config.data.train[0]))
    # Nothing is awaited from here on, so a caller that is cancelled never leaves a run behind.
    try:
        with turn():
            towers = place(request)
            with RunFolder.create(wanted, setup, exact=name is not None) as (folder, lock):
                launch.spawn(folder, lock, towers)
    except OSError as error:
        raise InputError(f"cannot make the run: {explain(error)}") from None
    return Run(folder)


async def gpus_ready(count: int) -> bool:
    """Whether this many GPUs are idle, with the CUDA libraries installed."""
    try:
        devices = await asyncio.to_thread(place, Request(towers=count))
    except InputError:
        return False
    return devices[0].kind == "gpu" and bool(cuda_libraries())


def _weakest(devices: list[Device]) -> sizing.Card | None:
    if devices[0].kind == "cpu":
        return None
    return sizing.Card(
        memory=min((device.memory for device in devices if device.memory), default=None),
        capability=min(device.capability or (0, 0) for device in devices),
    )


def _named_after(corpus: Path) -> str:
    corpus = corpus.resolve()
    stem = corpus.name.lstrip(".").partition(".")[0]
    return corpus.parent.name if stem == "input" else stem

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
from gputui.engine.data.bitext import Bitext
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
    source: Paths = (),
    target: Paths = (),
    valid_source: Paths = (),
    valid_target: Paths = (),
    bitext: Paths = (),
    name: str | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Start training, in a worker that outlives this process: a byte-level language model on a
    `corpus`, or a translation model on a `source` and a `target`, or on a `bitext`.

    `settings` (by flat key) override the `config` file, which overrides the defaults. A run
    with no `name` is named after its corpus. `on_progress` is called, from another thread, while
    a corpus is prepared. Raises InputError, with nothing changed, on bad input.
    """
    files = {
        "data.train": corpus,
        "data.valid": valid,
        "data.source": source,
        "data.target": target,
        "data.valid_source": valid_source,
        "data.valid_target": valid_target,
        "data.bitext": bitext,
    }
    chosen = await _chosen({key: paths or None for key, paths in files.items()}, config, settings)
    pairs = any(chosen.get(key) for key in ("data.bitext", "data.source", "data.target"))
    if pairs and chosen.get("data.train"):
        raise InputError("give a corpus for a language model, or pairs to translate, but not both")
    if not pairs and (valid_source or valid_target):
        raise InputError("--valid-source and --valid-target go with --source and --target")
    return await _start("translation" if pairs else "lm", chosen, name, devices, on_progress)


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
    chosen = await _chosen({"data.train": points, "kmeans.k": k}, config, settings)
    return await _start("kmeans", chosen, name, devices, on_progress)


async def _chosen(
    given: Mapping[str, Any], config: str | Path | None, settings: Mapping[str, Any] | None
) -> keys.Values:
    return keys.merge(
        {} if config is None else await asyncio.to_thread(document.read, Path(config)),
        keys.check(settings or {}),
        keys.check({key: value for key, value in given.items() if value is not None}),
    )


async def _start(
    task: keys.Task,
    chosen: keys.Values,
    name: str | None,
    devices: Request | None,
    on_progress: OnProgress | None,
) -> Run:
    # One file of settings may serve both kinds of training.
    other: keys.Task = "lm" if task == "translation" else "translation"
    unused = keys.unused(chosen, task)
    ignored = [key for key in unused if task != "kmeans" and keys.find(key).concerns(other)]
    chosen = {key: value for key, value in chosen.items() if key not in ignored}
    keys.refuse_others(chosen, task)
    if task == "kmeans" and "kmeans.k" not in chosen:
        raise InputError("say how many clusters to find, with -k")
    if name is not None:
        check_name(name)
    request = as_set(devices or Request(), chosen)
    towers = await asyncio.to_thread(place, request)  # refuse now, not after a long preparation
    setup = await prepare(partial(_setup, task, chosen, _weakest(towers)), on_progress)
    setup.check(towers)
    data = setup.config.data
    wanted = name or _named_after(text_to_path((data.train or data.bitext or data.source)[0]))
    # Nothing is awaited from here on, so a caller that is cancelled never leaves a run behind.
    try:
        with turn():
            towers = place(request)
            with RunFolder.create(wanted, setup, exact=name is not None) as (folder, lock):
                if ignored:
                    folder.tell([f"a {keys.TASK_NAMES[task]} run ignores {', '.join(ignored)}"])
                launch.spawn(folder, lock, towers)
    except OSError as error:
        raise InputError(f"cannot make the run: {explain(error)}") from None
    return Run(folder)


def _setup(
    task: keys.Task, chosen: keys.Values, card: sizing.Card | None, on_progress: OnProgress
) -> Setup:
    if task == "kmeans":
        whole = keys.build(chosen)
        return Setup(whole, PointSet.prepare(whole, on_progress))
    if task == "translation":
        chosen = ({"vocab.joint": True} if chosen.get("model.tie") == "all" else {}) | chosen
        bitext = Bitext.prepare(chosen, on_progress)
        return Setup(sizing.sized_translation(chosen, bitext, card), bitext)
    files = keys.build({key: value for key, value in chosen.items() if key.startswith("data.")})
    texts = Texts.prepare(files.data, on_progress)
    return Setup(sizing.sized(chosen, texts.train.size, card), texts)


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

"""Making a new run. Everything that can be refused is checked before its folder exists."""

import asyncio
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from gputui.engine.client import run_request
from gputui.engine.client.placement import Offer, as_set, offers, place, seat
from gputui.engine.client.run import Run
from gputui.engine.client.run_request import Paths
from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request
from gputui.engine.devices.environment import cuda_libraries
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import prepare
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.names import check_name


async def train(
    corpus: Paths = (),
    *,
    valid: Paths = (),
    source: Paths = (),
    target: Paths = (),
    valid_source: Paths = (),
    valid_target: Paths = (),
    bitext: Paths = (),
    frames: Paths = (),
    labels: Paths = (),
    name: str | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Start training, in a worker that outlives this process: a byte-level language model on a
    `corpus`, a translation model on a `source` and a `target` or on a `bitext`, or a
    classifier or a regression on `frames`.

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
        "data.frames": frames,
        "data.labels": labels,
    }
    wish = await run_request.wish(files, config, settings, clustering=False)
    return await _start(wish, name, devices, on_progress)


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
    wish = await run_request.wish(given, config, settings, clustering=True)
    return await _start(wish, name, devices, on_progress)


async def _start(
    wish: run_request.RunRequest,
    name: str | None,
    devices: Request | None,
    on_progress: OnProgress | None,
) -> Run:
    if name is not None:
        check_name(name)
    request = as_set(devices or Request(), wish.chosen)
    seat(request)  # refuse now, not after a long preparation
    towers = await asyncio.to_thread(place, request)
    spec = await prepare(partial(run_request.spec_for, wish, towers), on_progress)
    data, member = spec.config.data, seat(request, towers, spec)
    first, *_ = data.train or data.bitext or data.source or data.frames
    wanted = name or _named_after(text_to_path(first))
    # Nothing is awaited from here on, so a caller that is cancelled never leaves a run behind.
    with wrap_os_errors("cannot make the run"):
        towers, claim = claims.reserve(request)
        made = RunFolder.create(wanted, spec, exact=name is not None, notices=wish.notices)
        with claim, made as (folder, lock):
            launch.spawn(folder, lock, towers, claim, member)
    return Run(folder)


async def cards() -> list[Offer]:
    """The GPUs that a run could be given, and which of them are free."""
    return await asyncio.to_thread(offers)


async def gpus_ready(count: int) -> bool:
    """Whether this many GPUs are idle, with the CUDA libraries installed."""
    try:
        devices = await asyncio.to_thread(place, Request(towers=count))
    except InputError:
        return False
    return devices[0].kind == "gpu" and bool(cuda_libraries())


def _named_after(corpus: Path) -> str:
    corpus = corpus.resolve()
    stem = corpus.name.lstrip(".").partition(".")[0]
    return corpus.parent.name if stem == "input" else stem

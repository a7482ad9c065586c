"""`train` and `cluster`: start a run from arguments that name its files.

They only turn their arguments into config keys. `start` takes any task, and keys alone.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gputui.engine.client import run_request
from gputui.engine.client.new_runs import start_request
from gputui.engine.client.run import Run
from gputui.engine.client.run_request import Paths
from gputui.engine.devices.choice import Request
from gputui.engine.errors import InputError
from gputui.engine.io.cache import OnProgress


async def train(
    corpus: Paths = (),
    *,
    valid: Paths = (),
    source: Paths = (),
    target: Paths = (),
    valid_source: Paths = (),
    valid_target: Paths = (),
    bitext: Paths = (),
    data: Paths = (),
    frames: Paths = (),
    labels: Paths = (),
    base: str | Path | None = None,
    name: str | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Start training in a worker that outlives this process.

    It trains a byte-level language model on a `corpus`, a translation model on a `source` and a
    `target` or on a `bitext`, or a model of the arrays, tables or images in `data`, which is also
    called `frames`. With a `base`, which is a Hub name or a folder, it fine-tunes that model on
    the `corpus`.

    `settings` (by flat key) override the `config` file, which overrides the defaults. A run
    with no `name` is named after its corpus. `on_progress` is called, from another thread, while
    data is prepared. Returns the new run. Raises InputError, with nothing changed, on bad input.
    """
    if data and frames:
        raise InputError("data and frames are two names for one argument: give only one")
    arguments = {
        "data.train": corpus,
        "data.valid": valid,
        "data.source": source,
        "data.target": target,
        "data.valid_source": valid_source,
        "data.valid_target": valid_target,
        "data.bitext": bitext,
        "data.frames": data or frames,
        "data.labels": labels,
        "model.base": base,
    }
    values = await run_request.read_settings(config, settings, arguments)
    return await start_request(run_request.for_command("train", values), name, devices, on_progress)


async def cluster(
    points: str | Path | None = None,
    k: int | str | None = None,
    *,
    name: str | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Start k-means with `k` clusters on a file of `points`. The rest is as for `train`.

    With a range such as "2..12", it fits each k and keeps the best.
    """
    arguments = {"data.train": points, "kmeans.k": k}
    values = await run_request.read_settings(config, settings, arguments)
    return await start_request(
        run_request.for_command("cluster", values), name, devices, on_progress
    )


async def run_command(
    command: Sequence[str | Path],
    *,
    name: str | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Start any `command` as a run, in the present folder and environment.

    The rest is as for `train`.
    """
    values = await run_request.read_settings(config, settings, {"script.command": command})
    return await start_request(run_request.for_command("run", values), name, devices, None)

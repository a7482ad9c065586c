"""Making a new run. Everything that can be refused is checked before its folder exists."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gputui.engine.client import orders
from gputui.engine.client.placing import place
from gputui.engine.client.run import Run
from gputui.engine.config import document, keys, sizing
from gputui.engine.config.schema import Data
from gputui.engine.data.corpus import OnProgress
from gputui.engine.data.texts import Texts
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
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
    """Start training a byte-level language model, and return once its worker is there.

    `settings` (by flat key) override the `config` file, which overrides the defaults. A run
    with no `name` is named after its corpus. `on_progress` is called, from another thread, while
    a corpus is prepared. Raises InputError, with nothing changed, on bad input.
    """
    paths = {key: value for key, value in (("data.train", corpus), ("data.valid", valid)) if value}
    layers = [keys.check(settings or {}), keys.check(paths)]
    if config is not None:
        layers.insert(0, await asyncio.to_thread(document.read, Path(config)))
    chosen = keys.merge(*layers)
    folder = await asyncio.to_thread(_create, chosen, name, devices or Request(), on_progress)
    await orders.worker_arrival(folder)
    return Run(folder)


def _create(
    chosen: keys.Values, name: str | None, request: Request, on_progress: OnProgress | None
) -> RunFolder:
    if name is not None:
        check_name(name)
    place(request)  # refuse before a long preparation; the choice is made afresh after it
    sources = Data(chosen.get("data.train", ()), chosen.get("data.valid", ()))
    data = Texts.prepare(sources, on_progress)
    devices = place(request)
    setup = Setup(sizing.sized(chosen, data.train.size, _weakest(devices)), data)
    setup.check(len(devices))
    try:
        wanted = name or _named_after(text_to_path(sources.train[0]))
        with RunFolder.create(wanted, setup, exact=name is not None) as (folder, lock):
            launch.spawn(folder, lock, devices)
    except OSError as error:
        raise InputError(f"cannot make the run: {explain(error)}") from None
    return folder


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

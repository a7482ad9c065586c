"""From a user's settings to a setup: which task it is, its data prepared, its defaults sized."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gputui.engine.client.inheriting import inherit
from gputui.engine.config import document, keys, sizing
from gputui.engine.data import code
from gputui.engine.data.bitext import Bitext
from gputui.engine.data.cache import OnProgress
from gputui.engine.data.frames import FrameSet
from gputui.engine.data.pointset import PointSet
from gputui.engine.data.texts import Texts
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.jobs import Data, Setup

Paths = str | Path | Sequence[str | Path]

_TOLD_BY: dict[keys.Task, tuple[str, ...]] = {
    "lm": ("data.train",),
    "translation": ("data.bitext", "data.source", "data.target"),
    "frames": ("data.frames",),
}


@dataclass(frozen=True)
class Wish:
    task: keys.Task
    chosen: keys.Values
    ignored: list[str]
    """Keys of another kind of training: one file of settings may serve several."""

    @property
    def notices(self) -> list[str]:
        names = ", ".join(self.ignored)
        return [f"a {keys.TASK_NAMES[self.task]} run ignores {names}"] if names else []


async def wish(
    given: Mapping[str, Any],
    config: str | Path | None,
    settings: Mapping[str, Any] | None,
    *,
    clustering: bool | None,
) -> Wish:
    """`given` overrides `settings`, and those the file. `clustering` may be left to the keys."""
    chosen = keys.merge(
        {} if config is None else await asyncio.to_thread(document.read, Path(config)),
        keys.check(settings or {}),
        keys.check({key: value for key, value in given.items() if value not in (None, (), [])}),
    )
    if clustering or (clustering is None and "kmeans.k" in chosen):
        keys.refuse_others(chosen, "kmeans")
        if "kmeans.k" not in chosen:
            raise InputError("say how many clusters to find, with -k")
        return Wish("kmeans", chosen, [])

    tasks = [task for task, told in _TOLD_BY.items() if any(map(chosen.get, told))] or ["lm"]
    if len(tasks) > 1:
        raise InputError("give one kind of data: a corpus, or pairs to translate, or frames")
    ignored = [
        key
        for key in keys.unused(chosen, tasks[0])
        if any(map(keys.find(key).concerns, _TOLD_BY))
        and not (
            key.startswith(("data.", "points.")) and isinstance(chosen[key], tuple) and chosen[key]
        )
    ]
    chosen = {key: value for key, value in chosen.items() if key not in ignored}
    keys.refuse_others(chosen, tasks[0])
    return Wish(tasks[0], chosen, ignored)


def setup_for(wanted: Wish, towers: Sequence[Device], on_progress: OnProgress) -> Setup:
    """Raises InputError unless the result can run on these towers."""
    if wanted.task == "kmeans":
        config = keys.build(wanted.chosen)
        setup = Setup(config, PointSet.prepare(config, on_progress))
        setup.check(towers)
        return setup

    inherited = inherit(wanted.chosen, wanted.task)
    chosen, card = inherited.values | wanted.chosen, _weakest(towers)

    def part(*starts: str) -> Any:
        return keys.build({key: value for key, value in chosen.items() if key.startswith(starts)})

    parent = inherited.setup
    # This is quick to refuse, so it comes first.
    recorded = code.record(part("model.name", "train.hooks"), parent.code if parent else None)
    data: Data
    if wanted.task == "translation":
        data = Bitext.prepare(chosen, on_progress, like=parent.data_as(Bitext) if parent else None)
        config = sizing.sized_translation(chosen, data, card)
    elif wanted.task == "frames":
        data = FrameSet.prepare(chosen, on_progress)
        config = sizing.sized_frames(chosen, data, card)
        if parent and not config.model.init_partial:
            for what in ("classes", "columns"):
                if getattr(parent.data, what) != getattr(data, what):
                    raise InputError(
                        f"{config.model.init_from} has other {what} than this data, or in another "
                        "order: model.init_partial=true takes whatever weights fit all the same"
                    )
    else:
        data = Texts.prepare(part("data.").data, on_progress)
        config = sizing.sized(chosen, data.train.size, card)
    setup = Setup(config, data, recorded, inherited.weights)
    setup.check(towers)
    return setup


def _weakest(devices: Sequence[Device]) -> sizing.Card | None:
    if devices[0].kind == "cpu":
        return None
    return sizing.Card(
        memory=min((device.memory for device in devices if device.memory), default=None),
        capability=min(device.capability or (0, 0) for device in devices),
    )

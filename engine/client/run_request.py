"""From a user's settings to a setup: which task it is, its data prepared, its defaults sized."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gputui.engine.config import document, keys
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.io import user_code
from gputui.engine.io.cache import OnProgress
from gputui.engine.jobs import Data, RunSpec
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.frames.sizing import sized_frames
from gputui.engine.tasks.kmeans.data import PointSet
from gputui.engine.tasks.lm.data import Texts
from gputui.engine.tasks.lm.sizing import sized
from gputui.engine.tasks.translation.data import Bitext
from gputui.engine.tasks.translation.sizing import sized_translation
from gputui.engine.training.init_from import inherit
from gputui.engine.training.sizing import Card

Paths = str | Path | Sequence[str | Path]

_TOLD_BY: dict[keys.Task, tuple[str, ...]] = {
    "lm": ("data.train",),
    "translation": ("data.bitext", "data.source", "data.target"),
    "frames": ("data.frames",),
}


@dataclass(frozen=True)
class RunRequest:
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
) -> RunRequest:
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
        return RunRequest("kmeans", chosen, [])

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
    return RunRequest(tasks[0], chosen, ignored)


def spec_for(wanted: RunRequest, towers: Sequence[Device], on_progress: OnProgress) -> RunSpec:
    """Raises InputError unless the result can run on these towers."""
    if wanted.task == "kmeans":
        config = keys.build(wanted.chosen)
        spec = RunSpec(config, PointSet.prepare(config, on_progress))
        spec.check(towers)
        return spec

    inherited = inherit(wanted.chosen, wanted.task)
    chosen, card = inherited.values | wanted.chosen, _weakest(towers)

    def part(*starts: str) -> Any:
        return keys.build({key: value for key, value in chosen.items() if key.startswith(starts)})

    parent = inherited.spec
    # This is quick to refuse, so it comes first.
    recorded = user_code.record(part("model.name", "train.hooks"), parent.code if parent else None)
    data: Data
    if wanted.task == "translation":
        data = Bitext.prepare(chosen, on_progress, like=parent.data_as(Bitext) if parent else None)
        config = sized_translation(chosen, data, card)
    elif wanted.task == "frames":
        data = FrameSet.prepare(chosen, on_progress)
        config = sized_frames(chosen, data, card)
        if parent and not config.model.init_partial:
            for what in ("classes", "columns"):
                if getattr(parent.data, what) != getattr(data, what):
                    raise InputError(
                        f"{config.model.init_from} has other {what} than this data, or in another "
                        "order: model.init_partial=true takes whatever weights fit all the same"
                    )
    else:
        data = Texts.prepare(part("data.").data, on_progress)
        config = sized(chosen, data.train.size, card)
    spec = RunSpec(config, data, recorded, inherited.weights)
    spec.check(towers)
    return spec


def _weakest(devices: Sequence[Device]) -> Card | None:
    if devices[0].kind == "cpu":
        return None
    return Card(
        memory=min((device.memory for device in devices if device.memory), default=None),
        capability=min(device.capability or (0, 0) for device in devices),
    )

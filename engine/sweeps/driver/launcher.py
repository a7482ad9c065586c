"""Makes and restarts trials' runs, as fast as there are devices for them."""

import asyncio
import dataclasses
import itertools
import os
from collections.abc import Sequence

import msgspec

from gputui.engine.client.code_check import prepare_new_run
from gputui.engine.client.new_sweeps import trial_request
from gputui.engine.client.placement import preview_devices
from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder, TrialOf
from gputui.engine.runs.names import MAX_NAME, runs
from gputui.engine.sweeps.folder import SweepFolder
from gputui.engine.sweeps.records import SweepPlan, Trial

_CORES_A_TRIAL = 4


class DataChanged(GputuiError):
    """The user's files are not what the earlier trials read."""


class Launcher:
    """Gives trials to the ordinary queue, in which a sweep never has more than one."""

    def __init__(self, folder: SweepFolder, plan: SweepPlan) -> None:
        self._folder = folder
        self._plan = plan
        self._template = folder.template()
        self._requirement = choice.resolve(plan.devices)

    def next_request(self, live: Sequence[Trial]) -> Request | None:
        """Return how one more trial is to ask for its devices, or None if it must wait."""
        on_cpu = self._requirement.candidates[0].kind == "cpu"
        for_cores = max(len(os.sched_getaffinity(0)) // _CORES_A_TRIAL, 1)
        limit = self._plan.config.parallel or (for_cores if on_cpu else None)
        if any(trial.state == "queued" for trial in live) or (limit and len(live) >= limit):
            return None
        if not (on_cpu and live):
            return self._plan.devices
        # The CPU is one device, which trials share. They let it go if another run waits for it.
        if claims.is_awaited(self._requirement):
            return None
        return dataclasses.replace(self._plan.devices, queue=False)

    def free_name(self, number: int) -> str:
        """Name a trial after its sweep and its number."""
        stem = self._folder.name.encode()[: MAX_NAME - 10].decode(errors="ignore")
        suffixes = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
        names = (f"{stem}-{number:02d}{suffix}" for suffix in suffixes)
        return next(name for name in names if not os.path.lexists(runs() / name))

    async def create(self, trial: Trial, identity: TrialOf, request: Request) -> None:
        """Prepare a trial's run at its full length, and start it. Raises InputError if refused."""
        towers = await asyncio.to_thread(preview_devices, self._plan.devices)
        requested = trial_request(self._plan, trial.settings, trial.name)
        spec, notices = await prepare_new_run(requested, towers, None)
        await self._check_data(spec, towers)
        data = spec.task.data_for_trial(spec.data, self._template.data)
        spec = msgspec.structs.replace(spec, data=data)
        space = self._plan.space
        words = ", ".join(f"{key}={space[key].word(v)}" for key, v in trial.settings.items())
        notices.insert(0, f"trial {trial.number} of the sweep {self._folder.name}: {words}")
        devices, claim = claims.reserve(request)
        with claim:
            creation = RunFolder.create(
                trial.name, spec, exact=True, notices=notices, trial=identity
            )
            with creation as (folder, lock):
                launch.spawn(
                    folder, lock, devices, claim, rungs=self._rungs(trial), request=request
                )

    def restart(self, trial: Trial, folder: RunFolder, request: Request) -> None:
        """Start a worker from the run's last checkpoint, unless its last one is still leaving."""
        if (lock := folder.take_lock()) is None:
            return
        with lock:
            if folder.status().state != trial.state:  # the user has been quicker
                return
            devices, claim = claims.reserve(request, folder.devices())
            with claim:
                launch.spawn(
                    folder, lock, devices, claim, rungs=self._rungs(trial), request=request
                )
        if trial.state == "crashed":
            step = saved.step if (saved := folder.checkpoints.latest()) else 0
            trial.restarts = trial.restarts + 1 if step == trial.restart_step else 1
            trial.restart_step = step
        trial.state, trial.retry, trial.has_checkpoints = "starting", False, True

    def _rungs(self, trial: Trial) -> launch.Rungs | None:
        """A run whose end is not known beforehand is stopped on the move instead."""
        if trial.in_full or not self._template.task.traits.known_end:
            return None
        return launch.Rungs(self._plan.rungs[trial.passed :], str(self._folder.lock_file))

    async def _check_data(self, spec: RunSpec, towers: Sequence[Device]) -> None:
        """Raise DataChanged if the files differ, and not just the way this trial prepares them."""
        first = self._template
        if first.task.traits.own_checkpoints or _digests(spec) == _digests(first):
            return
        requested = trial_request(self._plan, self._plan.template_settings, "trial")
        again, _ = await prepare_new_run(requested, towers, None)
        if _digests(again) != _digests(first):
            raise DataChanged(
                "the data has changed since the sweep began, so new trials could not be compared "
                "with the others: put it back and resume, or start another sweep"
            )


def _digests(spec: RunSpec) -> list[str]:
    return [part.digest for part in spec.data.stored]

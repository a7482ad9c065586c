"""Runs the doctor's checks of the file system, the driver and the devices, in that order."""

import asyncio
import contextlib
import os
import shlex
import stat
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gputui.engine import files
from gputui.engine.devices import choice, claims, installation, logind, queue_folder
from gputui.engine.devices.device import Device, cpus
from gputui.engine.devices.environment import (
    CACHE_DIRECTORY_FLAG,
    TF_XLA_FLAGS,
    cache_directory_flag,
)
from gputui.engine.devices.watchdog import CallTimeout, call_with_timeout
from gputui.engine.doctor import driver, filesystem, probe_runner
from gputui.engine.doctor.checks import NCCL_WORKAROUNDS, Check, Probe, labels

TIMEOUT = 180.0
"""Seconds allowed for each stage. It is long since the driver may compile TensorFlow's kernels."""


async def examine(gpus: Sequence[str | int] = (), timeout: float = TIMEOUT) -> AsyncIterator[Check]:
    """Yields each result when it is known. Probes the idle cards, or `gpus` even if busy."""
    try:
        home_checks = await asyncio.to_thread(call_with_timeout, timeout, filesystem.examine)
    except CallTimeout as error:
        home_checks = [
            Check("home", "failed", f"{files.home()}: {error}", filesystem.MOVE_HOME_FIX)
        ]
    try:
        driver_checks, cards = await asyncio.to_thread(call_with_timeout, timeout, driver.examine)
    except CallTimeout as error:
        driver_checks, cards = [Check("driver", "failed", f"NVML: {error}", driver.DRIVER_FIX)], []
    if gpus and (cards or not _failed(driver_checks)):
        cards = list(dict.fromkeys(choice.find_card(str(name), cards) for name in gpus))
    for check in [*home_checks, _examine_logout(), *driver_checks]:
        yield check
    if cards:
        yield await asyncio.to_thread(_examine_queue)
    # The probes still try these cards, so that a real result can be set against what is known.
    for check in await asyncio.to_thread(driver.examine_compatibility, cards):
        yield check

    # The claim stops queued runs from starting on the cards meanwhile.
    with claims.DeviceClaim() as claim:
        home_usable = not any(c.state == "failed" and c.name != "disk" for c in home_checks)
        to_probe = cards if gpus else await asyncio.to_thread(_idle_cards, cards, home_usable)
        if busy := [card for card in cards if card not in to_probe]:
            fix = f"to try them all the same, add --gpus {','.join(c.number for c in busy)}"
            yield Check("cards", "skipped", "in use, and left alone", fix, labels(busy))
        if home_usable:
            with contextlib.suppress(OSError):
                claim.add(to_probe)
        async for check in _on_cards(to_probe, timeout) if to_probe else _on_cpu(timeout):
            yield check


def _examine_logout() -> Check:
    if logind.kills_on_logout():
        return Check("logout", "warning", logind.PROBLEM, logind.FIX)
    return Check("logout", "ok", "systemd-logind is not set to end runs started from here")


def _examine_queue() -> Check:
    folder = queue_folder.shared()
    make = f"sudo install -d -m 1777 -o root {shlex.quote(str(folder))}"
    if problem := queue_folder.problem():
        text = f"{problem}, so your runs queue only among themselves"
        if os.environ.get(queue_folder.VARIABLE):
            return Check("queue", "warning", text, f"correct or unset {queue_folder.VARIABLE}")
        fix = f"link {queue_folder.SETTING} to a folder of mode 1777 that all users can reach"
        return Check("queue", "warning", text, f"have an administrator {fix}")
    mode = folder.stat().st_mode if folder.exists() else 0o1777
    if not mode & (stat.S_IWGRP | stat.S_IWOTH):
        return Check("queue", "warning", f"other users cannot join the queue in {folder}", make)
    if not mode & stat.S_ISVTX:
        return Check("queue", "warning", f"users can delete each other's entries in {folder}", make)
    return Check("queue", "ok", f"the host's queue is in {folder}")


def _idle_cards(cards: list[Device], home_usable: bool) -> list[Device]:
    """Returns the idle cards. Other runs' claims count only if the home folder is usable."""
    taken: set[str] = set()
    if cards and home_usable:
        with contextlib.suppress(OSError):
            taken = claims.unavailable()
    return [card for card in cards if choice.is_idle(card, taken)]


async def _on_cpu(timeout: float) -> AsyncIterator[Check]:
    for probe in (Probe("tensorflow", cpus(2)), Probe("k-means", cpus(1))):
        for check in await probe_runner.run(probe, timeout):
            yield check


async def _on_cards(cards: list[Device], timeout: float) -> AsyncIterator[Check]:
    """Probes each card in its own process, so that a bad card cannot hide the others' results."""
    kinds: list[Literal["tensorflow", "k-means"]] = ["k-means"]
    if installation.read().tensorflow_has_cuda:
        kinds.insert(0, "tensorflow")
        for check in await probe_runner.run(Probe("libraries", cards), timeout):
            yield replace(check, devices=())
    else:
        yield Check("tensorflow", "skipped", "it is built without CUDA")
    working = []
    for kind in kinds:
        results = await asyncio.gather(
            *(probe_runner.run(Probe(kind, [c]), timeout) for c in cards)
        )
        for card, checks in zip(cards, results, strict=True):
            if kind == "tensorflow" and not _failed(checks) and not card.uuid.startswith("MIG-"):
                working.append(card)
            for check in checks:
                yield check
    if working:
        yield await _program_cache(working[0], timeout)
    if len(working) > 1:
        yield await _all_reduce(working, timeout)
    else:
        yield Check("all-reduce", "skipped", "it needs two whole cards that TensorFlow can use")


async def _program_cache(device: Device, timeout: float) -> Check:
    """Has one process store a compiled program, as a run does, and a second one load it."""
    probe, stored = Probe("tensorflow", [device]), []
    with tempfile.TemporaryDirectory() as folder:
        flags = {TF_XLA_FLAGS: cache_directory_flag(Path(folder))}
        for _ in range(2):
            *_, check = await probe_runner.run(probe, timeout, flags)
            if check.state != "ok":
                fix = f"export {TF_XLA_FLAGS}={CACHE_DIRECTORY_FLAG}= to keep no compiled programs"
                return replace(check, name="cache", fix=fix)
            stored.append(sorted(os.listdir(folder)))
    if stored[0] and stored[0] == stored[1]:
        return replace(check, name="cache", text="a compiled program was stored, and ran again")
    return replace(check, name="cache", state="skipped", text="TensorFlow reused no program")


async def _all_reduce(cards: list[Device], timeout: float) -> Check:
    """Checks a sum over the cards. If it fails, tries each workaround to find one that works."""
    probe = Probe("tensorflow", cards)
    *_, check = await probe_runner.run(probe, timeout)
    if check.state == "ok" or check.name != "all-reduce":
        return check
    for name in NCCL_WORKAROUNDS:
        if not _failed(await probe_runner.run(probe, timeout, {name: "1"})):
            return replace(check, fix=f"export {name}=1: with that, the sum came out right")
    return replace(check, fix=f"neither {' nor '.join(NCCL_WORKAROUNDS)} helps: {check.fix}")


def _failed(checks: list[Check]) -> bool:
    return any(check.state == "failed" for check in checks)

"""`gputui doctor`: whether this machine can do what a run will ask of it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from gputui.engine import files
from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device, cpus
from gputui.engine.devices.watchdog import Hung, within
from gputui.engine.doctor import driver, filesystem, probe_runner
from gputui.engine.doctor.checks import WAYS_ROUND, Check, Probe, labels

TIMEOUT = 180.0
"""For each stage. A driver that has TensorFlow's kernels to compile takes its time."""


async def examine(gpus: Sequence[str | int] = (), timeout: float = TIMEOUT) -> AsyncIterator[Check]:
    """Each finding as it is made. It tries the idle cards, or the named `gpus`, busy or not."""
    try:
        at_home = await asyncio.to_thread(within, timeout, filesystem.examine)
    except Hung as error:
        at_home = [Check("home", "failed", f"{files.home()}: {error}", filesystem.MOVE)]
    try:
        of_driver, cards = await asyncio.to_thread(within, timeout, driver.examine)
    except Hung as error:
        of_driver, cards = [Check("driver", "failed", f"NVML: {error}", driver.MEND)], []
    if gpus and (cards or not _failed(of_driver)):  # one by one, since MIG slices may be named
        named = (choice.want(Request(gpus=[name])).among[0] for name in gpus)
        cards = list(dict.fromkeys(named))
    for check in at_home + of_driver:
        yield check

    with claims.Claim() as claim:  # so that the user's own queue starts nothing on them meanwhile
        usable = not any(c.state == "failed" and c.name != "disk" for c in at_home)
        tried = cards if gpus else await asyncio.to_thread(_idle, cards, usable)
        if busy := [card for card in cards if card not in tried]:
            fix = f"to try them all the same, add --gpus {','.join(str(c.index) for c in busy)}"
            yield Check("cards", "skipped", "in use, and left alone", fix, labels(busy))
        if usable:
            with contextlib.suppress(OSError):
                claim.add(tried)
        async for check in _on_cards(tried, timeout) if tried else _on_cpu(timeout):
            yield check


def _idle(cards: list[Device], claimed: bool) -> list[Device]:
    """`claimed` is false where the home is in no state to hold the user's own runs' claims."""
    taken: set[str] = set()
    if cards and claimed:
        with contextlib.suppress(OSError):
            taken = claims.unavailable()
    return [card for card in cards if choice.idle(card, taken)]


async def _on_cpu(timeout: float) -> AsyncIterator[Check]:
    for probe in (Probe("tensorflow", cpus(2)), Probe("k-means", cpus(1))):
        for check in await probe_runner.run(probe, timeout):
            yield check


async def _on_cards(cards: list[Device], timeout: float) -> AsyncIterator[Check]:
    """A process for each card, so that a bad one hides nothing of the others."""
    for check in await probe_runner.run(Probe("libraries", cards), timeout):
        yield replace(check, devices=())
    sound = []
    for kind in ("tensorflow", "k-means"):
        each = await asyncio.gather(*(probe_runner.run(Probe(kind, [c]), timeout) for c in cards))
        for card, checks in zip(cards, each, strict=True):
            if kind == "tensorflow" and not _failed(checks) and not card.uuid.startswith("MIG-"):
                sound.append(card)
            for check in checks:
                yield check
    if len(sound) > 1:
        yield await _all_reduce(sound, timeout)
    else:
        yield Check("all-reduce", "skipped", "it needs two whole cards that TensorFlow can use")


async def _all_reduce(cards: list[Device], timeout: float) -> Check:
    """After a failure, each known way round is tried, so that the fix is one that works."""
    probe = Probe("tensorflow", cards)
    *_, check = await probe_runner.run(probe, timeout)
    if check.state == "ok" or check.name != "all-reduce":
        return check
    for name in WAYS_ROUND:
        if not _failed(await probe_runner.run(probe, timeout, {name: "1"})):
            return replace(check, fix=f"export {name}=1: with that, the sum came out right")
    return replace(check, fix=f"neither {' nor '.join(WAYS_ROUND)} helps: {check.fix}")


def _failed(checks: list[Check]) -> bool:
    return any(check.state == "failed" for check in checks)

"""Says what a run may have of a card when it declares its memory with `--memory`."""

from collections.abc import Sequence

from msgspec.structs import replace

from gputui.engine.devices.compatibility import GpuLibrary
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.text import format_bytes

CONTEXT_BYTES = 2**30
"""What is left for CUDA's context, kernels and libraries, which no allocator's limit counts."""
VARIABLE = "GPUTUI_MEMORY"
"""Tells a script how many bytes it has declared on each card."""

_LEAST_SCRIPT_BYTES = 2**29
"""About the size of a bare CUDA context."""


def declare(
    cards: Sequence[Device], count: int, memory: int | None, library: GpuLibrary | None
) -> list[Device]:
    """Returns the cards that have room for `memory`, each with that as its share.

    Raises InputError if fewer than `count` have, or if nothing could run in so little.
    """
    if not memory:
        return list(cards)
    flag = f"--memory {format_bytes(memory)}"
    least = 2 * CONTEXT_BYTES if library else _LEAST_SCRIPT_BYTES
    if memory < least:
        raise InputError(
            f"{flag} is too small, because it must also hold CUDA's context: "
            f"give at least {format_bytes(least)}"
        )
    roomy = [replace(card, share=memory) for card in cards if (card.memory or memory) >= memory]
    if not roomy:
        largest = max(cards, key=lambda card: card.memory or 0)
        raise InputError(
            f"{flag} is more than a card has: the largest that the run could use is "
            f"{largest.label}, with {format_bytes(largest.memory or 0)}. The size is for each "
            "card, and without --memory a run gets whole cards"
        )
    if len(roomy) < count:
        labels = ", ".join(card.label for card in roomy)
        raise InputError(f"{count} towers need {count} GPUs, and {flag} fits only on {labels}")
    return roomy


def allocator_limit(share: int) -> int:
    """Returns the bytes that a framework may allocate, if its process is to stay within `share`."""
    return share - CONTEXT_BYTES


def notices(memory: int | None, devices: Sequence[Device]) -> list[str]:
    """Says that a declared `memory` does nothing, if these devices are not cards."""
    if memory and devices[0].kind == "cpu":
        return ["--memory has no effect, because it is a share of a GPU and this run uses none"]
    return []

"""Checks the NVIDIA driver through NVML, without creating a CUDA context."""

import contextlib
import os
from pathlib import Path

from gputui.engine.devices import choice, nvml
from gputui.engine.devices.device import Device
from gputui.engine.doctor.checks import Check
from gputui.engine.errors import GputuiError

DRIVER_FIX = (
    "see whether nvidia-smi works. After an update of the driver, or once a card is lost, "
    "the machine needs a reboot. Meanwhile --cpu works"
)
_CUDA = 12
_PTX_DRIVER = 555
"""The first driver for CUDA 12.5. For capability 9.0 and up, TensorFlow has only 12.5's PTX."""
_PCI = Path("/sys/bus/pci/devices")


def examine() -> tuple[list[Check], list[Device]]:
    """Returns the results, and the cards that a run could be given."""
    try:
        usages, cards = nvml.usage(), choice.visible()
    except GputuiError as error:
        return [Check("driver", "failed", str(error), DRIVER_FIX)], []
    if not usages:
        return [_without_cards()], []

    version, cuda = nvml.versions()
    about = f"version {version or 'n/a'}, for CUDA {'.'.join(map(str, cuda)) if cuda else 'n/a'}"
    if cuda and cuda[0] < _CUDA:
        fix = f"install driver {_PTX_DRIVER} or later: gputui's libraries need CUDA {_CUDA}"
        return [Check("driver", "failed", about, fix)], []
    names = ", ".join(f"{card.label} ({card.name})" for card in cards) or "no card is visible"
    checks = [Check("driver", "ok", f"{about}: {names}")]
    checks += [
        Check("driver", "failed", c.error, DRIVER_FIX, (c.label,)) for c in usages if c.error
    ]

    newest = tuple(card.label for card in cards if (card.capability or (0, 0)) >= (9, 0))
    major = (version or "").partition(".")[0]
    if newest and major.isdecimal() and int(major) < _PTX_DRIVER:
        text = "the driver must compile TensorFlow's kernels for this card, and may be too old to"
        fix = f"if TensorFlow fails on it, install driver {_PTX_DRIVER} or later"
        checks.append(Check("driver", "warning", text, fix, newest))
    setting = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if setting not in ("", "-1") and (hidden := setting.split(",")[len(cards) :]):
        text = f"CUDA_VISIBLE_DEVICES is read only up to {hidden[0]!r}, which names no further card"
        fix = "list each card once, by nvidia-smi's number or by its UUID"
        checks.append(Check("driver", "warning", text, fix))
    return checks, cards


def _without_cards() -> Check:
    """Searches the PCI bus for an NVIDIA card that lacks a driver."""
    for slot in _PCI.glob("*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((slot / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith("0x10de") and kind.startswith("0x03"):
                text = "this machine has an NVIDIA card, but no driver shows it: runs use the CPU"
                fix = "install NVIDIA's driver; or give this container or job a GPU (--gpus all)"
                return Check("driver", "warning", text, fix)
    return Check("driver", "skipped", "there is no NVIDIA GPU here, so runs use the CPU")

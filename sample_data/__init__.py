"""Small files to try gputui with. They are installed with it."""

from pathlib import Path


def path(name: str) -> Path:
    return Path(__file__).with_name(name)

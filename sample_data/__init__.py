"""Small files to try gputui with. They are installed with it."""

from pathlib import Path


def path(name: str) -> Path:
    """Returns where the sample file of this name is installed."""
    return Path(__file__).with_name(name)

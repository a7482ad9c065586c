"""Works out how much disk space deleting some folders would free."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gputui.engine.io import cache

_BLOCK_BYTES = 512


def freed_and_shared(folders: Iterable[Path]) -> tuple[int, int]:
    """Return the bytes that would be freed, and those that would stay since others link to them.

    The cache's own link to prepared data does not keep it, as that goes with the last run.
    """
    stats: dict[tuple[int, int], os.stat_result] = {}
    links: Counter[tuple[int, int]] = Counter()
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(OSError):
                    stat = os.lstat(f"{parent}/{name}")
                    stats[stat.st_dev, stat.st_ino] = stat
                    links[stat.st_dev, stat.st_ino] += 1
    for path in cache.folder().glob("*.bytes"):
        with contextlib.suppress(OSError):
            stat = path.lstat()
            links[stat.st_dev, stat.st_ino] += 1
    total = sum(stat.st_blocks for stat in stats.values())
    shared = sum(stat.st_blocks for file, stat in stats.items() if links[file] < stat.st_nlink)
    return (total - shared) * _BLOCK_BYTES, shared * _BLOCK_BYTES

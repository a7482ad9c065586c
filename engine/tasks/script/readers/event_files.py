"""Finds the TensorBoard event files that a script is writing, and no others.

Several runs may share a folder, so a file must be tied to one of this run's processes. An agent
names each file that its process makes. For other writers the proof is an open descriptor, or the
pid in the file's name: without TensorFlow, TensorBoard's own writer closes its file after each
event.
"""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import psutil

from gputui.engine.tasks.script.agent.channel import EVENT_FILES

_MARK = "tfevents"
_WRITER_PID = re.compile(r"tfevents\.\d+\..+?\.(\d+)\.\d+(?:\.v2|[^.\d].*)?$")
_SEARCH_SECONDS = 2.0
_ENTRIES_PER_SEARCH, _ENTRIES_AT_THE_END = 500, 20_000
_ENTRIES_PER_FOLDER = 500
"""A folder with more than this holds data, and is not listed to its end."""
_MAX_DEPTH = 6
_MAX_REMEMBERED = 100_000
_SKIPPED = ("node_modules", "site-packages", "__pycache__")


class EventFileFinder:
    """Searches a little at a time, since a script's folder may hold millions of files."""

    def __init__(self, *, folder: Path, agent_folder: Path, reaper_pid: int) -> None:
        self.started_at = time.time() - 1
        """A time just before the script started."""
        self._folder = os.path.realpath(folder)
        self._runs_folder = os.path.realpath(agent_folder.parent.parent)
        self._reaper_pid = reaper_pid
        # Held open, because the agents' folder is deleted as the script ends.
        self._announced = os.open(agent_folder / EVENT_FILES, os.O_RDONLY | os.O_CREAT, 0o600)
        self._unread = b""
        self._pids: set[int] = set()
        self._judged: set[str] = set()
        self._entries: Iterator[os.DirEntry[str]] = iter(())
        self._searched_at = time.monotonic() - _SEARCH_SECONDS / 2

    def find_new(self, *, last: bool) -> list[str]:
        """Return the files that have not been returned yet. The `last` search is a whole one."""
        *paths, self._unread = (self._unread + os.read(self._announced, 2**16)).split(b"\0")
        found = [os.path.realpath(os.fsdecode(path)) for path in paths]
        if last or time.monotonic() - self._searched_at >= _SEARCH_SECONDS:
            self._searched_at = time.monotonic()
            found += self._open_files()
            found += self._search_folder(last, known=set(found))
        new = [path for path in dict.fromkeys(found) if path not in self._judged]
        self._judged.update(new)
        return new

    def _open_files(self) -> list[str]:
        processes, paths = [], []
        with contextlib.suppress(psutil.Error):
            processes = psutil.Process(self._reaper_pid).children(recursive=True)
        if len(self._pids) > _MAX_REMEMBERED:
            self._pids.clear()
        for process in processes:
            self._pids.add(process.pid)
            paths += _files_being_written(process)
        return paths

    def _search_folder(self, last: bool, known: set[str]) -> list[str]:
        entries = [] if last else list(islice(self._entries, _ENTRIES_PER_SEARCH))
        if not entries:
            self._entries = self._walk()
            entries = list(
                islice(self._entries, _ENTRIES_AT_THE_END if last else _ENTRIES_PER_SEARCH)
            )
        paths = (entry.path for entry in entries if _MARK in entry.name)
        return [p for p in paths if p not in self._judged and p not in known and self._is_ours(p)]

    def _walk(self) -> Iterator[os.DirEntry[str]]:
        folders = deque([(self._folder, 0)])
        while folders:
            folder, depth = folders.popleft()
            entries = []
            with contextlib.suppress(OSError), os.scandir(folder) as listing:
                entries = list(islice(listing, _ENTRIES_PER_FOLDER))
            for entry in entries:
                yield entry
                skipped = entry.name.startswith(".") or entry.name in _SKIPPED
                if skipped or entry.path == self._runs_folder or depth == _MAX_DEPTH:
                    continue
                if entry.is_dir(follow_symlinks=False) and len(folders) < _ENTRIES_AT_THE_END:
                    folders.append((entry.path, depth + 1))

    def _is_ours(self, path: str) -> bool:
        try:
            if os.stat(path).st_mtime < self.started_at:
                return False
        except OSError:
            return False
        if match := _WRITER_PID.search(os.path.basename(path)):
            return int(match[1]) in self._pids
        # The name has no pid, so the file is this run's unless another process is writing it.
        others = (process for process in psutil.process_iter() if process.pid not in self._pids)
        if any(path in _files_being_written(process) for process in others):
            self._judged.add(path)
            return False
        return True


def _files_being_written(process: psutil.Process) -> list[str]:
    try:
        files = process.open_files()
    except (psutil.Error, OSError):
        return []
    return [f.path for f in files if _MARK in os.path.basename(f.path) and f.mode != "r"]

"""Records which code a script run was made from, and notices when that code has changed."""

import contextlib
import hashlib
import os
import subprocess
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from gputui.engine.text import format_bytes, printable

MAX_DIFF_BYTES = 16 * 2**20
_MAX_FILES, _MAX_FILE_BYTES = 2000, 2**20
_GIT_SECONDS = 20.0
_SOURCE_PATTERNS = ("*.py", "*.sh", "*.R", "*.jl", "*.lua")
_NAMED_FILES = 5


class CodeVersion(msgspec.Struct, frozen=True):
    """Identifies the state of a script's code."""

    commit: str = ""
    """It is empty outside a git repository, and before the first commit."""
    changed: dict[str, str] = {}
    """A checksum for each tracked file that differs from the commit."""
    untracked: dict[str, str] = {}
    """A checksum for each source file that git does not track, and for each file in the command."""

    def differences(self, now: "CodeVersion") -> list[str]:
        """Name what has changed since this version. A new untracked file is no change."""
        names = (
            [f"commit {self.commit[:8]} is now {now.commit[:8]}"]
            if self.commit != now.commit
            else []
        )
        files = {name for name, _ in self.changed.items() ^ now.changed.items()}
        files |= {name for name, old in self.untracked.items() if now.untracked.get(name) != old}
        names += sorted(files)[:_NAMED_FILES]
        more = len(files) - _NAMED_FILES
        return [*names, f"and {more:,} more files"] if more > 0 else names


class CodeSnapshot(NamedTuple):
    """The state of a script's code, with the uncommitted changes as a patch."""

    version: CodeVersion
    diff: bytes
    notices: list[str]


def read_code(folder: Path, command: Sequence[str]) -> CodeSnapshot:
    """Ask git about the folder, and take checksums of the source files that git does not know."""
    words = (word.rpartition("=")[2] for word in command)
    named = [folder / word for word in words if word and os.path.isfile(folder / word)]
    try:
        return _read_repository(folder, named)
    except (subprocess.CalledProcessError, FileNotFoundError):  # no repository, or no git
        notices = []
    except subprocess.TimeoutExpired:
        notices = [f"git gave no answer in {_GIT_SECONDS:g} s, so no commit or diff is recorded"]
    sources = (path for pattern in _SOURCE_PATTERNS for path in sorted(folder.glob(pattern)))
    return CodeSnapshot(CodeVersion(untracked=_checksums([*named, *sources], folder)), b"", notices)


def _read_repository(folder: Path, named: list[Path]) -> CodeSnapshot:
    top, commit = os.fsdecode(_git(folder, "rev-parse", "--show-toplevel", "HEAD")).rsplit("\n", 2)[
        :2
    ]
    root, notices = Path(top), []
    changed = _paths(root, _git(root, "diff", "HEAD", "--name-only", "-z"))
    sources = _git(
        root, "ls-files", "--others", "--exclude-standard", "-z", "--", *_SOURCE_PATTERNS
    )
    untracked = _paths(root, sources)
    options = ("--no-ext-diff", "--no-textconv", "--no-color", "--src-prefix=a/", "--dst-prefix=b/")
    diff = _git(root, "diff", "HEAD", *options)
    # A script that was never added to git belongs in the patch too.
    for path in {path.resolve() for path in named}.intersection(untracked):
        new_file = ("--no-index", "--", os.devnull, str(path.relative_to(root)))
        diff += _git(root, "diff", *options, *new_file, check=False)
    if len(diff) > MAX_DIFF_BYTES:
        limit = format_bytes(MAX_DIFF_BYTES)
        diff, notices = b"", [f"the uncommitted changes are over {limit}, and are not recorded"]
    version = CodeVersion(commit, _checksums(changed, root), _checksums([*named, *untracked], root))
    return CodeSnapshot(version, diff, notices)


def _git(folder: Path, *words: str, check: bool = True) -> bytes:
    return subprocess.run(
        ["git", "--no-optional-locks", *words],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_GIT_SECONDS,
        check=check,
    ).stdout


def _paths(root: Path, listing: bytes) -> list[Path]:
    return [root / os.fsdecode(name) for name in listing.split(b"\0") if name]


def _checksums(paths: Iterable[Path], root: Path) -> dict[str, str]:
    """Return a checksum by name. A large file is data and not code, so it is left out."""
    checksums = {}
    for path in islice(paths, _MAX_FILES):
        name = printable(str(path.relative_to(root) if path.is_relative_to(root) else path))
        with contextlib.suppress(OSError):
            if not path.is_file():
                checksums[name] = "deleted"
            elif path.stat().st_size <= _MAX_FILE_BYTES:
                checksums[name] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    return checksums

"""Runs a command as another Unix user, who needs no account. Only root can do that.

Python and the source may lie in folders that only root can enter. So the command gets a mount
namespace of its own, in which each such folder is replaced by one that has only what is needed.
Nothing changes for the rest of the machine.
"""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ALICE, BOB, CAROL = USERS = (61001, 61002, 61003)

_CLONE_NEWNS, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000


def command(uid, *words):
    """Returns a command line that runs Python with these arguments as that user."""
    return [sys.executable, "-P", __file__, str(uid), *map(str, words)]


def gputui(uid, folder, *words):
    """Runs a `gputui` command that must succeed as that user, whose home is in a public folder."""
    home = {"GPUTUI_HOME": f"{folder}/{uid}"}
    line = command(uid, "-m", "gputui", *words)
    done = subprocess.run(line, env=os.environ | home, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@functools.cache
def are_available():
    trial = command(ALICE, "-c", "import gputui")
    return os.geteuid() == 0 and subprocess.run(trial, capture_output=True).returncode == 0


@contextlib.contextmanager
def public_folder():
    """Yields a folder in which every user can make files, as in /tmp."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o1777)
        yield Path(name)


def _call(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(source, target, kind, flags, options=None):
    paths = os.fsencode(source), os.fsencode(target)
    _call("mount", *paths, kind, ctypes.c_ulong(flags), options)


def _expose(folders):
    _call("unshare", _CLONE_NEWNS)
    _mount("none", "/", None, _RECURSIVE | _PRIVATE)
    os.umask(0o022)
    for folder, descriptor in [(path, os.open(path, os.O_PATH)) for path in folders]:
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                _mount("tmpfs", parent, b"tmpfs", 0, b"mode=755")
        if not folder.exists():
            folder.mkdir(parents=True)
            _mount(f"/proc/self/fd/{descriptor}", folder, None, _BIND | _RECURSIVE)


def main(uid, *words):
    needed = [sys.prefix, sys.base_prefix, Path(__file__).parents[2], *sys.path]
    _expose(sorted({Path(path).resolve() for path in needed if os.path.isdir(path)}))
    os.chdir("/")
    os.setgroups([])
    os.setgid(int(uid))
    os.setuid(int(uid))
    os.execv(sys.executable, [sys.executable, "-P", *words])


if __name__ == "__main__":
    main(*sys.argv[1:])

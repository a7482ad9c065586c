"""Runs the real `gputui` command as another Unix user, which only root can do."""

import os
import pwd
import site
import subprocess
import sys
from pathlib import Path

import gputui

NAME = "daemon"


class OtherUser:
    """The user `daemon`, with a GPUTUI_HOME inside `folder`, which that user must be able to enter.

    `python` is None if this is not root, or if that user can run no Python that has gputui.
    """

    def __init__(self, folder):
        self._entry = pwd.getpwnam(NAME)
        self.home = Path(folder) / NAME
        self.python = None
        if os.geteuid() == 0:
            self.home.mkdir()
            os.chown(self.home, self._entry.pw_uid, self._entry.pw_gid)
            # Ours may be inside root's home, and the system's can use the same packages.
            system = "/usr/bin/python{}.{}".format(*sys.version_info)
            self.python = next(filter(self._can_use, [sys.executable, system]), None)

    def gputui(self, *words):
        """Runs a command that must succeed, and returns what it printed."""
        done = self._run(self.python, "-m", "gputui", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _can_use(self, python):
        try:
            return self._run(python, "-c", "import gputui, msgspec").returncode == 0
        except OSError:
            return False

    def _run(self, *words):
        ours = [str(Path(gputui.__file__).parents[1]), *site.getsitepackages()]
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *ours]))
        own = {"HOME": str(self.home), "GPUTUI_HOME": str(self.home), "PYTHONPATH": path}
        return subprocess.run(
            list(map(str, words)),
            user=self._entry.pw_uid,
            group=self._entry.pw_gid,
            extra_groups=[],
            cwd=self.home,
            env=os.environ | own,
            capture_output=True,
            text=True,
        )

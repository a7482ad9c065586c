import subprocess
import sys

import pytest

from gputui.tui.cli import root
from support.command import gputui
from support.marks import slow


@pytest.fixture(params=["in process", *slow("installed")])
def refused(request, monkeypatch, capfd):
    """Runs a command that must exit with 2, in the folder `cwd`, and returns its output.

    Starting Python is nearly all of such a test's time, so only `make soak` does that.
    """

    def refused(*words, cwd):
        if request.param == "installed":
            return gputui(*words, expect=2, cwd=cwd)
        monkeypatch.chdir(cwd)
        monkeypatch.setattr(sys, "argv", ["gputui", *map(str, words)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            root.run()
        assert stopped.value.code == 2
        return subprocess.CompletedProcess(words, 2, *capfd.readouterr())

    return refused

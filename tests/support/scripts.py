"""Running users' scripts, with and without gputui."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gputui.engine import client
from gputui.engine.devices.choice import Request

SCRIPTS = Path(__file__).with_name("user_scripts")
"""Scripts as users write them. They know nothing of gputui, unless their names say so."""

_DEFAULT_PYTHON = Path(__file__).parents[2] / ".venv-frameworks" / "bin" / "python"
FRAMEWORKS_PYTHON = os.environ.get("FRAMEWORKS_PYTHON", str(_DEFAULT_PYTHON))
"""A Python that has PyTorch, Lightning and transformers, and nothing of gputui."""

BARE_PYTHON = [sys.executable, "-s"]
"""For scripts that need no framework."""

needs_frameworks = pytest.mark.skipif(
    not os.path.exists(FRAMEWORKS_PYTHON), reason="run `make frameworks` first"
)


def python(script, *arguments, ranks=1):
    """The command that runs one of SCRIPTS with the frameworks, under torchrun if it has ranks."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    launcher = [FRAMEWORKS_PYTHON, *(torchrun if ranks > 1 else ())]
    return [*launcher, str(SCRIPTS / script), *map(str, arguments)]


async def start(command, folder, settings=None, *, devices=None, name=None):
    """Starts a command as a run in `folder`, on the CPU unless `devices` are given."""
    settings = {"script.folder": str(folder)} | (settings or {})
    devices = devices or Request(cpu=True)
    return await client.run_command(command, name=name, devices=devices, settings=settings)


def run_alone(command, folder):
    """Runs a command with no gputui, and returns its output."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def output(run):
    """All that a script run has printed."""
    return (run.folder / "output.log").read_text()

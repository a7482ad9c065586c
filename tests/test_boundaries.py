import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_import_contracts_hold():
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "4 kept, 0 broken" in done.stdout


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("gputui.tui.app", {"tensorflow", "keras", "cupy", "numba"}),
        ("gputui.tui.cli.root", {"tensorflow", "keras", "cupy", "numba", "textual"}),
        ("gputui.engine.client", {"tensorflow", "keras", "cupy", "numba", "textual", "rich"}),
        ("gputui.engine.worker.lifecycle", {"tensorflow", "numba", "textual"}),
        ("gputui.engine.kmeans.estimator", {"tensorflow", "keras", "textual", "cupy", "sklearn"}),
        ("gputui.engine.training.loop", {"tensorflow", "textual"}),
    ],
)
def test_importing_a_part_and_every_task_leaves_the_heavy_libraries_out(module, absent):
    script = f"import sys, {module}, gputui.engine.tasks as t; t.every(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert module in loaded
    assert not (absent | {"matplotlib"}) & set(loaded)

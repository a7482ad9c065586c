"""The command that proves on a card what needs no TensorFlow."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import prove
import pytest
import report
from recording import Recording

ROOT = Path(__file__).parents[2]
NEED_TENSORFLOW = {"test_demo.py", "test_doctor.py", "test_resources.py"}


def recording(**fields):
    empty = {"settings": {}, "variables": [], "programs": {}, "calls": [], "learning_rates": []}
    return Recording(**{"operations": 2e9, "estimated_bytes": 1000} | empty | fields)


def test_with_no_card_it_says_so_and_fails():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, prove.__file__], capture_output=True, env=hidden)
    assert done.returncode == 1 and b"No card is visible, so nothing was proven" in done.stderr


def test_it_runs_every_file_whose_tests_need_a_card_but_no_tensorflow():
    marked = re.compile(r"mark\.gpu")
    # In the kernels' folder, the fixture `card` brings that mark.
    needs_a_card = re.compile(r"mark\.gpu|def test\w*\([^)]*\b(real_|tensor_)?card\b")
    found = {
        path
        for path in (ROOT / "tests").rglob("test_*.py")
        if path.name not in NEED_TENSORFLOW
        and (needs_a_card if path.parent.name == "cuda" else marked).search(path.read_text())
    }
    assert found - {Path(__file__)} == {
        ROOT / folder / f"test_{name}.py"
        for folder, names in prove.TESTS.values()
        for name in names
    }


@pytest.mark.parametrize(("last", "passes"), [(2.005, True), (2.02, False), (math.nan, False)])
def test_a_replay_fails_if_any_loss_strays_from_tensorflows(last, passes):
    expected = {"losses": [3.0, 2.5], "validations": [2.0]}
    verdict = report.follows(
        "", recording(expected=expected), expected | {"validations": [last]}, 0.01
    )
    assert verdict.passed is passes


@pytest.mark.parametrize(("factor", "passes"), [(0.7, (True, False)), (1.1, (False, True))])
def test_a_card_is_held_to_pytorchs_time_and_to_our_estimate_of_memory(factor, passes):
    ours = {"step_seconds": factor, "peak_bytes": 1000 * factor}
    speed = report.as_fast("", ours, {"step_seconds": 1.0})
    assert (speed.passed, report.fits_estimate("", recording(), ours).passed) == passes


def test_a_step_is_reported_as_a_share_of_the_peak_rate():
    figures = {"losses": [5.0, 3.0], "step_seconds": 0.004, "compile_seconds": 9, "peak_bytes": 2e9}
    verdict = report.trains("", recording(), figures, peak_rate=2e12)
    assert verdict.passed
    assert (
        "4.00 ms a step; 25% of a large product's 2 TFLOP/s; peak memory 2,000 MB" in verdict.detail
    )


def test_a_process_that_is_running_at_the_deadline_is_ended_and_no_other_starts(tmp_path):
    runner = prove.Runner(on_card=False, logs=tmp_path, seconds=0.2)
    with pytest.raises(prove.StepFailed, match="ran out of time|no time left"):
        runner.run("endless", "-c", "import signal; signal.pause()")
    with pytest.raises(prove.StepFailed, match="no time left"):
        runner.run("next", "-c", "")


def test_tests_that_were_all_skipped_have_not_passed(tmp_path, monkeypatch):
    (tmp_path / "test_it.py").write_text("import pytest\ndef test_it(): pytest.skip('no card')")
    monkeypatch.setitem(prove.TESTS, "kmeans", (tmp_path, ["it"]))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    verdict = prove.run_tests(prove.Runner(on_card=False, logs=tmp_path, seconds=60), "kmeans")
    assert not verdict.passed and verdict.detail.startswith("0 passed, 0 failed, 1 skipped")

import importlib.util
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gputui.engine.kmeans import cuda


@pytest.fixture
def script(monkeypatch):
    path = Path(__file__).parents[4] / "benchmarks/kmeans_gpu.py"
    spec = importlib.util.spec_from_file_location("kmeans_gpu", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setattr(sys, "argv", [path.name])
    return module


def test_without_a_card_it_says_so_and_fails(script, monkeypatch):
    monkeypatch.setattr(cuda, "unavailable", lambda: "CUDA sees no card")
    with pytest.raises(SystemExit, match="nothing was measured.*CUDA sees no card"):
        script.main()


def test_it_reports_each_shape_and_both_back_ends_do_the_same_work(
    script, simulated_card, monkeypatch, capsys
):
    sizes = {"SMALL": (300, 2, 4), "LONG": (300, 2, 4), "WIDE": (30, 20, 3)}
    vars(script).update(sizes, ITERATIONS=2, REPEATS=1, limits=lambda device: (1e9, 1e9))
    monkeypatch.setitem(sys.modules, "flash_kmeans", None)
    script.main()
    output = capsys.readouterr().out
    on_cpu, on_gpu = map(float, re.findall(r"[CG]PU .* inertia ([\d.]+)", output))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-6)
    assert re.search("of memory bandwidth.*of the float32 rate.*not installed", output, re.DOTALL)


@pytest.mark.soak
def test_it_reports_each_product_on_a_file_and_fails_if_labels_are_wrong(
    script, simulated_card, monkeypatch, capsys, tmp_path
):
    simulated_card.specs = replace(simulated_card.specs, bfloat16=True)
    vars(script).update(WIDE=(30, 20, 3), ITERATIONS=1, REPEATS=1, limits=lambda device: (1e9, 1e9))
    monkeypatch.setitem(sys.modules, "flash_kmeans", None)
    np.save(tmp_path / "real.npy", np.random.default_rng(0).normal(size=(40, 24)))
    sys.argv += ["--wide-only", "--embeddings", str(tmp_path / "real.npy")]
    script.main()
    output = capsys.readouterr().out.partition("real.npy, 40 × 24")[2]
    assert len(re.findall(r" 0 labels wrong\n.* in doubt.*\n.*shortlist [\d.]+ ms", output)) == 6

    script.float64_labels = lambda points, centroids: np.full(len(points), -1)
    with pytest.raises(SystemExit, match="140 of gputui's labels were not exact"):
        script.main()

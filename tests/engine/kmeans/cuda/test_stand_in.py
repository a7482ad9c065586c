"""The simulation is worth something only if it notices mistakes. These are planted in real code."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from gputui.engine.kmeans import cuda
from gputui.engine.kmeans.cuda import launches
from gputui.engine.kmeans.cuda.kernels import Program
from gputui.engine.kmeans.cuda.shard import CudaShard
from support.cuda_host_kernels import SimulatedCudaError
from support.cuda_reference import assert_matches_reference, sample

BUGS = {
    "a missing barrier": (2, "__syncthreads();  // every bin is complete", "", None),
    "no double buffering": (20, "turn ^= 1", "turn ^= 0", None),
    "a read past the end": (
        2,
        "row < rows; row += blockDim.x",
        "row < rows + 2; row += blockDim.x",
        "out of bounds",
    ),
    "a slab overwritten while it is read": (100, "STAGES = 3", "STAGES = 2", None),
    "a divergent shuffle": (
        7,
        "value_sum = warp",
        "if (lane) value_sum = warp",
        "different places",
    ),
}


def run(n, d):
    points, centroids, weights = sample(n, d, 5)
    shard = CudaShard(cuda.driver().card(0), points, weights, 5)
    assert_matches_reference(shard, points, centroids, weights)


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_in_a_kernel_is_caught(simulated_card, monkeypatch, bug):
    d, right, wrong, error = BUGS[bug]
    simulated_card.specs = replace(simulated_card.specs, bfloat16=d == 100)
    source = Program.choose(np.dtype(np.float32), d, simulated_card.specs.bfloat16).source()
    assert source.count(right) == 1
    monkeypatch.setattr(Program, "source", lambda _: source.replace(right, wrong))
    simulated_card.directions = itertools.repeat(False)
    with pytest.raises(
        SimulatedCudaError if error else AssertionError, match=error or "Not equal|not equal"
    ):
        run(301, d)


def test_a_number_of_the_wrong_size_is_caught(simulated_card, monkeypatch):
    monkeypatch.setattr(launches, "int32", int)
    with pytest.raises(SimulatedCudaError, match="is not of type =i4"):
        run(9, 2)


def test_too_little_shared_memory_is_caught(simulated_card, monkeypatch):
    enough = Program.fused_shared_bytes
    monkeypatch.setattr(Program, "fused_shared_bytes", lambda *arguments: enough(*arguments) - 4)
    with pytest.raises(SimulatedCudaError, match="past the end of shared memory"):
        run(9, 2)


def test_streaming_without_waiting_for_a_buffer_is_caught(simulated_card, monkeypatch):
    simulated_card.memory = 100_000
    monkeypatch.setattr(
        simulated_card, "record_event", lambda: SimpleNamespace(synchronize=lambda: None)
    )
    with pytest.raises(SimulatedCudaError, match="queued work still uses"):
        run(20_000, 2)


def test_changing_a_pinned_buffer_before_its_copy_ends_is_caught(simulated_card):
    with simulated_card.as_current():
        pinned, target = simulated_card.pinned(4, "f4"), simulated_card.empty(4, "f4")
        simulated_card.copy_async(pinned, target)
        pinned[0] = 1
        with pytest.raises(SimulatedCudaError, match="before its copy had finished"):
            simulated_card.download(target)

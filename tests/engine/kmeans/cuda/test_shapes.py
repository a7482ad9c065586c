"""Launch shapes at sizes too large to simulate. Nothing is allocated, and no kernel runs."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputui.engine.kmeans.cuda import memory
from gputui.engine.kmeans.cuda.card import CardSpecs
from gputui.engine.kmeans.cuda.kernels import Program
from gputui.engine.kmeans.cuda.shard import CudaShard
from gputui.engine.kmeans.cuda.summation import Problem
from gputui.engine.kmeans.shards import MAX_CLUSTERS, MAX_DIMENSIONS

T4 = CardSpecs("T4", 40, 64 * 2**10, 16 * 2**30)
H100 = CardSpecs("H100", 132, 227 * 2**10, 80 * 2**30, bfloat16=True)


def unallocated(shape, dtype=np.float32):
    return np.broadcast_to(np.zeros((), dtype), shape)


def launches(specs, n, d, k):
    """Each kernel that one call of `totals` launches, with its blocks and its numbers."""
    launched = []

    def launch(program, kernel, blocks, threads, arguments, shared_bytes=0):
        assert 0 < blocks < 2**31
        assert shared_bytes <= specs.shared_bytes
        launched.append((kernel, blocks, [int(a) for a in arguments if isinstance(a, np.integer)]))

    card = SimpleNamespace(
        specs=specs,
        as_current=nullcontext,
        free_bytes=lambda: specs.memory,
        empty=unallocated,
        zeros=unallocated,
        upload=lambda values: unallocated(values.size),
        download=lambda buffer: buffer,
        pinned=np.empty,
        record_event=lambda: SimpleNamespace(synchronize=lambda: None),
        launch=launch,
    )
    CudaShard(card, unallocated((n, d)), None, k).totals(unallocated((k, d)))
    return launched


def test_more_rows_than_32_bits_can_count_go_through_one_fused_launch():
    _, (kernel, blocks, numbers), _ = launches(H100, 2**32 + 5, 2, 20)
    assert (kernel, blocks, numbers[0]) == ("fused_totals", H100.processors, 2**32 + 5)


@pytest.mark.parametrize(
    ("n", "d", "k"), [(2**32 + 5, 1, 500), (10**8, 128, 1024), (10**6, 4096, 999)]
)
def test_large_shapes_are_covered_once_by_grids_that_a_card_accepts(n, d, k):
    assert (
        sum(numbers[0] for name, _, numbers in launches(H100, n, d, k) if name == "accumulate") == n
    )


@given(
    st.sampled_from([T4, H100]),
    st.integers(1, 2**40),
    st.integers(1, 20) | st.integers(1, MAX_DIMENSIONS),
    st.lists(st.integers(1, 200) | st.integers(1, MAX_CLUSTERS), min_size=2, max_size=2),
    st.sampled_from(["f4", "f8"]),
)
def test_every_plan_has_room_for_a_segment_and_the_slots_of_any_smaller_k(specs, n, d, ks, dtype):
    k, max_k = sorted(ks)
    problem = Problem(n, d, Program.choose(np.dtype(dtype), d), specs, weighted=True)
    for may_fuse in (False, True):
        order = problem.order(k, may_fuse)
        assert 0 < order.slots * k * (d + 2) <= problem.max_partials(max_k)
        for plan in memory.plans(problem, max_k, on_card=False):
            assert 0 < order.length <= plan.chunk_rows < 2**31


def test_a_card_with_little_shared_memory_falls_back_on_separate_kernels():
    assert "fused_totals" in [name for name, _, _ in launches(T4, 10**6, 2, 20)]
    assert [name for name, _, _ in launches(T4, 10**6, 2, 40)] == [
        "assign",
        "accumulate",
        "sum_slots",
    ]

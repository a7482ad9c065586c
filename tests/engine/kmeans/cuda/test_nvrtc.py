import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gputui.engine.kmeans.cuda.kernels import (
    FUSED_DIMENSIONS,
    FUSED_THREADS,
    NARROW_DIMENSIONS,
    OPTIONS,
    THREADS,
    Program,
    round_up,
)
from gputui.engine.kmeans.shards import MAX_DIMENSIONS
from support.cuda_host_kernels import KERNEL
from support.cuda_nvrtc import compile_for

PROGRAMS = {
    Program.choose(np.dtype(dtype), d, bfloat16)
    for bfloat16 in (False, True)
    for dtype in (np.float16, np.float32, np.float64)
    for d in range(1, MAX_DIMENSIONS + 1)
}
REGISTERS_PER_BLOCK = 65_536


@pytest.mark.soak
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_every_kernel_compiles_without_warnings_and_fits_a_processor(architecture):
    programs = [p for p in PROGRAMS if not (p.tensor and architecture == "sm_75")]
    assert_compile_and_fit(programs, architecture)


def test_one_program_of_each_kind_compiles_without_warnings_and_fits_a_processor():
    widths = (FUSED_DIMENSIONS, NARROW_DIMENSIONS, 0)
    single = [p for p in PROGRAMS if p.itemsize == 4 and p.width in widths]
    assert_compile_and_fit([p for p in single if p.half == (p.width == NARROW_DIMENSIONS)], "sm_90")


def assert_compile_and_fit(programs, architecture):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        built = list(pool.map(lambda p: compile_for(p.source(), architecture, OPTIONS), programs))
    for program, (kernels, log) in zip(programs, built, strict=True):
        assert "warning" not in log, log
        assert set(kernels) == {name for _, name in KERNEL.findall(program.source())}
        for name, usage in kernels.items():
            threads = FUSED_THREADS if name == "fused_totals" else THREADS
            assert round_up(usage.registers, 8) * threads <= REGISTERS_PER_BLOCK, (program, name)
            # The compiler spills a few words where that lets it run more warps.
            # On tensor cores it also puts the shortlists aside while a tile is multiplied.
            allowed = 48 if name != "shortlist" else 256 if program.tensor else 0
            assert usage.spilled_bytes <= allowed, (program, name)
            assert usage.static_shared_bytes == 0, "the host counts all of it as dynamic"

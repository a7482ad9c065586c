"""Implements `card`'s protocols with CuPy.

This file cannot be tested without a GPU, so it holds none of the logic of k-means.
"""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gputui.engine.errors import GputuiError
from gputui.engine.kmeans.cuda.card import Argument, CardSpecs, CudaCard
from gputui.engine.kmeans.cuda.kernels import OPTIONS, Program

OUT_OF_MEMORY = 2  # in the runtime's numbering and in the driver's
INSUFFICIENT_DRIVER = 35
NO_DEVICE = 100
MAX_PINNED_DOWNLOAD_BYTES = 2**24
INSTALL = 'install gputui with its gpu extra: pip install ".[gpu]"'


class CupyDriver:
    """The `Driver` for real cards."""

    def __init__(self) -> None:
        self._cards: dict[int, CudaCard] = {}

    def unavailable(self) -> str | None:
        if self._cards:
            return None
        _ensure_kernel_cache()
        try:
            import cupy
        except (ImportError, OSError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
                return f"CuPy is not installed: {INSTALL}"
            return f"CuPy is installed but cannot be loaded: {' '.join(str(error).split())}"
        try:
            if self.count():
                return None
        except cupy.cuda.runtime.CUDARuntimeError as error:
            if error.status == INSUFFICIENT_DRIVER:
                return "there is no NVIDIA driver, or it is too old for CUDA 12: see nvidia-smi"
            if error.status != NO_DEVICE:
                return f"CUDA cannot start ({error}): see nvidia-smi"
        return "CUDA sees no card: see nvidia-smi and CUDA_VISIBLE_DEVICES"

    def count(self) -> int:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount())

    def card(self, ordinal: int) -> CudaCard:
        if ordinal not in self._cards:
            self._cards[ordinal] = CupyCard(ordinal)
        return self._cards[ordinal]


class CupyCard:
    """A real `CudaCard`. Its queue is the null stream, which is the same for every thread."""

    def __init__(self, ordinal: int) -> None:
        import cupy

        self._cupy, self._ordinal, self._name = cupy, ordinal, f"CUDA device {ordinal}"
        self._kernels: dict[tuple[Program, str], Any] = {}
        with self.as_current():
            device = cupy.cuda.Device(ordinal)
            attributes = device.attributes
            self.specs = CardSpecs(
                self._name,
                processors=attributes["MultiProcessorCount"],
                shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
                memory=device.mem_info[1],
                bfloat16=int(device.compute_capability) >= 80,
            )
            self._copy_stream = cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def as_current(self) -> Iterator[None]:
        cuda = self._cupy.cuda
        try:
            with cuda.Device(self._ordinal), cuda.Stream.null:
                yield
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            raise GputuiError(f"{self._name} failed: {error}") from error

    def free_bytes(self) -> int:
        pool = self._cupy.get_default_memory_pool()
        free = self._cupy.cuda.Device(self._ordinal).mem_info[0] + pool.free_bytes()
        limit = pool.get_limit()  # from `limit_memory` or CUPY_GPU_MEMORY_LIMIT, or 0
        return int(min(free, limit - pool.used_bytes()) if limit else free)

    def limit_memory(self, size: int) -> None:
        pool = self._cupy.get_default_memory_pool()  # it has a limit for each device
        pool.set_limit(size=min(size, pool.get_limit() or size))

    def empty(self, count: int, dtype: DTypeLike) -> Any:
        return self._cupy.empty(count, dtype)

    def zeros(self, count: int, dtype: DTypeLike) -> Any:
        return self._cupy.zeros(count, dtype)

    def upload(self, values: NDArray[Any]) -> Any:
        # cupy.asarray would first copy all of it to pinned memory.
        buffer = self._cupy.empty(values.shape, values.dtype)
        buffer.set(values)
        return buffer.ravel()

    def download(self, buffer: Any) -> Any:
        # CuPy keeps a pool of pinned memory, which copies faster and has no pages to fault in.
        small = buffer.nbytes <= MAX_PINNED_DOWNLOAD_BYTES
        return buffer.get(out=self.pinned(buffer.size, buffer.dtype) if small else None)

    def import_array(self, array: Any) -> Any:
        array.device.synchronize()  # its owner may still be writing it, on any stream
        if array.device.id != self._ordinal:
            return array.get()  # by way of the host, since copies between cards can race
        flat = self._cupy.ascontiguousarray(array).ravel()
        # Up to 16 bytes of a point are read by one instruction, which needs them aligned.
        alignment = np.gcd(16, array.shape[1] * array.itemsize).item()
        return flat.copy() if flat.data.ptr % alignment else flat

    def pinned(self, count: int, dtype: DTypeLike) -> Any:
        import cupyx

        with self._memory_errors():
            return cupyx.empty_pinned(count, dtype)

    def copy_async(self, pinned: NDArray[Any], target: Any) -> None:
        target.set(pinned, stream=self._copy_stream)
        self._cupy.cuda.Stream.null.wait_event(self._copy_stream.record())

    def record_event(self) -> Any:
        return self._cupy.cuda.Stream.null.record()

    def launch(
        self,
        program: Program,
        kernel: str,
        blocks: int,
        threads: int,
        arguments: tuple[Argument, ...],
        shared_bytes: int = 0,
    ) -> None:
        with self._memory_errors():
            function = self._kernels.get((program, kernel)) or self._compile(program, kernel)
            values = tuple(map(_kernel_argument, arguments))
            function((blocks,), (threads,), values, shared_mem=shared_bytes)

    def capture_graph(self, launches: Callable[[], None]) -> Callable[[], None]:
        with self._memory_errors(), self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                launches()
            finally:
                graph = stream.end_capture()
        return functools.partial(graph.launch, self._cupy.cuda.Stream.null)

    def _compile(self, program: Program, kernel: str) -> Any:
        """Compiles a kernel. CuPy caches each program, in memory and on disk."""
        function = self._cupy.RawKernel(program.source(), kernel, options=OPTIONS)
        try:
            self._cupy.cuda.nvrtc.getVersion()
        except (RuntimeError, OSError, ImportError) as error:
            raise GputuiError(f"CuPy cannot load NVRTC ({error}): {INSTALL}") from error
        if kernel in ("fused_totals", "shortlist"):  # the only ones that need more than 48 KiB
            attributes = self._cupy.cuda.Device(self._ordinal).attributes
            function.max_dynamic_shared_size_bytes = attributes["MaxSharedMemoryPerBlockOptin"]
        self._kernels[program, kernel] = function
        return function

    @contextmanager
    def _memory_errors(self) -> Iterator[None]:
        """Raises MemoryError when CUDA runs out. By itself, only CuPy's device pool does so."""
        cuda = self._cupy.cuda
        try:
            yield
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            if error.status != OUT_OF_MEMORY:
                raise
            self._cupy.get_default_memory_pool().free_all_blocks()
            self._cupy.get_default_pinned_memory_pool().free_all_blocks()
            raise MemoryError(str(error)) from error


def _kernel_argument(argument: Argument) -> Any:
    """Converts an argument for CuPy. Pinned memory has the same address on the host and cards."""
    if isinstance(argument, np.ndarray):
        return np.uint64(argument.ctypes.data)
    return np.uint64(0) if argument is None else argument


def _ensure_kernel_cache() -> None:
    """Gives CuPy a temporary cache if it cannot write its own, since importing it would fail."""
    if "CUPY_CACHE_DIR" in os.environ or importlib.util.find_spec("cupy") is None:
        return
    default = Path(os.path.expanduser("~/.cupy/kernel_cache"))
    with suppress(OSError):
        default.mkdir(parents=True, exist_ok=True)
    if not os.access(default, os.W_OK):
        os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(prefix="gputui-cupy-")

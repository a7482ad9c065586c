"""Builds CUDA source with g++ against cuda_shim.h, and launches it with a card's strictness."""

import ctypes
import functools
import mmap
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

SHIM = Path(__file__).with_name("cuda_shim.h")
COMPILER = [
    *["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-fno-gnu-unique"],
    *["-fno-strict-aliasing", "-ffp-contract=off", "-fcf-protection=none"],
    *["-fsanitize=alignment,signed-integer-overflow", "-fsanitize-undefined-trap-on-error"],
]
KERNEL = re.compile(r"__global__ void (?:__launch_bounds__\((\w+)\)\s+)?(\w+)\(")
GUARD = 256 * mmap.PAGESIZE
POISON = 0xFF

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_call_lock = threading.Lock()


class SimulatedCudaError(AssertionError):
    """A mistake that a card might punish with a crash, or with a wrong answer now and then."""


class _GuardedCopy:
    """A copy of an array, up against pages that cannot be touched, and aligned as it was."""

    def __init__(self, array, at_end):
        size = -(-(array.nbytes + 16) // mmap.PAGESIZE) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, size + 2 * GUARD, mmap.MAP_PRIVATE), np.uint8)
        for edge in (0, GUARD + size):
            assert _libc.mprotect(whole.ctypes.data + edge, GUARD, 0) == 0
        inner, skew = whole[GUARD : GUARD + size], array.ctypes.data % 16
        start = (size - array.nbytes - skew) // 16 * 16 + skew if at_end else skew
        inner[:] = POISON
        self.margins = inner[:start], inner[start + array.nbytes :]
        self.copy = inner[start : start + array.nbytes].view(array.dtype)
        self.copy[:] = array


class HostModule:
    def __init__(self, source):
        if not shutil.which(COMPILER[0]):
            pytest.skip("running CUDA source on the CPU needs g++")
        kernels = KERNEL.findall(source)
        sizes = dict(re.findall(r"constexpr int (\w+) = (\d+);", source))
        self._max_threads = {name: int(sizes.get(bound, 1024)) for bound, name in kernels}
        exports = [f"EXPORT_KERNEL({name})" for _, name in kernels]
        unit = "\n".join([f'#include "{SHIM}"', source, *exports])
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernels.so")
            command = [*COMPILER, "-x", "c++", "-", "-o", library]
            built = subprocess.run(command, input=unit, text=True, capture_output=True)
            assert built.returncode == 0, built.stderr
            self._library = ctypes.CDLL(str(library))

    def launch(self, kernel, blocks, threads, arguments, shared_bytes=0, backwards=False):
        """`backwards` reverses the blocks, warps and lanes, and guards the arrays' other end."""
        if not (0 < blocks < 2**31 and 0 < threads <= self._max_threads[kernel]) or threads % 32:
            raise SimulatedCudaError(
                f"{kernel}: cannot launch {blocks} blocks of {threads} threads"
            )
        parameters = re.findall("...", self._call(f"describe_{kernel}"))
        if len(parameters) != len(arguments):
            raise SimulatedCudaError(f"{kernel}: takes {len(parameters)} arguments")
        cells, guarded = [], []
        for number, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True)):
            if not _matches(parameter, argument):
                raise SimulatedCudaError(f"{kernel}: argument {number} is not of type {parameter}")
            if isinstance(argument, np.ndarray):
                guard = _GuardedCopy(argument, at_end=not backwards)
                guarded.append((argument, guard, parameter[0] == ">"))
                argument = np.uintp(guard.copy.ctypes.data)
            cells.append(np.array(np.uintp(0) if argument is None else argument))
        pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        error = self._call(f"launch_{kernel}", blocks, threads, shared_bytes, backwards, pointers)
        if error:
            raise SimulatedCudaError(f"{kernel}: {error}")
        for array, guard, written in guarded:
            if any((margin != POISON).any() for margin in guard.margins):
                raise SimulatedCudaError(f"{kernel}: an access out of bounds")
            if written:
                array[:] = guard.copy

    def _call(self, name, *arguments):
        function = self._library[name]
        function.restype = ctypes.c_char_p
        with _call_lock:
            return (function(*arguments) or b"").decode()


def _matches(parameter, argument):
    access, dtype = parameter[0], np.dtype(parameter[1:])
    if access == "=":
        return isinstance(argument, np.generic) and argument.dtype == dtype
    if not isinstance(argument, np.ndarray):
        return argument is None
    return argument.dtype == dtype and argument.ndim == 1 and argument.flags.c_contiguous


_build = functools.cache(HostModule)
_building = threading.Lock()


def build(source):
    """Each source is compiled once in a process, however many towers ask at once."""
    with _building:
        return _build(source)

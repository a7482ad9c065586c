"""Compiles CUDA source with NVRTC, which needs no card and no driver."""

import ctypes
import functools
import re
from dataclasses import dataclass

from gputui.engine.devices.environment import cuda_libraries


@dataclass(frozen=True)
class KernelResources:
    registers: int
    spilled_bytes: int
    static_shared_bytes: int


@functools.cache
def _nvrtc():
    (folder,) = (folder for folder in cuda_libraries() if folder.parent.name == "cuda_nvrtc")
    # NVRTC opens its builtins by name, and finds them only if they are already loaded.
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def compile_for(source, architecture, options):
    """Compiles to machine code, as CuPy would. Returns what each kernel uses, and the log."""
    nvrtc, program, size = _nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    flags = [*options, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    try:
        encoded = (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
        status = nvrtc.nvrtcCompileProgram(program, len(flags), encoded)
        nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        nvrtc.nvrtcGetProgramLog(program, buffer)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    log = buffer.value.decode()
    assert status == 0, log
    reports = log.split("Compiling entry function '")[1:]
    return {report.partition("'")[0]: _resources(report) for report in reports}, log


def _resources(report):
    shared = re.search(r"(\d+) bytes smem", report)
    return KernelResources(
        int(re.search(r"Used (\d+) registers", report)[1]),
        int(re.search(r"(\d+) bytes spill stores", report)[1]),
        int(shared[1]) if shared else 0,
    )

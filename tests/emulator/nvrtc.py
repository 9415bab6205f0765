"""NVIDIA's run-time compiler, which needs no GPU."""

import ctypes
import functools
import importlib.util
from pathlib import Path


@functools.cache
def library(version="1?"):
    """NVRTC of a major version, or else of any, from its wheel. None if that is not installed."""
    spec = importlib.util.find_spec("nvidia")
    for folder in spec.submodule_search_locations if spec else ():
        for path in sorted(Path(folder).glob(f"*/lib/libnvrtc.so.{version}"), key=lambda path: path.name):
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(path))
    return None


def compile_source(source, options, architecture, version="1?"):
    """Compile as CuPy would, and return the log. "sm_75" goes on to machine code; "compute_75" does not."""
    nvrtc, program = library(version), ctypes.c_void_p()
    added = "-ftz=true", f"-arch={architecture}", "--device-as-default-execution-space"
    flags = [flag.encode() for flag in (*options, *added)]

    def text(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None) == 0
    try:
        status = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
        assert status == 0, text("ProgramLog")
        ptx = text("PTX")
        assert ".ftz" not in ptx, "float32 arithmetic flushes denormals on a GPU: use widen()"
        assert "fma.rn.f64" not in ptx, "a fused multiply-add, or libm, gives other bits than the CPU"
        return text("ProgramLog")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))

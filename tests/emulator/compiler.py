"""`cupy.RawModule`: builds CUDA source with g++, and launches its kernels on fibers.

NVRTC checks each source too, so every variant that a test runs is known to compile for a GPU.
"""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from gpugbdt.collective.caching import unlocked_property

from . import nvrtc
from .arrays import ndarray
from .hardware import CUDADriverError, machine

_HERE = Path(__file__).parent
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "gpugbdt-emulator"
_FLAGS = "-std=c++17 -O1 -w -fPIC -ffp-contract=off -fno-strict-aliasing -U_FORTIFY_SOURCE"
_UNDEFINED = "-g -fsanitize=undefined,bounds-strict,float-cast-overflow -fno-sanitize-recover=all"
# For each `machine.check`, the flags to compile and to link with. races.cpp replaces the library for threads.
_CHECKS = {
    "": ("", ""),
    "races": (
        "-fsanitize=thread --param=tsan-distinguish-volatile=1 --param=tsan-instrument-func-entry-exit=0",
        "",
    ),
    "memory": (
        f"{_UNDEFINED} -fsanitize=address -fsanitize-sections=shared_memory --param=asan-stack=0",
        "-fsanitize=undefined,address",
    ),
}


def _build(code, check="", verify=lambda: None):
    flags, link_flags = f"{_FLAGS} {_CHECKS[check][0]}", _CHECKS[check][1]
    path = _CACHE / f"{hashlib.sha256(repr((code, flags)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        verify()
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            for step in (f"{flags} -c -xc++ - -o built.o", f"{link_flags} -shared built.o -o built.so"):
                done = subprocess.run(
                    ["g++", *step.split()], input=code, text=True, capture_output=True, cwd=folder
                )
                assert done.returncode == 0, done.stderr
            os.replace(f"{folder}/built.so", path)
    return str(path)


@functools.cache
def _scheduler():
    # PyDLL keeps the GIL, so that one kernel runs at a time.
    code = "".join((_HERE / name).read_text() for name in ("scheduler.cpp", "races.cpp"))
    library = ctypes.PyDLL(_build(code), ctypes.RTLD_GLOBAL)
    library.emulator_launch.restype = ctypes.c_char_p
    return library


class RawModule:
    def __init__(self, *, code, options=()):
        self._code, self._options = code, options

    @unlocked_property
    def _library(self):
        code = re.sub(r"//.*", "", self._code)
        code = re.sub(
            r"extern __shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[\]", r"\1* \2 = (\1*)emulator_shared", code
        )
        names = re.findall(r"__global__\s[^;{]*?(\w+)\s*\([^()]*\)\s*{", code)
        entries = "".join(f"ENTRY({name})\n" for name in names)
        code = code.replace('extern "C"', "")
        code = f"{(_HERE / 'cuda.h').read_text()}namespace {{ namespace device {{\n{code}\n}}}}\n{entries}"

        def verify():
            if nvrtc.library():
                nvrtc.compile_source(self._code, self._options, "compute_75")

        _scheduler()
        machine.current.has_context = True
        return ctypes.PyDLL(_build(code, machine.check, verify))

    def compile(self, log_stream=None):
        assert self._library

    def get_function(self, name):
        machine.outside_capture("a kernel was loaded")
        library = self._library
        if not machine.current.has_context:
            raise CUDADriverError("CUDA_ERROR_INVALID_CONTEXT: invalid device context", 201)
        return RawKernel(library, name)


class RawKernel:
    num_regs, shared_size_bytes = 40, 0
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, library, name):
        self._name, self._entry, self._device = name, library[f"run_{name}"], machine.device
        self._find_shared = library["find_shared"]
        sizes = (ctypes.c_int * 256)()
        self._sizes = sizes[: library[f"sizes_{name}"](sizes)]

    def __call__(self, grid, block, args, *, shared_mem=0):
        grid = (*grid, 1, 1)[:3]
        (threads,) = block
        if not (0 < threads <= 1024 and min(grid) > 0 and max(grid[1:]) < 2**16 and grid[0] < 2**31):
            raise CUDADriverError(f"{self._name}: invalid grid {grid} or block {block}")
        if not shared_mem <= self.max_dynamic_shared_size_bytes <= machine.shared_limit:
            raise CUDADriverError(f"{self._name}: too much shared memory")
        assert machine.device == self._device, "a kernel was launched outside its backend's session"
        values = [np.array(a.data.ptr if isinstance(a, ndarray) else a) for a in args]
        assert [v.nbytes for v in values] == self._sizes, f"{self._name}: the arguments have the wrong sizes"
        assert sum(self._sizes) <= 4096, f"{self._name}: the arguments are too large"
        pointers = (ctypes.c_void_p * len(values))(*(v.ctypes.data for v in values))

        def run(keep_alive=values):
            machine.launches += 1
            problem = _scheduler().emulator_launch(
                self._entry, self._find_shared, pointers, *grid, threads, shared_mem
            )
            if problem:
                raise CUDADriverError(f"{self._name}: {problem.decode()}")

        if machine.recording is None:
            machine.calls += 1
            run()
        elif machine.stream.invalidated:
            raise CUDADriverError("CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", 901)
        else:
            words = [np.frombuffer(v.tobytes(), np.uint64).tolist() for v in values if v.nbytes % 8 == 0]
            machine.recording.append((run, [word for part in words for word in part]))

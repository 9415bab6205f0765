"""Neither the disk, nor Ctrl-C, nor a fork can make compiling a kernel fail."""

import _thread
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event, types

from gpugbdt.backends.cpu.runtime import cache, compiling
from gpugbdt.backends.cuda.runtime.cache import avoid_unwritable_cache

ROOT = Path(__file__).parents[3]
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


def doubled(x):
    return 2 * x


def tripled(x):
    return 3 * x


def compiled_anew(function):
    """As in a new process, which has only the disk."""
    return compiling.compile_function.__wrapped__(function, (types.int64,), types.int64)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:300] + bytes(500) + b[800:],
        lambda b: b[:-99] + bytes([b[-99] ^ 1]) + b[-98:],
    ],
    ids=["empty", "cut", "zeroed", "one bit"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    assert not compiled_anew(doubled).cache_hits
    (path,) = files_in(folder)
    path.write_bytes(damage(path.read_bytes()))
    again, later = compiled_anew(doubled), compiled_anew(doubled)
    assert (again.cache_hits, later.cache_hits) == (0, 1)
    assert again.ctypes(21) == later.ctypes(21) == 42


def test_another_kernels_file_or_a_folder_in_its_place(folder):
    compiled_anew(doubled), compiled_anew(tripled)
    first, second = sorted(files_in(folder))
    first.replace(second)
    first.mkdir()
    assert [compiled_anew(f).ctypes(5) for f in (doubled, tripled)] == [10, 15]
    assert files_in(folder) == [second]


def test_kernels_are_read_from_any_folder_and_written_to_the_first_that_allows_it(tmp_path, monkeypatch):
    blocked, shipped, own = (tmp_path / name for name in ("file/cache", "shipped", "own"))
    blocked.parent.touch()
    monkeypatch.setattr(cache, "folders", lambda: [blocked, shipped])
    compiled_anew(doubled)
    monkeypatch.setattr(cache, "folders", lambda: [own, shipped])
    assert [compiled_anew(f).cache_hits for f in (doubled, tripled)] == [1, 0]
    assert len(files_in(shipped)) == len(files_in(own)) == 1


def test_an_edit_to_any_source_of_the_kernels_renames_their_files(folder, monkeypatch):
    assert compiling._digest(ROOT / "gpugbdt") == compiling._SOURCES
    package = shutil.copytree(ROOT / "gpugbdt", folder / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    sources = [*(package / "backends/cpu").rglob("*.py"), *(package / "formulas").rglob("*.py")]
    assert package / "backends/cpu/grow/histograms.py" in sources
    seen = {compiling._digest(package)}
    for path in sources:
        path.write_bytes(path.read_bytes() + b"\n")
        seen.add(compiling._digest(package))
    assert len(seen) == 1 + len(sources)
    assert [compiled_anew(doubled).cache_hits for _ in range(2)] == [0, 1]
    monkeypatch.setattr(compiling, "_SOURCES", compiling._digest(package))
    assert not compiled_anew(doubled).cache_hits


@posix
def test_a_full_disk(folder):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        compiled = compiled_anew(doubled)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert compiled.ctypes(4) == 8 and files_in(folder) == []


@pytest.mark.parametrize("usable", [True, False])
def test_cupy_keeps_kernels_in_memory_if_it_cannot_write_them(tmp_path, monkeypatch, usable):
    (tmp_path / "file").touch()
    environment = {"CUPY_CACHE_DIR": str(tmp_path / ("new" if usable else "file") / "cache")}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setitem(sys.modules, "cupy", np)
    avoid_unwritable_cache()
    assert os.path.isdir(environment["CUPY_CACHE_DIR"]) and ("CUPY_CACHE_IN_MEMORY" in environment) != usable


class _Interrupter(event.Listener):
    """Presses Ctrl-C in the first compiler pass, and stays there until the caller has seen it."""

    def __init__(self):
        self.pressed, self.seen = False, threading.Event()

    def on_start(self, _):
        if not self.pressed:
            self.pressed = True
            _thread.interrupt_main()
            assert self.seen.wait(60)

    def on_end(self, _):
        pass


def test_ctrl_c_reaches_the_caller_and_not_the_compiler(folder):
    arguments = tripled, (types.int32,), types.int64
    with event.install_listener("numba:run_pass", _Interrupter()) as listener:
        with pytest.raises(KeyboardInterrupt):
            compiling.compile_function(*arguments)
        listener.seen.set()
        compiled = compiling.compile_function(*arguments)
    assert compiled.ctypes(3) == 9 and not compiled.cache_hits


_FORK = """
import os, signal, sys, threading, time
import gpugbdt

model = gpugbdt.GBDTRegressor(n_estimators=1, device="portable").fit([[0], [1]], [0, 1])
expected = model.predict([[0]])

def fork_and_predict():
    if not os.fork():
        signal.alarm(200)
        os._exit(int(model.predict([[0]])[0] != expected[0]))

threading.Thread(target=model.set_params(device="cpu").predict, args=([[0]],), daemon=True).start()
while "numba" not in sys.modules:
    time.sleep(0.001)
fork_and_predict()  # while the thread imports Numba
from numba.core.compiler_lock import global_compiler_lock
while global_compiler_lock._lock.acquire(blocking=False):
    global_compiler_lock._lock.release()
    time.sleep(0.001)
fork_and_predict()  # while it compiles
assert [os.wait()[1], os.wait()[1]] == [0, 0] and model.predict([[0]]) == expected
"""


@posix
def test_a_fork_while_another_thread_starts_numba_or_compiles(folder):
    subprocess.run([sys.executable, "-c", _FORK], cwd=ROOT, check=True, timeout=300)

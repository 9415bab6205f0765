"""Registers the test devices, and gives every test that takes `device` each of them in turn."""

import os
import shutil
import signal
import sys

import array_api_strict
import pytest
from hypothesis import settings

from gpugbdt.backends import cuda
from gpugbdt.backends.devices import BACKENDS, choose_backend
from gpugbdt.backends.portable import PortableBackend
from tests import emulator

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# A shell's background job inherits an ignored SIGINT, under which the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Or, with an empty cache, small tests of the CPU kernels would run on NumPy. Subprocesses inherit it.
os.environ["GPUGBDT_ALWAYS_COMPILE"] = "1"

BACKENDS["strict"] = lambda n_jobs: PortableBackend(array_api_strict)
SKIPPED = {}

# A process has one `cupy`: the real one where a GPU works, and otherwise the emulator's.
try:
    cuda.open_gpu(None)
    SKIPPED["emulated"] = "a real GPU runs this test"
except cuda.GPUUnavailableError as error:
    SKIPPED["cuda"] = f"needs a GPU: {str(error).splitlines()[0]}"
    if sys.platform == "linux" and shutil.which("g++"):
        emulator.install()
        cuda._import_cupy.cache_clear()
        cuda._broken.clear()
        BACKENDS["emulated"] = lambda n_jobs: cuda.open_gpu(0)
    else:
        SKIPPED["emulated"] = "the GPU emulator needs Linux and g++"


def _available(name):
    if name in SKIPPED:
        pytest.skip(SKIPPED[name])
    return name


@pytest.fixture(params=["strict", "cpu", "emulated", "cuda"])
def device(request):
    """A device to compare with the reference, `device="portable"`."""
    return _available(request.param)


@pytest.fixture
def backend(device):
    chosen = choose_backend(device)
    with chosen.session():
        yield chosen


@pytest.fixture(params=["emulated", "cuda"])
def cupy(request, monkeypatch):
    """The `cupy` module, real or emulated, with a GPU that device="cuda" and "auto" find."""
    _available(request.param)
    monkeypatch.setattr(emulator.machine, "visible", True)
    return sys.modules["cupy"]


@pytest.fixture
def machine(monkeypatch):
    """The emulator's counters and limits, for tests that only it can run."""
    _available("emulated")
    monkeypatch.setattr(emulator.machine, "visible", True)
    return emulator.machine

"""Chooses the backend for a `device` setting."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable

import numpy as np

from .cuda import GPUUnavailableError, is_started, open_gpu
from .interrupts import once_and_whole
from .portable import PortableBackend
from .protocol import Backend

# Estimates of the least work that a GPU pays for, in steps that take a CPU core a nanosecond or a few.
_STEPS_PER_ROUND = 500_000  # launching a round's kernels takes the host some tenths of a millisecond
_STEPS_TO_START = 100_000_000  # importing CuPy, making a context and loading kernels take far longer


@once_and_whole
def _cpu_backend() -> Callable[[int | None, float, int], Backend]:
    from .cold_start import Allowance  # Numba is slow to import, and a GPU does not need it

    return Allowance().backend


# Devices other than GPUs, by name. Each factory takes `n_jobs`.
BACKENDS: dict[str, Callable[[int | None], Backend]] = {"portable": lambda _: PortableBackend(np)}


def check_device(device: object) -> None:
    if not isinstance(device, str) or not (
        device in BACKENDS or re.fullmatch(r"auto|cpu|cuda(:\d+)?", device)
    ):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<number>', not {device!r}.")


def choose_backend(
    device: str,
    n_jobs: int | None = None,
    input_gpu: int | None = None,
    steps: float = math.inf,
    rounds: int = 1,
) -> Backend:
    """`input_gpu` is the GPU that holds the input, if one does: "auto" and "cuda" then take that one.

    For host input, "auto" keeps a job of few `rounds` of few `steps` on the CPU, and does not import CuPy.
    On the CPU, a small job does not wait for kernels to compile.
    """
    check_device(device)
    if device in BACKENDS:
        return BACKENDS[device](n_jobs)
    if device == "cpu":
        return _cpu_backend()(n_jobs, steps, rounds)
    if device != "auto" or input_gpu is not None:
        return open_gpu(int(device[5:]) if ":" in device else input_gpu)
    if steps >= _STEPS_PER_ROUND and (steps * rounds >= _STEPS_TO_START or is_started()):
        with contextlib.suppress(GPUUnavailableError):
            return open_gpu(None)
    return _cpu_backend()(n_jobs, steps, rounds)

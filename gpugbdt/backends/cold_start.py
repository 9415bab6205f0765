"""Runs small jobs on NumPy while the CPU kernels are not compiled, since the bits are the same.

The kernels take over for good at the first large job, or once NumPy has taken about as long as compiling
does. Later processes learn of that from a mark in the cache, and start on the kernels.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from .cpu import CPUBackend
from .cpu.grow.workspace import batch_size
from .cpu.runtime.compiling import usage_mark
from .growth import Batch, RowInputs, TreeParameters
from .portable import PortableBackend
from .portable.workspace import PortableWorkspace
from .protocol import Backend, Workspace
from .shapley import ShapTrees
from .tables import Array, Bins

# In seconds. NumPy's cost of a round, and of one of `choose_backend`'s steps:
_ROUND, _STEP = 0.006, 2e-7
_SMALL_JOB = 5.0  # a job that is foreseen to take longer waits for the compiler
_COMPILING = 10.0  # the kernels that grow trees take about so long
_NOTICEABLE = 1.0  # a process that spends less on NumPy would gain little from loading kernels
_LEAST_CHARGE = 0.1  # for each job, so that a server soon gets the kernels' latency


class Allowance:
    """The time that this process may still spend on NumPy."""

    def __init__(self) -> None:
        self._marked = usage_mark().read() is not None
        self.left = 0.0 if self._marked or os.environ.get("GPUGBDT_ALWAYS_COMPILE") == "1" else _COMPILING

    def spend(self, seconds: float) -> None:
        self.left = max(self.left - seconds, 0.0)
        if self.left < _COMPILING - _NOTICEABLE and not self._marked:
            self._marked = True
            usage_mark().write(b"")

    def backend(self, n_jobs: int | None, steps: float, rounds: int) -> Backend:
        if self.left and rounds * (_ROUND + steps * _STEP) < min(self.left, _SMALL_JOB):
            self.spend(_LEAST_CHARGE)
            return StandIn(self, n_jobs)
        if self.left or not self._marked:
            self.spend(_COMPILING)
        return CPUBackend(n_jobs)


class StandIn(PortableBackend):
    """The CPU backend of one small job."""

    name = CPUBackend.name

    def __init__(self, allowance: Allowance, n_jobs: int | None) -> None:
        super().__init__(np)
        self.allowance, self.n_jobs, self._clock = allowance, n_jobs, time.thread_time()

    def charge(self) -> None:
        """Spend the time since the last charge."""
        before, self._clock = self._clock, time.thread_time()
        self.allowance.spend(max(self._clock - before, 0.0))

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        self._clock = time.thread_time()
        yield
        self.charge()

    def workspace(self, bins: Bins, params: TreeParameters, trees: int) -> Workspace:
        return cast(Workspace, _SwitchingWorkspace(self, bins, params, trees))

    def shap_sums(self, trees: ShapTrees, features: Array, pairs: bool) -> Array:
        """NumPy takes these a node at a time, which is slower than compiling for all but tiny models."""
        return CPUBackend(self.n_jobs).shap_sums(trees, features, pairs)


class _SwitchingWorkspace:
    """Moves to the kernels between two batches, if a fit takes longer than was foreseen."""

    def __init__(self, backend: StandIn, bins: Bins, params: TreeParameters, trees: int) -> None:
        self._backend, self._table = backend, (bins, params)
        self._work: Workspace = PortableWorkspace(backend, bins, params, min(trees, batch_size(bins.n_rows)))

    def start(self, inputs: RowInputs, batch: Batch) -> bool | None:
        if isinstance(self._work, PortableWorkspace):
            self._backend.charge()
            if not self._backend.allowance.left:
                self._work = CPUBackend(self._backend.n_jobs).workspace(*self._table, self.trees_at_once)
        return self._work.start(inputs, batch)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)

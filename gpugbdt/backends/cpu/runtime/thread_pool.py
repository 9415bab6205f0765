"""Runs a kernel's tasks on several threads.

Each worker starts with an equal run of the tasks, so from job to job it meets the same data in its own cache.
Then it takes from the ends of the others' runs. The caller is a worker too, so a job never waits for a thread
that has not started, is asleep or has lost its core.

Between jobs, workers poll for about a millisecond without the GIL, and then sleep.
Numba's own threading layers are not used: one is killed by a fork, and another by concurrent calls.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import joblib
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .compiling import State, compile_function, inlined, kernel, pasted
from .memory import aligned_zeros
from .simd import address

# The mailbox. Counters that threads fight over have a cache line each.
_FUNCTION, _STATE, _THREADS, _YIELD, _FREE, _DONE, _OWNED, _RUNS, _LINE = 0, 1, 2, 3, 4, 16, 32, 48, 16
_TASK = 1 << 32  # a worker's run is one word: its length in these units, plus its first task
_POLLS_PER_YIELD, _YIELDS_BEFORE_SLEEP = 4096, 512
_WORD = ir.IntType(64)


@intrinsic
def _atomic_load(typing_context: Any, array: Any, at: Any) -> Any:
    return types.int64(array, types.int64), lambda c, b, s, a: b.load_atomic(
        address(c, b, s, a), "acquire", 8
    )


def _atomic(op: str) -> Any:
    def update(typing_context: Any, array: Any, at: Any, value: Any) -> Any:
        signature = types.int64(array, types.int64, types.int64)
        return signature, lambda c, b, s, a: b.atomic_rmw(op, address(c, b, s, a), a[2], "acq_rel")

    return intrinsic(update)


atomic_add, atomic_swap = _atomic("add"), _atomic("xchg")  # (int64 array, position, value) -> the old value


@intrinsic
def _call(typing_context: Any, function: Any, *arguments: Any) -> Any:
    """Calls a C function of integers, by its address. The result is undefined if it has none."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], ir.FunctionType(_WORD, [_WORD] * len(arguments)).as_pointer())
        return builder.call(pointer, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, types.StarArgTuple.from_types([types.int64] * len(arguments))), emit


@pasted
def _mailbox(pointer: Any) -> np.ndarray:
    return numba.carray(pointer, _RUNS + _LINE * pointer[_THREADS])


@inlined
def _work(box: np.ndarray, worker: int) -> None:
    # The job is read after a claim: it cannot change until that task is reported done.
    done = 0
    for step in range(box[_THREADS]):
        at, own = _RUNS + _LINE * ((worker + step) % box[_THREADS]), step == 0
        while own or _atomic_load(box, at) >= _TASK:
            length, first = divmod(atomic_add(box, at, own - _TASK), _TASK)
            if length > 0:
                _call(box[_FUNCTION], box[_STATE], first if own else first + length - 1, worker)
                done += 1
            if length <= 1:
                break
    atomic_add(box, _DONE, done)


def _lead(pointer: Any, function: int, state: int, tasks: int, alone: int) -> None:
    box = _mailbox(pointer)
    if alone or box[_FREE] < 2 or atomic_swap(box, _OWNED, 1):  # another thread may be leading the pool
        for task in range(tasks):
            _call(function, state, task, 0)
        return
    box[_FUNCTION], box[_STATE], box[_DONE] = function, state, 0
    for worker in range(box[_THREADS]):
        first, last = -(-worker * tasks // box[_THREADS]), -(-(worker + 1) * tasks // box[_THREADS])
        if last > first:
            atomic_swap(box, _RUNS + _LINE * worker, (last - first) * _TASK + first)
    _work(box, 0)
    polls = 0
    while _atomic_load(box, _DONE) < tasks:
        polls += 1
        if polls % (64 * _POLLS_PER_YIELD) == 0:
            _call(box[_YIELD])
    atomic_swap(box, _OWNED, 0)


def _follow(pointer: Any, worker: int) -> None:
    box, polls = _mailbox(pointer), 0
    while polls < _POLLS_PER_YIELD * _YIELDS_BEFORE_SLEEP:
        polls += 1
        if _atomic_load(box, _RUNS + _LINE * worker) >= _TASK:
            _work(box, worker)
            polls = 0
        elif polls % _POLLS_PER_YIELD == 0:
            if worker >= _atomic_load(box, _FREE):
                return
            _call(box[_YIELD])


@inlined
def run_job(leader: State, job: State, tasks: int, alone: bool) -> None:
    """`ThreadPool.run` from a serial kernel, with the pool's `leader` and a `job`. Call `wake` before."""
    _call(leader.function, leader.mailbox, job.function, job.state, tasks, np.int64(alone or tasks < 2))


@inlined
def run_serial(job: State) -> int:
    """Calls the `job` of a serial kernel from another."""
    return _call(job.function, job.state)


@functools.cache
def _native(function: Any, integers: int) -> Any:
    compiled = compile_function(
        function, (types.CPointer(types.int64), *[types.int64] * integers), types.void, _nrt=True
    )
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * integers)(compiled.address)
    call.compiled = compiled  # type: ignore[attr-defined]
    return call


class ThreadPool:
    def __init__(self, threads: int) -> None:
        self.threads = self.free_threads = threads
        self._box = aligned_zeros(_RUNS + _LINE * threads)
        self._box[_THREADS] = self._box[_FREE] = threads
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self._box[_YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self._address, self._lead = self._box.ctypes.data, _native(_lead, 4)
        self.leader = State(function=int(self._lead.compiled.address), mailbox=self._address)
        self._unstarted, self._sleeping = list(range(1, threads)), set[int]()
        self._alarms = [threading.Event() for _ in range(threads)]
        self._taken: dict[object, int] = {}

    @contextlib.contextmanager
    def leaving_cores(self, count: int) -> Iterator[None]:
        """Meanwhile so many workers sleep, since further Python threads run kernels in their place."""
        key = object()
        try:
            self._taken[key] = count
            self._count_free()
            yield
        finally:
            self._taken.pop(key, None)
            self._count_free()

    def _count_free(self) -> None:
        with _STARTING:
            self._box[_FREE] = self.free_threads = max(self.threads - sum(self._taken.values()), 1)

    def run(self, function: kernel, state: State, tasks: int, alone: bool = False) -> None:
        """Call `function(state, task, worker)` for each task. `alone` keeps a small job on this thread."""
        pointer, alone = function.compiled(state._layout)[0], alone or tasks < 2
        if not alone:
            self.wake()
        self._lead(self._address, pointer, state._address, tasks, alone)

    @staticmethod
    def job(function: kernel, state: State) -> State:
        """For `run_job`. It does not keep `state` alive."""
        return State(function=int(function.compiled(state._layout)[0]), state=state._address)

    def wake(self) -> None:
        if self.free_threads < 2:
            return
        if self._unstarted:
            follow = _native(_follow, 1)
            with _STARTING:
                while self._unstarted:
                    args = follow, self._unstarted.pop()
                    threading.Thread(target=self._serve, args=args, name="gpugbdt", daemon=True).start()
        for worker in self._sleeping.copy():
            if worker < self.free_threads:
                self._alarms[worker].set()

    def _serve(self, follow: Any, worker: int) -> None:
        while True:
            follow(self._address, worker)
            self._alarms[worker].clear()
            self._sleeping.add(worker)
            self._alarms[worker].wait()
            self._sleeping.remove(worker)


_STARTING = threading.Lock()
_pool_of = functools.cache(ThreadPool)


@functools.cache
def _cores() -> int:
    # joblib knows container quotas, and sets NUMBA_NUM_THREADS in its workers to share the cores out.
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def count_threads(n_jobs: int | None) -> int:
    """None and -1 mean all cores, -2 all but one, and so on."""
    return int(n_jobs) if n_jobs and n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs or -1))


def thread_pool_for(n_jobs: int | None) -> ThreadPool:
    return _pool_of(count_threads(n_jobs))


def _forget_threads() -> None:
    global _STARTING
    _STARTING = threading.Lock()
    _pool_of.cache_clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_threads)

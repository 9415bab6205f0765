"""The thread pool runs each task once, whoever else uses it and whatever its threads are doing."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpugbdt.backends.cpu.runtime import thread_pool
from gpugbdt.backends.cpu.runtime.compiling import State, kernel, serial_kernel
from gpugbdt.backends.cpu.runtime.thread_pool import ThreadPool, atomic_add, run_job, thread_pool_for


@kernel
def count(s, task, worker):
    s.clashes[task] = atomic_add(s.busy, worker, 1)  # kernels index scratch memory by the worker
    atomic_add(s.runs, task, 1)
    s.worker[task] = worker
    atomic_add(s.busy, worker, -1)


@serial_kernel
def count_twice(s):
    for _ in range(2):
        run_job(s.leader, s.job, s.tasks, False)
    return 0


@kernel
def meet(s, task, worker):
    """Each task waits a while for the other to begin."""
    atomic_add(s.begun, 0, 1)
    for _ in range(1 << 24):
        if atomic_add(s.begun, 0, 0) == 2:
            s.met[task] = 1
            break


def counters(tasks):
    """The last place is for a task that must not run."""
    arrays = {name: np.zeros(tasks + 1, np.int64) for name in ("runs", "worker", "clashes")}
    return State(busy=np.zeros(64, np.int64), **arrays)


def assert_each_task_runs_once(pool, tasks, alone=False):
    state = counters(tasks)
    pool.run(count, state, tasks, alone)
    assert state.runs.tolist() == [1] * tasks + [0]
    assert state.worker.max() < (1 if alone else pool.threads) and not state.clashes.any()


def runs_two_tasks_at_once(pool):
    """A worker may lose its core or fall asleep just as a job begins, so this tries again."""
    for _ in range(200):
        state = State(begun=np.zeros(1, np.int64), met=np.zeros(2, np.int64))
        pool.run(meet, state, 2)
        if state.met.all():
            return True
    return False


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_each_task_runs_once(threads, alone):
    for tasks in [*range(20), 1000, 100_003, 2, 0, 5]:
        assert_each_task_runs_once(thread_pool_for(threads), tasks, alone)


def test_workers_start_on_demand_then_sleep_and_wake():
    pool = ThreadPool(2)
    assert_each_task_runs_once(pool, 9, alone=True)
    assert pool._unstarted == [1]
    assert runs_two_tasks_at_once(pool)
    deadline = time.monotonic() + 60
    while not pool._sleeping and time.monotonic() < deadline:
        time.sleep(0.005)
    assert pool._sleeping == {1}
    assert runs_two_tasks_at_once(pool)


def test_workers_leave_their_cores_to_other_threads_and_come_back():
    pool, state = ThreadPool(3), counters(100_000)
    assert runs_two_tasks_at_once(pool)
    with pool.leaving_cores(1):
        assert runs_two_tasks_at_once(pool)
        with pool.leaving_cores(5):
            pool.run(count, state, 100_000)
    assert state.runs.sum() == 100_000 and not state.worker.any()
    assert pool.free_threads == 3 and runs_two_tasks_at_once(pool)


def test_a_kernel_runs_jobs_even_if_no_worker_has_started():
    pool, state = ThreadPool(4), counters(99)
    count_twice(State(leader=pool.leader, job=pool.job(count, state), tasks=99))
    assert state.runs.tolist() == [2] * 99 + [0] and not state.worker.any()


def test_several_callers_share_a_pool():
    pool = thread_pool_for(3)
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda tasks: assert_each_task_runs_once(pool, tasks), range(0, 20_000, 97)))


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_threads():
    def check():
        assert runs_two_tasks_at_once(thread_pool_for(2))

    check()
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_n_jobs_means_what_it_does_in_joblib(monkeypatch):
    monkeypatch.setattr(thread_pool, "_cores", lambda: 6)
    assert [thread_pool_for(n).threads for n in (None, -1, -2, -6, -99, 1, 9)] == [6, 6, 5, 1, 1, 1, 9]
    assert thread_pool_for(None) is thread_pool_for(6)

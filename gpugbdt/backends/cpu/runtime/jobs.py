"""Runs independent jobs on a Python thread each, since one small fit cannot keep many cores busy."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ...jobs import Job, T
from .thread_pool import ThreadPool


def side_by_side(workers: ThreadPool, jobs: Sequence[Job[T]]) -> list[T]:
    """Whenever a job ends, the others pause after their step, so that the next can take its first alone."""
    threads, results, running = workers.free_threads, dict[int, T](), list[int]()
    pause = threading.Event()

    def step(number: int) -> bool:
        try:
            next(jobs[number])
        except StopIteration as end:
            results[number] = end.value
        return number not in results

    def run(number: int) -> None:
        try:
            while step(number) and not pause.is_set():
                pass
        finally:
            pause.set()

    def run_until_one_ends() -> None:
        pause.clear()
        with workers.leaving_cores(len(running) - 1), ThreadPoolExecutor(threads, "gpugbdt") as pool:
            try:
                others = [pool.submit(contextvars.copy_context().run, run, number) for number in running[1:]]
                run(running[0])  # this thread works too, and Ctrl-C reaches it
            finally:
                pause.set()
        for other in others:
            other.result()
        running[:] = [number for number in running if number not in results]

    try:
        for number in range(len(jobs)):
            if step(number):
                running.append(number)
            if len(running) == threads:
                run_until_one_ends()
        while running:
            run_until_one_ends()
    finally:
        for job in jobs:  # or an error's traceback would keep their memory and their progress bars
            if not getattr(job, "gi_running", False):  # a second Ctrl-C does not wait for the others
                job.close()
    return [results[number] for number in range(len(jobs))]

"""Runs jobs on streams of their own, since the kernels of one small fit leave most of a GPU idle."""

from __future__ import annotations

import collections
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...jobs import Job, T
from .current_stream import using

if TYPE_CHECKING:
    from .device import CudaDevice

_MOST_STREAMS = 8
_BYTES_PER_JOB = 2 << 30  # that must be free
# CuPy's pool keeps freed memory for the stream that allocated it, so a thread keeps its streams.
_KEPT = threading.local()


def side_by_side(backend: CudaDevice, jobs: Sequence[Job[T]]) -> list[T]:
    import cupy

    count = max(min(len(jobs), _MOST_STREAMS, backend.spare_bytes() // _BYTES_PER_JOB), 1)
    streams = vars(_KEPT).setdefault(backend.name, [])
    streams += [cupy.cuda.Stream(non_blocking=True) for _ in range(count - len(streams))]
    waiting, results = collections.deque(range(len(jobs))), dict[int, Any]()
    running: dict[Any, int] = {}  # each stream's job
    backend.wait()
    try:
        while len(results) < len(jobs):
            for stream in streams[:count]:
                if starts := stream not in running and bool(waiting):
                    running[stream] = waiting.popleft()
                if stream in running:
                    with using(stream):
                        try:
                            next(jobs[running[stream]])
                        except StopIteration as end:
                            results[running.pop(stream)] = end.value
                    if starts:  # its first step may have made arrays that all the jobs share
                        stream.synchronize()
    finally:
        for stream in streams:
            stream.synchronize()
        for job in jobs:  # or an error's traceback would keep their memory and their progress bars
            job.close()
    return [results[number] for number in range(len(jobs))]

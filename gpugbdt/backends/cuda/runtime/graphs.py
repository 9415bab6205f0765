"""Queues launches, and runs a sequence that recurs as one CUDA graph, at the host cost of one launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from .current_stream import using

_MAX_SEQUENCES = 256
_CAPTURE_INVALIDATED = 901  # the status code, in both the runtime and the driver


class Sequence:
    """Launches that count as one. It is hashed by its identity, which is quick."""

    def __init__(self, launches: tuple[Any, ...]) -> None:
        self._launches = launches

    def __call__(self, shared: int) -> None:
        _launch(self._launches)


class GraphQueue:
    """Arguments must be hashable: numbers and `Record`s. The keys keep a graph's memory alive."""

    def __init__(self) -> None:
        self._queue: list[tuple[Any, ...]] = []
        self._graphs: dict[tuple[Any, ...], Any] = {}

    def add(self, kernel: Callable[..., None], *args: Hashable, shared: int = 0) -> None:
        self._queue.append((kernel, args, shared))

    def add_sequence(self, sequence: Sequence) -> None:
        self._queue.append((sequence, (), 0))

    def bundle(self) -> Sequence:
        """Turn the queue into one entry, which can be queued again without the cost of building it."""
        sequence, self._queue = Sequence(tuple(self._queue)), []
        self.add_sequence(sequence)
        return sequence

    @property
    def is_empty(self) -> bool:
        return not self._queue

    def flush(self) -> None:
        """Send the queue to the current stream. A sequence seen before is captured, until that succeeds."""
        launches, self._queue = tuple(self._queue), []
        graph = self._graphs.get(launches)
        if graph is None and launches and launches in self._graphs:
            graph = self._graphs[launches] = _captured(launches)
        if graph is not None:
            graph.launch()
            return
        _launch(launches)
        if len(self._graphs) < _MAX_SEQUENCES:
            self._graphs[launches] = None

    def forget(self) -> None:
        self._graphs.clear()


def _launch(launches: tuple[Any, ...]) -> None:
    for kernel, args, shared in launches:
        kernel(*args, shared=shared)


def _captured(launches: tuple[Any, ...]) -> Any:
    """The launches as a graph, or None if another thread's device-wide wait invalidated the capture."""
    import cupy

    # The default stream cannot capture, and a blocking one would be spoilt by other threads' use of it.
    with using(stream := cupy.cuda.Stream(non_blocking=True)):
        stream.begin_capture()
        try:
            try:
                _launch(launches)
            finally:
                graph = stream.end_capture()
        except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            if error.status != _CAPTURE_INVALIDATED:
                raise
            return None
    return graph

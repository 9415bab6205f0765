"""Pinned host memory through which batches start and end inside a graph, with no copy for the host to queue.

Batches take the slots in turn. The host writes a batch's first state to its slot, a kernel reads that, and
another writes the finished trees over it. CUDA maps all pinned memory at the same address on the GPU.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

_MOST_BYTES = 16 << 20
_MOST_SLOTS = 32  # so many batches can be queued ahead of the GPU
LARGEST_SLOT = _MOST_BYTES // _MOST_SLOTS  # unless a batch's first state alone is larger


class Parcel:
    """What the device writes to a slot."""

    def __init__(self, ring: Ring, slot: np.ndarray, written: Any) -> None:
        self._source: tuple[Ring, Any] | None = ring, written
        self._bytes = slot

    def open(self) -> np.ndarray:
        """Waits for this batch only, and frees its slot."""
        if self._source:
            self._source[1].synchronize()
            self._bytes, self._source = self._bytes.copy(), None
        return self._bytes


class Ring:
    def __init__(self, slot_bytes: int) -> None:
        import cupy

        self.slot_bytes = slot_bytes = -(-slot_bytes // 128) * 128
        self.n_slots = min(max(_MOST_BYTES // slot_bytes, 2), _MOST_SLOTS)
        memory = cupy.cuda.alloc_pinned_memory(self.n_slots * slot_bytes)
        self._slots = np.frombuffer(memory, np.uint8, self.n_slots * slot_bytes).reshape(self.n_slots, -1)
        self.address: int = self._slots.ctypes.data
        self._events = [cupy.cuda.Event(disable_timing=True) for _ in range(self.n_slots)]
        self._parcels: list[list[weakref.ref[Parcel]]] = [[] for _ in range(self.n_slots)]
        self.turn = -1
        # CuPy hands out pinned memory again as soon as it is dropped.
        weakref.finalize(self, _wait_for, self._events, memory).atexit = False

    def next_slot(self) -> np.ndarray:
        """Its bytes, once the device is done with them. What has not been opened is copied out first."""
        self.turn = (self.turn + 1) % self.n_slots
        self._events[self.turn].synchronize()  # an event that was never recorded does not wait
        while self._parcels[self.turn]:
            if parcel := self._parcels[self.turn].pop()():
                parcel.open()
        return self._slots[self.turn]

    def mark_in_use(self) -> None:
        """Call this after launching kernels that use the current slot."""
        self._events[self.turn].record()

    def parcel(self, size: int) -> Parcel:
        """The first bytes of the current slot."""
        parcel = Parcel(self, self._slots[self.turn, :size], self._events[self.turn])
        self._parcels[self.turn].append(weakref.ref(parcel))
        return parcel


def _wait_for(events: list[Any], _memory: Any) -> None:
    for event in events:
        event.synchronize()

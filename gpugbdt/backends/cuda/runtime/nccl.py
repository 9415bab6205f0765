"""Reduces int64 device arrays across the shards of a fit: through NCCL, or else through the hosts."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from concurrent.futures import Future
from typing import Any

from ....collective.communicator import Communicator
from ...tables import Array

# Two communicators on one GPU could each wait behind the other, so a second fit goes through the hosts.
_IN_USE: dict[int, threading.Lock] = {}
_NOT_READY = 600  # cudaErrorNotReady


class NCCLReducer:
    """All shards make theirs at the same point of the fit, with their GPU current."""

    def __init__(self, comm: Communicator) -> None:
        self.comm, self._communicator, self._held = comm, None, contextlib.ExitStack()
        try:
            self._connect()
        except BaseException:
            self.close(failed=True)
            raise

    def _connect(self) -> None:
        import cupy
        from cupy.cuda import nccl

        comm, device = self.comm, cupy.cuda.Device()
        lock = _IN_USE.setdefault(device.id, threading.Lock())
        able = nccl.available and not comm.encrypted and lock.acquire(blocking=False)
        if able:
            self._held.callback(lock.release)
        gpus = comm.gather((socket.gethostname(), device.pci_bus_id) if able else None)
        if None in gpus or len(set(gpus)) < comm.size:  # NCCL refuses ranks that share a GPU
            self._held.close()
            return
        name = comm.gather(nccl.get_unique_id() if comm.rank == 0 else None)[0]
        made: Future[Any] = Future()
        # Since 2.22, NCCL otherwise connects inside the first collectives, where a dead peer blocks for ever.
        os.environ.setdefault("NCCL_RUNTIME_CONNECT", "0")

        def make() -> None:
            try:
                with cupy.cuda.Device(device.id):
                    made.set_result(nccl.NcclCommunicator(comm.size, name, comm.rank))
            except Exception as error:
                made.set_exception(error)

        # This waits for all shards and cannot be interrupted, so it gets a thread that can be left behind.
        threading.Thread(target=make, name="gpugbdt-nccl", daemon=True).start()
        while not made.done():
            self._pause(0.01)
        self._communicator = made.result()

    def _pause(self, seconds: float) -> None:
        if self.comm.aborted:
            raise RuntimeError("Another shard of this fit has failed.")
        time.sleep(seconds)

    def reduce(self, array: Array, maximum: bool = False) -> None:
        """Replace a contiguous array with the shards' sum or maximum."""
        import cupy
        from cupy.cuda import nccl

        if self._communicator is None:
            array.set((self.comm.maximum if maximum else self.comm.add_histograms)(array.get()))
            return
        at, stream = array.data.ptr, cupy.cuda.get_current_stream()
        operation = nccl.NCCL_MAX if maximum else nccl.NCCL_SUM
        self._communicator.allReduce(at, at, array.size, nccl.NCCL_INT64, operation, stream.ptr)
        # A blocking wait would never end if another shard had died, nor would `stream.done` after a fault.
        while cupy.cuda.runtime.streamQuery(stream.ptr) == _NOT_READY:
            self._communicator.check_async_error()
            self._pause(0)
        stream.synchronize()

    def close(self, failed: bool) -> None:
        with self._held:
            if self._communicator is not None:
                self._communicator.abort() if failed else self._communicator.destroy()

"""`cupy.cuda.nccl`. An all-reduce returns at once, and its stream is done when every rank has joined."""

import ctypes
import os

import numpy as np

from .hardware import machine

available = True
NCCL_SUM, NCCL_MAX, NCCL_INT64 = 0, 2, 4
groups = {}  # by id, the communicators by rank


def get_unique_id():
    return os.urandom(128)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert len(commId) == 128
        self.size, self.device, self.waiting, self.calls, self.state = ndev, machine.device, None, 0, "open"
        self.connected = os.environ.get("NCCL_RUNTIME_CONNECT") == "0"
        self.group = groups.setdefault(commId, {})
        assert all(other.device != self.device for other in self.group.values()), "Duplicate GPU detected"
        self.group[rank] = self

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        machine.outside_capture("NCCL was called")
        assert (self.state, self.device, datatype, sendbuf) == ("open", machine.device, NCCL_INT64, recvbuf)
        assert self.waiting is None and machine.allocations_at([sendbuf])
        assert self.connected, "this call would connect to the peers, and block for ever if one had died"
        self.calls += 1
        self.waiting = op, np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(sendbuf))
        machine.current.busy = lambda: self.waiting is not None
        waiting = [other.waiting for other in self.group.values() if other.waiting]
        if len(waiting) == self.size:
            operations, arrays = zip(*waiting, strict=True)
            assert set(operations) == {op}
            result = {NCCL_SUM: np.sum, NCCL_MAX: np.max}[op](np.stack(arrays), axis=0)
            for other in self.group.values():
                other.waiting[1][:], other.waiting = result, None

    def check_async_error(self):
        assert self.state == "open"

    def abort(self):
        self.state, self.waiting = "aborted", None

    def destroy(self):
        assert self.waiting is None
        self.state = "destroyed"

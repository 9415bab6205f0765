"""The emulated GPUs' state: devices, streams, memory, and counters for tests to read."""

import os
import threading
import weakref

import numpy as np


class CUDARuntimeError(RuntimeError):
    def __init__(self, message, status=1):
        super().__init__(message)
        self.status = status


class CUDADriverError(CUDARuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class _Current(threading.local):
    def __init__(self):
        self.devices, self.busy = [0], lambda: False
        self.streams = {}  # by device, unless it is the default one
        self.entered = []  # the device and the stream of each open `with` block
        self.has_context = False  # the runtime gives a thread one when it needs to, and the driver never does


class Machine:
    device_count = 2
    multiprocessors = 3
    shared_limit = 64 * 1024  # a T4's, the smallest supported

    def __init__(self):
        # "races" or "memory", for kernels built later
        self.check = os.environ.get("GPUGBDT_EMULATOR_CHECK", "")
        self.visible = False  # whether device="auto" and "cuda" find a GPU; "cuda:0" always does
        self.memory_limit, self.pool_limit = 1 << 32, 0
        self.mapped = weakref.WeakValueDictionary()  # pinned memory that kernels can address, by address
        self.live_bytes = self.peak_bytes = 0
        self.syncs = 0  # waits for all queued work, after which the GPU is idle
        self.calls = 0  # launches, graphs, copies and CuPy's own operations that the host has queued
        self.slow_compiles = 0  # uses of reductions that CuPy builds from CUB's headers, in seconds each
        self.done = 0  # how many of those it has waited for
        self.launches = self.graph_launches = self.bytes_to_host = self.bytes_to_device = 0
        self.current = _Current()
        self.capturing = set()  # the streams of any thread
        self.pinned = weakref.WeakValueDictionary()
        self.copies_in_flight = []  # (pinned memory, what it held when the copy was queued)
        self._owners = {}

    @property
    def device(self):
        return self.current.devices[-1]

    @property
    def stream(self):
        return self.current.streams.get(self.device, Stream.null)

    @property
    def recording(self):
        """The list of launches that the current stream is capturing, or None."""
        return self.stream.recording

    def outside_capture(self, what):
        if self.recording is not None:
            raise CUDARuntimeError(f"{what} while a graph is being captured")

    def enqueue(self, what):
        self.outside_capture(what)
        self.current.has_context = True
        self.calls += 1

    def synchronize(self, copies=None, calls=None):
        """Wait for everything, or for an event's copies and calls."""
        self.outside_capture("the host waited for the device")
        calls = self.calls if calls is None else calls
        self.syncs += calls == self.calls
        self.done = max(self.done, calls)
        for memory, queued in self.copies_in_flight:
            assert np.array_equal(memory, queued), (
                "pinned memory changed before its copy was known to be done"
            )
        done = {id(copy) for copy in (self.copies_in_flight if copies is None else copies)}
        self.copies_in_flight = [copy for copy in self.copies_in_flight if id(copy) not in done]

    def device_of(self, values):
        """The GPU of the memory under a NumPy array. New memory is allocated on the current one."""
        owner = owner_of(values)
        if id(owner) not in self._owners:
            self.outside_capture("memory was allocated")
            size = 0 if owner.ctypes.data in self.mapped else owner.nbytes
            self.reserve(size)
            self.live_bytes += size
            self.peak_bytes = max(self.peak_bytes, self.live_bytes)
            self._owners[id(owner)] = self.device, owner.ctypes.data, owner.nbytes
            weakref.finalize(owner, self._free, id(owner), size)
        return self._owners[id(owner)][0]

    def copy_from(self, host):
        """Whether `host` is pinned. If so, it must stay as it is until the copy is known to be done."""
        pinned = isinstance(host, np.ndarray) and host.flags.forc and id(owner_of(host)) in self.pinned
        if pinned:
            memory = host.reshape(-1, order="A").view(np.uint8)
            self.copies_in_flight.append((memory, memory.copy()))
        return pinned

    def reserve(self, size):
        if self.live_bytes + size > min(self.memory_limit, self.pool_limit or self.memory_limit):
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes (allocated so far: {self.live_bytes:,} bytes)."
            )

    def _free(self, key, size):
        del self._owners[key]
        self.live_bytes -= size

    def allocations_at(self, addresses):
        """The live allocations that these addresses point into, as values that can be compared later."""
        return [a for a in list(self._owners.values()) if any(0 <= p - a[1] < a[2] for p in addresses)]

    def all_alive(self, allocations):
        alive = set(map(id, list(self._owners.values())))
        return all(id(a) in alive for a in allocations)


def owner_of(values):
    while isinstance(getattr(values, "base", None), np.ndarray) or hasattr(
        values.base, "__array_interface__"
    ):
        values = values.base
    return values


machine = Machine()


class Device:
    compute_capability = "75"

    def __init__(self, device=None):
        self.id = machine.device if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self):
        return self.id

    def __enter__(self):
        if not 0 <= self.id < machine.device_count:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal", 101)
        machine.current.devices.append(self.id)
        return self

    def __exit__(self, *_):
        machine.current.devices.pop()
        machine.current.has_context = True

    def use(self):
        machine.current.devices[-1], machine.current.has_context = self.id, True

    @property
    def attributes(self):
        return {
            "MultiProcessorCount": machine.multiprocessors,
            "MaxThreadsPerMultiProcessor": 1024,
            "MaxSharedMemoryPerBlockOptin": machine.shared_limit,
        }

    @property
    def pci_bus_id(self):
        return f"0000:0{self.id}:00.0"

    @property
    def mem_info(self):
        return machine.memory_limit - machine.live_bytes, machine.memory_limit

    def synchronize(self):
        for stream in machine.capturing:
            stream.invalidated = True
        machine.synchronize()


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._copies, self._calls = [], -1

    done = property(lambda self: self._calls <= machine.done)

    def record(self, stream=None):
        self._copies, self._calls = list(machine.copies_in_flight), machine.calls

    def synchronize(self):
        machine.synchronize(self._copies, self._calls)
        self._copies = []


class Stream:
    ptr = property(lambda self: 0 if self.is_null else id(self))

    def __init__(self, null=False, non_blocking=False):
        self.is_null, self.non_blocking, self.device_id = null, non_blocking, machine.device
        self.recording, self.invalidated = None, False

    def use(self):
        assert self.is_null or self.device_id == machine.device, "the stream belongs to another device"
        machine.current.streams[machine.device] = self
        return self

    def __enter__(self):
        machine.current.entered.append((machine.device, self.use()))
        return self

    def __exit__(self, *_):
        """Like CuPy, it goes back to the enclosing block's stream, and forgets one that `use` has set."""
        device, _ = machine.current.entered.pop()
        machine.current.streams[device] = dict(machine.current.entered).get(device, Stream.null)

    def synchronize(self):
        machine.synchronize()

    def begin_capture(self, mode=None):
        if self.is_null:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        assert self.non_blocking, "any thread's use of the default stream would spoil this capture"
        self.recording, self.invalidated = [], False
        machine.capturing.add(self)

    def end_capture(self):
        launches, self.recording = self.recording, None
        machine.capturing.remove(self)
        if self.invalidated:
            raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated", 901)
        return Graph(launches)


Stream.null = Stream(null=True)


class Graph:
    """Like a real one, it holds addresses and does not keep their memory alive."""

    def __init__(self, launches):
        self._launches = [run for run, _ in launches]
        self._memory = machine.allocations_at({word for _, words in launches for word in words})

    def launch(self, stream=None):
        machine.enqueue("a graph was launched")
        assert machine.all_alive(self._memory), "the graph uses memory that has been freed"
        machine.graph_launches += 1
        for run in self._launches:
            run()


def current_device():
    if not machine.visible and len(machine.current.devices) == 1:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected", 100)
    return machine.device


class PinnedMemory:
    def __init__(self, size, flags=0):
        self.bytes = np.full(size, 0x5B, np.uint8)
        self.ptr = self.bytes.ctypes.data
        machine.mapped[self.ptr] = self.bytes


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        assert (ptr, size, device_id) == (owner.ptr, len(owner.bytes), machine.device)
        self.bytes, self._owner = owner.bytes, owner


def alloc_pinned_memory(size):
    memory = np.empty(size, np.uint8)
    machine.pinned[id(memory)] = memory
    return memory

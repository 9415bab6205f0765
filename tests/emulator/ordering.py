"""Watches what each stream does with memory. The emulator runs all work at once, which hides such faults."""

import collections
import weakref

from .arrays import ndarray
from .hardware import Stream, machine, owner_of


class StreamWatch:
    """Lists as `faults` the two ways in which memory goes wrong between streams.

    One stream may use an array before the host has waited for the stream that made it. Or it may still be
    using one that was freed, when the stream that made it, and so got it back, allocates again.
    """

    def __init__(self, monkeypatch):
        self.faults = []
        self._waits = collections.Counter()  # by stream
        self._uses = {}  # by allocation: its stream, and the count of waits at each stream's use of it
        self._freed = collections.defaultdict(list)  # by the stream that got it back: others' uses
        synchronize, get = Stream.synchronize, ndarray.get

        def read(array):
            self._use(values := vars(array)["_values"])
            return values

        def write(array, values):
            self._use(vars(array).setdefault("_values", values))

        def waited(stream):
            synchronize(stream)
            self._waits[stream] += 1

        def copied(array, *args, **options):
            values = get(array, *args, **options)
            self._waits[options.get("stream") or machine.stream] += 1
            return values

        monkeypatch.setattr(ndarray, "_values", property(read, write), raising=False)
        monkeypatch.setattr(ndarray, "get", copied)
        monkeypatch.setattr(Stream, "synchronize", waited)

    def _use(self, values):
        owner, stream = owner_of(values), machine.stream
        if id(owner) not in self._uses:
            if any(self._waits[other] == waits for other, waits in self._freed.pop(stream, ())):
                self.faults.append("freed memory was handed out while another stream used it")
            self._uses[id(owner)] = stream, {stream: self._waits[stream]}
            weakref.finalize(owner, self._free, id(owner))
        home, uses = self._uses[id(owner)]
        if stream is not home:
            uses[stream] = self._waits[stream]
            if self._waits[home] == uses[home]:
                self.faults.append(f"an array of shape {owner.shape} was used before it was complete")

    def _free(self, key):
        home, uses = self._uses.pop(key)
        self._freed[home] += [use for use in uses.items() if use[0] is not home]

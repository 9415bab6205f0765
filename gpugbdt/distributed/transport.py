"""The collective operations between Dask workers, through the ports that they already listen on."""

from __future__ import annotations

import asyncio
import contextlib
import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import dask
import numpy as np
from dask.utils import parse_timedelta
from distributed.comm import connect
from distributed.core import Status, send_recv
from distributed.protocol import to_serialize

from ..collective.communicator import Communicator

T = TypeVar("T")
_POLL_SECONDS = 0.1
_INLINE_BYTES = 1 << 17  # a longer message gets a frame of its own, which Dask does not copy
_SHORT_BYTES = 1 << 17  # of all shards' arrays together. Below this, latency outweighs bandwidth

OPEN: dict[tuple[str, int], WorkerCommunicator] = {}  # the shards that run in this process, by fit and rank


class WorkerLostError(RuntimeError):
    pass


class StoppedError(WorkerLostError):
    """Ends a shard whose task was cancelled, or whose worker is closing."""


def listen_on(worker: Any) -> None:
    worker.handlers["gpugbdt_deliver"] = _deliver


def _deliver(fit: str, rank: int, step: int | None = None, payload: Any = None) -> bool:
    """False if the shard has not started yet."""
    comm = OPEN.get((fit, rank))
    if comm and step:
        comm.put(step, payload)
    return comm is not None


class WorkerCommunicator(Communicator):
    """Each collective takes about log2(size) steps, in which a shard sends one message and receives one."""

    def __init__(self, worker: Any, fit: str, rank: int, addresses: Sequence[str]) -> None:
        super().__init__(rank, len(addresses))
        self.worker, self.fit, self.addresses, self.task = worker, fit, addresses, worker.get_current_task()
        self.encrypted = worker.address.startswith("tls://")
        self._step, self._arrival = 0, threading.Condition()
        self._inbox: dict[Any, Any] = {}
        self._outboxes: dict[int, asyncio.Queue[Any]] = {}
        self._senders: list[Any] = []
        self._failure: tuple[float, Exception] | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        OPEN[self.fit, self.rank] = self
        self._start(self._watch())
        try:
            yield
            for rank in self._outboxes:
                self._post(rank, None)
            while not all(sender.done() for sender in self._senders):
                self.check()
                time.sleep(0.001)
        finally:
            self.abort()
            for sender in self._senders:
                sender.cancel()
            del OPEN[self.fit, self.rank]

    def _start(self, coroutine: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self.worker.loop.asyncio_loop)

    async def _watch(self) -> None:
        """Dask cannot interrupt a running task, so this one ends itself once it is no longer wanted."""
        while not self.aborted:
            task = self.worker.state.tasks.get(self.task)
            if task is None or task.state not in ("executing", "long-running"):
                self.abort()
            await asyncio.sleep(_POLL_SECONDS)

    def check(self) -> None:
        if self.aborted or self.worker.status in (Status.closing, Status.closed):
            raise StoppedError(f"The worker {self.worker.address} is closing.")
        if self._failure:
            # Usually the peer has died. The scheduler will notice, and the client then cancels this.
            when, error = self._failure
            patience = parse_timedelta(dask.config.get("distributed.scheduler.worker-ttl") or "5 minutes")
            if time.monotonic() - when > 1.5 * patience:
                raise ConnectionError(f"The worker {self.worker.address} cannot reach another.") from error

    def put(self, label: Any, item: Any) -> None:
        with self._arrival:
            self._inbox[label] = item
            self._arrival.notify_all()

    def take(self, label: Any) -> Any:
        with self._arrival:
            while label not in self._inbox:
                self.check()
                self._arrival.wait(_POLL_SECONDS)
            return self._inbox.pop(label)

    def _post(self, rank: int, message: dict[str, Any] | None) -> None:
        """Queue a message for another shard. None closes the connection."""
        if rank not in self._outboxes:
            self._outboxes[rank] = asyncio.Queue()
            self._senders.append(self._start(self._send(rank, self._outboxes[rank])))
        self.worker.loop.asyncio_loop.call_soon_threadsafe(self._outboxes[rank].put_nowait, message)

    async def _send(self, rank: int, outbox: asyncio.Queue[Any]) -> None:
        """Wait for the peer to start, and then send without replies, which would double the cost."""
        label: dict[str, Any] = {"op": "gpugbdt_deliver", "fit": self.fit, "rank": rank}

        async def write(comm: Any) -> None:
            while message := await outbox.get():
                await comm.write(label | message | {"reply": False})
            await comm.write(label)  # its reply shows that all before it arrived

        try:
            comm = await connect(self.addresses[rank], **self.worker.connection_args)
            try:
                while not await send_recv(comm, **label):
                    await asyncio.sleep(0.01)
                async with asyncio.TaskGroup() as both:
                    both.create_task(write(comm))
                    both.create_task(comm.read())  # which also notices a broken connection
            finally:
                comm.abort()
        except Exception as error:
            self._failure = self._failure or (time.monotonic(), error)

    def _shift(self, item: T, distance: int) -> T:
        """Send to `rank + distance` and receive from `rank - distance`, modulo the number of shards."""
        self._step += 1
        data = pickle.dumps(item, 5)
        payload = data if len(data) < _INLINE_BYTES else to_serialize(memoryview(data))
        self._post((self.rank + distance) % self.size, {"step": self._step, "payload": payload})
        return pickle.loads(self.take(self._step))

    def _distances(self) -> list[int]:
        return [1 << power for power in range((self.size - 1).bit_length())]

    def gather(self, item: T) -> list[T]:
        self.check()
        items = [item]  # from this rank onward, wrapping around
        for distance in self._distances():
            items += self._shift(items[: self.size - distance], -distance)
        return items[self.size - self.rank :] + items[: self.size - self.rank]

    def add(self, array: np.ndarray) -> np.ndarray:
        if self.size <= 2 or self.size * array.nbytes < _SHORT_BYTES:
            first, *others = self.gather(array)
            return sum(others, first)
        # Reduce-scatter and then all-gather, so that each shard sends less than twice the array.
        blocks = np.array_split(array.reshape(-1), self.size)
        blocks = blocks[self.rank :] + blocks[: self.rank]
        for distance in reversed(self._distances()):
            for place, block in enumerate(self._shift(blocks[distance:], distance)):
                blocks[place] += block
            del blocks[distance:]
        return np.concatenate(self.gather(blocks[0])).reshape(array.shape)

"""The client's side of a fit: it starts a shard on each worker with rows, and starts again if one is lost."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeAlias

import distributed

from ..collective.checkpoint import Checkpoint
from ..data import Dataset, RawData, unwrapped
from .partitions import Collections, Share, assign_partitions
from .tasks import ShardTask, checkpoint_of, fit_shard, register_worker, relay_answer
from .transport import WorkerLostError

# Given the round, the history and a function that returns the model so far, says whether to stop.
Callback: TypeAlias = Callable[[int, Any, Callable[[], Any]], bool]

_POLL_SECONDS = 0.25
_IDLE_SECONDS = 60.0  # how long lost partitions may wait for a worker that can recompute them
_MAX_STALLED_ATTEMPTS = 4
_PRIORITY = 1000  # shards wait for each other, so none should queue behind ordinary tasks
_LOG = logging.getLogger("gpugbdt")


def fit_on_cluster(
    client: Any, model: Any, given: Sequence[RawData], seed: int, callback: Callback | None = None
) -> Any:
    sets = list(map(unwrapped, given))
    if any(isinstance(one.X, Dataset) for one in sets):
        raise ValueError(
            "A fit on Dask collections cannot evaluate on a Dataset of batches. Use a collection."
        )
    sent = copy.copy(model)
    sent.random_state = seed
    if hasattr(sent, "callbacks"):
        sent.callbacks = None
    collections, checkpoint, stalled, lost = Collections(client, sets), Checkpoint(), 0, False
    while True:
        attempt = _Attempt(client, recovering=lost)
        try:
            shares = assign_partitions(client, collections.partitions(attempt.results))
            if shares is None:
                raise WorkerLostError("A worker left the cluster.")
            model._set_fitted(**attempt.fit(sent, shares, checkpoint, callback, model))
            return model
        except WorkerLostError as error:
            furthest = max([checkpoint, *attempt.checkpoints()], key=lambda one: one.saves)
            checkpoint, stalled, lost = furthest, stalled + 1 if furthest is checkpoint else 0, True
            if stalled == _MAX_STALLED_ATTEMPTS:
                raise RuntimeError(
                    f"The fit lost a worker {stalled} times in a row. They may be running out of memory."
                ) from error
            _LOG.warning("%s The fit goes on from its last finished round.", error)
        finally:
            attempt.cancel()


class _Attempt:
    """One try at a fit. Every wait checks the workers, since a task pinned to a dead one never ends."""

    def __init__(self, client: Any, recovering: bool) -> None:
        self.client, self.recovering, self.name = client, recovering, uuid.uuid4().hex
        self.addresses: list[str] = []
        self._watched: set[str] = set()
        self._submitted: list[Any] = []
        self._shards: list[Any] = []

    def _submit(self, address: str, function: Callable[..., Any], *args: Any, futures: Any = ()) -> Any:
        key = f"gpugbdt-{function.__name__}-{uuid.uuid4().hex}"
        call = functools.partial(function, *args)  # hides the arguments from Dask's graph traversal
        future = self.client.submit(call, *futures, key=key, workers=[address], priority=_PRIORITY, retries=0)
        self._submitted = [*(one for one in self._submitted if not one.done()), future]
        return future

    def cancel(self) -> None:
        if self.client.status == "running":
            self.client.cancel([*self._submitted, *self._shards])

    def _check(self, futures: Sequence[Any]) -> None:
        if self._watched and (gone := self._watched - set(self.client.nthreads())):
            raise WorkerLostError(f"The worker {min(gone)} left the cluster.")
        for future in futures:
            if future.status == "error":
                future.result()
            if future.status == "cancelled":
                raise RuntimeError(
                    "The fit needs partitions that were cancelled, or were lost and cannot be recomputed, "
                    "as scattered data cannot."
                )

    def results(self, futures: list[Any]) -> list[Any]:
        """Wait for the futures' results. Raises as soon as one of them, or any shard, fails."""
        busy, seconds = time.monotonic(), 5.0
        while True:
            self._check([*self._shards, *futures])
            if waiting := [future for future in futures if future.status != "finished"]:
                with contextlib.suppress(TimeoutError, CancelledError):
                    distributed.wait(waiting, _POLL_SECONDS)
            else:
                try:
                    return self.client.sync(self._gather, futures, callback_timeout=seconds)
                except TimeoutError:
                    seconds *= 2
            if self.recovering and not self._watched:
                if any(self.client.processing().values()):
                    busy = time.monotonic()
                elif time.monotonic() - busy > _IDLE_SECONDS:
                    raise RuntimeError("A worker was lost, and no other can recompute its partitions.")

    async def _gather(self, futures: list[Any]) -> list[Any]:
        return await self.client.gather(futures, asynchronous=True)

    def fit(
        self,
        sent: Any,
        shares: dict[str, Share],
        checkpoint: Checkpoint,
        callback: Callback | None,
        model: Any,
    ) -> dict[str, Any]:
        """Run a shard on each worker, and return the fitted attributes."""
        self.addresses, self._watched = list(shares), set(shares)
        ids = self.results([self._submit(address, register_worker) for address in shares])
        for rank, (address, share) in enumerate(shares.items()):
            order = ShardTask(
                self.name, rank, self.addresses, ids[rank], sent, share.sets, checkpoint, bool(callback)
            )
            self._shards.append(self._submit(address, fit_shard, order, futures=share.futures))

        def say(answer: Any) -> Any:
            return self.results([self._submit(self.addresses[0], relay_answer, self.name, answer)])[0]

        def so_far() -> Any:
            snapshot = copy.copy(model)
            snapshot._set_fitted(**say("model"))
            return snapshot

        question = None
        while callback and (question or not self._shards[0].done()):
            question = say(question and callback(question[0], question[1], so_far))
        return self.results(self._shards)[0]

    def checkpoints(self) -> list[Checkpoint]:
        """Fetch the checkpoints of the surviving shards."""
        ranks = {address: rank for rank, address in enumerate(self.addresses)} if self._shards else {}
        self._submitted, self._shards, shards = self._submitted + self._shards, [], self._shards
        try:
            while True:
                self._watched = set(ranks) & set(self.client.nthreads())
                with contextlib.suppress(WorkerLostError):
                    asked = [self._submit(a, checkpoint_of, self.name, ranks[a]) for a in self._watched]
                    return [checkpoint for checkpoint in self.results(asked) if checkpoint]
        finally:
            self._shards = shards

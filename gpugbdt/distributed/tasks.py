"""What the workers run for a fit."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import distributed

from ..collective.checkpoint import Checkpoint, Stage
from ..data import Partitions, RawData
from .partitions import Slot
from .transport import OPEN, StoppedError, WorkerCommunicator, WorkerLostError, listen_on

_START_SECONDS = 1.0


class ShardTask(NamedTuple):
    """One worker's part in a fit."""

    fit: str  # names this attempt
    rank: int
    addresses: list[str]
    worker_id: str
    model: Any
    sets: list[dict[int, RawData]]  # each set's partitions on this worker, by partition index
    checkpoint: Checkpoint
    relays: bool  # whether the client has callbacks


def register_worker() -> str:
    """Register the message handler and return the worker's id. All workers do so before any sends."""
    worker = distributed.get_worker()
    listen_on(worker)
    return worker.id


def fit_shard(order: ShardTask, *fetched: Any) -> dict[str, Any] | None:
    """Fit on this worker's partitions, whose slots `fetched` fills. Rank 0 returns the fitted attributes."""
    worker = distributed.get_worker()
    if worker.id != order.worker_id:
        raise WorkerLostError(f"The worker {worker.address} was restarted.")
    # A shard waits for the others, so it must not hold a thread that another fit's shard needs.
    distributed.secede()
    comm = WorkerCommunicator(worker, order.fit, order.rank, order.addresses)
    comm.checkpoint = _CancellableCheckpoint(order.checkpoint, comm.check)
    model = copy.copy(order.model)
    model.n_jobs = model.n_jobs or worker.state.nthreads
    if order.rank:
        model.verbose = False
    elif order.relays:
        model.callbacks = [lambda state: _relay(comm, state)]

    def filled(part: RawData) -> RawData:
        return RawData(*(fetched[value.place] if isinstance(value, Slot) else value for value in part))

    try:
        with comm.opened():
            own = [Partitions(comm, list(parts), list(map(filled, parts.values()))) for parts in order.sets]
            model._fit([RawData(partitions, None) for partitions in own])
    except Exception:
        task = worker.state.tasks.get(comm.task)
        if task is not None and task.state == "cancelled":
            return None  # Dask would log an error
        raise
    return None if order.rank else model._fitted_attributes()


class _CancellableCheckpoint(Checkpoint):
    """Lets a cancelled shard stop after any round, even if it has no others to talk to."""

    def __init__(self, earlier: Checkpoint, check: Callable[[], None]) -> None:
        super().__init__()
        self.states, self.saves, self.check = dict(earlier.states), earlier.saves, check

    def begin(self) -> Stage:
        stage = super().begin()

        def save(state: Callable[[], Any]) -> None:
            self.check()
            stage.save(state)

        return stage._replace(save=save)


def checkpoint_of(fit: str, rank: int) -> Checkpoint | None:
    return copy.copy(OPEN[fit, rank].checkpoint) if (fit, rank) in OPEN else None


def _relay(comm: WorkerCommunicator, state: Any) -> bool:
    """Stands in for the callbacks, which run on the client."""
    comm.put("question", (state.iteration, copy.deepcopy(state.evals_result)))
    while (answer := comm.take("answer")) == "model":
        comm.put("question", state.model()._fitted_attributes())
    return answer


def relay_answer(fit: str, answer: Any) -> Any:
    """Pass any callback `answer` to rank 0, and return its next message, or None if it is not running."""
    distributed.secede()
    deadline = time.monotonic() + _START_SECONDS
    while (comm := OPEN.get((fit, 0))) is None:
        if time.monotonic() > deadline:
            return None
        time.sleep(0.005)
    if answer is not None:
        comm.put("answer", answer)
    try:
        return comm.take("question")
    except StoppedError:
        return None

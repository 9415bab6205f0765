"""Checkpoints from which a distributed fit resumes after losing a worker, and reaches the same model."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..backends.protocol import Backend


class Stage(NamedTuple):
    saved: Any  # the last state of this stage in an earlier attempt, or None
    save: Callable[
        [Callable[[], Any]], None
    ]  # takes a function, which is only called if a checkpoint is kept


class Checkpoint:
    """One state for each loop over rounds or trees, in the order that the fit runs them.

    All shards write the same states, which hold host values only and nothing about their own rows. To
    recover from a lost shard, fetch the survivors' checkpoints (they pickle), and take the one with most
    `saves`. Then run the same fit, with the same seed, on new shards whose `checkpoint` is a copy of it. That
    reads the features once more for each model that it resumes, and does not repeat callbacks.
    """

    def __init__(self) -> None:
        self.states: dict[int, Any] = {}
        self.saves = self._begun = 0

    def __getstate__(self) -> dict[str, Any]:
        return {"saves": self.saves, "states": dict(self.states), "_begun": 0}

    def begin(self) -> Stage:
        number, self._begun = self._begun, self._begun + 1

        def save(state: Callable[[], Any]) -> None:
            self.states[number] = state()
            self.saves += 1

        return Stage(self.states.get(number), save)


def next_stage(backend: Backend) -> Stage:
    checkpoint = backend.comm.checkpoint
    return checkpoint.begin() if checkpoint else Stage(None, lambda state: None)

"""The training loop. Early stopping, logging, callbacks and checkpoints are its observers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..backends.jobs import Job, completed
from ..backends.protocol import Backend
from ..collective.checkpoint import next_stage
from ..model.forest import Forest


class Learner(Protocol):
    """What the loop trains: a booster, a random forest, or several folds' boosters in lockstep."""

    backend: Backend
    rounds: int

    def add_round(self) -> None:
        """Add one round, or several if their trees grow in one batch."""

    def trees(self) -> list[list[Forest]]:
        """Each model's trees so far, in parts, without the cost of joining them."""

    def catch_up(self, forests: Sequence[Forest]) -> None:
        """Resume from `forests`, one for each model, by adding the rounds that it does not have yet."""


class Observer:
    def after_round(self, rounds: int) -> bool:
        """Called with the number of finished rounds. Returns whether to stop."""
        raise NotImplementedError

    def state(self) -> Any:
        """For a checkpoint: host values that are the same on all shards, and that nothing changes later."""

    def restore(self, state: Any, replay: Callable[[int], None]) -> None:
        """Restore a `state`. `replay(n)` advances the learner to round `n` of the checkpoint."""


def run(learner: Learner, rounds: int, observers: Sequence[Observer]) -> None:
    """Add rounds until there are `rounds`, or an observer says to stop."""
    completed(running(learner, rounds, observers))


def running(learner: Learner, rounds: int, observers: Sequence[Observer]) -> Job[None]:
    """`run` as a generator that yields after each round."""
    observer = Checkpoints(learner, observers)
    stopped = observer.recover()
    while learner.rounds < rounds and not stopped:
        learner.add_round()
        stopped = observer.after_round(learner.rounds)
        yield


class Checkpoints(Observer):
    """Calls the other observers and, in a fit that may lose a worker, saves their states with the trees."""

    def __init__(self, learner: Learner, observers: Sequence[Observer]) -> None:
        self.learner, self.observers, self.stage = learner, observers, next_stage(learner.backend)

    def after_round(self, rounds: int) -> bool:
        stop = any([observer.after_round(rounds) for observer in self.observers])  # a list, so each is called
        self.stage.save(lambda: (self.learner.trees(), [one.state() for one in self.observers], stop))
        return stop

    def recover(self) -> bool:
        """Resume from an earlier attempt's checkpoint, if any. Returns whether that attempt had stopped."""
        if not self.stage.saved:
            return False
        trees, states, stopped = self.stage.saved
        forests = [Forest.concatenate(parts) for parts in trees]
        for observer, state in zip(self.observers, states, strict=True):
            observer.restore(state, lambda n: self.learner.catch_up([f.rounds(0, n) for f in forests]))
        self.learner.catch_up(forests)
        return stopped

"""What watches the loop: evaluation with early stopping, the log, the progress bar, and callbacks."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.reductions import total
from .loop import Observer
from .metrics.measures import Metric, Pending
from .stopping import EarlyStopping, Stopping

History = dict[str, dict[str, list[float]]]  # by set, and then by metric
# Measurements that may wait on the device. Fewer do if each comes with a copy of the scores.
_MOST_PENDING, _MOST_PENDING_SCORES = 256, 16
_LONG_FIT_SECONDS = 2.0


class Curve(NamedTuple):
    set_name: str
    metric: Metric


class Measurement(NamedTuple):
    values: Sequence[Pending]  # one for each curve
    score: Array | None = None  # a copy of the held-out scores, if those of the best round are wanted


class Evaluation(Observer):
    """Records some curves after each round, and stops at the first of the `deciding` ones to stall.

    Measurements are queued on the device and read only when the stop may depend on them, so that most rounds
    need no wait.
    """

    def __init__(
        self, curves: Sequence[Curve], measure: Callable[[], Measurement], stopping: Stopping,
        deciding: Sequence[int] = (-1,),
    ) -> None:  # fmt: skip
        self.curves, self.measure = curves, measure
        self._values: list[list[float]] = [[] for _ in curves]
        self._stoppers = {number: EarlyStopping(stopping) for number in deciding} if curves else {}
        self._pending: list[Measurement] = []
        self._best_scores: Array | None = None

    def resume(self, rounds: int, earlier: History) -> None:
        """For a warm start: the model of so many rounds is the one to beat."""
        for (name, metric), values in zip(self.curves, self._values, strict=True):
            values += (earlier.get(name, {}).get(metric.name, []) + [math.nan] * rounds)[: rounds - 1]
        for stopper in self._stoppers.values():
            stopper.progress_round = rounds
        self.after_round(rounds)

    def after_round(self, rounds: int) -> bool:
        if not self.curves:
            return False
        self._pending.append(measurement := self.measure())
        most = _MOST_PENDING if measurement.score is None else _MOST_PENDING_SCORES
        may_stop = any(stopper.out_of_patience(rounds) for stopper in self._stoppers.values())
        if may_stop or rounds == 1 or len(self._pending) == most:  # the first shows a faulty metric at once
            self.collect()
        return any(stopper.has_ended(rounds) for stopper in self._stoppers.values())

    def collect(self) -> None:
        """Wait for the queued measurements."""
        pending, self._pending = self._pending, []
        for results, score in pending:
            for values, result in zip(self._values, results, strict=True):
                values.append(result())
            rounds = len(self._values[0])
            for number, stopper in self._stoppers.items():
                stopper.update(rounds, cost(self.curves[number].metric, self._values[number][-1]))
                self._best_scores = score if stopper.best_round == rounds else self._best_scores

    @property
    def history(self) -> History:
        self.collect()
        history: History = {}
        for (name, metric), values in zip(self.curves, self._values, strict=True):
            history.setdefault(name, {})[metric.name] = values
        return history

    def best(self) -> tuple[int, float, Array | None]:
        """The best number of rounds, the deciding metric there, and any scores that were kept."""
        self.collect()
        rounds = len(self._values[0])
        number = max(self._stoppers, key=lambda number: self._stoppers[number].has_ended(rounds))
        if not (best := self._stoppers[number].best_round):
            name = self.curves[number].metric.name
            raise ValueError(f"The metric {name!r} is not finite, so it cannot decide early stopping.")
        return best, self._values[number][best - 1], self._best_scores

    def latest(self, curves: slice = slice(None)) -> str:
        """The last values that have been collected, as text."""
        pairs = zip(self.curves[curves], self._values[curves], strict=True)
        return "\t".join(f"{name}'s {metric.name}: {v[-1]:g}" for (name, metric), v in pairs if v)

    def state(self) -> tuple[Any, ...]:
        self.collect()
        stoppers = {number: copy.copy(stopper) for number, stopper in self._stoppers.items()}
        return [values.copy() for values in self._values], stoppers, self._best_scores is not None

    def restore(self, state: tuple[Any, ...], replay: Callable[[int], None]) -> None:
        self._pending.clear()
        self._values, self._stoppers, has_scores = copy.deepcopy(state)
        if has_scores:
            replay(self.best()[0])
            self._best_scores = self.measure().score


def cost(metric: Metric, value: float) -> float:
    """A metric's value on a scale where lower is better, and undefined is worst."""
    if not math.isfinite(value):
        return math.inf
    return -value if metric.greater_is_better else value


class Callback(Observer):
    """Calls a function with the number of each finished round. If one shard's says to stop, all do."""

    def __init__(self, backend: Backend, function: Callable[[int], bool] | None) -> None:
        self.backend, self.function, self.asked = backend, function, total(backend, function is not None) > 0

    def after_round(self, rounds: int) -> bool:
        return self.asked and total(self.backend, bool(self.function and self.function(rounds - 1))) > 0


class Log(Observer):
    """Prints the metrics after every `period` rounds, as LightGBM does."""

    def __init__(self, evaluation: Evaluation, period: int) -> None:
        self.evaluation, self.period = evaluation, period

    def after_round(self, rounds: int) -> bool:
        if self.period and rounds % self.period == 0:
            self.evaluation.collect()
            print(f"[{rounds}]\t{self.evaluation.latest()}")
        return False


class Progress(Observer):
    def __init__(self, bar: Any, rounds: int = 0, evaluation: Evaluation | None = None) -> None:
        self.bar, self.rounds, self.evaluation = bar, rounds, evaluation

    def after_round(self, rounds: int) -> bool:
        redrawn, self.rounds = self.bar.update(rounds - self.rounds), rounds
        if self.evaluation and not self.bar.disable:
            if redrawn:
                self.evaluation.collect()
            self.bar.set_postfix_str(self.evaluation.latest(slice(-1, None)), refresh=False)
        return False


def progress_bar(rounds: int | None, verbose: bool | int | None, stage: str = "training") -> Any:
    """With `verbose=None`, the bar appears once a fit proves long, and only where a person watches."""
    from tqdm.std import tqdm

    if verbose is not None:
        return tqdm(desc=stage, total=rounds, unit="round", disable=verbose <= 0)
    # tqdm's disable=None asks whether stderr is a terminal, which a notebook's is not.
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(desc=stage, total=rounds, unit="round", disable=disable, delay=_LONG_FIT_SECONDS, leave=False)

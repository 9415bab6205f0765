"""What watches the loop: evaluation with early stopping, the progress bar, and callbacks."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..backends.protocol import Backend
from ..collective.reductions import total
from .boosting import Booster
from .loop import Observer
from .metrics.measures import Metric, Pending

History = dict[str, dict[str, list[float]]]
_MOST_PENDING = 256  # rounds
_LONG_FIT_SECONDS = 2.0


class Evaluation(Observer):
    """Measures a booster's evaluation sets after each round and, with a `patience`, stops it early.

    The `deciding` curves are numbered by set and then by metric. The first of them to run out of patience
    stops the fit at its best round. Measurements are queued on the device, and collected only when something
    depends on them, so that most rounds need no wait.
    """

    def __init__(
        self, booster: Booster, metrics: Sequence[Sequence[Metric]], patience: int | None, earlier: History,
        deciding: Sequence[int] = (-1,),
    ) -> None:  # fmt: skip
        """If the booster has rounds already, with the `earlier` history, that is the model to beat."""
        self.scores, self.metrics, self.patience = booster.set_scores()[1:], metrics, patience
        self._history: History = {}
        for number, own in enumerate(metrics):
            known = earlier.get(f"validation_{number}", {})
            self._history[f"validation_{number}"] = {m.name: list(known.get(m.name, [])) for m in own}
        self._best = dict.fromkeys(deciding, (0, math.nan))  # each deciding curve's best round and value
        self._pending: list[tuple[int, list[Pending]]] = []  # rounds, each with all metrics of all sets
        if booster.rounds:
            for values in self._series():
                values[:] = (values + [math.nan] * booster.rounds)[: booster.rounds - 1]
            self.after_round(booster.rounds)

    def _series(self) -> list[list[float]]:
        return [values for by_metric in self._history.values() for values in by_metric.values()]

    @property
    def history(self) -> History:
        self._collect()
        return self._history

    @property
    def best_round(self) -> int:
        return self._chosen()[0]

    @property
    def best_score(self) -> float:
        return self._chosen()[1]

    def _chosen(self) -> tuple[int, float]:
        """The best of the curve that ran out of patience, or else of the first deciding one."""
        self._collect()
        last = max(map(len, self._series()), default=0) - 1
        ended = [best for best in self._best.values() if self._out_of_patience(best[0], last)]
        return (ended or list(self._best.values()))[0]

    def _out_of_patience(self, best_round: int, last: int) -> bool:
        return self.patience is not None and last - best_round >= self.patience

    def state(self) -> tuple[History, dict[int, tuple[int, float]]]:
        history = {name: {m: v.copy() for m, v in own.items()} for name, own in self.history.items()}
        return history, dict(self._best)

    def restore(self, state: Any, replay: Callable[[int], None]) -> None:
        self._pending.clear()
        self._history, self._best = copy.deepcopy(state)

    def after_round(self, rounds: int) -> bool:
        if not self.metrics:
            return False
        each, last = zip(self.scores, self.metrics, strict=True), rounds - 1
        self._pending.append((last, [metric.start(score) for score, metrics in each for metric in metrics]))
        # The first round shows at once whether the metric can be used.
        if len(self._pending) == _MOST_PENDING or not last:
            self._collect()
        # Rounds that are still pending can only make the best one later, so they matter only at the end.
        if not any(self._out_of_patience(best, last) for best, _ in self._best.values()):
            return False
        return self._out_of_patience(self.best_round, last)

    def _collect(self) -> None:
        pending, self._pending = self._pending, []
        series = self._series()
        for finished_round, results in pending:
            for values, result in zip(series, results, strict=True):
                values.append(result())
            for curve in self._best:
                self._judge(curve, finished_round, series[curve][-1])

    def _judge(self, curve: int, finished_round: int, value: float) -> None:
        metric, best = [metric for own in self.metrics for metric in own][curve], self._best[curve][1]
        if self.patience is not None and not math.isfinite(value):
            raise ValueError(f"The metric {metric.name!r} is {value}, so it cannot decide early stopping.")
        if self.patience is None or not (value <= best if metric.greater_is_better else value >= best):
            self._best[curve] = finished_round, value


class Callback(Observer):
    """Calls a function with the number of each finished round. If one shard's says to stop, all do."""

    def __init__(self, backend: Backend, function: Callable[[int], bool] | None) -> None:
        self.backend, self.function, self.asked = backend, function, total(backend, function is not None) > 0

    def after_round(self, rounds: int) -> bool:
        return self.asked and total(self.backend, bool(self.function and self.function(rounds - 1))) > 0


class Progress(Observer):
    def __init__(self, bar: Any, rounds: int = 0) -> None:
        self.bar, self.rounds = bar, rounds

    def after_round(self, rounds: int) -> bool:
        self.bar.update(rounds - self.rounds)
        self.rounds = rounds
        return False


def progress_bar(rounds: int | None, verbose: bool | int | None) -> Any:
    """With `verbose=None`, the bar appears once a fit proves long, and only where a person watches."""
    from tqdm.std import tqdm

    if verbose is not None:
        return tqdm(total=rounds, unit="round", disable=verbose <= 0)
    # tqdm's disable=None asks whether stderr is a terminal, which a notebook's is not.
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(total=rounds, unit="round", disable=disable, delay=_LONG_FIT_SECONDS, leave=False)

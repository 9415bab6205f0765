"""Early stopping: which round of a held-out curve is best, and when to give up on a better one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

# Gains are relative to the remaining loss, but never to less than this share of the gain so far. On separable
# classes the loss falls for ever, and would otherwise always seem to make progress.
_SMALLEST_SCALE = 0.1
_LONGEST_EXTENSION = 3  # `tolerance` lengthens a fit to at most this many times the rounds that made progress


class Stopping(NamedTuple):
    max_rounds: int
    patience: int | None = None  # None keeps all `max_rounds`
    min_gain: float = 0.0  # a smaller relative gain does not renew the patience
    tolerance: float = 0.0  # the best round is the last whose loss is within this share of the lowest


@dataclass
class EarlyStopping:
    """Follows one curve, in which lower is better. Rounds are counted from 1."""

    rule: Stopping
    best_round: int = 0  # 0 until there is a finite value
    progress_round: int = 0  # the last round that renewed the patience
    first: float = math.inf
    lowest: float = math.inf
    at_progress: float = math.inf

    def update(self, rounds: int, value: float) -> None:
        """`value` may be infinite, as a correlation is undefined for a constant model."""
        if self.rule.patience is None:
            self.best_round = rounds
        elif math.isfinite(value):
            self.first = value if self.first == math.inf else self.first
            gain = max(self.first - min(self.lowest, value), 0.0)
            # A few outliers can make the loss huge, so the gain so far also limits what counts as small.
            scale = min(max(abs(value), _SMALLEST_SCALE * gain), gain)
            if value < self.lowest + self.rule.tolerance * min(abs(value), 10 * gain):
                self.best_round, self.lowest = rounds, min(self.lowest, value)
            if value < self.at_progress - self.rule.min_gain * scale:
                self.at_progress, self.progress_round = value, rounds

    def out_of_patience(self, rounds: int) -> bool:
        """Rounds that `update` has not seen yet can only make this false."""
        return self.rule.patience is not None and rounds - self.progress_round >= self.rule.patience

    def has_ended(self, rounds: int) -> bool:
        tolerated = self.best_round == rounds < _LONGEST_EXTENSION * self.progress_round
        return self.out_of_patience(rounds) and not (self.rule.tolerance and tolerated)

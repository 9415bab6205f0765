"""Chooses pairs and triples of categories whose target statistics add to those of their parts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping

import numpy as np

from ...data.schema import Derived
from .residuals import agreement

_MIN_LEVELS = 128  # trees tell fewer apart by themselves
_MORE_LEVELS = 1.02  # a combination needs this many times its parts' levels, or one part determines it
_STANDARD_ERRORS = 4.0
_TRIPLES = 0.25


def choose_combinations(
    codes: Mapping[int, np.ndarray], residuals: np.ndarray, allowed: Callable[[Derived], bool], most: int
) -> list[Derived]:
    """`codes` has a sample of some category columns, by their numbers."""
    levels: dict[tuple[int, ...], np.ndarray]
    levels = {(number,): np.unique(own, return_inverse=True)[1] for number, own in codes.items()}
    counts, chosen = {key: int(own.max()) + 1 for key, own in levels.items()}, list[Derived]()
    for size, limit in ((2, most), (3, int(most * _TRIPLES))):
        evidence, chosen_pairs = {}, {derived.operands for derived in chosen}
        for operands in itertools.combinations(codes, size):
            parts = list(itertools.combinations(operands, size - 1))
            if (size == 3 and not chosen_pairs.issuperset(parts)) or not allowed(
                derived := Derived("&", operands)
            ):
                continue
            key = levels[operands[:-1]] * counts[operands[-1:]] + levels[operands[-1:]]
            levels[operands] = own = np.unique(key, return_inverse=True)[1]
            counts[operands] = count = int(own.max()) + 1
            if count > max(_MIN_LEVELS, _MORE_LEVELS * max(counts[part] for part in parts)):
                evidence[derived] = agreement(own, residuals)
        ranked = sorted(evidence, key=lambda derived: -evidence[derived])
        if not chosen and max(evidence.values(), default=0.0) < _STANDARD_ERRORS:
            break
        chosen += [derived for derived in ranked if evidence[derived] > 0][:limit]
    return chosen

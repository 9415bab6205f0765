"""What the grower and a backend's workspace tell each other."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..formulas.trace import Program
from .tables import Array

HESSIAN, GRADIENT = 0, 1  # the first two channels of every sum
MAX_GRADIENTS = 8

# One pool holds the nodes of all trees in a batch: the roots, then each level in its parents' order.
NODE = np.dtype(
    [
        ("gain", "f8"),  # of the best split, in gradient units squared; 0 if there is none
        ("lower", "f8"),  # bounds on the weight, in gradient units
        ("upper", "f8"),
        ("value", "f8"),  # after `finish`: what a row that ended here adds to its score
        ("key", "i8"),  # for feature sampling; a child's is mix(key, side), with left = 0
        ("tree", "i4"),  # within the batch
        ("parent", "i4"),  # -1 at a root
        ("left", "i4"),  # -1 at a leaf; the right child is left + 1
        ("leaf", "i4"),  # after `finish`: this node or, if it was pruned, the leaf above it
        ("feature", "i4"),  # with the next two, only meaningful where gain > 0
        ("cut", "i4"),  # the last bin on the left; for a category, the last in sorted order
        ("left_bins", "u4", 8),  # bit set of the bins that go left
    ],
    align=True,
)


@dataclass(frozen=True)
class TreeParameters:
    """The settings that shape a tree. The arrays are on the host."""

    max_depth: int
    max_leaves: int  # 0 for no limit
    min_child_weight: float
    min_rows: int  # above 1, the sums gain a channel that counts rows
    l1: float
    l2: float
    category_l2: float  # added to `l2` while ordering and scoring a categorical split
    min_gain: float
    learning_rate: float
    max_weight: float  # the roots' bounds, before the learning rate; may be infinite
    max_value: float  # the largest leaf value, after the learning rate; may be infinite
    subsample: float
    bootstrap: bool
    features_per_tree: int
    features_per_node: int
    monotone: np.ndarray  # int8 (features,)
    interactions: np.ndarray  # int64 (features, words): the constraints that hold each, as bits; or no words
    second_look: bool = False  # a node whose sampled features offer no candidate tries all its tree's
    random_cuts: bool = False  # whether a numeric feature offers only its `drawn_cut`, and its last bin
    gradients: int = 1  # per tree, up to MAX_GRADIENTS; they share a hessian, and their scores add

    @property
    def counted(self) -> bool:
        return self.min_rows > 1

    @property
    def channels(self) -> int:
        """The hessian, each gradient and, if `counted`, the number of active rows."""
        return 1 + self.gradients + self.counted

    @property
    def sampled(self) -> bool:
        return self.bootstrap or self.subsample < 1

    @functools.cached_property
    def bounded(self) -> bool:
        """Whether splits are scored by `bounded_split_score`."""
        return bool(self.monotone.any()) or self.max_weight < math.inf

    @functools.cached_property
    def strides(self) -> np.ndarray:
        """The choices for `node_takes`."""
        candidates = np.arange(1, self.features_per_tree + 1)
        return candidates[np.gcd(candidates, self.features_per_tree) == 1]


class RowInputs(NamedTuple):
    """Where gradients come from: `derivatives(target, score, extra, parameter) -> (g, h)` for each row.

    Output `k` reads row `k` of `target`, `score` and `parameter`, or row 0 of one that has no other.
    Only the table's first `target.shape[1]` rows train. The rest are routed, and so get scores.
    All arrays are C-contiguous float64.
    """

    derivatives: Program
    target: Array  # (outputs or 1, training rows); NaN makes a row inactive
    score: Array  # (outputs or 1, at least the training rows)
    parameter: np.ndarray  # (outputs or 1,), on the host
    extra: Array | None = None  # (training rows,), as `Loss` describes it; None reads as 0
    weight: Array | None = None  # (training rows,); None reads as 1
    numbers: Array | None = None  # int32 (training rows,): what `times_drawn` hashes; None reads as the place


class Batch(NamedTuple):
    """Trees that grow in the same calls. Host arrays, with one entry per tree."""

    output: np.ndarray  # int64: gradient d is that of output + d, and the hessian is that of output
    row_key: np.ndarray  # int64, for `times_drawn`
    root_key: np.ndarray  # int64
    feature_rank: np.ndarray | None  # int32 (trees, features), for `node_takes`; None takes all


class Grown(NamedTuple):
    """A finished batch, on the host."""

    nodes: np.ndarray  # NODE
    sums: np.ndarray  # int64 (nodes, channels)
    units: np.ndarray  # float64 (trees, 2): the worth of one integer hessian and one integer gradient
    peaks: np.ndarray  # float64 (trees, 2): infinite if a hessian or a gradient was not finite

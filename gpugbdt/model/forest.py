"""Trees as flat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ..formulas.splits import goes_left
from ..losses.links import Link

NODE_ARRAYS = {
    "feature": np.int32,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "category_set": np.int32,
    "left": np.int32,
    "value": np.float64,
    "cover": np.float64,
    "gain": np.float64,
}
_DTYPES = NODE_ARRAYS | {"base": np.float64, "starts": np.int64, "output": np.int32, "sets": np.uint32}


@dataclass(frozen=True, eq=False)
class Forest:
    """A sum of trees. Score `k` is `base[k]` plus its trees' leaf values, added in tree order.

    Tree `t` owns nodes `starts[t]:starts[t + 1]`, root first, and adds the `width` values of a leaf to
    scores `output[t]:output[t] + width`. At a split, NaN follows `missing_left`. Otherwise a row goes
    left if `x <= threshold` or, at a categorical split, if `x` truncates to a member of the set.
    """

    n_features: int
    link: Link  # how scores become predictions
    trees_per_round: int
    base: np.ndarray  # (outputs,)
    starts: np.ndarray  # (trees + 1,)
    output: np.ndarray  # (trees,)
    feature: np.ndarray  # (nodes,), -1 at a leaf
    threshold: np.ndarray
    missing_left: np.ndarray
    category_set: np.ndarray  # a row of `sets`, or -1
    left: np.ndarray  # counted from the tree's root; the right child is left + 1; -1 at a leaf
    value: np.ndarray  # (nodes, width), zero at a split
    cover: np.ndarray  # the sum of hessians
    gain: np.ndarray
    sets: np.ndarray  # (sets, words): code c is bit c % 32 of word c // 32
    # What backends derive from the arrays for prediction, under keys of their choice. Never saved.
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.link not in list(Link):
            raise ValueError(f"The model is not valid: its link {self.link!r} is unknown.")
        object.__setattr__(self, "link", Link(self.link))
        for name, dtype in _DTYPES.items():
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), dtype=dtype))

    def __getstate__(self) -> dict[str, Any]:
        """Without the cache. skops reads this, and would ignore `__reduce__`."""
        return self.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Forest.checked({f.name: state[f.name] for f in fields(self) if f.init})))

    def state(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.init} | {"link": self.link.value}

    @staticmethod
    def checked(state: dict[str, Any]) -> Forest:
        """Build a forest from outside data. Kernels trust the indices, so all are verified here."""
        forest = Forest(**state)
        problem = forest._first_problem()
        if problem:
            raise ValueError(f"The model is not valid: {problem}.")
        return forest

    @property
    def n_trees(self) -> int:
        return len(self.output)

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.trees_per_round

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def width(self) -> int:
        return self.value.shape[1]

    def tree_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_trees), np.diff(self.starts))

    def left_child(self) -> np.ndarray:
        """`left` as an index into the node arrays."""
        return np.where(self.left < 0, -1, self.left + self.starts[self.tree_of_node()])

    def levels(self) -> list[np.ndarray]:
        """The nodes at each depth."""
        left, levels, nodes = self.left_child(), [], self.starts[:-1]
        while len(nodes):
            levels.append(nodes)
            first = left[nodes]
            nodes = (first[first >= 0, None] + np.arange(2)).ravel()
        return levels

    def splits_by_level(self) -> list[np.ndarray]:
        return [nodes[self.left[nodes] >= 0] for nodes in self.levels()[:-1]]

    def rounds(self, first: int, last: int) -> Forest:
        """The trees of rounds `first:last`, with the same base."""
        return self.take_rounds(np.arange(first, last))

    def take_rounds(self, rounds: np.ndarray) -> Forest:
        trees = (rounds[:, None] * self.trees_per_round + np.arange(self.trees_per_round)).ravel()
        sizes = self.starts[trees + 1] - self.starts[trees]
        starts = np.append(0, np.cumsum(sizes))
        index = np.arange(starts[-1]) + np.repeat(self.starts[trees] - starts[:-1], sizes)
        nodes: dict[str, Any] = {name: getattr(self, name)[index] for name in NODE_ARRAYS}
        is_set = nodes["category_set"] >= 0
        sets = self.sets[nodes["category_set"][is_set]]
        nodes["category_set"] = np.where(is_set, np.cumsum(is_set) - 1, -1)
        return replace(self, starts=starts, output=self.output[trees], sets=sets, **nodes)

    @staticmethod
    def concatenate(parts: Sequence[Forest]) -> Forest:
        """All the parts' trees in order, with the first part's base. Their sets are equally wide."""
        joined: dict[str, Any] = {
            n: np.concatenate([getattr(p, n) for p in parts]) for n in (*NODE_ARRAYS, "output", "sets")
        }
        sets_before = np.cumsum([0, *(len(p.sets) for p in parts[:-1])])
        is_set = np.flatnonzero(joined["category_set"] >= 0)
        part = np.searchsorted(np.cumsum([len(p.feature) for p in parts]), is_set, side="right")
        joined["category_set"][is_set] += sets_before[part]
        starts = np.cumsum(np.concatenate([[0], *(np.diff(p.starts) for p in parts)]))
        return replace(parts[0], starts=starts, **joined)

    def _first_problem(self) -> str | None:
        n = len(self.feature)
        if any(getattr(self, name).ndim != (2 if name in ("value", "sets") else 1) for name in _DTYPES):
            return "an array has the wrong number of dimensions"
        if any(len(getattr(self, name)) != n for name in NODE_ARRAYS) or len(self.starts) != self.n_trees + 1:
            return "array lengths disagree"
        if not all(isinstance(v, int) and v >= 1 for v in (self.n_features, self.trees_per_round)):
            return "the numbers of features and of trees per round must be positive integers"
        if self.n_trees % self.trees_per_round:
            return "a round is incomplete"
        sizes = np.diff(self.starts)
        if self.starts[0] != 0 or self.starts[-1] != n or ((sizes < 1) | (sizes > n)).any():
            return "tree boundaries are out of order"
        if not 1 <= self.width <= self.n_outputs or self.sets.shape[1] < 1:
            return "leaves or category sets have an impossible width"
        if ((self.output < 0) | (self.output > self.n_outputs - self.width)).any():
            return "a tree's output is out of range"
        split = self.left >= 0
        if (split != (self.feature >= 0)).any() or (self.feature >= self.n_features).any():
            return "a feature index is out of range"
        if (self.category_set >= len(self.sets)).any() or (self.category_set[~split] >= 0).any():
            return "a category set index is out of range"
        left, parents = self.left_child()[split], np.flatnonzero(split)
        if ((left <= parents) | (left + 1 >= self.starts[self.tree_of_node()[split] + 1])).any():
            return "a child node index is out of range"
        if (np.bincount(np.concatenate([self.starts[:-1], left, left + 1]), minlength=n) != 1).any():
            return "a node does not have exactly one parent"
        if np.isnan(self.threshold).any() or not (
            np.isfinite(self.value).all() and np.isfinite(self.base).all()
        ):
            return "a threshold or a leaf value is not a number"
        return None


def with_stumps(
    forest: Forest, feature: int, threshold: float, values: tuple[float, float], covers: tuple[float, float]
) -> Forest:
    """Adds a one-split tree for every output. `values` and `covers` are (left, right), and NaN goes left."""
    outputs = np.arange(0, forest.n_outputs, forest.width)
    stump: dict[str, list[Any]] = {
        "feature": [feature, -1, -1],
        "threshold": [threshold, 0.0, 0.0],
        "left": [1, -1, -1],
        "missing_left": [True, False, False],
        "category_set": [-1] * 3,
        "cover": [sum(covers), *covers],
        "gain": [0.0] * 3,
    }
    nodes: dict[str, Any] = {name: np.tile(own, len(outputs)) for name, own in stump.items()}
    nodes["value"] = np.tile(np.array([0.0, *values])[:, None], (len(outputs), forest.width))
    starts = 3 * np.arange(len(outputs) + 1)
    stumps = replace(forest, starts=starts, output=outputs, sets=forest.sets[:0], **nodes)
    return Forest.concatenate([forest, stumps])


def set_members(forest: Forest, node: int) -> np.ndarray:
    """The codes that a set split sends left, ascending."""
    words = forest.sets[forest.category_set[node]].astype("<u4")
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))


def sends_left(forest: Forest, node: int, values: np.ndarray) -> np.ndarray:
    """Whether the split sends each of these values of its feature left."""
    if forest.category_set[node] < 0:
        return goes_left(values, forest.threshold[node], forest.missing_left[node])
    left = np.isin(np.floor(values), set_members(forest, node))
    return np.where(np.isnan(values), forest.missing_left[node], left)

"""Converts batches of grown trees, which split on bins, into a `Forest`, which splits on feature values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..backends.growth import GRADIENT, HESSIAN, Grown
from ..backends.tables import Edges
from ..collective.groups import NOT_FINITE
from ..losses.links import Link
from ..model.forest import Forest

# Convert many batches at once to amortise NumPy's call overhead. The limit on nodes bounds the memory.
_FEWEST_BATCHES, _MOST_BATCHES, _MOST_NODES = 16, 64, 1 << 14


class Assembler:
    def __init__(
        self,
        edges: Edges,
        link: Link,
        base: np.ndarray,
        trees_per_round: int,
        features: np.ndarray | None = None,
    ) -> None:
        """If the trees grow on a subset of the features, `features` has their indices in `edges`."""
        self.features = np.append(np.arange(len(edges.categorical)) if features is None else features, -1)
        self.edges, self.link, self.base, self.trees_per_round = edges, link, base, trees_per_round
        self._waiting: list[tuple[Grown | Callable[[], Grown], np.ndarray, np.ndarray | None]] = []
        self._parts: list[Forest] = []
        self._at_once = _FEWEST_BATCHES

    def start_from(self, forest: Forest) -> None:
        self._parts = [forest]

    def parts(self) -> list[Forest]:
        """The trees so far, without the cost of joining them."""
        self.flush()
        return self._parts.copy()

    def add(
        self, grown: Grown | Callable[[], Grown], output: np.ndarray, value: np.ndarray | None = None
    ) -> None:
        """Queue a batch. If given, `value` (pool nodes, width) overrides its leaf values."""
        self._waiting.append((grown, output, value))
        if len(self._waiting) >= self._at_once * 3 // 2:  # the later batches keep a GPU busy meanwhile
            self.flush(self._at_once)

    def forest(self) -> Forest:
        self.flush()
        self._parts = [Forest.concatenate(self._parts)]
        return self._parts[0]

    def flush(self, count: int | None = None) -> None:
        """Convert the first `count` queued batches, or all of them."""
        if not self._waiting:
            return
        waiting, outputs, values = zip(*self._waiting[:count], strict=True)
        del self._waiting[:count]
        batches: list[Grown] = [batch() if callable(batch) else batch for batch in waiting]
        if not np.isfinite(np.concatenate([b.peaks for b in batches])).all():
            raise ValueError(NOT_FINITE)
        sizes = [len(b.nodes) for b in batches]
        self._at_once = min(max(_MOST_NODES // max(sizes), _FEWEST_BATCHES), _MOST_BATCHES)
        nodes_before = np.repeat(np.cumsum([0, *sizes[:-1]]), sizes)
        trees_before = np.repeat(np.cumsum([0, *map(len, outputs[:-1])]), sizes)

        def joined(name: str) -> np.ndarray:
            return np.concatenate([b.nodes[name] for b in batches])

        tree = joined("tree") + trees_before
        kept = np.flatnonzero(joined("leaf") + nodes_before == np.arange(len(tree)))
        kept = kept[np.argsort(tree[kept], kind="stable")]
        place = np.empty(len(tree), np.int64)
        place[kept] = np.arange(len(kept))
        tree, left = tree[kept], joined("left")[kept]
        output = np.concatenate(outputs)
        starts = np.searchsorted(tree, np.arange(len(output) + 1))
        units = np.concatenate([b.units for b in batches])[tree]

        split = left >= 0
        feature, left_bins = (
            self.features[np.where(split, joined("feature")[kept], -1)],
            joined("left_bins")[kept],
        )
        is_set = split & self.edges.categorical[feature]
        edge = np.where(split & ~is_set, self.edges.starts[feature] + joined("cut")[kept] - 1, 0)
        value = np.concatenate(
            [b.nodes["value"][:, None] if v is None else v for b, v in zip(batches, values, strict=True)]
        )
        with np.errstate(over="ignore"):
            gain = joined("gain")[kept] * units[:, GRADIENT] * units[:, GRADIENT]
        self._parts.append(
            Forest(
                n_features=len(self.edges.categorical),
                link=self.link,
                trees_per_round=self.trees_per_round,
                base=self.base,
                starts=starts,
                output=output,
                feature=feature,
                threshold=np.where(split & ~is_set, self.edges.upper[edge], 0.0),
                missing_left=split & (left_bins[:, 0] & 1 == 1),
                category_set=np.where(is_set, np.cumsum(is_set) - 1, -1),
                left=np.where(split, place[left + nodes_before[kept]] - starts[tree], -1),
                value=np.where(split[:, None], 0.0, value[kept]),
                cover=np.concatenate([b.sums[:, HESSIAN] for b in batches])[kept] * units[:, HESSIAN],
                gain=np.where(split, gain, 0.0),
                sets=self._code_sets(left_bins[is_set], feature[is_set]),
            )
        )

    def _code_sets(self, left_bins: np.ndarray, feature: np.ndarray) -> np.ndarray:
        """Convert bitsets of bins to bitsets of category codes. Bin 0 is missing, so code = bin - 1."""
        n_levels = self.edges.n_bins - 1
        words = -(-int(n_levels[self.edges.categorical].max(initial=1)) // 32)
        members = np.unpackbits(left_bins.astype("<u4").view(np.uint8), axis=1, bitorder="little")
        codes = np.roll(members, -1, axis=1) & (np.arange(members.shape[1]) < n_levels[feature, None])
        return np.packbits(codes, axis=1, bitorder="little").view("<u4")[:, :words]

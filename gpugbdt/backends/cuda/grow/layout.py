"""Decides the shape of a workspace's memory. No choice here changes a result."""

from __future__ import annotations

import numpy as np

from ....collective.communicator import Communicator
from ...growth import TreeParameters
from ...tables import Bins, DenseBins
from ..runtime.memory import is_paged
from .records import GENERAL, SHARED_PER_PIECE, RecordShape

TILE = 8  # as in growth.cuh
ORDINARY_DEPTH = 12  # down to here, the host never asks how wide a level really is
# With fewer rows, a block's loop has only a step or two. Such tables share one histogram kernel, since each
# specialised one takes half a second to compile, and an automatic fit meets about ten.
_FEWEST_SPECIALISED_ROWS = 1 << 15
_CELL_BYTES = 16  # a pair of int64 sums
_HISTOGRAM_BYTES = 256 << 20  # or three times the binned table, if that is more
_BUSY_ROWS = 1 << 24  # more rows than this, over a batch's trees, would only cost memory
_MAX_SLOTS = 1 << 15  # a grid's y has 16 bits
_SCRATCH_ROW_BYTES = 32  # what metrics and line searches take for a while


def fits_on_device(table_bytes: int, n_rows: int, free_bytes: int) -> bool:
    """Whether a table leaves room for scores and gradients, and a quarter to spare."""
    return table_bytes + n_rows * (24 + _SCRATCH_ROW_BYTES) <= 0.75 * free_bytes


def most_record_bytes(n_features: int) -> int:
    """The most that a row's records take, on any card."""
    return max(RecordShape.choose(n_features, n * SHARED_PER_PIECE).row_bytes(n_features) for n in (1, 2))


class Layout:
    def __init__(
        self,
        bins: Bins,
        params: TreeParameters,
        trees: int,
        free_bytes: int,
        shared_limit: int,
        comm: Communicator,
    ) -> None:
        """The shards come to the same tiles, batches and windows, so that their histograms add up."""
        self.params, self.total_rows, n_rows = params, comm.total(bins.n_rows), bins.n_rows
        self.specialised = self.total_rows >= _FEWEST_SPECIALISED_ROWS
        self.dense, self.n_categorical = isinstance(bins, DenseBins), int(bins.edges.categorical.sum())
        self.n_pairs, self.padded_rows = (params.channels + 1) // 2, -(-n_rows // 32) * 32
        tree_bytes = n_rows * (8 * self.n_pairs + 8)
        self._choose_records(bins, free_bytes - tree_bytes / 0.9, shared_limit, comm)
        n_bins = bins.edges.n_bins
        self._n_bins = n_bins = np.full(self.n_columns, n_bins.max()) if self.records_per_tree else n_bins
        self.tile_starts = np.cumsum([0, *np.maximum.reduceat(n_bins, np.arange(0, len(n_bins), TILE))])
        self.n_tiles, self.n_cells = len(self.tile_starts) - 1, int(self.tile_starts[-1]) * TILE

        record_bytes = (self.dense and not self.paged_records) * n_rows * self.n_panels * self.record.size
        tree_bytes += self.records_per_tree * record_bytes
        room = max(free_bytes - record_bytes - tree_bytes, 0)
        budget = min(max(_HISTOGRAM_BYTES, 3 * record_bytes), room // 2)
        copies = 2 + (comm.size > 1)  # two buffers, and a message
        slots = min(max(budget // (copies * self.n_pairs * self.n_cells * _CELL_BYTES), 1), _MAX_SLOTS)
        by_rows = min(_BUSY_ROWS // max(n_rows, 1), min(free_bytes // 4, 1 << 30) // max(tree_bytes, 1))
        slots, by_rows = map(min, zip(*comm.gather((slots, by_rows)), strict=True))
        self.trees = max(
            1,
            min(
                trees,
                8 if params.max_leaves else 128,  # `limit_leaves` compares nodes across the whole batch
                slots // max(self.width(min(params.max_depth, 8) - 1), 1),
                by_rows,
            ),
        )
        # Even and odd levels take turns in two buffers, so that a level can read its parents' histograms.
        widths = [self.trees * self.width(depth) for depth in range(min(params.max_depth, 33))]
        self.buffer_slots = [min(slots, max(widths[buffer::2], default=0)) for buffer in (0, 1)]
        self.slots = max(*self.buffer_slots, 1)
        # Rows never store a node of the last level, and a type's largest number stands for no node.
        stored = self.nodes(params.max_depth - 1) if params.max_depth <= 1 << 8 else 1 << 16
        self.position_type = np.dtype("u1" if stored < 1 << 8 else "u2" if stored < 1 << 16 else "i4")

    def _choose_records(self, bins: Bins, free_bytes: float, shared_limit: int, comm: Communicator) -> None:
        n_features, per_tree = len(bins.edges.n_bins), self.params.features_per_tree
        whole, sampled = (
            RecordShape.choose(n, shared_limit) if self.specialised else GENERAL
            for n in (n_features, per_tree)
        )
        row_bytes = whole.row_bytes(n_features)
        self.paged_records = self.dense and bins.n_rows * (row_bytes + _SCRATCH_ROW_BYTES) > 0.9 * free_bytes
        paged_columns = isinstance(bins, DenseBins) and is_paged(bins.columns)
        self.routes_by_record = paged_columns and not self.paged_records
        # Packing a tree's own features costs about as much as one of its passes over them.
        repacks = self.dense and 4 * sampled.row_bytes(per_tree) <= 3 * row_bytes
        self.records_per_tree = not comm.any(paged_columns or self.paged_records or not repacks)
        self.record, self.n_columns = (sampled, per_tree) if self.records_per_tree else (whole, n_features)
        self.n_panels = self.record.panels(self.n_columns)

    @property
    def spare_record_bytes(self) -> int:
        """The room for a tree's gradients in a 16-byte record. In longer ones, they gain nothing."""
        has_room = self.dense and self.record.size == 16 and self.trees == 1 and not self.paged_records
        return 16 - self.n_columns if has_room else 0

    def real_cells(self) -> np.ndarray:
        """The cells of a histogram that are not padding, ascending."""
        column = np.repeat(np.arange(len(self._n_bins)), self._n_bins)
        bins = np.arange(len(column)) - (np.cumsum(self._n_bins) - self._n_bins)[column]
        return np.sort((self.tile_starts[column // TILE] + bins) * TILE + column % TILE)

    def width(self, depth: int) -> int:
        """The most nodes that one tree can have at a depth."""
        if depth <= 0:
            return int(depth == 0)
        leaves = self.params.max_leaves
        return min(1 << min(depth, 31), self.total_rows, 2 * (leaves - 1) if leaves else self.total_rows)

    def nodes(self, depth: int) -> int:
        """The most nodes that a batch can have down to a depth."""
        return self.trees * sum(map(self.width, range(depth + 1)))

"""The training rows as small integers, for finding out how rows and columns relate."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, Bins, DenseBins, SparseBins
from ...collective.communicator import Placement
from ...collective.reductions import totals
from ...collective.rows import gather_rows
from ..schema import Schema

_FEW_VALUES = 32


class CodedTable:
    """A column holds bins or, where target statistics stand in for a category, the levels' `codes`.

    The binned columns come first. The values of column `j` are numbered from `offsets[j]` in flat tables.
    """

    def __init__(
        self, backend: Backend, placement: Placement, schema: Schema, bins: Bins, codes: Mapping[int, Array]
    ) -> None:
        """`codes` has, by its number in the schema, each column with statistics."""
        self.backend, self.placement, self.bins, self.codes = backend, placement, bins, list(codes.values())
        self.n_rows, edges = int(placement.lengths.sum()), bins.edges
        self.features = np.flatnonzero(~np.isin(schema.column_of_feature, list(codes)))
        numbers = np.r_[schema.column_of_feature[self.features], np.array(list(codes), np.int64)]
        self.kinds = np.array([column.kind for column in schema.columns])[numbers]
        n_codes = [schema.columns[number].n_levels + 2 for number in codes]
        self.offsets = np.cumsum(np.r_[0, edges.n_bins[self.features], np.array(n_codes, np.int64)])
        with np.errstate(invalid="ignore"):
            inexact = np.logical_or.reduceat(edges.only % 1 != 0, edges.starts[:-1])  # or not one to a bin
        continuous = inexact & ~edges.categorical & (edges.n_bins > _FEW_VALUES)
        self.continuous = np.r_[continuous[self.features], np.zeros(len(codes), bool)]

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    def some_columns(self, most: int) -> np.ndarray:
        """All of them, or `most` that are evenly spread."""
        count = min(most, self.n_columns)
        return np.arange(count) * self.n_columns // count

    def read(self, indices: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Int32 (columns, rows) for the rows at all shards' `indices`, on the host. The columns ascend."""
        backend, xp, bins = self.backend, self.backend.xp, self.bins
        features = self.features[columns[columns < len(self.features)]]

        def read(rows: Array) -> np.ndarray:
            if isinstance(bins, SparseBins):
                binned = _sparse_rows(backend, bins, rows, features)
            else:
                cells = backend.asarray(features[:, None]) * bins.n_rows + rows
                flat = xp.take(xp.reshape(bins.columns, (-1,)), xp.reshape(cells, (-1,)))
                binned = backend.to_host(flat).reshape(cells.shape)
            codes = [self.codes[j - len(self.features)] for j in columns[len(features) :].tolist()]
            return np.vstack([binned, *(backend.to_host(xp.take(c, rows)) for c in codes)], dtype=np.int32)

        return gather_rows(backend, self.placement, indices, read)

    def counts(self) -> np.ndarray:
        """A flat table of how many rows have each value."""
        backend, xp = self.backend, self.backend.xp
        counts = np.zeros(self.offsets[-1] + 1, np.int64)
        if isinstance(self.bins, SparseBins):
            for _, value, zero in self._stored():
                ones = xp.ones(value.shape, dtype=xp.int64)
                gained, lost = (backend.group_sums(ones, index, len(counts)) for index in (value, zero))
                counts += backend.to_host(gained - lost)
            counts[self._zeros()[self.features]] += self.n_rows
        ones = xp.ones(self.n_rows, dtype=xp.int64)
        for span, values in self._whole_columns():
            counts[span] = backend.to_host(
                backend.group_sums(ones, xp.astype(values, xp.int32), span.stop - span.start)
            )
        return totals(backend, counts[:-1])

    def sums(self, table: np.ndarray) -> Array:
        """Each row's sum over the columns of a flat int64 table. It may wrap around."""
        xp, on_device = self.backend.xp, self.backend.asarray(np.append(table, 0))
        total = xp.zeros(self.n_rows, dtype=xp.int64)
        if isinstance(self.bins, SparseBins):
            total += int(table[self._zeros()[self.features]].sum())
            for rows, value, zero in self._stored():
                change = xp.take(on_device, value) - xp.take(on_device, zero)
                starts = self.bins.starts[rows.start : rows.stop + 1]
                running = xp.cumulative_sum(change, include_initial=True)
                total[rows] += xp.diff(xp.take(running, starts - starts[0]))
        for span, values in self._whole_columns():
            total += xp.take(on_device[span], values)
        return total

    def _whole_columns(self) -> Iterator[tuple[slice, Array]]:
        """Those that have a value for every row, each with its part of a flat table."""
        bins, offsets = self.bins, self.offsets.tolist()
        if isinstance(bins, DenseBins):
            for j, feature in enumerate(self.features.tolist()):
                yield slice(offsets[j], offsets[j + 1]), bins.columns[feature, : self.n_rows]
        for j, codes in enumerate(self.codes, len(self.features)):
            yield slice(offsets[j], offsets[j + 1]), codes

    def _zeros(self) -> np.ndarray:
        """Each feature's zero bin in a flat table, or the index past its end for one that is no column."""
        assert isinstance(self.bins, SparseBins)
        zeros = np.full(len(self.bins.zero_bin), self.offsets[-1])
        zeros[self.features] = self.offsets[: len(self.features)] + self.bins.zero_bin[self.features]
        return zeros

    def _stored(self) -> Iterator[tuple[slice, Array, Array]]:
        """Stretches of rows, with the indices in a flat table of their stored values and of the zero bins."""
        backend, xp, bins = self.backend, self.backend.xp, self.bins
        assert isinstance(bins, SparseBins)
        zeros, zero_bin = backend.asarray(self._zeros()), backend.asarray(bins.zero_bin.astype(np.int64))
        step = 1 + backend.block_cells * self.n_rows // (8 + 8 * int(bins.starts[self.n_rows]))
        for first in range(0, self.n_rows, step):
            rows = slice(first, min(first + step, self.n_rows))
            stored = slice(int(bins.starts[rows.start]), int(bins.starts[rows.stop]))
            zero = xp.take(zeros, bins.feature[stored])
            value = zero + xp.astype(bins.bin[stored], xp.int64) - xp.take(zero_bin, bins.feature[stored])
            yield rows, xp.where(zero == int(self.offsets[-1]), zero, value), zero


def _sparse_rows(backend: Backend, bins: SparseBins, rows: Array, features: np.ndarray) -> np.ndarray:
    xp = backend.xp
    first, end = (backend.to_host(xp.take(bins.starts, rows + k)) for k in (0, 1))
    row = np.repeat(np.arange(len(first)), end - first)
    entries = backend.asarray(np.arange(len(row)) + (end - np.cumsum(end - first))[row])
    feature, value = (backend.to_host(xp.take(stored, entries)) for stored in (bins.feature, bins.bin))
    result, wanted = np.repeat(bins.zero_bin[features, None], len(first), axis=1), np.isin(feature, features)
    result[np.searchsorted(features, feature[wanted]), row[wanted]] = value[wanted]
    return result

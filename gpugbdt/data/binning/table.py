"""Sources to one binned table, dense or sparse.

A sample of rows decides the edges. Where it showed few distinct values of a feature and the table turns
out to have others, all rows are counted instead, so such a feature never loses a rare value.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Bins, Edges
from ...collective.reductions import set_anywhere
from ..sources import Chain, Source, SparseSource, total_rows, uploaded_source
from .dense import DenseBinner
from .edges import code_edges, join_edges
from .sparse import SparseBinner

CELLS_PER_STORED = 10  # a sparse table with fewer is quicker, and hardly larger, as dense bins


def bin_table(
    backend: Backend,
    sources: Sequence[Source],
    n_levels: np.ndarray,
    max_bin: int,
    known: Bins | None = None,
    computed: bool = False,
) -> Bins:
    """Bin the sources' rows, one after another, with edges from the first.

    `n_levels` is 0 for a numeric feature. A categorical one holds codes below its number of levels.
    `known` is an earlier result for the same first source, which then is not read again.
    `computed` features, which are dense, carry the rounding errors of what they were made of.
    """
    train, shape = sources[0], (sum(source.shape[0] for source in sources), len(n_levels))
    sizes = backend, shape, max_bin
    binner = SparseBinner(*sizes) if _is_sparse(train) else DenseBinner(*sizes, computed)
    if known is None:
        edges = _bin_training_rows(binner, uploaded_source(backend, train), n_levels)
    else:
        edges = known.edges
        binner.reuse(known, train.shape[0])
    for source in sources[1:]:
        binner.add(source, edges)
    return binner.finish(edges)


def _is_sparse(source: Source) -> bool:
    if isinstance(source, Chain):
        stored = source.stored
    else:
        stored = source.matrix.nnz if isinstance(source, SparseSource) else None
    return stored is not None and total_rows(source) * source.shape[1] > CELLS_PER_STORED * stored


def _bin_training_rows(binner: DenseBinner | SparseBinner, train: Source, n_levels: np.ndarray) -> Edges:
    """A feature is missed if it holds a value that `edges.only` does not expect."""
    categorical = n_levels > 0
    chunks = [code_edges(n_levels), *binner.sample_edges(train, np.flatnonzero(~categorical))]
    edges = join_edges(chunks, categorical)
    if isinstance(binner, SparseBinner) and len(missed := binner.missed_early(train, edges)):
        chunks += binner.exact_edges(train, missed)
        edges = join_edges(chunks, categorical)
    binner.add(train, edges)
    if len(missed := np.flatnonzero(set_anywhere(binner.backend, binner.missed(edges)))):
        exact = binner.exact_edges(train, missed)
        edges = join_edges(chunks + exact, categorical)
        binner.rebin(train, edges, exact)
    return edges

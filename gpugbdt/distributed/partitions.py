"""Aligns the partitions of y, weights and the like with X's, and assigns them to the workers that hold X."""

from __future__ import annotations

import functools
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import dask.array
import distributed
import numpy as np

from ..data import RawData, computed, is_dask, is_sparse, open_table

_CHECKED_ROWS = 32


class Slot(NamedTuple):
    """A placeholder for a future that is passed as its own task argument, where Dask resolves it."""

    place: int


class Part(NamedTuple):
    given: RawData  # futures or values
    n_rows: int


class Collections:
    """The training and evaluation sets, persisted on the cluster."""

    def __init__(self, client: Any, sets: Sequence[RawData]) -> None:
        self.client, self.sets = client, sets
        # Persist them in one call, so that shared tasks run only once.
        found = {id(value): value for given in sets for value in given if is_dask(value)}
        kept = client.persist([_whole_rows(value) for value in found.values()])
        self._futures = {
            key: client.compute(np.ravel(one.to_delayed()).tolist())
            for key, one in zip(found, kept, strict=True)
        }
        self._summaries: dict[int, list[tuple[int, int]]] | None = None

    def partitions(self, results: Callable[[list[Any]], list[Any]]) -> list[list[Part]]:
        """Each set's partitions that have rows, once they are computed. `results` waits for futures."""
        asked = {key: self.client.map(_summary, own, pure=False) for key, own in self._futures.items()}
        answers = iter(results([future for own in asked.values() for future in own]))
        summaries = {key: [next(answers) for _ in own] for key, own in asked.items()}
        if self._summaries not in (None, summaries):
            raise RuntimeError(
                "A worker was lost, and its partitions came back with other rows, or reordered."
            )
        self._summaries = summaries
        lengths = {key: [length for length, _ in own] for key, own in summaries.items()}
        return [self._aligned(given, lengths) for given in self.sets]

    def _aligned(self, given: RawData, lengths: dict[int, list[int]]) -> list[Part]:
        if not is_dask(given.X):
            return [Part(RawData(*map(computed, given)), open_table(given.X).shape[0])]
        sizes = lengths[id(given.X)]
        ends = np.cumsum(sizes).tolist()
        stretches = [(end - size, end) for size, end in zip(sizes, ends, strict=True) if size]
        if not stretches:
            raise ValueError("X is empty: found 0 sample(s) while a minimum of 1 is required.")
        columns = []
        for name, value in given._asdict().items():
            if value is None or isinstance(value, Real):
                columns.append([value] * len(stretches))
                continue
            own = lengths[id(value)] if is_dask(value) else [_length(value)]
            if sum(own) != ends[-1]:
                raise ValueError(
                    f"X and {name} have inconsistent numbers of samples (lengths): "
                    f"{ends[-1]} and {sum(own)} rows."
                )
            bounds = np.cumsum([0, *own])
            columns.append([self._stretch(value, bounds, *stretch) for stretch in stretches])
        return [Part(RawData(*part), b - a) for *part, (a, b) in zip(*columns, stretches, strict=True)]

    def _stretch(self, value: Any, bounds: np.ndarray, first: int, last: int) -> Any:
        """Rows `first:last` of a collection whose partitions start at `bounds`."""
        if not is_dask(value):
            return _rows(value, first, last)
        low, high = np.searchsorted(bounds, first, "right") - 1, np.searchsorted(bounds, last)
        futures = self._futures[id(value)][low:high]
        if len(futures) == 1 and (first, last) == (bounds[low], bounds[high]):
            return futures[0]
        cuts = [(max(first - start, 0), last - start) for start in bounds[low:high].tolist()]
        return self.client.submit(functools.partial(_joined, cuts), *futures, pure=False)


def _whole_rows(collection: Any) -> Any:
    if not isinstance(collection, dask.array.Array) or collection.npartitions == collection.numblocks[0]:
        return collection
    return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))


def _length(data: Any) -> int:
    return data.shape[0] if hasattr(data, "shape") else len(data)


def _summary(partition: Any) -> tuple[int, int]:
    """The partition's length, and a checksum of some of its rows that is the same in every process."""
    some = partition.tocsr() if is_sparse(partition) else getattr(partition, "iloc", partition)
    some = some[:: 1 + partition.shape[0] // _CHECKED_ROWS]
    if hasattr(some, "iloc"):
        text = (some.to_frame() if some.ndim == 1 else some).to_csv(index=False)
    else:
        text = repr((some.data if is_sparse(some) else some).tolist())
    return partition.shape[0], zlib.crc32(text.encode(errors="replace"))


def _rows(data: Any, first: int, last: int) -> Any:
    return getattr(data, "iloc", data)[first:last]


def _joined(cuts: list[tuple[int, int]], *pieces: Any) -> Any:
    rows = [_rows(piece, *cut) for piece, cut in zip(pieces, cuts, strict=True)]
    if not hasattr(rows[0], "iloc"):
        return np.concatenate(rows)
    from dask.dataframe.dispatch import concat

    return concat(rows)


class Share(NamedTuple):
    """One worker's partitions."""

    sets: list[dict[int, RawData]]  # by partition index, with a `Slot` for each future
    futures: list[Any]


def assign_partitions(client: Any, sets: list[list[Part]]) -> dict[str, Share] | None:
    """Assign each partition to a worker that holds its X, keyed by address. None if one was just lost."""
    features = [
        part.given.X for parts in sets for part in parts if isinstance(part.given.X, distributed.Future)
    ]
    holders, shares = client.who_has(features), dict[str, Share]()
    load: Counter[str] = Counter()
    for number, parts in enumerate(sets):
        for place, (given, n_rows) in enumerate(parts):
            able = holders.get(given.X.key) if isinstance(given.X, distributed.Future) else list(shares)
            if not able:
                return None
            address = min(sorted(able), key=load.__getitem__)
            load[address] += n_rows
            share = shares.setdefault(address, Share([{} for _ in sets], []))
            values = list(given)
            for field, value in enumerate(values):
                if isinstance(value, distributed.Future):
                    values[field] = Slot(len(share.futures))
                    share.futures.append(value)
            share.sets[number][place] = RawData(*values)
    return shares

"""`Dataset`, which streams rows into a fit and keeps their bins for the next."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..backends.protocol import Backend
from ..collective.reductions import total
from ..docstrings import documented, documented_class
from .containers.arrays import reachable
from .containers.batches import Batches, Partitions, RawData, Stream, Whole
from .containers.inputs import open_table
from .containers.table import Table
from .folds import SharedBins
from .preparation import DataOptions, Prepared, read_sets, with_eval_sets
from .scanning import check_row_count


class _Binned(NamedTuple):
    key: tuple[Any, ...]
    others: list[Dataset] | None  # the evaluation sets, if all were datasets
    prepared: Prepared


@documented_class
class Dataset:
    """Rows with their targets, for `fit` and `eval_set`. The first fit bins them, and later fits reuse that.

    The arguments are not copied, and must not change while the dataset is in use.
    For a table that does not fit in memory, see `from_batches`.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        qid: Any = None,
        groups: Any = None,
    ) -> None:
        self._given = RawData(X, y, sample_weight, offset, qid, groups)
        self._make: Callable[[Backend], Iterable[RawData]] | None = None
        self._binned: _Binned | None = None

    @classmethod
    @documented("Dataset", "Rows that a fit reads a batch at a time.")
    def from_batches(
        cls,
        make_batches: Callable[[], Iterable[Any]],
        *,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        qid: Any = None,
        groups: Any = None,
    ) -> Dataset:
        """Rows in batches, which are binned as they arrive. The model is that of the whole table."""
        if not callable(make_batches):
            raise ValueError(
                "make_batches must be a function that returns the batches, since they are read several "
                f"times; not {type(make_batches).__name__}."
            )
        dataset = cls(None, None)
        names = RawData(None, y, sample_weight, offset, qid, groups)
        dataset._make = functools.partial(_batches, make_batches, names)
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_binned": None}  # bins may be on a GPU


class Fold(Dataset):
    """Some rows of a table whose bins are `shared`. The others have a weight of zero."""

    def __init__(self, given: RawData, shared: SharedBins) -> None:
        super().__init__(**given._asdict())
        self.shared = shared


def _batches(
    make_batches: Callable[[], Iterable[Any]], names: RawData, backend: Backend
) -> Iterator[RawData]:
    named = {field: name for field, name in names._asdict().items() if name is not None}
    for batch in make_batches():
        if named:
            if (table := open_table(reachable(backend, batch), may_be_empty=True)).shape[0]:
                yield _split(table, named)
        elif isinstance(batch, tuple | list) and len(batch) in (2, 3):
            yield _reachable(backend, RawData(*batch))
        elif isinstance(batch, Mapping) and "X" in batch and set(batch) <= set(RawData._fields):
            yield _reachable(backend, RawData(**{"y": None, **batch}))
        else:
            raise ValueError(
                "A batch must be (X, y), (X, y, sample_weight), or a dict of X, y and any of sample_weight, "
                f"offset, qid and groups; not this {type(batch).__name__}. If it is one table, name its "
                "target column: from_batches(make_batches, y=...)."
            )


def _reachable(backend: Backend, given: RawData) -> RawData:
    return RawData(*(reachable(backend, data) for data in given))


def _split(table: Table, named: dict[str, Any]) -> RawData:
    """`named` has, by field, the name of its column or a list of names."""
    names, taken = table.names or list(range(table.shape[1])), set()
    fields: dict[str, Any] = {"y": None}
    for field, wanted in named.items():
        listed = wanted if isinstance(wanted, list) else [wanted]
        for name in listed:
            if not isinstance(name, str | int | tuple) or names.count(name) != 1:
                raise ValueError(f"{field} must name one of the batch's columns, but {name!r} does not.")
        indices = [names.index(name) for name in listed]
        taken.update(indices)
        fields[field] = table.select(indices) if len(indices) > 1 else table.column(indices[0])
    return RawData(table.select([index for index in range(len(names)) if index not in taken]), **fields)


def unwrapped(given: RawData) -> RawData:
    """A dataset that was made from tables, as those tables."""
    if not isinstance(given.X, Dataset):
        return given
    if beside := [name for name, value in given._asdict().items() if name != "X" and value is not None]:
        raise ValueError(f"A Dataset holds all that comes with its rows. Give {beside[0]} to it, not to fit.")
    return given if given.X._make else given.X._given


def batches_of(backend: Backend, given: RawData) -> Batches:
    given = unwrapped(given)
    if isinstance(given.X, Dataset):
        assert given.X._make
        return Stream(functools.partial(given.X._make, backend))
    return given.X if isinstance(given.X, Batches) else Whole(_reachable(backend, given))


def prepare(backend: Backend, given: Sequence[RawData], **keywords: Any) -> Prepared:
    """Read the training set, which comes first, and the evaluation sets. `keywords` are the `DataOptions`."""
    options, train = DataOptions(**keywords), given[0].X
    check_row_count(total(backend, sum(_known_rows(unwrapped(one).X) for one in given)))
    if isinstance(train, Fold):
        options, train = options._replace(shared=train.shared), None
    if not isinstance(train, Dataset):
        return read_sets(backend, [batches_of(backend, one) for one in given], options)
    key = backend.name, backend.xp.__name__, *map(_snapshot, options[:5])
    others = [one.X for one in given[1:]] if all(isinstance(one.X, Dataset) for one in given) else None
    last = train._binned
    if last and last.key == key and last.prepared.serves(options):
        prepared = last.prepared._replace(options=options)
        if others is not None and others == last.others:
            return prepared
        prepared = with_eval_sets(backend, prepared, [batches_of(backend, one) for one in given[1:]], options)
    else:
        train._binned = last = None  # frees the old bins first
        prepared = read_sets(backend, [batches_of(backend, one) for one in given], options)
        if options.schema is not None:  # these bins follow another fit's schema
            return prepared
    train._binned = _Binned(key, others, prepared)
    return prepared


def _known_rows(X: Any) -> int:
    """Without reading or converting anything. 0 if only that would tell."""
    if isinstance(X, Partitions):
        return sum(part.X.shape[0] for part in X.parts)
    shape = getattr(X, "shape", None)
    return shape[0] if isinstance(shape, tuple) and shape and isinstance(shape[0], int) else 0


def _snapshot(setting: Any) -> Any:
    """A setting in a form that later changes leave alone, and that `==` can compare."""
    if isinstance(setting, Iterable) and not isinstance(setting, str | Mapping):
        return [(type(item), item) for item in setting]  # True is a mask's entry, and 1 a column
    return copy.copy(setting)

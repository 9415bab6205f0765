"""Everything that `fit` is given, read, checked, encoded and binned. `read_sets` lists the steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array, Bins, as_float64
from ..collective.communicator import Placement
from ..collective.reductions import total
from ..collective.rows import gather_rows, local_indices
from .binning.table import bin_table
from .containers.batches import Batches
from .encoding.encoder import Encoder, row_features
from .encoding.inference import infer_columns
from .encoding.outcomes import EncodingTarget, StatisticKind
from .encoding.ranks import constrained, with_ranks
from .folds import SharedBins
from .related.coded import CodedTable
from .related.grouping import Grouping, find_grouping, read_groups
from .related.timeline import Timeline, find_timeline, with_coarser_time
from .scanning import KeptRows, check_row_count, scan_batches
from .schema import Schema
from .sources import Index, Source, dense
from .targets.reading import Labelling, Targets, read_targets
from .targets.times import Times, log_rank_scores


class Rows(NamedTuple):
    """A set's rows of positive weight on this shard, in their order. The arrays are on the device."""

    source: Source  # the features that were binned, for scoring the rows with an existing forest
    target: Array  # float64 (columns of y, rows); class numbers for 1-D labels; NaN only if y is 2-D
    weight: Array | None  # float64 (rows,), positive; None if all are 1
    offset: Array | None  # float64 (columns of the offset, rows)
    query: Array | None  # int64 (rows,): the rank of the row's qid among the shard's distinct ones
    placement: Placement | None = None  # from `place_rows`; None if the shards' rows follow by rank
    grouping: Grouping | None = None  # None until `with_grouping` has looked for related rows
    kept: Array | None = None  # their indices among the shard's given rows; None if that is all
    reread: Callable[[Schema], Source] | None = None  # the same rows, by another schema of the same columns
    times: Times | None = None  # if y holds times to an event. The target is then their log-rank scores

    @property
    def n_rows(self) -> int:
        return self.source.shape[0]

    def gather(self, backend: Backend, source: Source, numbers: np.ndarray, features: Index) -> np.ndarray:
        """Float64 (features, rows) on the host, from a source of these rows, by their global `numbers`."""
        assert self.placement is not None
        indices = local_indices(self.placement, numbers)
        own = backend.to_host(as_float64(dense(source).read(backend, indices, features))).T
        return gather_rows(backend, self.placement, indices, lambda _: own)


class Prepared(NamedTuple):
    schema: Schema
    classes: np.ndarray | None  # sorted; for multilabel y, the two values that it holds
    bins: Bins  # the rows of all sets, one after another
    sets: list[Rows]  # the training set first
    options: DataOptions
    class_factors: np.ndarray | None = None  # each class's factor from `class_weight`
    statistic_kind: StatisticKind | None = None  # None if no column has target statistics
    timeline: Timeline | None = None  # if the training rows follow a column of time

    @property
    def n_classes(self) -> int:
        """0 unless y is one column of labels."""
        return _n_classes(self.classes, self.sets[0].target)

    def serves(self, options: DataOptions) -> bool:
        """Whether these bins suit the options that only some bins depend on."""
        ranked = [number for number, column in enumerate(self.schema.columns) if column.ranked]
        dates = constrained(self.schema, self.options.monotone, "datetime")
        # The calendar depends on the target net of its offset, and so on the link.
        by_link = self.sets[0].offset is not None and any(c.kind == "datetime" for c in self.schema.columns)
        return (
            options.schema in (None, self.schema)
            and self.statistic_kind in (None, options.statistic_kind)
            and not (by_link and options.statistic_kind.link is not self.options.statistic_kind.link)
            and options.ported == self.options.ported
            and options.statistic_kind.censored == (self.sets[0].times is not None)
            and options.time_column == self.options.time_column
            and ranked == constrained(self.schema, options.monotone, "category")
            and dates == constrained(self.schema, options.monotone, "datetime")
        )


class DataOptions(NamedTuple):
    """All that the bins depend on, other than the rows."""

    labels: bool  # whether y holds classes
    max_bin: int
    categorical_features: Any = None
    text_features: Any = None
    class_weight: Any = None
    # With those of an earlier fit, features and class numbers keep their meaning, and the same data gets
    # the same bins.
    schema: Schema | None = None
    classes: np.ndarray | None = None
    model_name: str = "the model"
    statistic_kind: StatisticKind = StatisticKind()
    monotone: tuple[Any, str] = None, ""  # the constraints, and their parameter's name
    shared: SharedBins | None = None  # if the sets are a fold's. Class weights then stay out of its scores
    ported: bool = False  # as in other libraries, weights keep their scale, and "balanced" counts rows
    time_column: Any = None


def read_sets(backend: Backend, given: Sequence[Batches], options: DataOptions) -> Prepared:
    """The training set comes first. Call it in a backend session."""
    # Read what comes with the rows, and so which of them count.
    train = _read_set(backend, given[0], options)
    known = train.targets._replace(class_factors=None) if options.shared else train.targets
    others = [_read_set(backend, batches, options, known) for batches in given[1:]]
    target, weight, offset, _, _, classes, factors, times = train.targets
    placement, n_classes = train.rows.placement, _n_classes(classes, target)

    # Infer what each column holds, and which categories get target statistics.
    earlier, model = options.schema, options.model_name
    whole = options.shared.table if options.shared else None
    listed, monotone = (options.categorical_features, options.text_features), options.monotone
    outcomes = EncodingTarget(
        backend, placement, target, weight, offset, n_classes, options.statistic_kind, times
    )
    columns = infer_columns(train.rows, outcomes, *listed, options.max_bin, earlier, model, whole, monotone)
    columns = with_ranks(train.rows, columns, monotone, earlier)
    encoder = Encoder(train.rows, outcomes, columns, earlier, model)

    # Turn the columns into features, and those into bins.
    def binned(grouping: Grouping | None) -> Prepared:
        schema, source = encoder.encode(grouping and grouping.folds)
        sets = [
            train.as_rows(source, grouping, encoder.model),
            *(one.by_schema(schema, model) for one in others),
        ]
        timeline = find_timeline(backend, placement, schema, source, options.time_column)
        bins = _bin_sets(backend, sets, schema, options)
        if timeline is not None:
            bins = with_coarser_time(backend, bins, schema, timeline, copy=False)
        statistic_kind = options.statistic_kind if encoder.codes else None
        return Prepared(schema, classes, bins, sets, options, factors, statistic_kind, timeline)

    data = binned(train.grouping)
    if not encoder.codes:
        return data

    # Only the bins show which levels interact and which rows are related. If any do, the statistics change.
    table = CodedTable(backend, placement, encoder.with_all_levels(data.schema), data.bins, encoder.codes)
    interacting = encoder.add_sets(table)
    grouping = train.grouping or find_grouping(table, target, n_classes, data.timeline)
    if not interacting and (train.grouping or grouping.folds is None):
        return _with_known(data, grouping)
    del table, data  # frees the bins first
    return binned(grouping)


def with_eval_sets(
    backend: Backend, data: Prepared, given: Sequence[Batches], options: DataOptions
) -> Prepared:
    """The training set of `data`, which is not read again, with other evaluation sets."""
    rows = data.sets[0]
    train = Targets(
        rows.target,
        rows.weight,
        rows.offset,
        rows.query,
        rows.kept,
        data.classes,
        data.class_factors,
        rows.times,
    )
    others = [_read_set(backend, batches, options, train) for batches in given]
    sets = [rows, *(one.by_schema(data.schema, options.model_name) for one in others)]
    return data._replace(sets=sets, bins=_bin_sets(backend, sets, data.schema, options, data.bins))


def with_grouping(backend: Backend, data: Prepared) -> Prepared:
    """For a fit that holds rows out: the same data, knowing which training rows are related."""
    rows = data.sets[0]
    if rows.grouping is not None:
        return data
    assert rows.placement is not None
    table = CodedTable(backend, rows.placement, data.schema, data.bins, {})
    return _with_known(data, find_grouping(table, rows.target, data.n_classes, data.timeline))


def _with_known(data: Prepared, grouping: Grouping) -> Prepared:
    return data._replace(sets=[data.sets[0]._replace(grouping=grouping), *data.sets[1:]])


class _Set(NamedTuple):
    """A set whose features are still to be read."""

    rows: KeptRows
    targets: Targets
    grouping: Grouping | None  # as the user gives it

    def as_rows(self, source: Source, grouping: Grouping | None, model: str | None) -> Rows:
        target, weight, offset, query, kept, _, _, times = self.targets
        reread = functools.partial(row_features, self.rows, model=model)
        return Rows(source, target, weight, offset, query, self.rows.placement, grouping, kept, reread, times)

    def by_schema(self, schema: Schema, model: str) -> Rows:
        return self.as_rows(row_features(self.rows, schema, model), self.grouping, model)


def _read_set(backend: Backend, batches: Batches, options: DataOptions, train: Targets | None = None) -> _Set:
    scan = scan_batches(backend, batches, options.labels, options.statistic_kind.censored, training=not train)
    labelling = Labelling(options.classes, options.class_weight, scan.y_text) if options.labels else None
    targets = read_targets(
        backend, scan.columns, labelling, train, options.statistic_kind.censored, options.ported
    )
    rows = KeptRows(backend, batches, scan, targets.kept)
    if targets.times:
        scores = log_rank_scores(backend, rows.placement, targets.times, targets.weight, targets.offset)
        targets = targets._replace(target=scores)
    if not train and "groups" in scan.columns:
        return _Set(rows, targets, read_groups(backend, scan.columns["groups"], targets.kept))
    return _Set(rows, targets, None if targets.query is None else Grouping())  # queries stay whole anyway


def _bin_sets(
    backend: Backend, sets: list[Rows], schema: Schema, options: DataOptions, known: Bins | None = None
) -> Bins:
    check_row_count(total(backend, sum(rows.n_rows for rows in sets)))
    if options.shared:
        return options.shared.for_sets(backend, sets, schema, options.max_bin)
    return bin_table(backend, [rows.source for rows in sets], schema.n_levels, options.max_bin, known)


def _n_classes(classes: np.ndarray | None, target: Array) -> int:
    return 0 if classes is None or target.shape[0] > 1 else len(classes)

"""Which rows count as copies or neighbours, however the table is held."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpugbdt.backends.devices import choose_backend
from gpugbdt.backends.tables import SparseBins
from gpugbdt.data.containers.batches import Partitions, RawData
from gpugbdt.data.dataset import Dataset, prepare
from gpugbdt.data.preparation import with_grouping
from gpugbdt.data.related import copies
from tests.data.common import prepared
from tests.helpers import coin, customers
from tests.shards import run_shards

RNG = np.random.default_rng(0)
N = 2400
X = RNG.normal(size=(N, 4))
Y = X[:, 0] + RNG.normal(size=N)
FLAGS = RNG.integers(2, size=(N, 5))
SHOP = RNG.integers(80, size=N)
BY_SHOP = RNG.normal(size=(80, 6))


def grouping(X, y, device="cpu", **options):
    backend = choose_backend(device)
    with backend.session():
        found = with_grouping(backend, prepared(X, y, device=device, **options)).sets[0].grouping
        return found if found.of_row is None else found._replace(of_row=backend.to_host(found.of_row))


def in_order(key, X, y):
    order = np.argsort(key, kind="stable")
    return X[order], y[order]


def drifting(n_rows, columns):
    steps = pd.DataFrame(RNG.normal(size=(n_rows + 20, columns)))
    return steps.rolling(20).sum().to_numpy()[20:]


UNRELATED = {
    "shuffled": (X, Y),
    "sorted by the target": in_order(Y, X, Y),
    "sorted by class": in_order(Y > 0, X, Y > 0),
    "sorted by a column": in_order(X[:, 0], X, Y),
    "sorted by shop": in_order(SHOP, np.c_[SHOP, X], Y + BY_SHOP[SHOP, 0]),
    "flags": (FLAGS, coin(RNG, FLAGS[:, 0])),
    "flags without noise": (FLAGS, FLAGS[:, 0] ^ FLAGS[:, 1]),
    "shops with attributes": (BY_SHOP[SHOP], coin(RNG, BY_SHOP[SHOP, 0])),
    "shops without noise": (BY_SHOP[SHOP], BY_SHOP[SHOP, 0]),
    "one column and classes": (X[:, :1], X[:, 0] > 0),
}


@pytest.mark.parametrize("name", UNRELATED)
def test_rows_that_are_only_sorted_or_recur_by_chance(name):
    assert grouping(*UNRELATED[name]).kind == "rows"


@pytest.mark.parametrize("columns", [1, 4])
@pytest.mark.parametrize("sample", [1 << 16, 256])
def test_copies(columns, sample, monkeypatch):
    monkeypatch.setattr(copies, "_SAMPLE", sample)
    rows = RNG.permutation(np.r_[np.arange(1500), np.arange(300), np.arange(100)])
    found = grouping(X[rows, :columns], Y[rows])
    assert (found.kind, found.n_groups) == ("copies", 300)
    assert_array_equal(found.of_row < 0, rows >= 300)
    assert len(set(zip(found.of_row[rows < 300], rows[rows < 300], strict=True))) == 300


@pytest.mark.parametrize("times", [2, 3])
def test_a_repeated_table_of_few_values(times):
    rng = np.random.default_rng(1)
    table = rng.integers([20, 6, 3], size=(500, 3))
    y, rows = coin(rng, table[:, 0] / 10 - 1), rng.permutation(np.tile(np.arange(500), times))
    assert grouping(table, y, labels=True).kind == "rows"
    found = grouping(table[rows], y[rows], labels=True)
    assert (found.kind, found.n_groups) == ("copies", 500)
    assert_array_equal(np.bincount(found.of_row), times)


@pytest.mark.parametrize("kind", ["join", "oversampled", "noisy", "rule"])
def test_uneven_copies_in_a_table_of_few_values(kind, device):
    rng = np.random.default_rng(1)
    table = rng.integers([50, 6, 5, 2], size=(1500, 4))
    y = table[:, 0] > 8 * table[:, 1] if kind == "rule" else coin(rng, table[:, 0] / 20 - 2.5)
    rows = {
        "join": np.repeat(np.arange(700), rng.integers(1, 6, 700)),
        "oversampled": np.r_[np.arange(700), rng.choice(np.flatnonzero(y[:700]), 500)],
    }.get(kind, np.arange(1500))
    rows = rng.permutation(rows)
    found = grouping(table[rows], y[rows], labels=True, device=device)
    if kind in ("noisy", "rule"):
        assert found.kind == "rows"
    else:
        assert np.mean(found.of_row[np.bincount(rows)[rows] > 1] >= 0) > 0.8


def test_runs_longer_than_a_block_stay_whole():
    rng = np.random.default_rng(1)
    subject = np.repeat(np.arange(16), rng.integers(120, 200, 16))
    table = rng.normal(size=(16, 5))[subject] + 0.02 * rng.normal(size=(len(subject), 5))
    found = grouping(table, table[:, 0] + rng.normal(size=16)[subject])
    assert found.n_groups >= 12
    assert len(set(zip(subject, found.of_row, strict=True))) == 16


def test_an_oversampled_rare_class_is_not_negligible():
    rows = RNG.permutation(np.r_[np.arange(N), np.tile(np.arange(8), 2)])
    assert_array_equal(grouping(X[rows], rows < 8, labels=True).of_row >= 0, rows < 8)


@pytest.mark.parametrize(("count", "rows_each"), [(400, 6), (60, 5), (100, 30)])
@pytest.mark.parametrize("with_id", [False, True])
def test_blocks_end_between_customers(count, rows_each, with_id):
    table, y, customer = customers(count, rows_each, with_id=with_id)
    found = grouping(table, y, labels=True)
    assert found.kind == "blocks"
    assert len(set(zip(customer, found.of_row, strict=True))) == count


def test_series_alone_or_taking_turns():
    assert grouping(drifting(N, 3), Y).kind == "blocks"
    panel = np.stack([drifting(N // 8, 8) for _ in range(3)], axis=2).reshape(N, 3)
    assert grouping(panel, Y).kind == "blocks"
    assert grouping({"when": pd.date_range("2020", periods=N), "x": X[:, 0]}, Y).kind == "blocks"


def test_a_rare_class_that_lies_together_is_split_by_rows():
    table, _, customer = customers(500)
    assert_array_equal(grouping(table, customer < 10, labels=True).of_row < 0, customer < 10)


def mixed_table():
    """Neighbours and copies, with an id and a category whose levels interact."""
    table, y, _ = customers(200, with_id=True)
    table["shop"] = shop = pd.Categorical(SHOP[:1200] % 50)
    y = y + BY_SHOP[shop.codes, 0] * table.d * 3
    rows = np.r_[np.arange(1200), np.arange(200)]
    return table.iloc[rows], y.to_numpy()[rows]


def test_every_device_finds_the_same(device):
    rows = RNG.integers(500, size=900)
    for table in (mixed_table(), (X[rows], Y[rows])):
        assert_array_equal(grouping(*table, device=device).of_row, grouping(*table).of_row)
    backend = choose_backend(device)
    ours, theirs = (prepared(*mixed_table(), device=d) for d in (device, "cpu"))
    assert theirs.schema.columns[-1].n_sets == 1
    assert_array_equal(backend.to_host(ours.bins.columns), theirs.bins.columns)


@pytest.mark.parametrize("ordered", [False, True])
def test_sparse_tables(device, ordered):
    dense = np.where(RNG.random((300, 80)) < 0.08, RNG.normal(size=(300, 80)), 0)
    rows = np.repeat(np.arange(300), 4) if ordered else RNG.integers(300, size=600)
    sparse, y = scipy.sparse.csr_array(dense[rows]), Y[rows]
    assert isinstance(prepared(sparse, y).bins, SparseBins)
    found = grouping(sparse, y, device=device)
    assert found.kind == ("blocks" if ordered else "copies")
    assert_array_equal(found.of_row, grouping(dense[rows], y).of_row)


@pytest.mark.parametrize("groups", [None, np.array([f"g{k % 37}" for k in range(1400)], object)])
def test_batches_and_shards_find_the_same(groups):
    table, y = mixed_table()
    cuts = [slice(0, 7), slice(7, 500), slice(500, 1203), slice(1203, None)]
    parts = [RawData(table[rows], y[rows], groups=None if groups is None else groups[rows]) for rows in cuts]
    whole = prepared(Dataset(table, y, groups=groups), None)
    batches = [{k: v for k, v in part._asdict().items() if v is not None} for part in parts]

    def on_shard(comm):
        keys = [[3, 0], [], [1, 2]][comm.rank]
        given = [RawData(Partitions(comm, keys, [parts[k] for k in keys]), None)]
        return prepare(choose_backend("cpu").sharded(comm), given, labels=False, max_bin=256)

    for part in (prepared(Dataset.from_batches(lambda: batches), None), *run_shards(3, on_shard)):
        rows = part.sets[0].placement.numbers()
        assert_array_equal(part.sets[0].grouping.of_row, whole.sets[0].grouping.of_row[rows])
        assert_array_equal(part.bins.columns, whole.bins.columns[:, rows])

"""Binning, prediction, sums and formulas on every backend, against plain Python and NumPy."""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
import scipy.special

from gpugbdt.backends.devices import choose_backend
from gpugbdt.backends.tables import Edges, SparseRows
from gpugbdt.collective.reductions import exact_sum
from gpugbdt.formulas import maths, quantise, sampling, splits
from gpugbdt.formulas.interpret import interpret
from gpugbdt.formulas.trace import formula
from gpugbdt.model.forest import Forest

AWKWARD = np.array([0.0, -0.0, 1e-45, -1e-45, 1e-40, 0.1, 1.0, 3e38, -3e38, np.inf, -np.inf, np.nan])
FORMULAS = [
    f for m in (maths, quantise, sampling, splits) for f in vars(m).values() if isinstance(f, formula)
]


@pytest.mark.parametrize("function", FORMULAS, ids=lambda f: f.name)
def test_formulas_have_equal_bits(backend, function):
    rng, n = np.random.default_rng(0), 1003
    draw = {
        "f": lambda: rng.normal(size=n) * 10.0 ** rng.integers(-3, 3, n),
        "i": lambda: rng.integers(1, 2 ** rng.integers(2, 31, n)),
        "b": lambda: rng.random(n) < 0.5,
    }
    args = [draw[kind]() for kind in function.program.inputs]
    if function is quantise.narrowed:  # its factor must be a power of two, at most 1
        args[1] = 2.0 ** -rng.integers(0, 24, n)
    results = backend.elementwise(function.program, *map(backend.asarray, args))
    for result, expected in zip(results, interpret(function.program, *args), strict=True):
        assert backend.to_host(result).tobytes() == expected.tobytes()


def test_elementwise_broadcasts_and_takes_any_strides(backend):
    rng = np.random.default_rng(0)
    wide, column = rng.normal(size=(3, 40_003)), rng.normal(size=(3, 1))
    for view in (np.s_[:, 1:], np.s_[:, ::2], np.s_[1, :], np.s_[:, :1], np.s_[:, :0]):
        (result,) = backend.elementwise(
            splits.category_order.program, backend.asarray(wide)[view], backend.asarray(column), 7
        )
        np.testing.assert_array_equal(backend.to_host(result), wide[view] / (column + 7), strict=True)


def test_group_sums_are_exact(backend):
    rng = np.random.default_rng(0)
    values, group = rng.integers(-(2**52), 2**52, 1001), rng.integers(0, 9, 1001).astype(np.int32)
    sums = backend.group_sums(backend.asarray(values), backend.asarray(group), 11)
    assert backend.to_host(sums).tolist() == [sum(values[group == g].tolist()) for g in range(11)]


def test_exact_sum_ignores_order(backend):
    values = 1e9 + np.random.default_rng(0).normal(size=999)
    assert exact_sum(backend, backend.asarray(values)) == sum(map(Fraction, values))
    assert exact_sum(backend, backend.asarray(values[::-1].copy())) == sum(map(Fraction, values))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_bins_equal_searchsorted(backend, dtype, order):
    rng, n = np.random.default_rng(0), 777
    uppers = [
        np.sort(rng.normal(size=k))
        for k in np.resize([0, 1, 14, 15, 16, 17, 100, 254, 0, 63, 64, 79, 80], 35)
    ]
    uppers[1] = np.array([-np.inf, -1e300, -1e-46, 0.0, 1e-44, 0.1, 1e300])
    uppers = [np.append(u, np.inf) for u in uppers]
    X = np.array([rng.choice(np.r_[u, AWKWARD, rng.normal(size=50)], n) for u in uppers]).T
    with np.errstate(over="ignore"):
        X = X.astype(dtype, order=order)
    X[:, 0], X[:, 8], X[::5, 0], X[-1, 8] = 2.0, 2.0, np.nan, 3.0
    starts = np.cumsum([0, *map(len, uppers)])
    only = np.full(starts[-1], np.nan)
    only[starts[[0, 8]]] = 2.0
    edges = Edges(starts, np.concatenate(uppers), only, np.zeros(35, bool), np.ones(35, np.uint8))
    columns = backend.asarray(np.full((35, n + 5), 99, np.uint8))
    missed = backend.bin_block(backend.asarray(X), edges, columns, 3)
    expected = np.where(np.isnan(X.T), 0, [1 + u.searchsorted(x) for u, x in zip(uppers, X.T, strict=True)])
    np.testing.assert_array_equal(
        backend.to_host(columns), np.pad(expected, [(0, 0), (3, 2)], constant_values=99)
    )
    assert np.flatnonzero(backend.to_host(missed)).tolist() == [8]


def random_forest(rng, sizes, width, n_features=5):
    """Trees of any shape. Feature 0 is categorical; others have over 255 thresholds if trees are many."""
    feature, left = [], []
    for splits_wanted in sizes:
        own, leaves = [-1], [0]
        for _ in range(splits_wanted):
            own[leaves.pop(rng.integers(len(leaves)))] = len(own)
            leaves += len(own), len(own) + 1
            own += [-1, -1]
        left += own
    left = np.array(left)
    n, split = len(left), left >= 0
    feature = np.where(split, rng.integers(n_features, size=n), -1)
    threshold = np.where(rng.random(n) < 0.05, rng.choice(AWKWARD[:-1], n), rng.normal(size=n))
    return Forest.checked(
        {
            "n_features": n_features, "link": "identity", "trees_per_round": 1, "base": np.zeros(width + 2),
            "starts": np.cumsum([0, *(2 * s + 1 for s in sizes)]),
            "output": np.arange(len(sizes)) % 3,
            "feature": feature, "threshold": threshold, "missing_left": rng.random(n) < 0.5,
            "category_set": np.where(feature == 0, rng.integers(9, size=n), -1), "left": left,
            "value": rng.normal(size=(n, width)) * ~split[:, None], "cover": np.ones(n), "gain": np.ones(n),
            "sets": rng.integers(2**32, size=(9, 2)) * (np.arange(9) > 0)[:, None],
        }
    )  # fmt: skip


def without_sets(forest):
    return dataclasses.replace(forest, category_set=np.full(len(forest.left), -1), sets=forest.sets[:0])


def walk(forest, tree, row):
    node = root = forest.starts[tree]
    while forest.left[node] >= 0:
        x = row[forest.feature[node]]
        if math.isnan(x):
            left = forest.missing_left[node]
        elif forest.category_set[node] >= 0:
            left = 0 <= x < 64 and forest.sets[forest.category_set[node], int(x) // 32] >> int(x) % 32 & 1
        else:
            left = x <= forest.threshold[node]
        node = root + forest.left[node] + (not left)
    return node - root


@pytest.mark.parametrize("form", ["float32", "float64", "columns", "sparse"])
@pytest.mark.parametrize(
    ("sizes", "width", "n_rows"),
    [
        ([255] * 6 + [0, 1, 7], 1, 1101),
        ([300, 0, 20], 1, 130),
        ([700, 0, 900], 2, 1200),
        ([4200, 0, 5], 9, 3000),
        ([9] * 3, 2, 1030),
        ([9, 0, 40, 2], 19, 1030),
        ([3, 0] * 70, 1, 3),
    ],
    ids=[
        "small trees",
        "large tree",
        "large numeric trees",
        "huge trees",
        "vector leaves",
        "wide leaves",
        "few rows",
    ],
)
def test_predictions_equal_a_plain_walk(backend, form, sizes, width, n_rows):
    rng = np.random.default_rng(1)
    forest = random_forest(rng, sizes, width)
    forest = without_sets(forest) if max(sizes) > 500 else forest
    X = rng.choice(np.r_[forest.threshold, np.tile(AWKWARD, len(forest.threshold) // 40)], (n_rows, 5))
    X[:, 0] = rng.choice(np.r_[np.arange(-2, 70), 2.5, -0.5, AWKWARD], n_rows)
    X = X.astype(np.float32 if form == "float32" else np.float64, order="F" if form == "columns" else "C")
    block = backend.asarray(X)
    if form == "sparse":
        rows = scipy.sparse.csr_array(X)
        parts = rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data
        block = SparseRows(*map(backend.asarray, parts), X.shape)
    leaves = np.array([[walk(forest, t, row) for t in range(len(sizes))] for row in X.tolist()])
    expected = np.full((width + 2, n_rows), 0.1)
    for tree, output in enumerate(forest.output):
        expected[output : output + width] += forest.value[forest.starts[tree] + leaves[:, tree]].T
    score = backend.asarray(np.full((width + 2, n_rows), 0.1))
    backend.add_scores(forest, block, score)
    np.testing.assert_array_equal(backend.to_host(score), expected)
    np.testing.assert_array_equal(backend.to_host(backend.find_leaves(forest, block)), leaves)


@pytest.mark.parametrize("n_rows", [0, 300, 30_000])
def test_log_sum_exp(backend, n_rows):
    score = np.random.default_rng(0).normal(size=(3, n_rows + 7)) * 50
    score[1, :2], score[0, 2:3], score[2, 3:4] = np.nan, np.nan, -np.inf
    found = backend.to_host(backend.log_sum_exp(backend.asarray(score)[:, :n_rows]))
    np.testing.assert_array_equal(found, choose_backend("portable").log_sum_exp(score[:, :n_rows]))
    np.testing.assert_allclose(found, scipy.special.logsumexp(score[:, :n_rows], axis=0), atol=1e-12)

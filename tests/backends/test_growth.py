"""Every backend's workspace against the portable one, under every rule, on dense and sparse bins."""

import dataclasses
import math

import numpy as np
import pytest
import scipy.sparse

from gpugbdt.backends.devices import choose_backend
from gpugbdt.backends.growth import RowInputs, TreeParameters
from gpugbdt.backends.tables import DenseBins, Edges, SparseBins
from gpugbdt.formulas.trace import trace
from gpugbdt.losses.classification import BinaryLogLoss
from gpugbdt.training.grower import Grower

GIVEN = trace(lambda g, h, extra, parameter: (g + parameter * extra, h), "ffff")
CONSTANT_HESSIAN = trace(lambda g, h, extra, parameter: (g + parameter * extra, 0.7), "ffff")
FEW_BINS = 3, 4, 256, 3, 2, 3, 9, 64, 3, 2, 2


@dataclasses.dataclass
class Case:
    rows: int = 701
    features: int = 7
    trees: int = 1
    held_out: int = 0
    categorical: bool = False
    common: float = 0.0  # the share of cells that sit in one bin of their feature
    n_bins: tuple = (256, 4, 33, 256, 2, 17, 100)
    weighted: bool = False
    gradients: str = "normal"
    params: dict = dataclasses.field(default_factory=dict)


CASES = {
    "plain": Case(),
    "one row": Case(rows=1),
    "one feature": Case(rows=33, features=1),
    "wide": Case(rows=130, features=71, params={"max_depth": 3}),
    "log loss": Case(gradients="log loss", weighted=True),
    "carries": Case(rows=9001, features=3, common=0.9, gradients="large", params={"max_depth": 2}),
    "constant hessian": Case(gradients="constant hessian", held_out=3),
    "outliers": Case(gradients="outliers"),
    "ties": Case(rows=64, gradients="ties", params={"l2": 0.0}),
    "zero gradients": Case(gradients="zero"),
    "several trees": Case(trees=3, held_out=45, params={"subsample": 0.6}),
    "deep": Case(rows=300, features=3, params={"max_depth": 300, "min_child_weight": 0.0, "l2": 0.0}),
    "leaf-wise": Case(trees=2, params={"max_depth": 11, "max_leaves": 11}),
    "one leaf": Case(params={"max_leaves": 1}),
    "counted": Case(weighted=True, held_out=20, params={"min_rows": 30}),
    "penalties": Case(
        params={"l1": 2.0, "l2": 5.0, "min_gain": 0.7, "min_child_weight": 9.0, "max_value": 0.05}
    ),
    "features sampled": Case(features=40, trees=2, params={"features_per_tree": 12, "features_per_node": 5}),
    "bagged": Case(trees=3, params={"bootstrap": True, "features_per_node": 2, "max_depth": 9, "l2": 0.0}),
    "monotone": Case(params={"monotone": np.array([1, -1, 0, 1, 0, 0, -1], np.int8), "max_weight": 1.5}),
    "interactions": Case(
        params={"interactions": np.array([[1, 0], [3, 0], [2, 0], [0, 1], [0, 1], [4, 0], [2, 1]])}
    ),
    "categories": Case(categorical=True, params={"min_rows": 5}),
    "mostly common": Case(rows=2500, features=37, common=0.85, categorical=True, held_out=11),
    "random cuts": Case(categorical=True, params={"random_cuts": True, "max_depth": 7, "min_rows": 2}),
    "random cuts, common": Case(rows=2500, features=37, common=0.85, params={"random_cuts": True}),
    "second look": Case(
        features=20, common=0.97, categorical=True,
        params={"second_look": True, "features_per_node": 2, "features_per_tree": 17, "max_depth": 9},
    ),
    "vector": Case(categorical=True, params={"gradients": 4, "min_rows": 3}),
    "few bins": Case(features=23, n_bins=FEW_BINS, categorical=True, held_out=9, params={"max_depth": 8}),
    "few bins, some features": Case(
        features=23, n_bins=FEW_BINS, params={"features_per_tree": 11, "features_per_node": 9, "min_rows": 4}
    ),
}  # fmt: skip


def grow(backend, case, sparse):
    """Two batches in one workspace. Returns what the last one left, with rows' scores and leaves."""
    rng, n, F = np.random.default_rng(5), case.rows + case.held_out, case.features
    n_bins = np.resize(case.n_bins, F)
    columns = (rng.random((F, n)) * n_bins[:, None]).astype(np.uint8)
    zero_bin = (n_bins // 2).astype(np.uint8)
    columns = np.where(rng.random((F, n)) < case.common, zero_bin[:, None], columns)
    columns[3::7] = np.maximum(columns[3::7], 1)  # some features are never missing
    starts = np.cumsum([0, *(n_bins - 1)])
    categorical = case.categorical & np.isin(n_bins, (4, 33, 100))
    edges = Edges(starts, np.zeros(starts[-1]), np.zeros(starts[-1]), categorical, 1 + zero_bin // 2)
    bins = DenseBins(edges, backend.asarray(columns))
    if sparse:
        stored = scipy.sparse.csr_array(np.where(columns == zero_bin[:, None], 0, columns + 1.0).T)
        parts = (
            stored.indptr.astype(np.int64),
            stored.indices.astype(np.int32),
            (stored.data - 1).astype(np.uint8),
        )
        bins = SparseBins(edges, *map(backend.asarray, parts), zero_bin)
    params = TreeParameters(
        **{
            "max_depth": 4, "max_leaves": 0, "min_child_weight": 1.0, "min_rows": 1, "l1": 0.0, "l2": 1.0,
            "category_l2": 3.0, "min_gain": 0.0, "learning_rate": 0.3, "max_weight": math.inf,
            "max_value": math.inf, "subsample": 1.0, "bootstrap": False, "features_per_tree": F,
            "features_per_node": F, "monotone": np.zeros(F, np.int8),
            "interactions": np.zeros((F, 0), np.int64),
        }
        | case.params
    )  # fmt: skip
    K = case.trees * params.gradients
    signal = np.sin(columns[:, : case.rows].T / n_bins * 5) @ rng.normal(size=(F, K))
    g, h = signal.T + rng.normal(size=(K, case.rows)), rng.random((1, case.rows)) + 0.1
    g = {
        "large": np.where(columns[0, : case.rows] < 128, 1.99, -1.99) + 0.001 * g,
        "large, by the last": np.where(columns[-1, : case.rows] <= 128, 1.99, -1.99) + 0.001 * g,
        "outliers": np.where(np.arange(case.rows) % 300, g, 1e7),
        "ties": np.sign(g),
        "zero": 0 * g,
    }.get(case.gradients, g)
    h = np.full_like(h, 1.99) if case.gradients in ("large", "large, by the last", "ties") else h
    weight = rng.integers(0, 4, case.rows) * 0.7 if case.weighted else None
    extra = rng.normal(size=case.rows) if case.trees > 1 else None
    if case.gradients == "log loss":
        program, g, h = BinaryLogLoss().program("derivatives"), np.where(g > 2, np.nan, g > 0), 9 * h - 5
    elif case.gradients == "constant hessian":
        program, g = CONSTANT_HESSIAN, np.where(h > 1.0, np.nan, 20 * np.sign(signal.T) + g)
    else:
        program = GIVEN
    device_arrays = [
        None if a is None else backend.asarray(np.ascontiguousarray(a)) for a in (g, h, extra, weight)
    ]
    inputs = RowInputs(program, *device_arrays[:2], np.arange(K) / 4, *device_arrays[2:])
    score, grower, results = (
        backend.asarray(np.ones((K, n))),
        Grower(backend, bins, params, 3, case.trees),
        [],
    )
    for number in range(2):
        for first in range(0, case.trees, grower.work.trees_at_once):
            tree = np.arange(case.trees)[first : first + grower.work.trees_at_once]
            grower.grow(
                inputs, tree * params.gradients, number * case.trees + tree, number * case.trees + tree
            )
            grower.work.add_values(score)
            results.append((grower.work.snapshot(), backend.to_host(grower.work.leaves()).copy()))
    return [t for fetch, leaves in results for t in trees_of(fetch(), leaves)], backend.to_host(score)


def trees_of(grown, leaves):
    """Each tree on its own, since backends differ in how many they grow at once."""
    for tree in range(len(leaves)):
        ids = np.flatnonzero(
            (grown.nodes["tree"] == tree) & (grown.nodes["leaf"] == np.arange(len(grown.nodes)))
        )
        nodes = grown.nodes[ids]
        split = nodes[nodes["left"] >= 0]
        yield (
            {name: nodes[name] for name in ("value", "lower", "upper", "key")}
            | {name: split[name] for name in ("gain", "feature", "cut", "left_bins")}
            | {"left": np.searchsorted(ids, split["left"]), "leaves": np.searchsorted(ids, leaves[tree])}
            | {"sums": grown.sums[ids], "units": grown.units[tree], "peaks": grown.peaks[tree]}
        )


def assert_same_growth(backend, case, sparse):
    trees, score = grow(backend, case, sparse)
    expected_trees, expected_score = grow(choose_backend("portable"), case, sparse=False)
    for tree, expected in zip(trees, expected_trees, strict=True):
        for name in reversed(expected):
            np.testing.assert_array_equal(tree[name], expected[name], err_msg=name)
    np.testing.assert_array_equal(score, expected_score)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", CASES)
def test_workspace_equals_the_reference(backend, name, sparse):
    assert_same_growth(backend, CASES[name], sparse)

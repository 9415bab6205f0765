"""Ordered categories under monotone constraints."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpugbdt import Dataset, GBDTClassifier, GBDTRegressor, RandomForestRegressor, load
from tests.helpers import assert_same_forest
from tests.interop.runtimes import check_onnx, check_treelite

GRADES = ["AAA", "AA", "A", "BBB", "BB", "B", "C"]  # no training row has "BB"
RNG = np.random.default_rng(0)
RANK = RNG.choice([0, 1, 2, 3, 5, 6, -1], 600)
X = pd.DataFrame({"x": RNG.normal(size=600), "grade": pd.Categorical.from_codes(RANK, GRADES, ordered=True)})
Y = X["x"].to_numpy() + RANK - 3.0 * (RANK == 3) + RNG.normal(size=600)
SWEEP = pd.DataFrame({"x": 0.0, "grade": GRADES})


def constrained(**settings):
    return GBDTRegressor(n_estimators=8, max_depth=3, monotone_constraints={"grade": 1}).set_params(
        **settings
    )


def test_it_is_the_model_of_the_ranks_on_every_device(device):
    ranks = X.assign(grade=np.where(RANK < 0, np.nan, RANK))
    model, oracle = constrained(device=device).fit(X, Y), constrained(device="portable").fit(ranks, Y)
    assert_same_forest(model, oracle)
    others = pd.DataFrame({"x": 0.0, "grade": [*GRADES, None, "D"]})
    expected = oracle.predict(others.assign(grade=[*range(7), np.nan, np.nan]))
    np.testing.assert_array_equal(model.predict(others), expected)
    assert [model.predict(row)[0] for row in others.to_dict("records")] == expected.tolist()


@pytest.mark.parametrize(
    "model",
    [
        GBDTRegressor(learning_rate=0.3, monotone_constraints=[0, 1]),
        GBDTClassifier(n_estimators=20, monotone_constraints={"grade": 1}),
        RandomForestRegressor(n_estimators=5, monotonic_cst={"grade": 1}),
    ],
    ids=str,
)
def test_predictions_follow_the_order_also_in_files_and_exports(model, tmp_path):
    model.fit(X, Y > 2).save(tmp_path / "model")
    model = load(tmp_path / "model")
    values = model.predict_proba(SWEEP)[:, 1] if hasattr(model, "classes_") else model.predict(SWEEP)
    assert (np.diff(values) >= 0).all() and values[-1] > values[0] + 0.3
    rows = pd.DataFrame({"x": 0.5, "grade": [*GRADES, None, "D"]})
    check_onnx(model, rows)
    check_treelite(model, rows)


def test_every_container_gives_the_same_order():
    arrow, text = pa.Table.from_pandas(X), X["grade"].astype(object).replace(np.nan, None).tolist()
    tables = [
        arrow,
        arrow.to_batches()[0],
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame({"x": X["x"].to_numpy(), "grade": pl.Series(text, dtype=pl.Enum(GRADES))}),
        {"x": X["x"], "grade": X["grade"].array},
        X.assign(grade=X["grade"].cat.rename_categories(range(70, 0, -10))),
        X.assign(grade=pd.cut(RANK, np.arange(8) - 0.5)),
    ]
    expected = constrained().fit(X, Y)
    for table in tables:
        assert_same_forest(constrained().fit(table, Y), expected)
    first = X[:300].assign(grade=X["grade"][:300].cat.remove_unused_categories())
    assert_same_forest(
        constrained().fit(Dataset.from_batches(lambda: [(first, Y[:300]), (X[300:], Y[300:])])), expected
    )


def test_many_levels_get_no_target_statistics():
    levels = [f"n{k}" for k in RNG.permutation(400)]
    table = pd.DataFrame({"grade": pd.Categorical.from_codes(np.arange(600) % 400, levels, ordered=True)})
    model = constrained().fit(table, np.sin(np.arange(600) % 400 / 50) + np.arange(600) % 400 / 100)
    steps = np.diff(model.predict({"grade": levels}))
    assert (steps >= 0).all() and steps.any()


def test_a_dataset_and_a_warm_start_follow_the_constraint():
    dataset, whole = Dataset(X, Y), constrained().fit(X, Y)
    free = constrained(monotone_constraints=None).fit(dataset)
    assert free.predict(SWEEP)[3] < free.predict(SWEEP)[2]
    half = constrained(n_estimators=4).fit(dataset)
    assert_same_forest(constrained(monotone_constraints=None).fit(dataset), free)
    assert_same_forest(
        half.set_params(n_estimators=8, warm_start=True).fit(X.astype({"grade": object}), Y), whole
    )


def test_an_order_that_is_absent_or_not_the_same_everywhere_is_refused():
    with pytest.raises(ValueError, match=r"'grade', which is categorical and has no order.*ordered=True"):
        constrained().fit(X.assign(grade=X["grade"].cat.as_unordered()), Y)
    turned = X.assign(grade=X["grade"].cat.reorder_categories(GRADES[::-1]))
    with pytest.raises(ValueError, match="'grade' does not have the same ordered categories"):
        constrained().fit(Dataset.from_batches(lambda: [(X, Y), (turned, Y)]))

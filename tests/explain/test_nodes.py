import numpy as np
import pandas as pd
import pytest

from gpugbdt import GBDTClassifier, GBDTRegressor
from tests.interop.tables import make_frame


def follow(tree, row, seen):
    """The leaf that the listed rules lead a row to."""
    node = tree[0]
    while node["left"] >= 0:
        value = row[node["feature"]]
        if pd.isna(value):
            left = node["missing_left"]
        elif node["categories"] is None:
            left = value <= node["threshold"]
        else:
            left = value in node["categories"] if value in seen[node["feature"]] else node["unseen_left"]
        node = tree[node["left"] if left else node["right"]]
    return node


def test_the_listed_rules_reproduce_the_predictions():
    X, y = make_frame(2000)
    i = np.arange(len(X))
    X["user"] = [f"u{k % 300}" for k in i]
    X["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(i % 11, "D")
    X["took"] = pd.to_timedelta(i % 7, "ms")
    X["id"] = 2**60 + i % 13
    y = y + 2 * np.sin(i % 300) + (i % 11 > 4) + (i % 7 > 2) + (i % 13 > 5)
    model = GBDTRegressor(n_estimators=8, learning_rate=0.5).fit(X, y)
    nodes = model.trees_to_frame()
    assert set(nodes.feature.dropna()) >= {"x", "town", "size", "user", "when", "took", "id"}
    trees = [tree.to_dict("records") for _, tree in nodes.groupby("tree")]
    seen, X = {name: set(X[name]) for name in X}, X[:200].astype({"town": object})
    X.loc[::5, ["town", "user"]] = "new"
    rows = X.assign(**{"weekday(when)": X.when.dt.day_of_week}).to_dict("records")
    leaves = [[follow(tree, row, seen) for tree in trees] for row in rows]
    np.testing.assert_array_equal([[leaf["node"] for leaf in row] for row in leaves], model.apply(X))
    total = [sum(leaf["value"] for leaf in row) for row in leaves]
    np.testing.assert_allclose(model.forest_.base + total, model.predict(X))


def test_some_of_the_trees():
    X, y = make_frame()
    model = GBDTClassifier(n_estimators=2).fit(X, pd.qcut(y, 3, labels=False))
    every = model.trees_to_frame()
    pd.testing.assert_frame_equal(
        model.trees_to_frame([1, -1]), every[every.tree.isin([1, 5])].reset_index(drop=True)
    )
    assert set(model.trees_to_frame(4).output) == {1}
    with pytest.raises(ValueError, match="numbered 0 to 5"):
        model.trees_to_frame(6)

"""A recipe finds its columns in a later table, whatever they are called and whatever they then hold."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

from gpugbdt import GBDTRegressor, cross_validate, load
from tests.data.derived.common import DERIVED, recipe, shops, with_all_kinds
from tests.helpers import assert_same_forest, make_table

X, Y = make_table(200, 4, missing=0)
SHOPS, SALES = shops()


def frozen(names):
    """With the ratio of the last two columns, and a recipe that has been through JSON."""
    model = GBDTRegressor(recipe=recipe([("/", [0, 1], 1.0)], [-2, -1])).fit(
        pd.DataFrame(X, columns=names), Y
    )
    assert model.derived_columns_
    return model, model.frozen().set_params(recipe=json.loads(json.dumps(model.recipe_)))


@pytest.mark.parametrize(
    "names",
    [
        ["a", "b", "a", "a"],
        [7, 8, 0, 1],
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
        pd.date_range("2020", periods=4),
    ],
    ids=["repeated", "numbers", "tuples", "dates"],
)
def test_any_names_find_the_same_columns(names):
    model, again = frozen(names)
    assert_same_forest(again.fit(pd.DataFrame(X, columns=names), Y), model)


@pytest.mark.parametrize(
    ("names", "later", "message"),
    [
        ([7, 8, 0, 1], [7, 8, 0, 9], "recipe holds '1'"),
        (list("abaa"), list("abca"), "2 column.s. named 'a', but the recipe was made with 3"),
        (list("abcd"), list("cbcd"), "2 column.s. named 'c', but the recipe was made with 1"),
    ],
)
def test_no_other_column_is_taken_for_one(names, later, message):
    with pytest.raises(ValueError, match=message):
        frozen(names)[1].fit(pd.DataFrame(X, columns=later), Y)


def test_an_array_stands_for_a_frame_without_names():
    model, again = frozen(None)
    assert_same_forest(again.fit(X, Y), model)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("item", None),
        ("day", pd.Categorical([None] * 800, [0, 1])),
        ("end", SHOPS.end + pd.to_timedelta(np.arange(800), "ns")),
        ("debt", 2**60 + np.arange(800)),
    ],
    ids=["no values", "no categories", "nanoseconds", "huge integers"],
)
def test_what_a_table_cannot_give_is_left_out(column, values):
    model = with_all_kinds().fit(SHOPS.assign(**{column: values}), SALES)
    assert model.derived_columns_ == [name for name in DERIVED if column not in name]


NESTED = [{"operation": "+", "operands": [k, k], "scale": 1.0} for k in range(1, 20)]


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("derived", {"scale": "1"}, "'1' as its 'scale'"),
        ("derived", {"scale": np.nan}, "scale nan"),
        ("derived", {"operation": ["+"]}, "as its 'operation'"),
        ("derived", {"operation": "-"}, "operation '-'"),
        ("derived", {"operands": [0, -1]}, "operands"),
        ("derived", {"operands": [0]}, "operands"),
        ("members", {"target": [0]}, "as its 'target'"),
        ("members", {"max_dept": 2}, "unknown entry 'max_dept'"),
        ("members", {"max_depth": "deep"}, "max_depth must be"),
        ("members", {"weight": 0.5}, "add up to 1"),
        ("members", {"derived": [1]}, "not listed"),
        (None, {"members": []}, "add up to 1"),
        (None, {"derived": NESTED}, "nested"),
        (None, {"columns": [0, None]}, "not names"),
    ],
)
def test_a_malformed_recipe_is_named(part, change, message):
    given = recipe([("/", [0, 1], 1.0)], [0, 1])
    (given[part][0] if part else given).update(change)
    with pytest.raises(ValueError, match=f"recipe.*{message}"):
        GBDTRegressor(recipe=given).fit(X, Y)


def test_a_warm_start_is_repeated_or_refused():
    model = GBDTRegressor(n_estimators=5, warm_start=True).fit(X, Y).set_params(n_estimators=9).fit(X, Y)
    assert_same_forest(model.frozen().fit(X, Y), model)
    for rounds in (12, 15):
        with pytest.raises(ValueError, match="warm start"):
            model.set_params(n_estimators=rounds, learning_rate=0.01).fit(X, Y).frozen()


@pytest.mark.parametrize("cv", [lambda: KFold(3), lambda: KFold(3).split(X), lambda: list(KFold(3).split(X))])
def test_a_frozen_fit_does_not_need_the_splits(cv, tmp_path):
    (model := GBDTRegressor(cv=cv(), effort="fast").fit(X, Y)).save(tmp_path / "model")
    for one in (model, load(tmp_path / "model")):
        assert_same_forest(one.frozen().fit(X, Y, eval_set=(X, Y)), model)
        assert one.frozen().fit(X[:50], Y[:50]).n_estimators_ == model.n_estimators_
    assert np.isfinite(cross_validate(GBDTRegressor(cv=cv(), effort="fast"), X, Y, cv=2).scores).all()


def test_frozen_says_if_it_loses_splits_that_shaped_the_statistics():
    model = GBDTRegressor(cv=list(KFold(3).split(SHOPS)), effort="fast").fit(SHOPS, SALES)
    with pytest.warns(UserWarning, match="set cv again"):
        again = model.frozen()
    assert_same_forest(again.set_params(cv=model.cv).fit(SHOPS, SALES), model)

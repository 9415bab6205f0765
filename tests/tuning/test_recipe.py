"""A recipe finds its columns in a later table, whatever they are called and whatever they then hold."""

import json

import numpy as np
import pandas as pd
import pytest

from gpugbdt import GBDTRegressor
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

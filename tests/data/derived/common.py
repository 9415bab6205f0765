"""A table whose target is made of derived columns, and a quick model that has one of each kind."""

import numpy as np
import pandas as pd

from gpugbdt import GBDTRegressor

COLUMNS = ["income", "debt", "shop", "item", "day", "start", "end"]
DERIVED = {
    "income / debt": ("/", [0, 1], 1.0),
    "income - 2.5 * debt": ("+", [0, 1], -2.5),
    "(income / debt) * debt": ("*", [7, 1], 1.0),
    "income - mean(income by day)": ("centred", [0, 4], 1.0),
    "shop & item": ("&", [2, 3], 1.0),
    "shop & item & day": ("&", [2, 3, 4], 1.0),
    "end - start": ("+", [6, 5], -1.0),
}


def shops(n_rows=800, seed=0, n_shops=40):
    """Shops have target statistics, and items and days have codes."""
    rng = np.random.default_rng(seed)
    shop, item, day = (rng.integers(count, size=n_rows) for count in (n_shops, 5, 3))
    income, debt = rng.lognormal(day, 0.5), rng.lognormal(0, 0.5, n_rows)
    start, days = rng.integers(1000, size=n_rows), rng.integers(30, size=n_rows)
    y = (
        np.log(income / debt)
        + 2 * np.sin(shop * 7 + item * item * shop)
        + days / 10
        + rng.normal(0, 0.2, n_rows)
    )
    X = pd.DataFrame(
        {
            "income": np.where(rng.random(n_rows) < 0.05, np.nan, income),
            "debt": np.where(rng.random(n_rows) < 0.05, rng.choice([0.0, -0.0], n_rows), debt),
            "shop": [f"shop {k}" for k in shop],
            "item": np.array(["ale", "bun", "cod", "dip", None], object)[item],
            "day": pd.Categorical(day),
            "start": pd.Timestamp("2020-01-01") + pd.to_timedelta(start, "D"),
            "end": pd.Timestamp("2020-01-01") + pd.to_timedelta(start + days, "D"),
        }
    )
    return X, y


def recipe(derived=None, columns=COLUMNS, rounds=8):
    derived = list(DERIVED.values()) if derived is None else derived
    member = {"weight": 1.0, "n_estimators": rounds, "learning_rate": 0.4, "max_depth": 5}
    return {
        "columns": columns,
        "derived": [dict(zip(("operation", "operands", "scale"), entry, strict=True)) for entry in derived],
        "members": [member | {"colsample_bynode": 0.3, "derived": list(range(len(derived)))}],
    }


def with_all_kinds(kind=GBDTRegressor, **parameters):
    return kind(**{"recipe": recipe(), "device": "cpu"} | parameters)


def new_rows():
    """With unseen shops, and so unseen combinations."""
    return shops(150, seed=1, n_shops=45)[0]

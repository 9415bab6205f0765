"""A file with a right checksum and a wrong entry is refused when it is loaded."""

import copy

import lightgbm
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import gpugbdt
from gpugbdt.model import file
from tests.model.test_saved import LABELS, MODELS, TABLE, Y

NUMBERS = TABLE[["x"]].fillna(0).assign(few=TABLE.few.astype("category"))


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    models = {name: clone(model).fit(TABLE, y, **more) for name, (model, y, more, _) in MODELS.items()}
    source = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1).fit(NUMBERS, Y)
    models["lightgbm"] = gpugbdt.from_lightgbm(source)
    models["sklearn"] = gpugbdt.from_sklearn(RandomForestClassifier(2).fit(NUMBERS[["x"]], LABELS))
    path, found = tmp_path_factory.mktemp("entries") / "model", {}
    for name, model in models.items():
        model.save(path)
        gpugbdt.load(path)
        found[name] = file.read(path)
    return found


def refused(content, path):
    file.write(path, content)
    with pytest.raises(ValueError, match=r"not valid|does not hold a model"):
        gpugbdt.load(path)


def test_every_entry_of_every_estimator_is_checked(contents, tmp_path):
    for content in contents.values():
        for name in content["fitted"]:
            refused(content | {"fitted": content["fitted"] | {name: {"wrong": 1}}}, tmp_path / "model")


DROP = object()


@pytest.mark.parametrize(
    ("model", "place", "value"),
    [
        ("cox", "baseline_ slope", np.nan),
        ("cox", "baseline_ errors", "x"),
        ("cox", "baseline_ levels", np.zeros(1)),
        ("cox", "baseline_ times", np.flip),
        ("cox", "time_unit_", DROP),
        ("cox", "forest_ link", "exp"),
        ("aft", "scale_", -1.0),
        ("student", "distribution_", "gamma"),
        ("student", "distribution_", "normal"),
        ("student", "tail_forest_", DROP),
        ("student", "spread_forest_ base", np.zeros(2)),
        ("intervals", "spread_factor_", np.nan),
        ("intervals", "spread_forest_", DROP),
        ("classifier", "classes_", np.array(["a", "b"])),
        ("classifier", "classes_", np.array(["a", "b", "b"])),
        ("classifier", "forest_ link", "identity"),
        ("classifier", "forest_ cover", lambda cover: cover * np.nan),
        ("forest", "classes_", DROP),
        ("quantiles", "quantile_", np.ones(3)),
        ("quantiles", "classes_", np.arange(2)),
        ("ranker", "predict", 1),
        ("derived", "schema_ 5 table statistics", lambda table: table.astype("U3")),
        ("derived", "schema_ 1 levels", lambda levels: levels[[0] * len(levels)]),
        ("lightgbm", "missing_ ranges", np.zeros((2, 9))),
        ("lightgbm", "arrays_ codes", {0: np.arange(3)}),
        ("sklearn", "votes_", np.zeros((1, 3))),
    ],
)
def test_a_wrong_entry_is_refused(contents, tmp_path, model, place, value):
    content = copy.deepcopy(contents[model])
    parent, (*keys, last) = content["fitted"], place.split()
    for key in keys:
        parent = parent[int(key) if key.isdigit() else key]
    if value is DROP:
        del parent[last]
    else:
        parent[last] = value(parent[last]) if callable(value) else value
    refused(content, tmp_path / "model")

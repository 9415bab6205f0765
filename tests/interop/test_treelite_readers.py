"""Treelite's other readers. Where they are not installed, only the forms that they misread are looked for."""

import numpy as np
import pytest
import xgboost as xgb

import gpugbdt
from tests.data.derived.common import new_rows, recipe, shops, with_all_kinds
from tests.helpers import make_table
from tests.interop.runtimes import check_treelite
from tests.interop.tables import estimator_of, make_frame, random_forest, random_rows


def odd_forest(seed, *shape, **options):
    X = random_rows(seed, 400)
    X[:, 0] = np.where(np.isinf(X[:, 0]) | (X[:, 0] < 0), 500, X[:, 0])  # nvForest casts codes to unsigned
    return estimator_of(random_forest(seed, *shape, **options)), X


def missing_against_every_level():
    X, y = make_frame()
    model = gpugbdt.GBDTRegressor(n_estimators=4).fit(X, y + 9 * X["town"].isna() + 9 * X["x"].isna())
    X = X.astype({"town": object})
    X.loc[::7, "town"], X.loc[::9, "x"], X.loc[1::9, "x"] = "unseen", np.inf, -np.inf
    return model, X


def boosted_forest():
    X, y = make_table(classes=3)
    theirs = xgb.XGBClassifier(n_estimators=2, max_depth=2, num_parallel_tree=2, subsample=0.5).fit(X, y)
    return gpugbdt.from_xgboost(theirs), X


def bagged(classes):
    X, y = make_table(100, classes=classes)
    return gpugbdt.RandomForestClassifier(n_estimators=3, max_depth=3).fit(X, y), X


def with_derived_columns(classes):
    X, y = shops(300)
    kind, y = (gpugbdt.GBDTClassifier, np.digitize(y, [1, 3])) if classes else (gpugbdt.GBDTRegressor, y)
    return with_all_kinds(kind, recipe=recipe(rounds=3)).fit(X, y), new_rows()


MODELS = {
    **{f"odd forest {seed}": lambda seed=seed: odd_forest(seed) for seed in range(4)},
    **{f"{n} classes": lambda n=n: bagged(n) for n in (1, 2, 3)},
    "softmax": lambda: odd_forest(4, 3, 1, link="softmax"),
    "missing against every level": missing_against_every_level,
    **{f"derived columns, {n} classes": lambda n=n: with_derived_columns(n) for n in (0, 3)},
    "boosted forest": boosted_forest,
    "targets": lambda: odd_forest(5, 3, 1),
    "targets in vectors": lambda: odd_forest(6, 3, 3, link="logistic"),
}
every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_holds_nothing_that_a_reader_misreads(name):
    model, X = MODELS[name]()
    check_treelite(model, X)
    exported = model.to_treelite()
    header = exported.get_header_accessor()
    for tree in map(exported.get_tree_accessor, range(exported.num_tree)):
        listed = tree.get_field("category_list_end") > tree.get_field("category_list_begin")
        assert listed[tree.get_field("node_type") == 2].all()  # the categorical tests
        assert np.isfinite(tree.get_field("threshold")[tree.get_field("cmp") == 3]).all()  # and those of <=
    assert header.get_field("num_target")[0] == 1 or not header.get_field("base_scores").any()
    classes = header.get_field("class_id")
    assert (classes == -1).all() or (
        classes == np.arange(len(classes)) % header.get_field("num_class")[0]
    ).all()


@every_model
@pytest.mark.parametrize("quantize", [0, 1])
def test_tl2cgen(name, quantize, tmp_path):
    tl2cgen = pytest.importorskip("tl2cgen")

    def predict(exported, matrix):
        tl2cgen.export_lib(exported, "gcc", tmp_path / "model.so", {"quantize": quantize}, nthread=1)
        return tl2cgen.Predictor(tmp_path / "model.so", nthread=1).predict(tl2cgen.DMatrix(matrix))

    check_treelite(*MODELS[name](), predict, guard=False)


@every_model
def test_nvforest(name):
    nvforest = pytest.importorskip("nvforest")

    def predict(exported, matrix):
        loaded = nvforest.load_from_treelite_model(exported, device="cpu")
        return (loaded.predict_proba if hasattr(loaded, "predict_proba") else loaded.predict)(matrix)

    if name.startswith("targets"):
        with pytest.raises(Exception, match="multi-target"):
            check_treelite(*MODELS[name](), predict)
    else:
        check_treelite(*MODELS[name](), predict)

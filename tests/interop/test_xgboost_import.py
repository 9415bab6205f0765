import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st

import gpugbdt
from gpugbdt.interop.treelite_import import _undo_rounding
from tests.helpers import assert_same_forest, make_table
from tests.interop.tables import as_codes, make_frame, on_the_edges

SMALL = dict(n_estimators=5, max_depth=3, n_jobs=1)
RECORDS_LEVELS = tuple(map(int, xgb.__version__.split(".")[:2])) >= (3, 1)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@given(st.floats(width=32, allow_nan=False, allow_infinity=False), st.booleans())
def test_thresholds_sit_exactly_where_float32_rounding_flips(threshold, strict):
    (last,) = _undo_rounding(np.array([threshold]), np.array([strict]))
    with np.errstate(over="ignore"):
        rounded = np.array([last, np.nextafter(last, np.inf)]).astype(np.float32)
    assert (rounded < threshold if strict else rounded <= threshold).tolist() == [True, False]


@pytest.mark.parametrize(
    "options",
    [
        *({"objective": f"reg:{name}"} for name in ["squarederror", "squaredlogerror", "pseudohubererror"]),
        *({"objective": f"reg:{name}"} for name in ["absoluteerror", "logistic", "gamma", "tweedie"]),
        *({"objective": name} for name in ("count:poisson", "survival:cox", "binary:logitraw")),
        {"objective": "reg:quantileerror", "quantile_alpha": 0.3},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55], "n_estimators": 20},
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"tree_method": "exact", "gamma": 0.1, "max_depth": 6},  # pruning leaves dead nodes
        {"gamma": 1e9},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*dart")
def test_regressors(options):
    X, y = make_table()
    theirs = xgb.XGBRegressor(**SMALL | options).fit(X, 1 / (1 + np.exp(-y)))
    ours = gpugbdt.from_xgboost(theirs)
    X = on_the_edges(X, ours.forest_)
    expected = theirs.predict(X)
    assert_close(ours.predict(X), np.sort(expected) if expected.ndim == 2 else expected)  # as 3.4 does itself
    assert ours.forest_.n_rounds == theirs.n_estimators


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "targets"])
def test_several_outputs(task, strategy):
    X, y = make_table(classes=2 if task == "binary" else 4)
    y = np.stack([y % 2, y // 3, y > 0], axis=1) if task in ("multilabel", "targets") else y
    kind = xgb.XGBRegressor if task == "targets" else xgb.XGBClassifier
    theirs = kind(**SMALL, multi_strategy=strategy).fit(X, y)
    ours = gpugbdt.from_xgboost(theirs)
    assert_close(ours.predict(X), theirs.predict(X))
    if task != "targets":
        assert_close(ours.predict_proba(X), theirs.predict_proba(X))


def edited(model, path, edit):
    """The model's file, after `edit(gradient_booster)`."""
    document = json.loads(model.get_booster().save_raw("json"))
    edit(document["learner"]["gradient_booster"])
    path.write_text(json.dumps(document))
    return path


@pytest.fixture(scope="module")
def vector_leaves():
    X, y = make_table()
    return X, xgb.XGBRegressor(**SMALL, multi_strategy="multi_output_tree").fit(X, np.c_[y, y**2])


@pytest.mark.parametrize("layout", ["before 3.4", "from 3.4"])
def test_dart_weighs_vector_leaves(vector_leaves, layout, tmp_path):
    (X, theirs), weights = vector_leaves, [0.5, 1.0, 0.25, 0.75, 0.125]

    def as_dart(booster):
        if layout == "from 3.4":
            booster["model"]["weight_drop"] = weights
        else:
            booster.update(name="dart", gbtree=dict(booster), weight_drop=weights)
            del booster["model"]

    base = theirs.intercept_
    rounds = [theirs.predict(X, iteration_range=(k, k + 1)) - base for k in range(5)]
    ours = gpugbdt.from_xgboost(edited(theirs, tmp_path / "dart.json", as_dart))
    assert_close(ours.predict(X), base + np.tensordot(weights, rounds, 1))


def test_vector_leaves_as_versions_2_1_to_3_1_wrote_them(vector_leaves, tmp_path):
    X, theirs = vector_leaves

    def as_old(booster):
        for tree in booster["model"]["trees"]:
            if "leaf_weights" in tree:
                leaf, right = np.less(tree["left_children"], 0), np.array(tree["right_children"])
                weights = np.reshape(tree["base_weights"], (-1, 2))
                weights[leaf] = np.reshape(tree.pop("leaf_weights"), (-1, 2))[right[leaf]]
                tree["base_weights"] = weights.ravel().tolist()
                tree["right_children"] = np.where(leaf, -1, right).tolist()
                tree["split_conditions"] = np.where(leaf, np.nan, tree["split_conditions"]).tolist()
                del tree["loss_changes"], tree["sum_hessian"]

    ours = gpugbdt.from_xgboost(edited(theirs, tmp_path / "old.json", as_old))
    assert_close(ours.predict(X), theirs.predict(X))
    explanation = ours.explain(X[:9])
    assert_close(explanation.base_values + explanation.values.sum(axis=1), theirs.predict(X[:9]))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Regressor", {"objective": "binary:logistic"}),
        ("Regressor", {"objective": "multi:softprob", "num_class": 2}),
        ("Regressor", {"objective": "rank:pairwise"}),
        ("Classifier", {"objective": "reg:logistic"}),
    ],
    ids=str,
)
def test_an_estimator_stays_the_kind_that_it_was(kind, options, tmp_path):
    X, y = make_table(classes=2)
    theirs = getattr(xgb, f"XGB{kind}")(**SMALL, **options).fit(X, y)
    theirs.save_model(tmp_path / "model.json")
    for ours in map(gpugbdt.from_xgboost, (theirs, tmp_path / "model.json")):
        assert type(ours).__name__ == f"GBDT{kind}"
        assert_close(ours.predict(X), theirs.predict(X))


def test_columns_under_a_multi_index():
    X, y = make_frame()
    X.columns = pd.MultiIndex.from_product([["a b", 7], ["mean", ""]])
    theirs = xgb.XGBRegressor(**SMALL, enable_categorical=True).fit(X, y)
    for like in [X, None] if RECORDS_LEVELS else [X]:
        assert_close(gpugbdt.from_xgboost(theirs, like=like).predict(X.iloc[:, ::-1]), theirs.predict(X))


@pytest.mark.parametrize("missing", [np.nan, -999.0])
def test_an_array_holds_codes_where_the_frame_held_categories(missing, device, tmp_path):
    X, y = make_frame()
    theirs = xgb.XGBRegressor(**SMALL, enable_categorical=True, missing=missing).fit(X, y)
    gpugbdt.from_xgboost(theirs, like=X).save(tmp_path / "model")
    ours, codes = gpugbdt.load(tmp_path / "model").set_params(device=device), as_codes(X)
    codes[:20, 1], codes[20:40, 3], codes[40:60, 3] = -1, -1, missing
    for array in (codes, codes.astype(np.float32), scipy.sparse.csr_matrix(codes)):
        assert_close(ours.predict(array), theirs.predict(array))
    assert_close(ours.predict(codes.astype(object)), theirs.predict(codes))
    assert_close(ours.predict(X.to_numpy()), theirs.predict(X))  # objects, which are plainly no codes
    np.testing.assert_array_equal(ours.explain(as_codes(X)[:5]).values, ours.explain(X[:5]).values)
    codes[0, 3] = 30
    with pytest.raises(ValueError, match="column 'size' run from 0 to 3, but X holds 30"):
        ours.predict(codes)


def test_category_codes_that_are_split_by_thresholds():
    X, y = make_frame()
    theirs, codes = xgb.XGBRegressor(**SMALL).fit(as_codes(X), y), as_codes(X)
    codes[:50, [1, 3]] = -1
    ours = gpugbdt.from_xgboost(theirs, like=X)
    assert_close(ours.predict(codes), theirs.predict(codes))
    assert_close(ours.predict(X), theirs.predict(as_codes(X)))


def test_ranker():
    X, y = make_table(classes=3)
    theirs = xgb.XGBRanker(**SMALL).fit(X, y, qid=np.arange(600) // 20)
    ours = gpugbdt.from_xgboost(theirs)
    assert type(ours).__name__ == "GBDTRanker"
    assert_close(ours.predict(X), theirs.predict(X))


def test_more_than_255_thresholds_on_every_device(device):
    X, y = make_table(1500, 1, missing=0)
    theirs = xgb.XGBRegressor(n_estimators=4, max_depth=12, tree_method="exact", reg_lambda=0).fit(X, y)
    ours = gpugbdt.from_xgboost(theirs, device=device)
    assert len(np.unique(ours.forest_.threshold)) > 300
    X = on_the_edges(X, ours.forest_)
    assert_close(ours.predict(X), theirs.predict(X))


def test_category_codes_in_an_array(device):
    X, y = make_frame()
    X = np.stack([X.x, X.town.cat.codes.replace(-1, np.nan) * 9], axis=1)
    theirs = xgb.XGBRegressor(**SMALL, feature_types=["q", "c"], enable_categorical=True).fit(X, y)
    X[:4, 1] = 1, 46, 1000, -3
    assert_close(gpugbdt.from_xgboost(theirs, device=device).predict(X), theirs.predict(X))


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_a_frames_names_and_levels_come_from_the_file(suffix, tmp_path):
    X, y = make_frame()
    theirs = xgb.XGBRegressor(**SMALL, enable_categorical=True).fit(X, y)
    theirs.save_model(tmp_path / f"model.{suffix}")
    ours = gpugbdt.from_xgboost(tmp_path / f"model.{suffix}")
    assert ours.feature_names_in_.tolist() == X.columns.tolist()
    assert_close(ours.predict(X.astype({"town": object}).iloc[:, ::-1]), theirs.predict(X))


def test_unrecorded_levels_need_a_frame(tmp_path):
    X, y = make_frame()
    theirs = xgb.XGBRegressor(**SMALL, enable_categorical=True).fit(X, y)
    document = json.loads(theirs.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    (path := tmp_path / "old.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="categories of column 'town'"):
        gpugbdt.from_xgboost(path)
    with pytest.raises(ValueError, match="like has the columns"):
        gpugbdt.from_xgboost(path, like=X.iloc[:, ::-1])
    assert_close(gpugbdt.from_xgboost(path, like=X.head(0)).predict(X), theirs.predict(X))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
def test_integer_levels_of_any_type(dtype):
    limits, codes = np.iinfo(dtype), np.arange(90) % 3
    X = pd.DataFrame({"c": pd.Categorical.from_codes(codes, np.array([limits.max, limits.min, 7], dtype))})
    theirs = xgb.XGBRegressor(**SMALL, enable_categorical=True).fit(X, codes)
    assert_close(gpugbdt.from_xgboost(theirs).predict(X), theirs.predict(X))


def test_levels_beyond_ascii():
    X = pd.DataFrame({"c": pd.Categorical(["éa", "ébc", "z"] * 30)})
    theirs = xgb.XGBRegressor(**SMALL, enable_categorical=True).fit(X, np.arange(90) % 3)
    garbled = json.loads(theirs.get_booster().save_raw("json"))["version"] < [3, 4]
    if garbled:
        with pytest.raises(ValueError, match="categories of column 'c'"):
            gpugbdt.from_xgboost(theirs)
    assert_close(gpugbdt.from_xgboost(theirs, like=X if garbled else None).predict(X), theirs.predict(X))


def test_integer_column_names():
    X, y = make_table()
    theirs = xgb.XGBRegressor(**SMALL).fit(pd.DataFrame(X), y)
    assert_close(gpugbdt.from_xgboost(theirs).predict(pd.DataFrame(X)), theirs.predict(pd.DataFrame(X)))


def test_keeps_the_rounds_that_xgboost_predicts_with(tmp_path):
    X, y = make_table()
    theirs = xgb.XGBRegressor(learning_rate=1, early_stopping_rounds=3, n_jobs=1)
    theirs.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False)
    ours = gpugbdt.from_xgboost(theirs)
    assert ours.best_iteration_ == theirs.best_iteration
    assert_close(ours.predict(X), theirs.predict(X))
    theirs.save_model(tmp_path / "model.json")
    assert_same_forest(gpugbdt.from_xgboost(tmp_path / "model.json"), ours)
    booster = theirs.get_booster()
    booster.save_model(tmp_path / "booster.json")
    for whole in (booster, tmp_path / "booster.json", xgb.Booster(model_file=tmp_path / "model.json")):
        assert_close(gpugbdt.from_xgboost(whole).predict(X), booster.predict(xgb.DMatrix(X)))


@pytest.mark.parametrize("missing", [0.0, -999.1, np.inf])
def test_a_missing_value_other_than_nan_survives_saving(missing, device, tmp_path):
    X, y = make_table()
    X[np.isnan(X)] = missing
    theirs = xgb.XGBRegressor(**SMALL, missing=missing).fit(X, y)
    ours = gpugbdt.from_xgboost(theirs.get_booster(), missing=missing, device=device)
    ours.save(tmp_path / "model")
    for model in (
        gpugbdt.from_xgboost(theirs),
        gpugbdt.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(ours)),
    ):
        assert_same_forest(model, ours)
        assert_close(model.predict(X), theirs.predict(X))
    assert_close(ours.predict(X.astype(np.float32)), theirs.predict(X))


def test_what_a_sparse_matrix_leaves_out_is_missing(device):
    X, y = make_table(missing=0.4)
    X = scipy.sparse.csr_matrix(np.nan_to_num(X))
    X.data[::7] = 0
    theirs = xgb.XGBRegressor(**SMALL).fit(X, y)
    ours = gpugbdt.from_xgboost(theirs, device=device)
    assert_close(ours.predict(X), theirs.predict(X))
    contributions = theirs.get_booster().predict(xgb.DMatrix(X[:50]), pred_contribs=True)
    assert_close(ours.explain(X[:50]).values, contributions[:, :-1])
    frame = pd.DataFrame(X.toarray()).astype(pd.SparseDtype(float, 0))  # whose zeros are values
    assert_close(ours.predict(frame), theirs.predict(X.toarray()))


def test_refusals(tmp_path):
    X, y = make_table(classes=2)
    with pytest.raises(ValueError, match="binary:hinge"):
        gpugbdt.from_xgboost(xgb.XGBClassifier(**SMALL, objective="binary:hinge").fit(X, y))
    with pytest.raises(ValueError, match="gblinear"):
        gpugbdt.from_xgboost(xgb.XGBRegressor(n_estimators=2, booster="gblinear").fit(X, y))
    with pytest.raises(ValueError, match="classifier with the objective 'binary:logitraw'"):
        gpugbdt.from_xgboost(xgb.XGBClassifier(**SMALL, objective="binary:logitraw").fit(X, y))
    with pytest.raises(ValueError, match="regressor with the objective 'multi:softmax'"):
        gpugbdt.from_xgboost(xgb.XGBRegressor(**SMALL, objective="multi:softmax", num_class=2).fit(X, y))
    with pytest.raises(TypeError, match="not list"):
        gpugbdt.from_xgboost([])
    for content in (b"", b"[1]", b'{"learner": {', pickle.dumps([1])):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match="not a model that XGBoost"):
            gpugbdt.from_xgboost(tmp_path / "model")

"""`cross_validate`, beside plain fits of each fold and scikit-learn's metrics."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, metrics
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, TimeSeriesSplit

from gpugbdt import (
    Dataset,
    GBDTClassifier,
    GBDTIntervalRegressor,
    GBDTRanker,
    GBDTRegressor,
    GBDTSurvival,
    RandomForestClassifier,
    RandomForestRegressor,
    cross_validate,
    load,
)
from gpugbdt.data import folds
from tests.helpers import assert_same_forest, customers, make_table

RNG = np.random.default_rng(0)
X, Y = make_table(450, 4)
SHOP = RNG.integers(60, size=450)
Y = Y + RNG.normal(size=60)[SHOP]
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    shop=[f"s{k}" for k in SHOP],
    plan=RNG.choice(["x", "y", None], 450),
    day=pd.to_datetime(SHOP % 9, unit="D"),
)[["a", "shop", "b", "plan", "c", "d", "day"]]
WEIGHT, OFFSET = RNG.integers(0, 4, 450).astype(float), RNG.normal(size=450) / 2
THREE = np.array(["low", "mid", "top"])[np.digitize(Y, [-1, 1])]
SPLITS = list(KFold(3, shuffle=True, random_state=0).split(X))
SHORT = {"n_estimators": 6, "max_depth": 3}


def predicted(model, X, **keywords):
    return (model.predict_proba if hasattr(model, "classes_") else model.predict)(X, **keywords)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (GBDTRegressor(**SHORT, loss="huber", subsample=0.7), Y),
        (GBDTClassifier(**SHORT, class_weight="balanced"), THREE),
        (GBDTRegressor(learning_rate=0.4), Y),
        (GBDTIntervalRegressor(**SHORT), Y),
        (RandomForestClassifier(n_estimators=3), Y > 0),
    ],
    ids=lambda value: str(value) if hasattr(value, "fit") else "",
)
def test_no_held_out_target_reaches_its_folds_model(model, y, tmp_path):
    result = cross_validate(model, FRAME, y, cv=SPLITS, sample_weight=WEIGHT)
    assert result.models[0].schema_.columns[1].statistics is not None and not hasattr(model, "forest_")
    changed, held = y.copy(), SPLITS[0][1]
    changed[held] = 100 * y[held][::-1] if y is Y else y[0]
    other = cross_validate(model, FRAME, changed, cv=SPLITS, sample_weight=WEIGHT)
    assert_same_forest(other.models[0], result.models[0])
    assert_array_equal(other.predictions[held], result.predictions[held])
    assert other.scores[0] != result.scores[0]
    for fitted, (_, held) in zip(result.models, SPLITS, strict=True):
        fitted.save(tmp_path / "model")
        assert_array_equal(predicted(load(tmp_path / "model"), FRAME.iloc[held]), result.predictions[held])


@pytest.mark.parametrize("settings", [SHORT, {"learning_rate": 0.4}], ids=["fixed", "automatic"])
def test_where_the_edges_agree_each_model_is_that_of_a_plain_fit(settings):
    frame = FRAME.assign(**{name: FRAME[name] > 0.5 for name in "abcd"})
    model = GBDTClassifier(**settings)
    for fitted, (train, _) in zip(cross_validate(model, frame, THREE, cv=SPLITS).models, SPLITS, strict=True):
        assert_same_forest(fitted, clone(model).fit(frame.iloc[train], THREE[train]))


@pytest.mark.parametrize("settings", [SHORT, {"learning_rate": 0.4}], ids=["fixed", "automatic"])
def test_scores_and_curves_count_weights_and_offsets(settings):
    y, model = RNG.poisson(np.exp(Y / 3 + OFFSET)), GBDTRegressor(**settings, loss="poisson")
    model.set_params(eval_metric=["mae", "poisson"])
    result = cross_validate(model, FRAME, y, cv=SPLITS, sample_weight=WEIGHT, offset=OFFSET)
    assert result.metric == "poisson"
    for k, (fitted, (_, held)) in enumerate(zip(result.models, SPLITS, strict=True)):
        weight = {"sample_weight": WEIGHT[held]}
        expected = metrics.mean_poisson_deviance(y[held], result.predictions[held], **weight)
        assert result.scores[k] == result.curves["poisson"][k, -1] == pytest.approx(expected)
        stages = fitted.staged_predict(FRAME.iloc[held], offset=OFFSET[held])
        curve = [metrics.mean_absolute_error(y[held], stage, **weight) for stage in stages]
        assert_allclose(result.curves["mae"][k, : len(curve)], curve)


def test_derived_columns_are_chosen_by_each_fold_or_repeated_from_a_recipe():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2400, 4))
    y = np.sign(table[:, 0] - table[:, 1]) + 0.1 * rng.normal(size=2400)
    result = cross_validate(GBDTRegressor(learning_rate=0.4), table, y, cv=2)
    again = cross_validate(result.models[0].frozen(), table, y, cv=result.splits)
    assert again.models[1].derived_columns_ == result.models[0].derived_columns_ != []
    for found in (result, again):
        assert_allclose(
            found.scores, [np.mean((found.predictions - y)[held] ** 2) for _, held in found.splits]
        )


def test_a_survival_model_stops_early_and_has_its_curves():
    time = np.random.default_rng(0).exponential(np.exp(-Y / 2))
    y = pd.DataFrame({"event": time < 1.5, "time": np.minimum(time, 1.5)})
    model = GBDTSurvival(
        n_estimators=99, learning_rate=0.3, early_stopping_rounds=2, eval_metric="concordance"
    )
    result = cross_validate(model, X, y, cv=SPLITS)
    assert result.models[0].n_estimators_ == result.curves["concordance"].mean(axis=0).argmax() + 1 < 20
    for fitted, (_, held), score in zip(result.models, SPLITS, result.scores, strict=True):
        assert fitted.score(X[held], y.iloc[held]) == pytest.approx(score)
        assert fitted.predict_survival(X[:2], [1.0]).shape == (2, 1)


def test_class_weights_train_but_stay_out_of_the_scores():
    model = GBDTClassifier(**SHORT, class_weight={False: 1, True: 9}, eval_metric="average_precision")
    result = cross_validate(model, X, Y > 1)
    expected = [metrics.average_precision_score(Y[h] > 1, result.predictions[h, 1]) for _, h in result.splits]
    assert_allclose(result.scores, expected)
    assert result.predictions[:, 1].mean() > 0.5


def test_the_folds_stop_together_at_the_best_mean():
    seen = []
    model = GBDTClassifier(n_estimators=200, learning_rate=0.5, early_stopping_rounds=4, eval_metric="auc")
    model.set_params(callbacks=[lambda state: seen.append((state.evals_result, state.model()))])
    result = cross_validate(model, X, Y > 0, cv=3)
    mean = result.curves["auc"].mean(axis=0)
    assert [m.n_estimators_ for m in result.models] == [mean.argmax() + 1] * 3 and len(
        mean
    ) == mean.argmax() + 5
    assert result.scores.mean() == pytest.approx(mean.max())
    assert_allclose(seen[-1][0]["validation_0"]["auc"], mean)
    assert_same_forest(seen[-1][1], result.models[0])


@pytest.mark.parametrize(
    ("model", "y", "more"),
    [
        (
            GBDTClassifier(n_estimators=3, max_depth=2, early_stopping_rounds=1),
            THREE,
            {"sample_weight": WEIGHT},
        ),
        (
            GBDTRegressor(n_estimators=3, max_depth=2, device="portable").fit(FRAME, Y).frozen(),
            Y,
            {"offset": OFFSET},
        ),
        (GBDTRanker(n_estimators=2, max_depth=2), Y > 0, {"qid": SHOP}),
    ],
    ids=["in step", "replayed", "ranking"],
)
def test_the_same_bits_on_every_device(model, y, more, device):
    ours, reference = (
        cross_validate(model.set_params(device=name), FRAME, y, cv=2, **more) for name in (device, "portable")
    )
    assert_array_equal(ours.predictions, reference.predictions)
    assert_array_equal(ours.curves[ours.metric], reference.curves[ours.metric])
    assert_same_forest(ours.models[1], reference.models[1])


def test_arrays_on_a_gpu(cupy):
    model, given = GBDTRegressor(n_estimators=2, max_depth=2), {"X": X, "y": Y, "offset": OFFSET}
    result = cross_validate(model, cv=2, **{name: cupy.asarray(values) for name, values in given.items()})
    assert result.models[0].device_ == "cuda:0"
    assert_array_equal(result.predictions, cross_validate(model, cv=2, **given).predictions)


def test_numbers_are_binned_once(monkeypatch):
    shapes, bin_table = [], folds.bin_table
    monkeypatch.setattr(folds, "bin_table", lambda *args: shapes.append(args[1][0].shape) or bin_table(*args))
    cross_validate(GBDTRegressor(**SHORT), X, Y)
    assert shapes == [X.shape]


def test_any_container_gives_the_same_predictions():
    model = GBDTRegressor(**SHORT)
    expected = cross_validate(model, FRAME, Y, cv=3).predictions
    for table in (pl.from_pandas(FRAME).lazy(), dict(FRAME.items()), FRAME.set_axis(SHOP)):
        assert_array_equal(cross_validate(model, table, pd.Series(Y, SHOP), cv=3).predictions, expected)
    assert_array_equal(cross_validate(model, Dataset(FRAME, Y), cv=3).predictions, expected)
    signs = np.sign(np.nan_to_num(X))
    dense, sparse = (cross_validate(model, t, Y, cv=SPLITS) for t in (signs, scipy.sparse.csr_array(signs)))
    assert_array_equal(sparse.predictions, dense.predictions)


def test_a_number_of_folds_spreads_classes_and_keeps_related_rows_together():
    order = np.argsort(THREE)
    for _, held in cross_validate(GBDTClassifier(n_estimators=1), X[order], THREE[order]).splits:
        assert_allclose(
            np.unique(THREE[order][held], return_counts=True)[1],
            pd.Series(THREE).value_counts().sort_index() / 5,
            atol=2,
        )
    table, y, customer = customers(150)
    shuffled = RNG.permutation(len(y))
    for rows, more in [(slice(None), {}), (shuffled, {"groups": customer[shuffled]})]:
        result = cross_validate(GBDTClassifier(n_estimators=30), table.iloc[rows], y[rows], **more)
        assert result.scores.mean() > 0.55  # learning the customers by heart gives under 0.3
    result = cross_validate(GBDTRanker(n_estimators=1), X, Y > 0, qid=SHOP)
    assert not any(set(SHOP[train]) & set(SHOP[held]) for train, held in result.splits)


def test_splitters():
    model = GBDTRegressor(**SHORT)
    result = cross_validate(model, FRAME, Y, cv=GroupKFold(3), groups=SHOP)
    assert not any(set(SHOP[train]) & set(SHOP[held]) for train, held in result.splits)
    assert_array_equal(
        np.isnan(cross_validate(model, X, Y, cv=TimeSeriesSplit(2)).predictions), np.arange(450) < 150
    )
    result = cross_validate(model, X, Y, cv=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0))
    each = [
        m.predict(X[:1])[0] for m, (_, held) in zip(result.models, result.splits, strict=True) if 0 in held
    ]
    assert result.predictions[0] == pytest.approx(np.mean(each)) and len(each) == 2


def test_a_models_own_splitter_splits_only_its_training_rows():
    frame, model = (
        FRAME[["plan", "day"]].assign(day=SHOP % 2),
        GBDTRegressor(learning_rate=0.4, cv=TimeSeriesSplit(2)),
    )
    result = cross_validate(model, frame, Y, cv=TimeSeriesSplit(2))
    assert_same_forest(result.models[1], clone(model).fit(frame[:300], Y[:300]))
    assert isinstance(result.models[1].cv, TimeSeriesSplit)


def test_a_class_that_a_fold_lacks_has_no_chance_there():
    y, row = THREE.copy(), SPLITS[1][1][0]
    y[row] = "odd"
    with pytest.warns(UserWarning):
        result = cross_validate(GBDTClassifier(**SHORT), X, y, cv=SPLITS)
    assert_array_equal(result.predictions[row], np.insert(result.models[1].predict_proba(X[[row]])[0], 2, 0))


@pytest.mark.parametrize(
    "kind", [GBDTRegressor, GBDTClassifier, RandomForestRegressor, RandomForestClassifier]
)
def test_several_targets(kind):
    y = np.c_[Y > 0, X[:, 0] > 0].astype(int)
    result = cross_validate(kind(**SHORT), X, y, cv=SPLITS)
    assert metrics.roc_auc_score(y, result.predictions) > 0.8
    if result.metric == "score":
        expected = [m.score(X[held], y[held]) for m, (_, held) in zip(result.models, SPLITS, strict=True)]
        assert_allclose(result.scores, expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": {"max_depth": 3}}, "must be a gpugbdt estimator.*from_xgboost"),
        ({"model": GBDTRegressor(max_depth=-2)}, "max_depth must be"),
        ({"model": RandomForestRegressor(), "offset": OFFSET}, "takes no offset"),
        ({"X": da.from_array(X)}, "needs rows in memory"),
        ({"X": Dataset.from_batches(lambda: [(X, Y)]), "y": None}, "needs rows in memory"),
        ({"y": Y[:-1]}, "450 and 449 rows"),
        ({"cv": 1}, "cv must be"),
        ({"cv": [(np.arange(9), np.arange(8, 20))]}, "trains on a row that it holds out"),
        ({"groups": SHOP % 3}, "cv=5 is too many"),
        ({"sample_weight": -WEIGHT}, "negative"),
        ({"sample_weight": np.arange(450) < 9, "cv": KFold(3)}, "no rows of positive weight"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(**{"model": GBDTRegressor(**SHORT), "X": X, "y": Y} | given)

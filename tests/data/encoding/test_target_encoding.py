"""Target statistics follow the loss and the offset, and levels keep their identity where that pays."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics

from gpugbdt import Dataset, GBDTClassifier, GBDTRegressor
from tests.data.common import prepared, regressor
from tests.helpers import assert_same_forest, coin

OLD, NEW = slice(6000), slice(6000, None)


def shops(levels, seed=0):
    rng = np.random.default_rng(seed)
    shop = rng.integers(levels, size=9000)
    return rng, pd.DataFrame({"shop": pd.Categorical(shop), "x": rng.normal(size=9000)}), shop


def predicted(X, y, **parameters):
    return GBDTRegressor(n_estimators=60, max_depth=4, **parameters).fit(X[OLD], y[OLD]).predict(X[NEW])


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_one_outlier_does_not_wipe_out_a_column(loss):
    rng, X, shop = shops(300)
    y = rng.normal(size=300)[shop] + 0.3 * rng.normal(size=9000)
    y[0] = 1e6
    assert metrics.mean_absolute_error(y[NEW], predicted(X, y, loss=loss)) < 0.28  # the noise has 0.24


def test_statistics_of_the_mean_survive_an_outlier():
    rng, X, shop = shops(300)
    effect = rng.normal(size=300)
    column = prepared(X, np.r_[1e6, effect[shop][1:] + 0.3 * rng.normal(size=8999)]).schema.columns[0]
    assert np.corrcoef(effect, column.statistics[:-2, 0])[0, 1] > 0.98


def test_small_amounts_are_told_apart_beside_large_ones():
    rng, X, shop = shops(300)
    mean = np.exp(rng.normal(0, 2.5, 300))[shop]
    y = mean * rng.gamma(5, 0.2, 9000)
    best = metrics.mean_gamma_deviance(y[NEW], mean[NEW])
    assert metrics.mean_gamma_deviance(y[NEW], predicted(X, y, loss="gamma", learning_rate=0.3)) < 1.3 * best


def test_a_high_quantile_learns_levels_that_differ_only_in_spread():
    rng, X, shop = shops(100)
    spread = rng.choice([0.2, 3], 100)[shop]
    found = predicted(X, spread * rng.normal(size=9000), loss="quantile", quantile=0.9)
    assert np.corrcoef(found, spread[NEW])[0, 1] > 0.85


@pytest.mark.parametrize("kind", ["squared_error", "poisson", "tweedie", "binary", "classes"])
def test_statistics_are_net_of_the_offset(kind):
    rng, X, shop = shops(100)
    effect, offset = rng.normal(0, 0.5, 100), rng.normal(0, 1.2, 100)[shop]
    raw = effect[shop] + offset
    if kind in ("binary", "classes"):
        model, y = GBDTClassifier(n_estimators=1), coin(rng, raw)
        if kind == "classes":
            y, offset = (1 - y) * rng.integers(1, 3, 9000), np.c_[offset, np.zeros((9000, 2))]
    else:
        model = GBDTRegressor(n_estimators=1, loss=kind)
        y = raw + rng.normal(size=9000) if kind == "squared_error" else rng.poisson(np.exp(raw))
    statistic = model.fit(X, y, offset=offset).schema_.columns[0].statistics[:-2, 0]
    assert np.corrcoef(effect, statistic)[0, 1] > 0.8


@pytest.mark.parametrize("loss", ["poisson", "quantile", "log_loss"])
def test_every_device_follows_the_loss_alike(device, loss):
    rng, X, shop = shops(100)
    y = (shop % 3 + rng.random(9000)) ** 3 / 27
    offset = rng.normal(size=600)
    a, b = (
        regressor(n_estimators=1, loss=loss, quantile=0.8, device=d).fit(X[:600], y[:600], offset=offset)
        for d in ("portable", device)
    )
    assert_same_forest(a, b)
    np.testing.assert_array_equal(a.schema_.columns[0].statistics, b.schema_.columns[0].statistics)


def test_a_dataset_is_encoded_again_for_another_loss():
    rng, X, shop = shops(300)
    y = shop + rng.normal(size=9000)
    data = Dataset(X, y)
    for loss in ("squared_error", "absolute_error"):
        assert_same_forest(regressor(loss=loss).fit(data), regressor(loss=loss).fit(X, y))


@pytest.mark.parametrize("levels", [100, 300])
@pytest.mark.parametrize("other", ["flag", "number"])
def test_interactions_are_learnt_as_xgboost_learns_them(levels, other):
    rng, X, shop = shops(levels)
    X["x"] = np.sign(X.x) if other == "flag" else X.x
    y = rng.normal(size=levels)[shop] * X.x.to_numpy() + 0.3 * rng.normal(size=9000)
    peer = xgboost.XGBRegressor(enable_categorical=True, n_jobs=1)
    theirs = metrics.root_mean_squared_error(y[NEW], peer.fit(X[OLD], y[OLD]).predict(X[NEW]))
    ours = GBDTRegressor(learning_rate=0.2, splitter="best").fit(X[OLD], y[OLD]).predict(X[NEW])
    assert metrics.root_mean_squared_error(y[NEW], ours) < 1.05 * theirs


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_interactions_are_found_in_any_units(scale):
    rng, X, shop = shops(300)
    assert prepared(X, scale * rng.normal(size=300)[shop] * X.x).schema.columns[0].n_sets == 2


def test_levels_that_do_not_interact_get_no_set_splits():
    rng, X, shop = shops(300)
    y = rng.normal(size=300)[shop] + X.x.to_numpy() ** 3 + rng.standard_t(3, 9000)
    assert prepared(X, y).schema.columns[0].n_sets == 0


def test_set_splits_need_events_and_not_just_rows():
    rng, X, _ = shops(40)
    common, rare = (
        prepared(X, rng.random(9000) < rate, labels=True).schema.columns[0] for rate in (0.5, 0.01)
    )
    assert common.statistics is None
    assert not rare.statistics[:, 0].any()


@pytest.mark.parametrize("levels", [4, 300])
@pytest.mark.parametrize("blank_share", [0.04, 0.7])
def test_an_unseen_level_is_like_the_levels_and_not_like_the_blanks(levels, blank_share):
    rng, X, shop = shops(levels)
    blank = rng.random(9000) < blank_share
    X["shop"], y = X.shop.where(~blank), np.where(blank, 50, shop / levels) + 0.1 * rng.normal(size=9000)
    model = GBDTRegressor(n_estimators=100).fit(X, y)
    unseen, missing = model.predict(pd.DataFrame({"shop": [-7, np.nan], "x": 0.0}))
    assert (0.15 < unseen < 0.85) if levels > 4 else (-0.1 < unseen < 0.85)
    assert missing == pytest.approx(50, abs=0.5)


@pytest.mark.parametrize("levels", [60, 600, 6000])
def test_a_column_of_noise_gets_neither_statistics_nor_counts(levels):
    rng, X, _ = shops(levels)
    statistics = prepared(X, X.x + rng.normal(size=9000)).schema.columns[0].statistics
    assert (statistics[:-2] == [0, 1]).all()


def test_a_small_further_batch_keeps_the_statistics_that_earlier_trees_use():
    rng, X, shop = shops(100)
    y = rng.normal(0, 0.4, 100)[shop] + rng.normal(size=9000)
    assert not prepared(X[:300], y[:300]).schema.columns[0].statistics[:, 0].any()
    continued = prepared(X[:300], y[:300], schema=prepared(X[300:], y[300:]).schema)
    assert continued.bins.edges.n_bins[0] > 50

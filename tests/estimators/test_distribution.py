import dask.array as da
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpugbdt import GBDTDistributionRegressor, GBDTRegressor, load
from gpugbdt.plot import calibration
from gpugbdt.tuning.calibrated import distributions
from tests.helpers import assert_same_forest
from tests.interop.runtimes import check_treelite
from tests.shards import fit_on_shards

NAMES = ["normal", "student_t", "lognormal", "gamma", "negative_binomial"]
# Few and long steps, also for the spread, whose rounds are always automatic.
BRIEF = {"learning_rate": 1.0, "early_stopping_rounds": 1, "max_depth": 2, "max_bin": 8, "cv": 2}


def sample(name, n_rows, seed=0, unevenness=2.0, offset=0.0):
    """Column 0 moves the centre, 1 the spread and 2 the tail. Also the distribution that made `y`."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    centre, spread = 2 + X[:, 0] + offset, 0.4 * np.exp(unevenness * (X[:, 1] - 0.5))
    truth = {
        "normal": stats.norm(centre, spread),
        "student_t": stats.t(np.where(X[:, 2] > 0.5, 2, 20), centre, spread),
        "lognormal": stats.lognorm(spread, scale=np.exp(centre)),
        "gamma": stats.gamma(spread**-2, scale=np.exp(centre) * spread**2),
        "negative_binomial": stats.nbinom(spread**-2, 1 / (1 + np.exp(centre) * spread**2)),
    }[name]
    return X, truth.rvs(random_state=rng), truth


def log_likelihood(distribution, y):
    return (distribution.logpmf if hasattr(distribution.dist, "pmf") else distribution.logpdf)(y)


def covered(model, X, y, coverage=0.9, **options):
    low, high = model.predict_interval(X, coverage, **options).T
    return (low <= y) & (y <= high)


@pytest.fixture(scope="module", params=NAMES)
def fitted(request):
    """With an offset that the columns say nothing of."""
    offset = np.random.default_rng(5).uniform(-1, 1, 4000)
    X, y, _ = sample(request.param, 4000, offset=offset)
    model = GBDTDistributionRegressor(distribution=request.param).fit(X, y, offset=offset)
    return model, offset, *sample(request.param, 4000, 1, offset=offset)


def test_it_finds_the_generating_distribution(fitted):
    model, offset, X, y, truth = fitted
    found = model.predict_distribution(X, offset=offset)
    assert found.dist.name == truth.dist.name
    assert model.score(X, y, offset=offset) == pytest.approx(log_likelihood(found, y).mean())
    assert model.score(X, y, offset=offset) > log_likelihood(truth, y).mean() - 0.035
    assert_allclose(model.predict(X, offset=offset), found.mean(), rtol=1e-9)
    assert found.mean().mean() == pytest.approx(truth.mean().mean(), rel=0.03)
    for coverage in (0.5, 0.9, 0.99):
        low, high = truth.interval(coverage)  # which hold more than their share of counts
        inside = covered(model, X, y, coverage, offset=offset)
        for rows in (X[:, 1] < 0.5, X[:, 1] > 0.5):
            expected = np.mean(((low <= y) & (y <= high))[rows])
            assert inside[rows].mean() == pytest.approx(expected, abs=0.05 * (1.15 - coverage) + 0.005)
    if model.distribution == "student_t":
        df = model.predict_parameters(X)[:, 2]
        assert np.median(df[X[:, 2] > 0.5]) < 3 and np.median(df[X[:, 2] < 0.5]) > 6


def test_saving_and_onnx(fitted, tmp_path):
    model, offset, X, _, _ = fitted
    expected = model.predict(X, offset=offset), model.predict_parameters(X, offset=offset)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model").set_params(distribution="normal")  # which is for the next fit
    assert_array_equal(loaded.predict_parameters(X, offset=offset), expected[1])
    session = onnxruntime.InferenceSession(loaded.to_onnx(offset=True).SerializeToString())
    for ours, theirs in zip(expected, session.run(None, {"X": X, "offset": offset}), strict=True):
        assert_allclose(theirs, ours, rtol=1e-11, strict=True)
    if model.distribution == "lognormal":
        with pytest.raises(ValueError, match="two forests"):
            model.to_treelite()
    else:
        check_treelite(model, X[:100])


def test_each_parameter_is_explained_by_its_column(fitted):
    model, _, X, _, _ = fitted
    for column, parameter in enumerate(["centre", "spread", "tail"][: model.predict_parameters(X).shape[1]]):
        assert abs(model.explain(X[:200], parameter=parameter).values).mean(axis=0).argmax() == column
    explanation, centre = model.explain(X[:200]), model.predict_parameters(X[:200])[:, 0]
    total = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(total if model.distribution in ("normal", "student_t") else np.exp(total), centre)
    with pytest.raises(ValueError, match="parameter must be one of 'centre', 'spread'"):
        model.explain(X, parameter="scale")


def test_the_calibration_plot(fitted):
    model, offset, X, y, _ = fitted
    for given, least, most in [(offset, 0.0, 0.03), (offset + 0.5, 0.2, 1.0)]:
        level, share = calibration(model, X, y, offset=given, ax=Figure().subplots()).lines[-1].get_data()
        assert least < abs(level - share).max() < most
    with pytest.raises(ValueError, match="not a GBDTRegressor"):
        calibration(GBDTRegressor(), X, y)


def test_dask_collections_are_predicted_lazily(fitted):
    model, offset, X, _, _ = fitted
    lazy = da.from_array(X[:90], (40, 3))
    interval = model.predict_interval(lazy, 0.5, offset=offset[:90])
    assert_array_equal(interval.compute(), model.predict_interval(X[:90], 0.5, offset=offset[:90]))
    assert_array_equal(model.predict_distribution(lazy).mean(), model.predict_distribution(X[:90]).mean())


def assert_same_model(a, b):
    for parameter, forest in b._forests.items():
        assert_same_forest(a._forests[parameter], forest)


@pytest.mark.parametrize("name", NAMES[1:])  # the lognormal has the normal's formulas
def test_equal_bits_on_every_device(name, device):
    X, y, _ = sample(name, 100, unevenness=5)
    ours, reference = (
        GBDTDistributionRegressor(distribution=name, device=d, **BRIEF).fit(X, y, 1 + X[:, 2], offset=X[:, 0])
        for d in (device, "portable")
    )
    assert_same_model(ours, reference)
    assert_array_equal(ours.predict_interval(X), reference.predict_interval(X), strict=True)


@pytest.mark.parametrize("name", ["student_t", "lognormal"])
def test_shards_of_a_table_too_large_to_hold_out_whole(name, monkeypatch):
    monkeypatch.setattr(distributions, "_ENOUGH_ERRORS", 500)
    X, y, _ = sample(name, 2000, unevenness=4)
    model = GBDTDistributionRegressor(distribution=name, **BRIEF | {"cv": None, "learning_rate": 0.5})
    evaluated = {"eval_set": [sample(name, 300, 2, unevenness=4)[:2]]}
    whole = clone(model).fit(X, y, **evaluated)
    for shard in fit_on_shards(model, "cpu", [0, 1, 0], X, y, **evaluated):
        assert_same_model(shard, whole)
    assert covered(whole, *sample(name, 4000, 1, unevenness=4)[:2]).mean() == pytest.approx(0.9, abs=0.035)


def test_an_overfitted_centre_gets_an_honest_spread():
    X, y, _ = sample("normal", 1000, unevenness=0)
    settings = {"n_estimators": 60, "learning_rate": 0.5, "max_depth": 8}
    model = GBDTDistributionRegressor(**settings).fit(X, y)
    assert_same_forest(model, GBDTRegressor(**settings).fit(X, y))
    assert covered(model, X, y, 0.2).mean() > 0.95
    assert covered(model, *sample("normal", 4000, 1, unevenness=0)[:2]).mean() == pytest.approx(0.9, abs=0.02)


def test_evaluation_sets_watch_or_decide():
    X, y, _ = sample("normal", 2000)
    X_later, y_later, truth = sample("normal", 10_000, 1)
    noisier = 3 * y_later - 2 * truth.mean()
    watched = GBDTDistributionRegressor(n_estimators=20, eval_metric="rmse").fit(
        X, y, eval_set=[(X_later, noisier)]
    )
    assert_same_model(watched, GBDTDistributionRegressor(n_estimators=20).fit(X, y))
    rmse = np.sqrt(np.mean((watched.predict(X_later) - noisier) ** 2))
    assert watched.evals_result_["validation_0"]["rmse"][19] == pytest.approx(rmse)
    decided = GBDTDistributionRegressor().fit(X, y, eval_set=[(X_later[:3000], noisier[:3000])])
    assert decided.best_iteration_ == np.argmin([*decided.evals_result_["validation_0"].values()][-1])
    assert covered(decided, X_later[3000:], noisier[3000:]).mean() == pytest.approx(0.9, abs=0.015)


def test_noisy_rows_do_not_drown_the_quiet_ones():
    X, y, _ = sample("normal", 3000, unevenness=5)
    X_new, y_new, truth = sample("normal", 3000, 1, unevenness=5)
    plain, quiet = GBDTRegressor().fit(X, y), X_new[:, 1] < 0.3
    for evaluated in (None, (X_new[:500], y_new[:500])):
        model = GBDTDistributionRegressor().fit(X, y, eval_set=evaluated)
        ours, theirs = (abs(m.predict(X_new) - truth.mean())[quiet].mean() for m in (model, plain))
        assert ours < 0.7 * theirs
    assert [*model.evals_result_["validation_0"]] == ["squared_error", "weighted_loss"]


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(4), ShuffleSplit(1, test_size=0.3, random_state=0)])
def test_related_rows_are_held_out_together(cv):
    def patients(seed, count):
        X, y, _ = sample("normal", count, seed)
        group = np.repeat(np.arange(count), 5)
        return X[group] + np.random.default_rng(seed).normal(0, 1e-3, (len(group), 3)), y[group], group

    X, y, group = patients(0, 600)
    if isinstance(cv, ShuffleSplit):
        cv = [tuple(np.flatnonzero(np.isin(group, part)) for part in next(cv.split(range(600))))]
    model = GBDTDistributionRegressor(cv=cv).fit(X, y, groups=group)
    assert covered(model, *patients(1, 3000)[:2]).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("effort", ["fast", "normal", "best"])
def test_a_frozen_fit_repeats_the_centre_and_calibrates_anew(effort):
    def ratios(n_rows, seed):
        X, y, _ = sample("lognormal", n_rows, seed, unevenness=1)
        X = np.c_[X, np.random.default_rng(seed + 9).normal(size=(n_rows, 2))]
        return X, y * np.exp(2 * np.sin(2 * (X[:, 3] - X[:, 4])))

    X, y = ratios(800, 0)
    model = GBDTDistributionRegressor(distribution="lognormal", effort=effort, learning_rate=0.3).fit(X, y)
    assert effort != "fast" or (len(model.settings_) == 1 and not model.derived_columns_)
    assert effort != "best" or model.derived_columns_
    again = model.frozen().fit(X, y, eval_set=(X[:1], y[:1]) if effort == "best" else None)
    assert_array_equal(again.predict_parameters(X)[:, 0], model.predict_parameters(X)[:, 0])
    for one in (model, again):
        assert covered(one, *ratios(4000, 1)).mean() == pytest.approx(0.91, abs=0.035)


def test_weights_say_which_rows_the_spread_is_for():
    X, y, _ = sample("normal", 4000)
    model = GBDTDistributionRegressor().fit(X[:, :1], y, np.where(X[:, 1] > 0.7, 100, 1))
    X, y, _ = sample("normal", 10_000, 1)
    noisy = X[:, 1] > 0.7
    assert covered(model, X[:, :1], y)[noisy].mean() == pytest.approx(0.9, abs=0.025)
    assert model.score(X[:, :1], y, noisy) == pytest.approx(model.score(X[noisy, :1], y[noisy]))


@pytest.mark.parametrize("name", ["normal", "lognormal"])
def test_the_mean_keeps_to_monotone_constraints(name):
    X, y, _ = sample(name, 2000)
    model = GBDTDistributionRegressor(distribution=name, monotone_constraints=[1, -1, 0]).fit(X, y)
    grid = np.linspace(0, 1, 50)
    assert (np.diff(model.predict(np.c_[grid, 0 * grid + 0.5, 0 * grid])) >= 0).all()
    falling = np.c_[0 * grid + 0.5, grid, 0 * grid]
    assert (np.diff(model.predict(falling)) <= 0).all()
    spread = model.predict_parameters(falling)[:, 1]
    assert (spread[-1] > 3 * spread[0]) == (name == "normal")


def test_levels_that_differ_only_in_their_spread():
    rng = np.random.default_rng(0)
    spreads, shop = np.exp(rng.normal(0, 0.7, 300)), rng.integers(300, size=9000)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop]})
    model = GBDTDistributionRegressor().fit(X, spreads[shop] * rng.normal(size=len(shop)))
    assert np.corrcoef(np.log(model.predict_parameters(X)[:, 1]), np.log(spreads[shop]))[0, 1] > 0.9


def test_one_wild_row_is_ignored_but_a_rare_kind_of_row_is_not():
    X, y, _ = sample("normal", 3000, unevenness=0)
    wild = GBDTDistributionRegressor().fit(X, np.r_[1e9, y[1:]])
    assert np.median(wild.predict_distribution(X).std()) == pytest.approx(0.4, rel=0.1)
    claims = 20.0 * (np.arange(3000) % 50 == 0)
    found = GBDTDistributionRegressor().fit(X, claims).predict_distribution(X)
    assert np.median(found.std()) == pytest.approx(claims.std(), rel=0.1)


def test_the_units_of_y_do_not_matter():
    X, y, _ = sample("normal", 1500)
    plain, tiny = (
        GBDTDistributionRegressor().fit(X, y * u).predict_parameters(X) / u for u in (1, 2.0**-300)
    )
    assert_allclose(tiny, plain, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_constant_target(name):
    X = sample(name, 40)[0]
    for value in (7.0,) if name in ("lognormal", "gamma") else (0.0, 7.0):
        model, y = GBDTDistributionRegressor(distribution=name), np.full(40, value)
        assert covered(model.fit(X, y), X, y).all() and np.isfinite(model.score(X, y))
        assert_allclose(model.predict(X), value, atol=1e-9)


def test_counts_without_overdispersion_get_poissons_probabilities():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(3000, 2)), rng.binomial(2, 0.01, 3000)
    model = GBDTDistributionRegressor(distribution="negative_binomial").fit(X, y)
    assert_allclose(model.predict_distribution(X).pmf(1), stats.poisson(model.predict(X)).pmf(1), rtol=1e-2)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"distribution": "gaussian"}, np.ones(20), "distribution must be one of 'normal'"),
        ({"distribution": "lognormal"}, np.arange(20), "'lognormal' needs targets above 0, but y holds 0"),
        ({"distribution": "gamma"}, -np.ones(20), "'gamma' needs targets above 0, but y holds -1"),
        ({"distribution": "negative_binomial"}, np.full(20, 0.5), "whole numbers .* but y holds 0.5"),
        ({}, np.ones((20, 2)), "one column, not 2"),
        ({}, np.ones(4), "needs 5 samples"),
        ({}, ["a"] * 20, "y must hold numbers"),
        ({"warm_start": True}, np.ones(20), "warm_start"),
    ],
)
def test_wrong_input_is_named(settings, y, message):
    with pytest.raises(ValueError, match=message):
        GBDTDistributionRegressor(**settings).fit(np.ones((len(y), 1)), y)


def test_wrong_arguments_of_methods_are_named():
    X, y, _ = sample("normal", 30)
    model = GBDTDistributionRegressor(n_estimators=1).fit(X, y)
    with pytest.raises(ValueError, match="coverage must be a number between 0 and 1, not 90"):
        model.predict_interval(X, 90)
    with pytest.raises(ValueError, match="X and y have inconsistent numbers"):
        model.score(X, y[1:])
    with pytest.raises(ValueError, match="sample_weight must not be negative"):
        model.score(X, y, -np.ones(30))


def test_results_stay_on_the_gpu(cupy):
    X, y, _ = sample("lognormal", 50)
    model = GBDTDistributionRegressor(distribution="lognormal", device="cpu", **BRIEF).fit(X, y)
    methods = model.predict, model.predict_parameters, model.predict_interval
    expected, score = [method(X, offset=X[:, 0]) for method in methods], model.score(X, y)
    model.set_params(device="cuda")
    X = cupy.asarray(X)
    for method, values in zip(methods, expected, strict=True):
        assert_array_equal(method(X, offset=X[:, 0]).get(), values)
    assert model.score(X, cupy.asarray(y)) == score


@parametrize_with_checks([GBDTDistributionRegressor(n_estimators=10, learning_rate=0.3)])
def test_scikit_learns_contract(estimator, check):
    check(estimator)

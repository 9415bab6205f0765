"""Censored tables whose truth is known, and what the tests of survival models share."""

import numpy as np
from numpy.testing import assert_equal
from scipy import stats

from gpugbdt import GBDTSurvival
from tests.helpers import assert_same_forest

ERRORS = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


def make_times(n_rows=600, errors="extreme", scale=1.0, follow_up=4.0, seed=0):
    """X, y and each row's true risk. The log of its time is `scale * error - risk`."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    risk = np.tanh(2 * X[:, 0]) + 0.5 * X[:, 1]
    time = np.exp(scale * ERRORS[errors].rvs(size=n_rows, random_state=rng) - risk)
    return X, censored(time, rng.uniform(0, follow_up, n_rows)), risk


def censored(time, end):
    """As scikit-survival holds y."""
    y = np.empty(len(time), [("event", bool), ("time", float)])
    y["event"], y["time"] = time <= end, np.minimum(time, end)
    return y


def bounds(y):
    return {"lower": y["time"], "upper": np.where(y["event"], y["time"], np.inf)}


def at_visits(y, step=0.5):
    """Events are only noticed at the next visit."""
    lower = np.floor(y["time"] / step) * step
    return {"lower": lower, "upper": np.where(y["event"], lower + step, np.inf)}


def kaplan_meier(y, times):
    return stats.ecdf(stats.CensoredData.right_censored(y["time"], ~y["event"])).sf.evaluate(times)


def quick(**settings):
    return GBDTSurvival(
        **{"n_estimators": 5, "max_depth": 3, "learning_rate": 0.3, "device": "cpu"} | settings
    )


def automatic(**settings):
    """With one candidate, and long steps."""
    chosen = {"max_depth": 3, "learning_rate": 0.2, "subsample": 1.0, "splitter": "best", "device": "cpu"}
    return GBDTSurvival(**chosen | settings)


def assert_same_survival(model, expected):
    assert_same_forest(model, expected)
    for name in ("baseline_", "scale_", "evals_result_", "best_score_", "time_unit_"):
        assert_equal(getattr(model, name), getattr(expected, name), name)

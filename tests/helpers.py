"""Small tables and comparisons that many tests use."""

import numpy as np
import pandas as pd

from gpugbdt.tuning import plan
from gpugbdt.tuning.derived import residuals


def make_table(n_rows=600, n_features=6, classes=0, missing=0.1, seed=0, dtype=np.float64):
    """Continuous, tied and missing values under a noisy non-linear target; `classes=0` is regression."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1::3] = np.round(2 * X[:, 1::3])
    a, b, c = (X[:, j % n_features] for j in range(3))
    y = 2 * np.tanh(a) + 0.5 * b * (c > 0) + 0.3 * X[:, -1] + 0.3 * rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    if classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    return X.astype(dtype), y


def coin(rng, log_odds):
    return (rng.random(len(log_odds)) < 1 / (1 + np.exp(-np.asarray(log_odds)))).astype(int)


def customers(count, rows_each=6, seed=0, with_id=False):
    """Consecutive rows for each customer, with fixed traits and one label; and each row's customer."""
    rng, customer = np.random.default_rng(seed), np.repeat(np.arange(count), rows_each)
    traits = rng.normal(size=(count, 3))
    X = pd.DataFrame(np.c_[traits[customer], rng.normal(size=len(customer))], columns=list("abcd"))
    X = X.assign(id=[f"{seed}/{k}" for k in customer]) if with_id else X
    return X, coin(rng, traits[:, 0])[customer], customer


def assert_same_forest(a, b):
    """Every array of two fitted models, or forests, is equal bit for bit."""
    a, b = (getattr(m, "forest_", m).state() for m in (a, b))
    for name in a:
        np.testing.assert_array_equal(a[name], b[name], err_msg=name, strict=True)
        assert np.asarray(a[name]).tobytes() == np.asarray(b[name]).tobytes(), name


class Tensor:
    """Another library's GPU array: all that it shares with CuPy is DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def shorten_search(monkeypatch, steps, candidates=4):
    """Makes the automatic fit brief enough for the emulator."""
    effort = plan.EFFORTS["normal"]._replace(max_steps=steps, candidates=candidates)
    monkeypatch.setitem(plan.EFFORTS, "normal", effort)
    monkeypatch.setattr(residuals, "_PILOT_ROUNDS", 2)

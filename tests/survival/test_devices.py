"""Survival models have the same bits on every device, and on any number of shards."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpugbdt.collective import risk_sets
from tests.shards import fit_on_shards
from tests.survival.common import assert_same_survival, at_visits, make_times, quick

X, Y, _ = make_times(203)
Y["time"] = np.round(Y["time"], 2)  # ties, and times of 0
WEIGHT, TIMES = 1 + np.arange(203) % 4 / 3, [0, 0.01, 0.5, 2, 50]
SMALL = {"n_estimators": 2, "max_depth": 2}
CASES = {
    "cox": (Y, SMALL | {"subsample": 0.8, "eval_metric": ["concordance", "cox"]}),
    "aft": (at_visits(Y), SMALL | {"loss": "aft", "scale": 0.8, "eval_metric": ["concordance", "aft"]}),
}


def arguments(y):
    return (X, y, WEIGHT), {"eval_set": [(X[:70], pd.DataFrame(y)[:70])], "offset": X[:, 3] / 4,
                            "eval_offset": [X[:70, 3] / 4]}  # fmt: skip


@functools.cache
def fitted(case, device):
    y, settings = CASES[case]
    args, keywords = arguments(y)
    return quick(**settings, device=device).fit(*args, **keywords)


@pytest.mark.parametrize("case", CASES)
def test_devices_agree(device, case):
    model, expected = fitted(case, device), fitted(case, "portable")
    assert_same_survival(model, expected)
    assert_array_equal(model.predict_survival(X, TIMES), expected.predict_survival(X, TIMES), strict=True)
    assert_array_equal(model.predict_time(X), expected.predict_time(X), strict=True)


def test_devices_learn_the_same_scale(device):
    model = quick(n_estimators=1, max_depth=1, loss="aft", distribution="extreme", cv=2)
    y = Y[:60]
    assert_same_survival(model.set_params(device=device).fit(X[:60], y), learnt())


@functools.cache
def learnt():
    model = quick(n_estimators=1, max_depth=1, loss="aft", distribution="extreme", cv=2, device="portable")
    return model.fit(X[:60], Y[:60])


def test_arrays_on_a_gpu(cupy):
    expected, on_gpu = quick(**SMALL).fit(X, Y), cupy.asarray(X)
    y = {name: cupy.asarray(Y[name]) for name in ("event", "time")}
    model = quick(**SMALL, device="cuda").fit(on_gpu, y)
    assert_array_equal(
        model.predict_survival(on_gpu, cupy.asarray(TIMES)).get(), expected.predict_survival(X, TIMES)
    )
    assert_array_equal(model.predict_time(on_gpu).get(), expected.predict_time(X))
    assert model.score(on_gpu, y) == expected.score(X, Y)


@pytest.mark.parametrize("case", CASES)
def test_shards_agree(case, monkeypatch):
    monkeypatch.setattr(risk_sets, "MOST_TIMES", 40)
    y, settings = CASES[case]
    model, (args, keywords) = quick(**settings | {"scale": None}), arguments(y)
    shards = fit_on_shards(model, "cpu", [3, 0, 3, 1], *args, **keywords)  # one holds no rows
    for shard in shards:
        assert_same_survival(shard, model.fit(*args, **keywords))

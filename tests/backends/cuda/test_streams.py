"""Jobs take turns on several streams, and leave no trace of that in a model or in the caller's state."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gpugbdt import GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival, cross_validate
from gpugbdt.backends.devices import choose_backend
from gpugbdt.training.boosting import Booster
from tests.emulator.ordering import StreamWatch
from tests.helpers import assert_same_forest, shorten_search

RNG = np.random.default_rng(0)
X = RNG.lognormal(0, 1, (120, 2))
Y = np.log(X[:, 0] / X[:, 1])
GRADES = np.digitize(Y, [-1, 1])
BRIEF = {"learning_rate": 0.7, "max_depth": 2, "max_bin": 16}


@pytest.fixture
def faults(cupy, monkeypatch):
    """Only the emulator can list any. These jobs are tiny, so there is room for many."""
    monkeypatch.setattr("gpugbdt.backends.cuda.runtime.streams._BYTES_PER_JOB", 1 << 20)
    return StreamWatch(monkeypatch).faults


@pytest.fixture
def rounds(cupy, monkeypatch):
    """The stream of each round that is added."""
    streams, add_round = [], Booster.add_round

    def noted(booster):
        streams.append(cupy.cuda.get_current_stream().ptr)
        add_round(booster)

    monkeypatch.setattr(Booster, "add_round", noted)
    shorten_search(monkeypatch, steps=0.8, candidates=3)
    return streams


def take_turns(streams):
    """Whether the host left a stream for another and came back, with no round on the default one between."""
    changes = [now for now, before in zip(streams, [0, *streams], strict=False) if now != before]
    return any(now and now in changes[k + 2 : k + 9] and changes[k + 1] for k, now in enumerate(changes[:-2]))


@pytest.mark.parametrize(
    ("model", "y", "more"),
    [
        (GBDTRegressor(cv=2), Y, {"sample_weight": 1 + GRADES}),
        (GBDTRegressor(loss="absolute_error"), Y, {"eval_set": (X[:40], Y[:40])}),
        (GBDTClassifier(cv=2, eval_metric="auc"), Y > 0, {}),
        (GBDTRanker(cv=2), GRADES, {"qid": np.arange(120) // 8}),
        (GBDTSurvival(cv=2), {"event": np.arange(120) % 4 > 0, "time": np.exp(Y)}, {}),
    ],
    ids=["weights", "eval_set", "auc", "ranking", "cox"],
)
def test_candidates_take_turns_and_give_the_cpus_bits(faults, rounds, model, y, more):
    expected, found = (clone(model).set_params(device=d, **BRIEF).fit(X, y, **more) for d in ("cpu", "cuda"))
    assert take_turns(rounds)
    assert faults == []
    assert_same_forest(found, expected)
    assert (found.recipe_, found.best_score_) == (expected.recipe_, expected.best_score_)


def test_more_folds_than_streams_take_turns_and_give_the_cpus_bits(faults, rounds):
    expected, found = (
        cross_validate(GBDTRegressor(n_estimators=3, device=d, **BRIEF), X, Y, cv=9) for d in ("cpu", "cuda")
    )
    assert take_turns(rounds)
    assert faults == []
    assert_array_equal(found.predictions, expected.predictions)
    assert_array_equal(found.scores, expected.scores)


def test_a_job_keeps_its_stream_when_a_scorer_fetches_strided_scores(faults, rounds):
    model = GBDTClassifier(n_estimators=3, eval_metric=["f1_macro", "log_loss"], **BRIEF)
    expected, found = (cross_validate(model.set_params(device=d), X, GRADES, cv=2) for d in ("cpu", "cuda"))
    assert faults == []
    assert_array_equal(found.curves["log_loss"], expected.curves["log_loss"])


def test_the_watch_sees_both_kinds_of_fault(machine, monkeypatch):
    watch, backend = StreamWatch(monkeypatch), choose_backend("emulated")
    with backend.session():
        array = backend.xp.ones(3)
        with backend.xp.cuda.Stream(non_blocking=True):
            array.sum()
        del array
        backend.xp.ones(3)
    assert {fault.split()[0] for fault in watch.faults} == {"an", "freed"}


def test_a_stream_that_the_caller_set_with_use_stays_current(cupy, faults, rounds):
    """Leaving a `with` block of another stream would put the default one in its place."""
    before, own = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    try:
        own.use()
        GBDTRegressor(n_estimators=4, device="cuda", **BRIEF).fit(X, Y)  # which captures a graph
        assert set(rounds) == {own.ptr}
        model = GBDTRegressor(cv=2, device="cuda", **BRIEF).fit(X, Y)
        model.score(X, cupy.asarray(X)[:, 0])  # which fetches a strided array outside any session
        assert cupy.cuda.get_current_stream() == own
    finally:
        before.use()
    assert faults == []


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_in_one_job_ends_the_others(cupy, faults, error):
    backend, ended, before = choose_backend("cuda"), [], cupy.cuda.get_current_stream()

    def job(number, shared):
        try:
            for step in range(3):
                shared.sum()
                if (number, step) == (1, 2):
                    raise error
                yield
        finally:
            ended.append(number)

    with backend.session():
        jobs = [job(number, backend.xp.ones(3)) for number in range(3)]
        with pytest.raises(error):
            backend.side_by_side(jobs)
        assert sorted(ended) == [0, 1, 2]
        assert cupy.cuda.get_current_stream() == before
        backend.xp.ones(3)
    assert faults == []

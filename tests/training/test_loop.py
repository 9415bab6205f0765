"""The loop and its observers, on a learner that only counts."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

from gpugbdt import GBDTRegressor
from gpugbdt.backends.devices import choose_backend
from gpugbdt.collective.checkpoint import Checkpoint
from gpugbdt.collective.communicator import Communicator
from gpugbdt.training.loop import Observer, run
from gpugbdt.training.metrics.measures import Metric
from gpugbdt.training.observers import Callback, Curve, Evaluation, Measurement, Progress
from gpugbdt.training.stopping import Stopping

TREES = GBDTRegressor(n_estimators=20, max_depth=1).fit([[0], [1]], [0, 1]).forest_


class Counter:
    """Its one evaluation row's score is its number of rounds."""

    def __init__(self, checkpoint=None, rounds=0, at_once=1):
        comm = Communicator()
        comm.checkpoint = checkpoint
        self.backend, self.at_once = choose_backend("portable").sharded(comm), at_once
        self.rounds, self.grown, self.score = rounds, 0, np.array([[float(rounds)]])

    def add_round(self):
        self.rounds, self.grown = self.rounds + self.at_once, self.grown + 1
        self.score[...] = self.rounds

    def trees(self):
        return [[TREES.rounds(0, self.rounds)]]

    def catch_up(self, forests):
        self.score[...] = self.rounds = forests[0].n_rounds


class Spy(Observer):
    def __init__(self, stop_at=None, fail_at=None):
        self.stop_at, self.fail_at, self.seen = stop_at, fail_at, []

    def after_round(self, rounds):
        if rounds == self.fail_at:
            raise ConnectionError
        self.seen.append(rounds)
        return rounds == self.stop_at


def evaluation(learner, curve, patience, rises=False, earlier=None, **rule):
    metric = Metric("m", lambda score: curve[int(score[0, 0]) - 1], rises)
    curves, rule = [Curve("validation_0", metric)], Stopping(10, patience, **rule)
    observer = Evaluation(
        curves, lambda: Measurement([metric.start(learner.score)], learner.score.copy()), rule
    )
    if earlier:
        observer.resume(learner.rounds, earlier)
    return observer


def test_every_observer_sees_the_round_that_one_stops_at():
    observers = [Spy(stop_at=3), Spy()]
    run(Counter(), 10, observers)
    assert [observer.seen for observer in observers] == [[1, 2, 3]] * 2


def test_progress_counts_rounds_that_grow_together():
    steps = []
    run(Counter(rounds=2, at_once=4), 10, [Progress(SimpleNamespace(update=steps.append), 2)])
    assert steps == [4, 4]


def test_a_callback_gets_round_numbers_from_zero():
    learner, seen = Counter(), []
    run(learner, 10, [Callback(learner.backend, lambda number: seen.append(number) or number == 2)])
    assert seen == [0, 1, 2]


@pytest.mark.parametrize(("rises", "best", "rounds"), [(False, 3, 7), (True, 0, 4)])
def test_patience_counts_from_the_first_best_round(rises, best, rounds):
    learner, curve = Counter(), [5.0, 3, 4, 2, 2, 3, 2.5, 1, 0, 0]
    observer = evaluation(learner, curve, 3, rises)
    run(learner, 10, [observer])
    assert observer.best() == (best + 1, curve[best], best + 1)
    assert observer.history == {"validation_0": {"m": curve[:rounds]}}


def test_a_negligible_gain_does_not_renew_the_patience():
    learner, curve = Counter(), [5.0, 2, 1.9999, 1.9998, 1.9997, 1, 0, 0, 0, 0]
    run(learner, 10, [observer := evaluation(learner, curve, 3, min_gain=1e-3)])
    assert (learner.rounds, observer.best()[0]) == (5, 5)


def test_a_tolerance_takes_the_last_round_that_is_nearly_best():
    learner, curve = Counter(), [5.0, 4, 2, 2.001, 2.002, 2.003, 2.1, 0, 0, 0]
    run(learner, 10, [observer := evaluation(learner, curve, 2, tolerance=0.005)])
    assert (learner.rounds, observer.best()[0]) == (7, 6)


def test_a_continued_model_is_the_one_to_beat():
    learner = Counter(rounds=3)
    observer = evaluation(learner, [0, 0, 1.0, 2, 3, 4], 2, earlier={"validation_0": {"m": [9.0]}})
    run(learner, 6, [observer])
    assert observer.best()[0] == 3
    np.testing.assert_array_equal(observer.history["validation_0"]["m"], [9, np.nan, 1, 2, 3])


@pytest.mark.parametrize(("fail_at", "regrown"), [(4, 3), (None, 0)])
def test_a_checkpoint_takes_up_the_trees_the_observers_and_the_stop(fail_at, regrown):
    checkpoint, curve = Checkpoint(), [3.0, 2, 1, 1, 1, 1, 0, 0]
    first = Counter(checkpoint)
    try:
        run(first, 8, [evaluation(first, curve, 3), Spy(fail_at=fail_at)])
    except ConnectionError:
        assert fail_at
    second = Counter(copy.deepcopy(checkpoint))
    observer = evaluation(second, curve, 3)
    run(second, 8, [observer, Spy()])
    assert (second.rounds, second.grown, observer.best()) == (6, regrown, (3, 1, 3))
    assert observer.history["validation_0"]["m"] == curve[:6]

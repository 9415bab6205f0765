"""Jobs that run side by side, each on a thread."""

import _thread
import threading

import pytest

from gpugbdt import GBDTRegressor
from gpugbdt.backends.devices import choose_backend
from tests.helpers import assert_same_forest, make_table


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order_and_first_steps_run_alone(threads):
    stepping = set()

    def job(number, steps):
        assert not stepping
        for _ in range(steps):
            yield
            stepping.add(number)
            threading.Event().wait(1e-4)
            stepping.remove(number)
        return number

    jobs = [job(*pair) for pair in enumerate([30, 0, 3, 1, 50, 0, 9])]
    assert choose_backend("cpu", threads).side_by_side(jobs) == list(range(7))


def test_jobs_overlap_and_the_last_gets_all_threads():
    backend, meeting, free = choose_backend("cpu", 2), threading.Barrier(2), []

    def job(stays):
        yield
        meeting.wait(60)
        free.append(backend.workers.free_threads)
        while stays and backend.workers.free_threads < 2:
            yield

    backend.side_by_side([job(False), job(True)])
    assert free == [1, 1]


def fail():
    raise ZeroDivisionError


@pytest.mark.parametrize("culprit", [0, 2])
@pytest.mark.parametrize(
    ("action", "error"), [(fail, ZeroDivisionError), (_thread.interrupt_main, KeyboardInterrupt)]
)
def test_an_error_or_ctrl_c_ends_all_jobs(action, error, culprit):
    backend, closed = choose_backend("cpu", 3), []

    def job(number):
        try:
            yield
            if number == culprit:
                action()
            while True:
                yield
        finally:
            closed.append(number)

    with pytest.raises(error):
        backend.side_by_side([job(number) for number in range(4)])
    assert sorted(closed) == [0, 1, 2] and backend.workers.free_threads == 3


def test_a_default_fit_has_the_same_bits_on_any_number_of_threads():
    X, y = make_table(300)
    assert_same_forest(*(GBDTRegressor(learning_rate=0.3, n_jobs=n).fit(X, y) for n in (1, 3)))

"""The TreeSHAP kernel's ways of sharing out its work, against the portable definition."""

import numpy as np
import pytest

from gpugbdt.backends.cuda import open_gpu
from gpugbdt.backends.cuda.predict import shapley
from gpugbdt.backends.devices import choose_backend
from gpugbdt.data.schema import Column, Schema
from gpugbdt.explain.plan import make_plan
from tests.backends.test_operations import random_forest


def planned(sizes, width, n_rows):
    rng = np.random.default_rng(0)
    forest = random_forest(rng, sizes, width, 12)
    forest.cover[:] = rng.random(len(forest.cover))
    widths = np.bincount(np.arange(12) * 9 // 10)
    plan = make_plan(forest, Schema(tuple(Column(statistics=np.zeros((2, n))) for n in widths)))
    return plan.trees, rng.choice(np.r_[rng.normal(size=30), np.nan, 3, 40], (len(plan.features), n_rows))


@pytest.mark.parametrize(("points", "pairs"), [(2, True), (3, False), (4, True)])
def test_any_number_of_points_at_once(cupy, monkeypatch, points, pairs):
    monkeypatch.setattr(shapley, "_points_at_once", lambda trees: points)
    trees, features = planned([90, 0, 1, 2, 9], 2, 140)
    assert trees.n_points.max() > 4
    found = open_gpu(0).shap_sums(trees, cupy.asarray(features), pairs)
    np.testing.assert_array_equal(found.get(), choose_backend("portable").shap_sums(trees, features, pairs))


def test_long_work_is_cut_into_launches_and_the_trees_go_up_once(machine, monkeypatch):
    trees, features = planned([9] * 4, 1, 300)
    gpu = open_gpu(0)
    on_gpu = gpu.asarray(features)
    whole = gpu.shap_sums(trees, on_gpu, False).get()
    monkeypatch.setattr(shapley, "_STEPS_PER_LAUNCH", 1)
    launches, syncs, uploaded = machine.launches, machine.syncs, machine.bytes_to_device
    cut = gpu.shap_sums(trees, on_gpu, False)
    assert machine.launches - launches == machine.syncs - syncs + 1 >= 4
    assert machine.bytes_to_device == uploaded
    np.testing.assert_array_equal(cut.get(), whole)

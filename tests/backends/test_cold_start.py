"""With an empty kernel cache, small jobs run on NumPy, and a process that keeps working gets the kernels."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

from gpugbdt import GBDTClassifier, RandomForestRegressor
from gpugbdt.__main__ import main
from gpugbdt.backends import cold_start, devices
from gpugbdt.backends.cpu import CPUBackend
from gpugbdt.backends.cpu.grow.workspace import CPUWorkspace
from tests.helpers import assert_same_forest, make_table

SMALL_JOBS = """
import numpy as np, gpugbdt
X = np.random.default_rng(0).normal(size=(500, 3))
gpugbdt.GBDTClassifier(n_estimators=3).fit(X, X[:, 0] > 0).save("model")
model = gpugbdt.load("model")
assert model.device_ == "cpu" and model.predict(X[:1]) == model.predict(X)[0]
"""


def test_small_jobs_compile_nothing(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "GPUGBDT_ALWAYS_COMPILE": "0"}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    subprocess.run([sys.executable, "-c", SMALL_JOBS], env=environment, cwd=tmp_path, check=True)
    assert all(path.name.startswith("used_") for path in tmp_path.rglob("*.kernel"))


class Mark:
    content = None

    def read(self):
        return self.content

    def write(self, content):
        self.content = content


@pytest.fixture
def new_process(monkeypatch):
    """Starts one, as far as the choice of backend goes. They share a cache without a mark."""
    mark = Mark()
    monkeypatch.setattr(cold_start, "usage_mark", lambda: mark)
    monkeypatch.delenv("GPUGBDT_ALWAYS_COMPILE")

    def start():
        allowance = cold_start.Allowance()
        monkeypatch.setattr(devices, "_cpu_backend", lambda: allowance.backend)
        return allowance

    return start


def gets_kernels(steps=100):
    return type(devices.choose_backend("cpu", 1, steps=steps)) is CPUBackend


def test_a_large_job_ends_the_use_of_numpy_here_and_in_later_processes(new_process):
    new_process()
    assert not gets_kernels()
    new_process()
    assert [gets_kernels(steps) for steps in (100, math.inf, 100)] == [False, True, True]
    new_process()
    assert gets_kernels()


def test_so_do_many_small_jobs(new_process):
    new_process()
    chosen = [gets_kernels() for _ in range(200)]
    assert chosen == sorted(chosen) and chosen[-1] and not chosen[0]


def test_the_process_after_a_noticeable_job_compiles(new_process):
    new_process().spend(2.0)
    assert not gets_kernels()
    new_process()
    assert gets_kernels()


def test_the_environment_can_ask_for_kernels(new_process, monkeypatch):
    monkeypatch.setenv("GPUGBDT_ALWAYS_COMPILE", "1")
    new_process()
    assert gets_kernels()


@pytest.mark.parametrize("model", [GBDTClassifier(n_estimators=4), RandomForestRegressor(n_estimators=18)])
def test_a_fit_that_moves_to_the_kernels_keeps_its_bits(new_process, monkeypatch, model):
    (X, y), allowance, start, compiled = make_table(classes=6), new_process(), CPUWorkspace.start, []
    monkeypatch.setattr(cold_start.StandIn, "charge", lambda _: allowance.spend(3.0))
    monkeypatch.setattr(CPUWorkspace, "start", lambda *args: compiled.append(1) or start(*args))
    mixed = model.set_params(max_depth=3, device="cpu").fit(X, y).forest_
    assert len(compiled) in (2, 5)  # all batches but the first three
    assert_same_forest(mixed, model.fit(X, y))


def test_shap_values_are_the_kernels(new_process):
    new_process()
    X, y = make_table(classes=2)
    model = GBDTClassifier(n_estimators=2, device="cpu").fit(X, y)
    values = model.explain(X[:9]).values
    np.testing.assert_array_equal(values, model.set_params(device="portable").explain(X[:9]).values)


def test_help_trains_nothing(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    printed = capsys.readouterr().out
    assert "compile" in printed and "accuracy" not in printed

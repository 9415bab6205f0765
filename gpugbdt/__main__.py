"""The command line: `python -m gpugbdt`, and `python -m gpugbdt compile`."""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse

import gpugbdt

from .backends.cuda import GPUUnavailableError, open_gpu
from .backends.devices import choose_backend
from .losses.errors import ERRORS
from .losses.names import CLASS_LOSSES, REGRESSION_LOSSES
from .tuning.calibrated.families import FAMILIES

_FEW_ROWS, _MANY_ROWS = 400, 40_000  # some kernels serve only one of these sizes


def list_devices() -> list[str]:
    from .backends.cpu.runtime.thread_pool import count_threads

    devices = ["cpu"]
    print(f"  cpu: {count_threads(None)} threads")
    for index in itertools.count():
        try:
            devices.append(open_gpu(index).name)
        except GPUUnavailableError as error:
            if not index:
                reason = str(error).splitlines()[0] if find_spec("cupy") else "CuPy is not installed."
                print(f"  gpu: none, so gpugbdt uses the CPU. {reason}")
            break
        print(f"  {devices[-1]}")
    return devices


def check(devices: list[str]) -> bool:
    """Train on each device, and return whether they agree."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    X, y = load_breast_cancer(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, random_state=0, stratify=y)
    print(f"Breast cancer diagnoses: {len(X)} rows to train on, {len(X_test)} to test.")
    probabilities = []
    for device in devices:
        model = gpugbdt.GBDTClassifier(n_estimators=50, max_depth=4, device=device).fit(X, y)
        probabilities.append(model.predict_proba(X_test))
        print(f"  {device}: accuracy {model.score(X_test, y_test):.3f}")
    agree = np.array_equal(probabilities[0], probabilities[-1])
    if len(devices) > 1:
        print("CPU and GPU agree in every bit." if agree else "CPU and GPU DISAGREE. Please report this.")
    return agree


def _tasks(X: np.ndarray) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """An estimator for each built-in loss, with a target and any further arguments of `fit`."""
    noise = np.random.default_rng(1).normal(0, 0.3, len(X))  # which makes early stopping stop early
    y = np.exp(X[:, 0] * X[:, 1] + X[:, 2] + noise)
    grade = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    for loss in REGRESSION_LOSSES:
        yield gpugbdt.GBDTRegressor(loss=loss), y, {}
    for loss in CLASS_LOSSES:
        yield gpugbdt.GBDTClassifier(loss=loss), grade > 0, {}
    yield gpugbdt.GBDTClassifier(), grade, {}
    yield gpugbdt.GBDTClassifier(multi_strategy="vector_leaf"), grade, {}
    yield gpugbdt.GBDTRegressor(loss="quantile", quantile=[0.1, 0.9]), y, {}
    yield gpugbdt.GBDTIntervalRegressor(), y, {}
    yield gpugbdt.GBDTRanker(), grade, {"qid": np.arange(len(y)) // 10}
    times = {"event": X[:, 3] > 0.3, "time": y}
    yield gpugbdt.GBDTSurvival(loss="cox"), times, {}
    for name in ERRORS:
        yield gpugbdt.GBDTSurvival(loss="aft").set_params(distribution=name), times, {}
    for name in FAMILIES if len(y) == _FEW_ROWS else ():  # their later stages always choose their rounds
        yield gpugbdt.GBDTDistributionRegressor().set_params(distribution=name), np.ceil(y), {}


def _predict(model: Any, X: Any) -> None:
    for n_rows, method in itertools.product([1, 100, _MANY_ROWS], ["predict", "predict_proba"]):
        if hasattr(model, method):
            getattr(model, method)(_head(X, n_rows))


def _head(X: Any, n_rows: int) -> Any:
    return {name: column[:n_rows] for name, column in X.items()} if isinstance(X, dict) else X[:n_rows]


def compile_kernels(device: str) -> None:
    """A kernel is compiled for its loss and its arrays' types, so this runs a brief job of each kind."""
    choose_backend(device)  # as for a large job, which no later one leaves to NumPy
    X = np.random.default_rng(0).random((_MANY_ROWS, 4))
    level = (X[:, 2] * 100).astype(int)
    columns = {"a": X[:, 0], "b": X[:, 1], "few": (level % 3).astype(str), "many": level.astype(str)}
    common: dict[str, Any] = {"device": device, "n_jobs": 2, "learning_rate": 0.5, "verbose": False}
    for n_rows, rounds in (_MANY_ROWS, 2), (_FEW_ROWS, "auto"):
        print(f"  {device}: each loss, with n_estimators={rounds!r}", flush=True)
        for model, y, more in _tasks(X[:n_rows]):
            model.set_params(
                n_estimators=rounds, early_stopping_rounds=2 if rounds == "auto" else None, **common
            )
            model.fit(X[:n_rows], y, sample_weight=1 + X[:n_rows, 3], **more)
            _predict(model.fit(_head(columns, n_rows), y, **more), columns)
    print(f"  {device}: other inputs, forests and SHAP", flush=True)
    y, mostly_zero = X[:, 0] * X[:, 1] + X[:, 2], np.where(X > 0.98, X, 0).repeat(10, axis=1)
    leafwise = gpugbdt.GBDTRegressor(n_estimators=2, max_leaves=8, **common)
    deep = gpugbdt.RandomForestRegressor(n_estimators=1, max_samples=0.25, device=device)
    for table in X, X.astype(np.float32), columns:
        automatic = gpugbdt.GBDTRegressor(early_stopping_rounds=2, min_split_gain=1.0, **common)
        _predict(automatic.fit(table, y), table)
    for table in X, X.astype(np.float32), columns, mostly_zero, scipy.sparse.csr_array(mostly_zero):
        for model in deep, leafwise:
            _predict(model.fit(table, y), table)
        for n_rows in 1, 10:
            leafwise.explain(_head(table, n_rows))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m gpugbdt",
        description="Without a command: list the devices, train a small model on each, and compare them.",
    )
    commands = parser.add_subparsers(dest="command", title="commands")
    commands.add_parser("compile", help="fill the kernel cache, so that no later job waits for the compiler")
    command = parser.parse_args(arguments).command
    print(f"gpugbdt {gpugbdt.__version__}. Devices:")
    devices = list_devices()[:2]
    if command != "compile":
        return 0 if check(devices) else 1
    from .backends.cpu.runtime.cache import folders
    from .backends.cpu.runtime.compiling import usage_mark

    usage_mark().write(b"")
    if usage_mark().read() is None:
        parser.exit(1, f"Cannot write to {' or '.join(map(str, folders()))}. Set NUMBA_CACHE_DIR.\n")
    print("Compiling. This takes a minute or two.")
    for device in devices:
        compile_kernels(device)
    return 0


if __name__ == "__main__":
    sys.exit(main())

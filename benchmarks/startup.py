"""How long a new process takes for its first job, with empty and with filled caches."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile

_PROCESS = """
import sys, time, numpy, sklearn.base
device, job, path = sys.argv[1:]
X = numpy.random.default_rng(0).normal(size=(3000, 20))
y = X[:, 0] * X[:, 1] + X[:, 2]
start = time.perf_counter()
import gpugbdt
imported = time.perf_counter()
if job == "predict":
    model = gpugbdt.load(path, device)
    model.predict(X[:1]), model.predict(X[:500])
else:
    model = gpugbdt.GBDTRegressor(n_estimators=100 if job == "fixed" else "auto", device=device).fit(X, y)
print(f"{imported - start:.2f} | {time.perf_counter() - imported:.2f}")
model.save(path)
"""
_JOBS = {"fixed": "100 rounds", "default": "default fit", "predict": "load, predict 1 and 500 rows"}


def run(device: str) -> None:
    print("| job on 3,000 x 20 | cache | import after scikit-learn, s | job, s |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for job, name in _JOBS.items():
            cache = os.path.join(folder, job)
            for state, always in ("empty", "0"), (None, "1"), ("filled", "0"):
                env = {"NUMBA_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache, "GPUGBDT_ALWAYS_COMPILE": always}
                command = [sys.executable, "-c", _PROCESS, device, job, os.path.join(folder, "model")]
                times = subprocess.check_output(command, env=os.environ | env, text=True)
                if state:  # the run between them fills the cache
                    print(f"| {name} | {state} | {times.strip()} |")

"""How long a new process takes to import gpugbdt and to fit one tree, with empty and with filled caches."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile

_PROCESS = """
import sys, time, numpy, sklearn.base
X = numpy.random.default_rng(0).normal(size=(1000, 10))
start = time.perf_counter()
import gpugbdt
imported = time.perf_counter()
gpugbdt.GBDTClassifier(n_estimators=1, device=sys.argv[1]).fit(X, X[:, 0] > 0)
print(f"{imported - start:.2f} | {time.perf_counter() - imported:.2f}")
"""


def run(device: str) -> None:
    print("| process | import after scikit-learn, s | first fit, s |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache}
        for name in ("first", "later"):
            times = subprocess.check_output([sys.executable, "-c", _PROCESS, device], env=env, text=True)
            print(f"| {name} | {times.strip()} |")

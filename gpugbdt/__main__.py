"""`python -m gpugbdt`: lists the devices, and trains on scikit-learn's handwritten digits with each."""

from __future__ import annotations

import itertools
import sys
import time
from importlib.util import find_spec

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from . import GBDTClassifier, __version__
from .backends.cpu.runtime.thread_pool import thread_pool_for
from .backends.cuda import GPUUnavailableError, open_gpu


def list_devices() -> list[str]:
    devices = ["cpu"]
    print(f"  cpu: {thread_pool_for(None).threads} threads")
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


def main() -> int:
    print(f"gpugbdt {__version__}. Devices:")
    devices = list_devices()[:2]
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, random_state=0, stratify=y)
    print(f"Handwritten digits: {len(X):,} rows to train on, {len(X_test)} to test.")
    probabilities = []
    for device in devices:
        GBDTClassifier(n_estimators=1, device=device).fit(X, y)  # loads or compiles the kernels
        start = time.perf_counter()
        model = GBDTClassifier(device=device).fit(X, y)
        seconds = time.perf_counter() - start
        probabilities.append(model.predict_proba(X_test))
        print(f"  {device}: accuracy {model.score(X_test, y_test):.3f}, fitted in {seconds:.2f} s")
    agree = np.array_equal(probabilities[0], probabilities[-1])
    if len(devices) > 1:
        print("CPU and GPU agree in every bit." if agree else "CPU and GPU DISAGREE. Please report this.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())

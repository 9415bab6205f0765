"""Launches the kernel for derived features."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ....formulas.derivation import LOOK_UP, arithmetic
from ...tables import STEP, Array, Derivation
from ..runtime.kernels import KernelFile, Record

if TYPE_CHECKING:
    from ..runtime.device import CudaDevice

DERIVATION = KernelFile(
    Path(__file__).with_name("derivation.cu"), arithmetic, Step=STEP, Value=np.dtype("f8"), LOOK_UP=LOOK_UP
)
_THREADS = 128


def derive(backend: CudaDevice, derivation: Derivation, block: Array) -> Array:
    inputs, steps, keys, values = derivation.inputs, derivation.steps, derivation.keys, derivation.values
    if block.shape[1] != len(inputs):
        raise ValueError(f"The block has {block.shape[1]} features, and the derivation {len(inputs)}.")

    def upload() -> Record:
        arrays = {"inputs": inputs, "steps": steps.view(np.uint8), "keys": keys, "values": values}
        sent = {name: backend.asarray(array) for name, array in arrays.items()}
        return Record(**sent, n_inputs=len(inputs), n_steps=len(steps))

    plan, n_rows = backend.cached(derivation.cache, None, upload), block.shape[0]
    slots = backend.empty((derivation.n_slots, n_rows), np.float64)
    backend.load(DERIVATION, Value=block.dtype).derive(
        backend.blocks(n_rows, _THREADS), _THREADS, plan, block, n_rows, slots
    )
    return slots[: derivation.n_features].T

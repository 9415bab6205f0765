"""Derived features."""

from __future__ import annotations

from ...formulas.derivation import LOOK_UP, arithmetic
from ..protocol import Backend
from ..tables import Array, Derivation


def derive(backend: Backend, derivation: Derivation, block: Array) -> Array:
    xp = backend.xp
    slots = xp.empty((derivation.n_slots, block.shape[0]), dtype=xp.float64)
    for column, slot in enumerate(derivation.inputs.tolist()):
        slots[slot, :] = xp.astype(block[:, column], xp.float64)
    for scale, first_key, n_keys, first_value, operation, a, b, out in derivation.steps.tolist():
        if operation != LOOK_UP:
            (slots[out, :],) = backend.elementwise(
                arithmetic.program, operation, slots[a, :], slots[b, :], scale
            )
            continue
        keys = backend.asarray(derivation.keys[first_key : first_key + n_keys])
        at = xp.clip(xp.searchsorted(keys, slots[a, :]), max=n_keys - 1)
        at = xp.where(xp.take(keys, at) == slots[a, :], at, n_keys)
        table = backend.asarray(derivation.values[first_value : first_value + (n_keys + 1) * b])
        for k in range(b):
            slots[out + k, :] = xp.take(table, at * b + k)
    return slots[: derivation.n_features, :].T

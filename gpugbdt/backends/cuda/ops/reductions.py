"""Exact sums, largest magnitudes, log-sum-exp and quantiles of groups, with no sort or temporary array."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ....formulas.maths import add_exp, add_log
from ....formulas.quantise import limbs, wide_scale
from ...tables import Array, LimbSums
from ..runtime.kernels import KernelFile, Record

if TYPE_CHECKING:
    from ..runtime.device import CudaDevice

TOTALS = KernelFile(Path(__file__).with_name("totals.cu"), wide_scale, limbs, add_exp, add_log)
_NOT_FINITE = {1: math.inf, 2: -math.inf, 3: math.nan}
SUMS = KernelFile(Path(__file__).with_name("sums.cu"), Group=np.dtype("i8"), FEW_GROUPS=2048)
QUANTILES = KernelFile(Path(__file__).with_name("quantiles.cu"), Group=np.dtype("i4"))
MOST_GROUPS = 1 << 13  # each takes 8 KB, and a block in each pass. More are sorted
_DIGITS = 256


def group_sums(backend: CudaDevice, values: Array, group: Array, n_groups: int) -> Array:
    values, group = map(backend.xp.ascontiguousarray, (values, group))
    sums, kernels = backend.xp.zeros(n_groups, dtype=np.int64), backend.load(SUMS, Group=group.dtype)
    kernels.group_sums(backend.blocks(len(values), 2048), 256, values, group, len(values), sums, n_groups)
    return sums


def _with_peak(backend: CudaDevice, values: Array) -> Array:
    totals = backend.xp.zeros(4, dtype=np.int64)
    backend.load(TOTALS).find_peak(backend.blocks(values.size, 2048), 256, values, values.size, totals)
    return totals


def largest_magnitude(backend: CudaDevice, values: Array) -> float:
    return float(_with_peak(backend, backend.xp.ascontiguousarray(values)).get().view(np.float64)[0])


def limb_sums(backend: CudaDevice, values: Array, least_peak: float) -> Callable[[], LimbSums]:
    values = backend.xp.ascontiguousarray(values)
    totals, blocks = _with_peak(backend, values), backend.blocks(values.size, 2048)
    backend.load(TOTALS).add_limbs(blocks, 256, values, values.size, least_peak, totals)
    fetch_totals = backend.fetch_later(totals)

    def fetch() -> LimbSums:
        words = fetch_totals()
        _, high, low, signs = words.tolist()
        return LimbSums(_NOT_FINITE.get(signs, max(float(words.view(np.float64)[0]), least_peak)), high, low)

    return fetch


def log_sum_exp(backend: CudaDevice, score: Array) -> Array:
    result = backend.xp.empty(score.shape[1], dtype=np.float64)
    backend.load(TOTALS).log_sum_exps(backend.blocks(len(result)), 256, score, *score.shape, result)
    return result


def group_quantiles(
    backend: CudaDevice, values: Array, weight: Array | None, group: Array, n_groups: int, level: float
) -> Array:
    xp, kernels, n_rows = backend.xp, backend.load(QUANTILES, Group=group.dtype), len(values)
    selection = Record(
        values=xp.ascontiguousarray(values),
        weight=None if weight is None else xp.ascontiguousarray(weight),
        group=xp.ascontiguousarray(group),
        n_rows=n_rows,
        n_groups=n_groups,
        level=level,
        searches=xp.empty((n_groups, 32), dtype=np.uint8),
        cells=xp.zeros((n_groups, 2, _DIGITS, 16), dtype=np.uint8),
        quantiles=xp.empty(n_groups, dtype=np.float64),
    )
    blocks = min(-(-n_rows // 4096), 2 * backend.multiprocessors)
    for shift in range(56, -1, -8):
        kernels.weigh_digits(blocks, 1024, selection, shift)
        kernels.choose_digits(n_groups, _DIGITS, selection, shift)
    return selection.quantiles

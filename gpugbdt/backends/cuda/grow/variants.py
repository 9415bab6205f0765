"""The files of kernels that grow trees, each compiled for the table and the rules at hand."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ....formulas import quantise, sampling, splits
from ....formulas.trace import Program, trace
from ...growth import TreeParameters
from ..runtime.kernels import KernelFile, Kernels, compile_together
from .layout import Layout
from .pool import struct_types
from .records import GENERAL

if TYPE_CHECKING:
    from ..runtime.device import CudaDevice

_KERNELS = Path(__file__).with_name("kernels")
LONG_FORMULA = 110  # steps. The gradients of a longer one get twice the registers
_TYPES = struct_types(1)
_RECORD = GENERAL.settings()
_PAIRS = {"UNIT_HESSIAN": False, "IN_RECORD": False}

RING = KernelFile(_KERNELS / "ring.cu", **_TYPES)
RECORDS = KernelFile(_KERNELS / "records.cu", **_TYPES, **_RECORD)
GRADIENTS = KernelFile(
    _KERNELS / "gradients.cu", sampling.times_drawn, quantise.weighted, quantise.wide_scale, quantise.widened,
    quantise.narrowing, quantise.narrowed, derivatives=trace(lambda g, h, *_: (g, h), "ffff"), ROWS=2,
    WEIGHTED=False, SAMPLED=False, LONG_FORMULA=False, **_TYPES, **_PAIRS,
)  # fmt: skip
HISTOGRAMS = KernelFile(_KERNELS / "histograms.cu", SUMMED_CHANNELS=2, **_TYPES, **_RECORD, **_PAIRS)
SPARSE_HISTOGRAMS = KernelFile(_KERNELS / "sparse_histograms.cu", **_TYPES, **_PAIRS)
EXCHANGE = KernelFile(_KERNELS / "exchange.cu", **_TYPES)
_SEARCH = (
    sampling.mix, sampling.node_takes, splits.least_hessian, splits.enough_rows, splits.split_score,
    splits.ridge_split_score, splits.bounded_split_score, splits.offers_cut, splits.beats,
)  # fmt: skip
NUMERIC_SPLITS = KernelFile(
    _KERNELS / "numeric_splits.cu", *_SEARCH, sampling.drawn_cut, splits.missing_goes_left, splits.cut_word,
    splits.cut_order, SUMMED_CHANNELS=2, BOUNDED=False, HAS_L1=False, SPARSE=False, RANDOM_CUTS=False,
    STRETCH=8, **_TYPES,
)  # fmt: skip
CATEGORICAL_SPLITS = KernelFile(
    _KERNELS / "categorical_splits.cu", *_SEARCH, splits.category_order, splits.unseen_go_left,
    splits.level_goes_left, SUMMED_CHANNELS=2, BOUNDED=False, HAS_L1=False, **_TYPES,
)  # fmt: skip
NODES = KernelFile(
    _KERNELS / "nodes.cu", sampling.mix, splits.node_score, splits.split_gain, splits.leaf_weight,
    splits.child_bounds, splits.leaf_value, splits.beats, **_TYPES,
)  # fmt: skip
ROUTING = KernelFile(
    _KERNELS / "routing.cu", splits.in_set, MAX_CACHED=512, TABLE="COLUMNS", CATEGORICAL=False,
    Position=np.dtype("u2"), **_TYPES, **_RECORD,
)  # fmt: skip


class Variant:
    """The kernels for one workspace and one way to get its gradients."""

    def __init__(
        self,
        backend: CudaDevice,
        layout: Layout,
        params: TreeParameters,
        derivatives: Program,
        weighted: bool,
    ) -> None:
        constant = layout.specialised and derivatives.steps[derivatives.outputs[1]].op == "const"
        unit = constant and layout.dense and params.channels == 2 and not (weighted or params.bootstrap)
        stored_bytes = 4 if unit else 8 * layout.n_pairs
        in_record = layout.spare_record_bytes >= stored_bytes and layout.n_pairs == 1
        self.gradient_bytes = 0 if in_record else stored_bytes  # for each row and tree
        self.rows_per_thread = 2 if params.gradients == 1 else 1  # of `quantise`
        pairs, record = {"UNIT_HESSIAN": unit, "IN_RECORD": in_record}, layout.record.settings()
        loaded: list[Kernels] = []

        def load(file: KernelFile, **settings: Any) -> Kernels:
            loaded.append(backend.load(file, **struct_types(params.gradients), **settings))
            return loaded[-1]

        search = {"SUMMED_CHANNELS": params.channels, "BOUNDED": params.bounded, "HAS_L1": params.l1 > 0}
        numeric = search | {"SPARSE": not layout.dense, "RANDOM_CUTS": params.random_cuts}
        # By the bins that a thread takes. Short stretches suit a few nodes, which leave the GPU half empty.
        stretches = (8,) if params.gradients > 1 else (4,) if params.counted else (4, 8)
        self.numeric_splits = {n: load(NUMERIC_SPLITS, STRETCH=n, **numeric) for n in stretches}
        if layout.n_categorical:
            self.categorical_splits = load(CATEGORICAL_SPLITS, **search)
        if layout.dense:
            self.histograms = load(HISTOGRAMS, SUMMED_CHANNELS=params.channels, **record, **pairs)
            self.records = load(RECORDS, **record)
        else:
            self.histograms = load(SPARSE_HISTOGRAMS)
        self.gradients = load(
            GRADIENTS,
            derivatives=derivatives,
            ROWS=self.rows_per_thread,
            WEIGHTED=weighted,
            SAMPLED=params.sampled,
            LONG_FORMULA=len(derivatives.steps) > LONG_FORMULA,
            **pairs,
        )
        self.routing = load(
            ROUTING,
            TABLE="RECORDS" if layout.routes_by_record else "COLUMNS" if layout.dense else "CSR",
            CATEGORICAL=layout.n_categorical > 0,
            Position=layout.position_type,
            **(record if layout.routes_by_record else {}),
        )
        self.nodes, self.ring = load(NODES), load(RING)
        if backend.comm.size > 1:
            self.exchange = load(EXCHANGE)
        compile_together(loaded)

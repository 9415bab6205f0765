"""Computes SHAP values, a block of rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ..backends.devices import choose_backend
from ..backends.protocol import Backend
from ..backends.tables import Array, as_float64
from ..data import Source, dense, gpu_of, module_of
from ..data.schema import Schema
from ..model.forest import Forest
from .explanation import Explanation
from .inputs import input_values
from .plan import ShapPlan, make_plan

_ENOUGH_ROWS = 2048  # to keep every core busy


def explain(
    backend: Backend, forest: Forest, schema: Schema, X: Any, source: Source, pairs: bool, outputs: list[str]
) -> Explanation:
    """`source` has the features of `X`. The arrays of the result are on the device that holds `X`."""
    if "shap" not in forest.cache:
        forest.cache["shap"] = make_plan(forest, schema)
    plan, gpu, n_rows = forest.cache["shap"], gpu_of(X), source.shape[0]
    home = choose_backend("portable") if gpu is None else choose_backend("cuda", input_gpu=gpu)
    shape = (n_rows, *[len(schema.columns)] * (1 + pairs), forest.n_outputs)
    with backend.session():
        blocks = _blocks(backend, plan, source, pairs)
        # A GPU works on the first block while the host copies the input.
        blocks = itertools.chain(iter(list(itertools.islice(blocks, 1))), blocks)
        with home.session():
            values, data = home.xp.zeros(shape), input_values(X, schema)
            base = home.asarray(plan.expected[None].repeat(n_rows, 0))
            players: tuple[Array, ...] = ()  # where the values of the columns that the trees use belong
            if len(plan.columns) < len(schema.columns):
                columns = home.asarray(plan.columns)
                players = (columns[:, None], columns) if pairs else (columns,)
        for rows, block in blocks:
            block = backend.to_host(block) if gpu is None else block
            with home.session():
                if block.shape == shape:
                    values = module_of(values).ascontiguousarray(home.asarray(block))
                else:
                    values[rows, *players] = home.asarray(block)
    if forest.n_outputs == 1:
        return Explanation(values[..., 0], base[:, 0], data, list(schema.names))
    return Explanation(values, base, data, list(schema.names), outputs)


def _blocks(backend: Backend, plan: ShapPlan, source: Source, pairs: bool) -> Iterator[tuple[slice, Array]]:
    """Rows, and their values: (rows, columns, outputs), or (rows, columns, columns, outputs) for pairs."""
    trees, xp, source = plan.trees, backend.xp, dense(source)
    if not trees.n_players:
        return
    cells = max(trees.n_outputs * trees.n_players ** (1 + pairs), len(plan.features))
    # A block is bounded in memory, and in work so that Ctrl-C gets its turn.
    brief = max(256 * backend.block_cells // trees.value.size, _ENOUGH_ROWS)
    step = max(min(backend.block_cells // cells, brief), 1)
    unit = backend.asarray(plan.unit)
    for first in range(0, source.shape[0], step):
        rows = slice(first, min(first + step, source.shape[0]))
        block: Array = source.read(backend, rows, plan.features)
        features = as_float64(block.T)
        sums = xp.permute_dims(backend.shap_sums(trees, features, pairs), (3, 1, 2, 0))
        if not pairs:
            yield rows, xp.astype(_shared_out(backend, plan, sums[:, 0, :, :]), xp.float64) * unit
            continue
        # A pair's effect is shared between its two cells, and the diagonal has what is left of each value.
        both = sums[:, 1:, :, :] + xp.permute_dims(sums[:, 1:, :, :], (0, 2, 1, 3))
        own = 2 * sums[:, 0, :, :] - xp.sum(both, axis=1)
        diagonal = xp.eye(trees.n_players, dtype=xp.bool)[:, :, None]
        both = xp.where(diagonal, own[:, None, :, :], both)
        if plan.shared:
            both = _shared_out(backend, plan, xp.permute_dims(_shared_out(backend, plan, both), (0, 2, 1, 3)))
            both = (both + xp.permute_dims(both, (0, 2, 1, 3))) // 2  # as rounding spoils the symmetry
        yield rows, xp.astype(both, xp.float64) * (unit / 2)


def _shared_out(backend: Backend, plan: ShapPlan, credits: Array) -> Array:
    """Along the second axis, a derived column's credit goes to those that it is made of, in equal parts."""
    found = backend.xp.asarray(credits[:, : len(plan.columns), ...], copy=bool(plan.shared) or None)
    for player, places in enumerate(plan.shared, len(plan.columns)):
        part = credits[:, player, ...] // len(places)
        for place in places.tolist():
            found[:, place, ...] += part
    return found

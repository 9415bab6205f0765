"""Computes SHAP values, a block of rows at a time.

TreeSHAP gives each column that no derived column combines its value, and the operands of derived columns
their total. Sampled effects divide that total among them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backends.devices import choose_backend
from ..backends.protocol import Backend
from ..backends.tables import Array, as_float64
from ..data import DerivedSource, Source, dense, gpu_of, module_of
from ..data.schema import Schema
from ..model.forest import Forest
from .explanation import Explanation
from .inputs import input_values
from .plan import ShapPlan, plan_of
from .sampling import Effects, Sampler

_ENOUGH_ROWS = 2048  # to keep every core busy


def explain(
    backend: Backend,
    forest: Forest,
    schema: Schema,
    background: np.ndarray | None,
    X: Any,
    source: Source,
    pairs: bool,
    outputs: list[str],
) -> Explanation:
    """`source` has the features of `X`. The arrays of the result are on the device that holds `X`."""
    plan, gpu, n_rows = plan_of(forest, schema), gpu_of(X), source.shape[0]
    if len(plan.operands) and "sampler" not in forest.cache:
        assert background is not None
        forest.cache["sampler"] = Sampler(forest, schema, plan, background)
    home = choose_backend("portable") if gpu is None else choose_backend("cuda", input_gpu=gpu)
    shape = (n_rows, *[len(schema.columns)] * (1 + pairs), forest.n_outputs)
    with backend.session():
        blocks = _blocks(backend, plan, forest.cache.get("sampler"), source, pairs)
        # A GPU works on the first block while the host copies the input.
        blocks = itertools.chain(iter(list(itertools.islice(blocks, 1))), blocks)
        with home.session():
            values, data = home.xp.zeros(shape), input_values(X, schema)
            base = home.asarray(plan.expected[None].repeat(n_rows, 0))
            players: tuple[Array, ...] = ()  # where the values of the columns that the trees use belong
            if not np.array_equal(plan.columns, np.arange(len(schema.columns))):
                columns = home.asarray(plan.columns)
                players = (columns[:, None], columns) if pairs else (columns,)
        for rows, block in blocks:
            block = backend.to_host(block) if gpu is None else block
            with home.session():
                if block.shape == shape and not players:
                    values = module_of(values).ascontiguousarray(home.asarray(block))
                else:
                    values[rows, *players] = home.asarray(block)
    if forest.n_outputs == 1:
        return Explanation(values[..., 0], base[:, 0], data, list(schema.names))
    return Explanation(values, base, data, list(schema.names), outputs)


def _blocks(
    backend: Backend, plan: ShapPlan, sampler: Sampler | None, source: Source, pairs: bool
) -> Iterator[tuple[slice, Array]]:
    """Rows, and their values: (rows, columns, outputs), or (rows, columns, columns, outputs) for pairs."""
    trees, xp, source = plan.trees, backend.xp, dense(source)
    if not trees.n_players:
        return
    cells = max(trees.n_outputs * trees.n_players ** (1 + pairs), len(plan.features))
    # A block is bounded in memory, and in work so that Ctrl-C is noticed soon.
    brief = max(256 * backend.block_cells // trees.value.size, _ENOUGH_ROWS)
    step = max(min(backend.block_cells // cells, brief), 1)
    unit = backend.asarray(plan.unit)
    for first in range(0, source.shape[0], step):
        rows = slice(first, min(first + step, source.shape[0]))
        block: Array = source.read(backend, rows, plan.features)
        features = as_float64(block.T)
        sums = xp.permute_dims(backend.shap_sums(trees, features, pairs), (3, 1, 2, 0))
        values, effects = sums[:, 0, :, :], None
        if sampler:
            assert isinstance(source, DerivedSource)
            effects = sampler.effects(backend, source.operands, rows, pairs)
            values = _values_by_column(xp, plan, values, effects)
        if not pairs:
            yield rows, xp.astype(values, xp.float64) * unit
            continue
        both = sums[:, 1:, :, :] + xp.permute_dims(sums[:, 1:, :, :], (0, 2, 1, 3))
        if effects:
            both = _pairs_by_column(backend, plan, both, effects)
        # A pair's effect is shared between its two cells, and the diagonal has what is left of each value.
        own = 2 * values - xp.sum(both, axis=1)
        diagonal = xp.eye(len(plan.columns), dtype=xp.bool)[:, :, None]
        yield rows, xp.astype(xp.where(diagonal, own[:, None, :, :], both), xp.float64) * (unit / 2)


def _values_by_column(xp: Any, plan: ShapPlan, values: Array, effects: Effects) -> Array:
    """From the players' values, (rows, players, outputs)."""
    first = len(plan.columns) - len(plan.operands)
    sampled = _adjusted(xp, effects.mean[:, :-1, :], effects.size[:, :-1, :], values[:, first:, :], axis=1)
    return xp.concat([values[:, :first, :], sampled], axis=1)


def _pairs_by_column(backend: Backend, plan: ShapPlan, both: Array, effects: Effects) -> Array:
    """From the effects of pairs of players, (rows, players, players, outputs). The diagonal is zero."""
    xp, n = backend.xp, len(plan.operands)
    first, n_rows, n_outputs = len(plan.columns) - n, both.shape[0], both.shape[3]
    index = np.zeros((n + 1, n + 1), np.int64)
    index[np.triu_indices(n + 1, 1)] = np.arange(effects.pairs.shape[1])
    sampled = xp.take(effects.pairs, backend.asarray((index + index.T).ravel()), axis=1)
    sampled = xp.reshape(sampled, (n_rows, n + 1, n + 1, n_outputs))
    among_operands = sampled[:, :n, :n, :] * backend.asarray(1 - np.eye(n, dtype=np.int64)[:, :, None])

    # An operand's interaction with the other columns was sampled for them all as one. TreeSHAP says which of
    # them it meets in the trees, and what each of those has with all operands together.
    exact = both[:, :first, first:, :]
    sizes = (xp.take(exact, backend.asarray(np.flatnonzero(own)), axis=2) for own in plan.involves)
    size = xp.stack([xp.sum(xp.abs(cells), axis=2) for cells in sizes], axis=2)
    across = _adjusted(xp, _divided(xp, sampled[:, n:, :n, :], size, axis=1), size, exact, axis=2)
    upper = xp.concat([both[:, :first, :first, :], across], axis=2)
    lower = xp.concat([xp.permute_dims(across, (0, 2, 1, 3)), among_operands], axis=2)
    return xp.concat([upper, lower], axis=1)


def _adjusted(xp: Any, estimates: Array, size: Array, exact: Array, axis: int) -> Array:
    """The estimates, moved in proportion to `size` until they have the sum of `exact` along the axis."""
    gap = xp.sum(exact, axis=axis, keepdims=True) - xp.sum(estimates, axis=axis, keepdims=True)
    return estimates + _divided(xp, gap, size, axis)


def _divided(xp: Any, total: Array, size: Array, axis: int) -> Array:
    """Integer parts of `total` in proportion to `size`, or equal parts where all sizes are zero."""
    size = size + xp.astype(xp.sum(size, axis=axis, keepdims=True) == 0, xp.int64)
    share = xp.astype(size, xp.float64) / xp.astype(xp.sum(size, axis=axis, keepdims=True), xp.float64)
    return xp.astype(xp.astype(total, xp.float64) * share, xp.int64)

"""Predicts a few rows in one native call, since Python's part would otherwise take most of the time."""

from __future__ import annotations

import numpy as np

from ....formulas import maths
from ....losses.links import Link
from ....model.forest import Forest
from ...links import Output, by_row, finish
from ...portable import PortableBackend
from ...tables import Derivation, feature_dtype
from ..ops.binning import as_strided
from ..ops.derivation import derive
from ..runtime.compiling import State, inlined, serial_kernel
from ..runtime.emit import inline
from ..runtime.thread_pool import thread_pool_for
from .blocks import FEWEST_ROWS
from .prediction import NO_LEAVES, packed, walk_rows

# The links that cost Python most. `finish` does the others with a few of NumPy's own operations.
_LINKS = (Link.LOGISTIC, Link.HALF_LOGISTIC, Link.EXP, Link.SOFTMAX)
_LOGISTIC, _HALF_LOGISTIC, _EXP, _SOFTMAX, _NO_LINK = range(5)
_NUMPY = PortableBackend(np)
add_exp, add_log, exp, sigmoid = map(inline, (maths.add_exp, maths.add_log, maths.exp, maths.sigmoid))


@inlined
def _apply_link(link: int, score: np.ndarray, row: int) -> None:
    if link == _SOFTMAX:
        top, total = score[0, row], 0.0
        for k in range(len(score)):
            top = max(top, score[k, row])
        for k in range(len(score)):
            total = add_exp(total, score[k, row], top)
        for k in range(len(score)):
            score[k, row] = add_exp(0.0, score[k, row], add_log(top, total))
    elif link != _NO_LINK:
        for k in range(len(score)):
            x = score[k, row]
            score[k, row] = exp(x) if link == _EXP else sigmoid(2.0 * x if link == _HALF_LOGISTIC else x)


@serial_kernel
def _predict(s: State) -> int:
    """If `score` has two places for each output, it gets both classes."""
    base, score, n_rows = s.model.base, s.score, len(s.X)
    for k in range(len(base)):
        for row in range(n_rows):
            score[k, row] = base[k]
    walk_rows(s.model.forest, s.X, 0, n_rows, score, s.model.no_leaves)
    for row in range(n_rows):
        for k in range(len(score) - len(base)):
            score[len(base) + k, row], score[k, row] = score[k, row], -score[k, row]
        _apply_link(s.model.link, score, row)
    return 0


class Predictor:
    """A `Shortcut`."""

    def __init__(self, forest: Forest, output: Output, derivation: Derivation | None) -> None:
        self._linked = output.labels is None and not output.voters and output.link in _LINKS
        link = _LINKS.index(output.link) if self._linked else _NO_LINK
        self._model = State(forest=packed(forest), base=forest.base, link=link, no_leaves=NO_LEAVES)
        self._output, self._derivation = output, derivation
        self._n_inputs = len(derivation.inputs) if derivation else forest.n_features
        self._columns = forest.n_outputs * (2 if self._linked and output.both else 1)

    def __call__(self, X: np.ndarray) -> np.ndarray | None:
        if X.ndim != 2 or X.shape[1] != self._n_inputs or not 0 < len(X) < FEWEST_ROWS:
            return None
        score = np.empty((self._columns, len(X)))
        X = X.astype(feature_dtype(X.dtype), copy=False)
        if self._derivation:
            X = derive(thread_pool_for(1), self._derivation, X)
        _predict(State(model=self._model, X=as_strided(X), score=score))
        return by_row(self._output, score) if self._linked else finish(_NUMPY, self._output, score)


def predictor(forest: Forest, output: Output, derivation: Derivation | None) -> Predictor:
    if (key := ("cpu", output, derivation)) not in forest.cache:
        forest.cache[key] = Predictor(forest, output, derivation)
    return forest.cache[key]

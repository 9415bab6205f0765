"""The methods that explain, list and export a fitted model."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data import opened_once
from ..docstrings import documented
from ..explain.background import estimate_background
from ..explain.explanation import Explanation
from ..extras import require
from ..model.forest import Forest
from .summary import Summary, summarise

if TYPE_CHECKING:
    import onnx
    import pandas
    import treelite
    from numpy.typing import DTypeLike

    from ..backends.protocol import Backend
    from ..data import Source
    from ..data.schema import Schema
    from ..interop.onnx_export import Export


class ExplainExportMixin:
    """A part of `ForestEstimator`."""

    forest_: Forest
    schema_: Schema
    _takes_offset = _ranks = _predicts_spread = False

    if TYPE_CHECKING:

        def _check_fitted(self) -> None: ...

        def _open(self, X: Any, every_node: bool = False) -> tuple[Backend, Source]: ...

    @property
    def _scored_forest(self) -> Forest:
        """The forest whose scores the methods that predict start from."""
        return self.forest_

    @property
    def _n_voters(self) -> int:
        """The divisor that turns those scores from votes into shares."""
        return 1

    def _background(self) -> np.ndarray | None:
        """None without derived columns. Files of format 3 and callbacks' snapshots store no background."""
        if not self.schema_.derived or hasattr(self, "background_"):
            return getattr(self, "background_", None)
        if "background" not in (cache := self.forest_.cache):
            cache["background"] = estimate_background(self.forest_, self.schema_)
        return cache["background"]

    @documented("Explanation", "SHAP values, on the device that holds `X`.")
    def explain(self, X: Any, *, interactions: bool = False) -> Explanation:
        """Split each row's raw score among the input columns. See docs/explain.md."""
        from ..explain.values import explain

        self._check_fitted()
        X = opened_once(X)
        backend, source = self._open(X, every_node=True)
        n_outputs, classes = self.forest_.n_outputs, getattr(self, "_classes", ())
        by_class = len(classes) > 2 or (len(classes) and self.forest_.link.coupled)
        names = [str(name) for name in (classes if by_class else range(n_outputs))]
        return explain(
            backend, self.forest_, self.schema_, self._background(), X, source, bool(interactions), names
        )

    @documented("Summary", "It prints as text in a terminal, and as tables in a notebook.")
    def summary(self) -> Summary:
        """Show how each column was read, how rows were held out, what was tried and what was chosen."""
        self._check_fitted()
        return summarise(self)

    @documented("pandas.DataFrame", "A row for each node.")
    def trees_to_frame(self, trees: int | Iterable[int] | None = None) -> pandas.DataFrame:
        """List the trees' nodes, in the terms of the input columns. See docs/explain.md."""
        from ..explain.nodes import node_table

        self._check_fitted()
        return require("pandas", "pandas").DataFrame(node_table(self.forest_, self.schema_, trees))

    @documented(
        "pandas.DataFrame", "For each text column and output, from the most raising to the most lowering."
    )
    def top_words(self, n: int = 10) -> pandas.DataFrame:
        """List the words that raise and lower the prediction most. See docs/text.md."""
        from ..explain.words import FIELDS, top_words

        self._check_fitted()
        if not isinstance(n, Integral) or n < 1:
            raise ValueError(f"n must be a positive integer, not {n!r}.")
        rows = list(top_words(self.schema_, getattr(self, "_classes", ()), n))
        return require("pandas", "pandas").DataFrame(rows, columns=FIELDS)

    @documented("onnx.ModelProto", "A graph that takes the raw columns.")
    def to_onnx(
        self, *, dtype: DTypeLike = "float64", missing: str | None = None, offset: bool = False
    ) -> onnx.ModelProto:
        """Export the category look-ups, the trees and the link to ONNX. See docs/export.md."""
        export = self._onnx_export(dtype, missing, offset)
        self._add_onnx_outputs(export)
        return export.graph.model()

    def _onnx_export(self, dtype: DTypeLike, missing: str | None, offset: bool) -> Export:
        from ..interop.onnx_export import Export

        self._check_fitted()
        if not isinstance(offset, bool | np.bool_):
            raise ValueError("offset must be True or False. Its values go to the graph when it runs.")
        if offset and not self._takes_offset:
            raise ValueError(f"{type(self).__name__} takes no offset.")
        forests = [value for value in vars(self).values() if isinstance(value, Forest)]
        return Export(forests, self.schema_, self._sentinels(), dtype, missing, offset)

    def _add_onnx_outputs(self, export: Export) -> None:
        from ..interop.onnx_export import Labels

        if (classes := getattr(self, "_classes", None)) is None:
            export.add_prediction(self._scored_forest)
        else:
            labels = Labels(classes, getattr(self, "_multilabel", False), self._n_voters)
            export.add_classes(self._scored_forest, labels)

    @documented("treelite.Model", "A model that takes what `to_matrix` gives.")
    def to_treelite(self, *, guard: bool = True) -> treelite.Model:
        """Export the trees to Treelite. See docs/export.md."""
        from ..interop.treelite_export import to_treelite

        self._check_fitted()
        n_classes = len(getattr(self, "_classes", ()))
        return to_treelite(self.forest_, self.schema_, n_classes, self._ranks, self._sentinels(), guard)

    def _sentinels(self) -> np.ndarray | None:
        """The ranges of values, other than NaN, that an imported model reads as missing."""
        ranges = self.missing_["ranges"] if hasattr(self, "missing_") else np.nan
        return None if np.isnan(ranges).all() else np.asarray(ranges)

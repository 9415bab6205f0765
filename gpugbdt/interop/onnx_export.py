"""A fitted model as an ONNX graph: columns to features, the trees, and the link, all in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..data.schema import Schema
from ..losses.links import Link
from ..model.forest import Forest
from .onnx_graph import Graph
from .onnx_inputs import add_features, check_missing_text
from .onnx_trees import add_trees

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Labels(NamedTuple):
    """How a classifier's scores become labels."""

    classes: np.ndarray
    multilabel: bool
    n_voters: int  # divides the scores of a random forest


class Export:
    """A graph that has a model's inputs. The estimator adds its outputs, and `graph.model()` ends it."""

    def __init__(
        self, forests: Sequence[Forest], schema: Schema, sentinels: np.ndarray | None, dtype: DTypeLike,
        missing: str | None, offset: bool,
    ) -> None:  # fmt: skip
        """`sentinels` (2, features) bounds the values that an imported model reads as missing."""
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")
        for forest in forests:
            check_missing_text(forest, schema, missing)
        self.graph = graph = Graph(schema.names)
        self._dtype, self._takes_offset = np.dtype(dtype), offset
        features = add_features(graph, schema, self._dtype, missing)
        if sentinels is not None:
            above, below = (
                graph.apply(op, features, v)
                for op, v in zip(("GreaterOrEqual", "LessOrEqual"), sentinels, strict=True)
            )
            features = graph.apply("Where", graph.apply("And", above, below), np.nan, features)
        self._features = features

    def score(self, forest: Forest) -> str:
        """A forest's raw scores, (rows, outputs), without any offset."""
        return self.graph.apply("Add", add_trees(self.graph, forest, self._features), forest.base)

    def with_offset(self, score: str, columns: int) -> str:
        """`score` plus an input of so many `columns`, if the graph is to take one. Call it once."""
        if not self._takes_offset:
            return score
        graph, shape = self.graph, [columns] if columns > 1 else []
        offset = graph.input(graph.fresh("offset"), self._dtype, *shape, note="added to the raw score")
        offset = graph.cast(offset, np.float64)
        return graph.apply("Add", score, offset if shape else graph.apply("Unsqueeze", offset, [1]))

    def add_prediction(self, forest: Forest) -> str:
        """The output of a regressor or a ranker. Returns it as (rows, outputs)."""
        graph, sorts = self.graph, forest.link is Link.SORTED
        columns = 1 if sorts else forest.n_outputs  # quantiles share their target's offset
        linked = _link(graph, forest, self.with_offset(self.score(forest), columns))
        if forest.n_outputs == 1 and not sorts:
            graph.output("prediction", graph.apply("Squeeze", linked, [1]), np.float64)
        else:
            graph.output("prediction", linked, np.float64, forest.n_outputs)
        return linked

    def add_classes(self, forest: Forest, labels: Labels) -> None:
        _add_class_outputs(self.graph, forest, self.with_offset(self.score(forest), forest.n_outputs), labels)

    def add_interval(self, centre: str, spread: Forest, factor: float, least: float) -> None:
        """`centre` less and plus `factor` times exp of the score of `spread`, and no lower than `least`."""
        graph = self.graph
        radius = graph.apply("Mul", graph.apply("Exp", self.score(spread)), np.array([-factor, factor]))
        graph.output("interval", graph.apply("Max", graph.apply("Add", centre, radius), least), np.float64, 2)


def _link(graph: Graph, forest: Forest, score: str) -> str:
    """Spelt out, since onnxruntime does not apply every `post_transform` of TreeEnsemble."""
    if forest.link is Link.IDENTITY:
        return score
    if forest.link is Link.EXP:
        return graph.apply("Exp", score)
    if forest.link is Link.SOFTMAX:
        return graph.apply("Softmax", score, axis=1)
    if forest.link is Link.SORTED:
        return graph.apply("TopK", score, [forest.n_outputs], n_outputs=2, axis=1, largest=0)
    odds_against = graph.apply("Exp", graph.apply("Mul", score, -forest.link.log_odds))
    return graph.apply("Reciprocal", graph.apply("Add", 1.0, odds_against))


def _add_class_outputs(graph: Graph, forest: Forest, score: str, labels: Labels) -> None:
    names = _class_names(labels.classes)
    bagged = forest.link is Link.IDENTITY  # then the scores are the votes themselves
    if bagged:
        score = shares = graph.apply("Clip", graph.apply("Div", score, float(labels.n_voters)), 0.0, 1.0)
    else:
        shares = _link(graph, forest, score)
    if forest.n_outputs == len(names) and not labels.multilabel:
        best = graph.apply("ArgMax", score, axis=1, keepdims=0)
    else:  # a score says yes or no, to the second class or to one of several labels
        best = graph.cast(graph.apply("Greater", score, 0.5 if bagged else 0.0), np.int64)
        if labels.multilabel:
            graph.output("label", graph.apply("Gather", names, best), names.dtype, forest.n_outputs)
            graph.output("probabilities", shares, np.float64, forest.n_outputs)
            return
        best = graph.apply("Squeeze", best, [1])
        others = (
            graph.apply("Sub", 1.0, shares) if bagged else _link(graph, forest, graph.apply("Neg", score))
        )
        shares = graph.apply("Concat", others, shares, axis=1)
    graph.output("label", graph.apply("Gather", names, best), names.dtype)
    graph.output("probabilities", shares, np.float64, len(names))


def _class_names(classes: np.ndarray) -> np.ndarray:
    if all(isinstance(label, str) for label in classes.tolist()):
        return np.array(classes.tolist(), object)
    names = classes if classes.dtype.kind in "biuf" else np.array(classes.tolist())
    if names.dtype.kind not in "biuf" or classes.dtype.kind in "mM":
        raise ValueError(
            f"Class labels such as {classes[0]!r} cannot be exported to ONNX, which has text and numbers."
        )
    return names

"""A fitted model as a Treelite model, which takes the matrix of `treelite_matrix.py`."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..data import levels_sent_left
from ..data.schema import Schema
from ..extras import require
from ..losses.links import Link
from ..model.forest import Forest, set_members, with_stumps
from .treelite_matrix import are_codes, check_columns, matrix_names

if TYPE_CHECKING:
    import treelite

_POSTPROCESSORS = {
    Link.IDENTITY: "identity",
    Link.SORTED: "identity",  # of one quantile
    Link.LOGISTIC: "sigmoid",
    Link.HALF_LOGISTIC: "sigmoid",
    Link.SOFTMAX: "softmax",
    Link.EXP: "exponential",
}
_LEAF, _NUMERICAL_TEST, _CATEGORICAL_TEST = 0, 1, 2  # Treelite's TreeNodeType
_BELOW, _AT_MOST, _AT_LEAST = 2, 3, 5  # and its Operator
_MAX_LISTED = 1 << 28  # categories in all splits together, at four bytes each


def to_treelite(
    forest: Forest, schema: Schema, n_classes: int, ranks: bool, sentinels: np.ndarray | None, guard: bool
) -> treelite.Model:
    """`n_classes` is 0 unless the model classifies."""
    if forest.link is Link.SORTED and forest.n_outputs > 1:
        raise ValueError(
            "Several quantiles cannot be exported to Treelite, which cannot sort them. Use to_onnx, or fit a "
            "model for each quantile."
        )
    if sentinels is not None:
        raise ValueError(
            "A model imported with missing= or zero_as_missing cannot be exported to Treelite, which takes "
            "only NaN for missing. Use to_onnx."
        )
    check_columns(schema)
    if n_classes == 1:  # Treelite has no such task, so this is the sure second class of two
        forest = replace(forest, link=Link.IDENTITY, base=np.ones(1), value=np.zeros_like(forest.value))
    if n_classes > 2 or forest.link.coupled:
        task = "kMultiClf"
    else:
        task = "kBinaryClf" if n_classes else "kLearningToRank" if ranks else "kRegressor"
    forest = _outputs_in_turn(forest)
    if task != "kMultiClf" and forest.n_outputs > 1:
        forest = _base_in_leaves(forest)
    if guard and schema.computed.any():
        # Treelite's readers silently pad a matrix that is too narrow with missing values. These stumps make
        # every output NaN if the last column is missing.
        forest = with_stumps(forest, forest.n_features, 0.5, values=(np.nan, 0.0), covers=(0.0, 1.0))
    model, nodes = _empty_model(forest, schema, task), _node_fields(forest, schema)
    lists = _category_lists(forest, schema, nodes)
    _rewrite_extreme_tests(nodes, lists)
    for number in range(forest.n_trees):
        span = slice(*forest.starts[number : number + 2])
        fields = {name: values[span] for name, values in nodes.items()}
        tests = np.flatnonzero(fields["node_type"] == _CATEGORICAL_TEST)
        listed = [lists[span.start + node] for node in tests]
        lengths = np.zeros(len(fields["cleft"]), np.uint64)
        lengths[tests] = [len(codes) for codes in listed]
        fields |= _list_fields("category_list", np.concatenate([[], *listed]).astype(np.uint32), lengths)
        has_vector = (fields["node_type"] == _LEAF) & (forest.width > 1)
        fields |= _list_fields(
            "leaf_vector", forest.value[span][has_vector].ravel(), has_vector * forest.width
        )
        fields["num_nodes"] = np.array([len(lengths)], np.int32)
        fields["has_categorical_split"] = np.array([len(tests) > 0], np.uint8)
        tree = model.get_tree_accessor(number)
        for name, values in fields.items():
            if len(values):
                tree.set_field(name, values)
    return model


def _outputs_in_turn(forest: Forest) -> Forest:
    """nvForest refuses any other order of trees, such as that of XGBoost's boosted forests."""
    by_output = np.argsort(forest.output, kind="stable")
    turn = np.arange(forest.n_trees) - np.searchsorted(forest.output[by_output], forest.output[by_output])
    return replace(forest, trees_per_round=1).take_rounds(by_output[np.argsort(turn, kind="stable")])


def _base_in_leaves(forest: Forest) -> Forest:
    """TL2cgen adds the first target's intercept to every target, so each one's first tree takes it."""
    value, base = forest.value.copy(), forest.base.copy()
    for output, tree in zip(*np.unique(forest.output, return_index=True), strict=True):
        nodes, own = np.arange(*forest.starts[tree : tree + 2]), slice(output, output + forest.width)
        value[nodes[forest.left[nodes] < 0]] += base[own]
        base[own] = 0
    return replace(forest, value=value, base=base)


def _rewrite_extreme_tests(nodes: dict[str, np.ndarray], lists: dict[int, np.ndarray]) -> None:
    """Spell the tests that Treelite's readers get wrong in a way that all get right.

    TL2cgen takes an empty list, and `x <= -inf`, for false, whatever `x` is. nvForest reads `x <= inf` as
    `x < inf`. Both are right about `x < -inf`, which is never true, and `x >= -inf`, which always is.
    """
    numerical, threshold = nodes["node_type"] == _NUMERICAL_TEST, nodes["threshold"]
    always, lowest = numerical & (threshold == np.inf), numerical & (threshold == -np.inf)
    empty = np.array([node for node, codes in lists.items() if not len(codes)], np.int64)
    nodes["node_type"][empty] = _NUMERICAL_TEST
    nodes["cmp"][empty] = np.where(nodes["category_list_right_child"][empty], _AT_LEAST, _BELOW)
    nodes["category_list_right_child"][empty] = 0
    nodes["cmp"][always], nodes["cmp"][lowest] = _AT_LEAST, _BELOW
    threshold[empty], threshold[always], threshold[lowest] = -np.inf, -np.inf, np.finfo(np.float64).min


def _empty_model(forest: Forest, schema: Schema, task: str) -> treelite.Model:
    """The header, and a lone leaf for each tree. Treelite's builder is too slow to take every node."""
    builders = require("treelite.model_builder", "treelite")
    name = _POSTPROCESSORS[forest.link]
    along = (forest.output if forest.width == 1 else np.full(forest.n_trees, -1)).tolist()
    across = [0] * forest.n_trees
    if task == "kMultiClf":
        n_classes, shape, ids = [forest.n_outputs], (1, forest.width), (across, along)
        name = "identity_multiclass" if name == "identity" else name
    else:
        n_classes, shape, ids = [1] * forest.n_outputs, (forest.width, 1), (along, across)
    columns = matrix_names(schema)
    categories = {
        name: [v if isinstance(v, str | int | float) else str(v) for v in column.levels.tolist()]
        for name, column in zip(schema.names, schema.columns, strict=True)
        if column.levels is not None and not are_codes(column)
    }
    builder = builders.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=builders.Metadata(len(columns), task, False, len(n_classes), n_classes, shape),
        tree_annotation=builders.TreeAnnotation(forest.n_trees, *ids),
        postprocessor=builders.PostProcessorFunc(name, sigmoid_alpha=forest.link.log_odds or 1.0),
        base_scores=forest.base.tolist(),
    )
    for _ in range(forest.n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(0.0 if forest.width == 1 else [0.0] * forest.width)
        builder.end_node()
        builder.end_tree()
    model = builder.commit()
    model.get_header_accessor().set_field(
        "attributes", json.dumps({"columns": columns, "categories": categories})
    )
    return model


def _node_fields(forest: Forest, schema: Schema) -> dict[str, np.ndarray]:
    split, yes = forest.left >= 0, np.ones(len(forest.left), np.uint8)
    computed = np.append(schema.computed, True)  # the guard's column of ones comes last
    in_matrix = np.where(
        computed, len(schema.columns) + np.cumsum(computed) - 1, np.append(schema.column_of_feature, 0)
    )
    column, categories = in_matrix[forest.feature], [c.levels is not None for c in schema.columns]
    by_level = np.isin(column, np.flatnonzero(categories)) | (forest.category_set >= 0)
    kind = np.where(split, np.where(by_level, _CATEGORICAL_TEST, _NUMERICAL_TEST), _LEAF)
    return {
        "node_type": kind.astype(np.int8),
        "cleft": forest.left,
        "cright": np.where(split, forest.left + 1, -1).astype(np.int32),
        "split_index": np.where(split, column, -1).astype(np.int32),
        "default_left": forest.missing_left.astype(np.uint8),
        "leaf_value": np.ascontiguousarray(forest.value[:, 0]),
        "threshold": forest.threshold.copy(),
        "cmp": np.where(kind == _NUMERICAL_TEST, _AT_MOST, 0).astype(np.int8),
        "category_list_right_child": 0 * yes,
        "sum_hess": forest.cover,
        "sum_hess_present": yes,
        "gain": forest.gain,
        "gain_present": split.astype(np.uint8),
    }


def _category_lists(forest: Forest, schema: Schema, nodes: dict[str, np.ndarray]) -> dict[int, np.ndarray]:
    """Each categorical test's codes. Also sets, in `nodes`, where those codes and missing values go."""
    lists, total = {}, 0
    codes = {j: c.levels for j, c in enumerate(schema.columns) if c.levels is not None and are_codes(c)}
    for node in np.flatnonzero(nodes["node_type"] == _CATEGORICAL_TEST).tolist():
        column = int(nodes["split_index"][node])
        if schema.columns[column].levels is None:
            lists[node] = set_members(forest, node)
            continue
        left = levels_sent_left(forest, schema, node)
        # Listing the levels that part from an unseen one sends every unlisted code the unseen way.
        nodes["default_left"][node], nodes["category_list_right_child"][node] = left[-2:]
        listed = np.flatnonzero(left[:-2] != left[-1])
        lists[node] = (codes[column][listed] if column in codes else listed).astype(np.uint32)
        total += len(listed)
        if total > _MAX_LISTED:
            raise ValueError(
                f"Column {schema.names[column]!r} has too many categories for Treelite, which lists them at "
                "every split. Use to_onnx."
            )
    return lists


def _list_fields(name: str, content: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
    end = np.cumsum(lengths, dtype=np.uint64)
    return {name: content, f"{name}_begin": end - lengths.astype(np.uint64), f"{name}_end": end}

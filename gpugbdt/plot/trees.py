"""Draws one tree, from left to right, so that long names have room."""

from __future__ import annotations

import textwrap
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ..explain.nodes import node_table
from .canvas import LITERAL, NEUTRAL, axes, draws, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..estimators.base import ForestEstimator

_COLUMN, _ROW, _FONT = 2.5, 0.5, 8  # inches per level and per leaf, and points, on a figure of our own
_MAX_LEAVES = 512
_LISTED = 4  # categories or leaf values in a box


@draws
def tree(
    model: ForestEstimator, index: int = 0, *, max_depth: int | None = 4, ax: Axes | None = None
) -> Axes:
    """One tree, with column names and category values. The upper branch of each split is its "yes"."""
    model._check_fitted()
    if max_depth is not None and (not isinstance(max_depth, Integral) or max_depth < 1):
        raise ValueError(f"max_depth must be a positive integer or None, not {max_depth!r}.")
    nodes = node_table(model.forest_, model.schema_, [index])
    depth, left = nodes["depth"], nodes["left"]
    last = min(depth.max(), max_depth or np.inf)
    opened = (left >= 0) & (depth < last)
    height, n_ends = _heights(left, opened)
    if n_ends > _MAX_LEAVES:
        raise ValueError(f"{n_ends} leaves are too many to draw. Lower max_depth.")
    width, tall = _COLUMN * (last + 1), _ROW * (n_ends + 1)
    ax = axes(ax, width + 0.1, tall + 0.4)
    room = np.divide(ax.bbox.size, ax.figure.dpi)  # in inches
    font = _FONT * min(1, 1.2 * room[0] / width, 1.2 * room[1] / tall)
    style: dict[str, Any] = dict(fontsize=font, va="center", **LITERAL)
    on_branch: dict[str, Any] = style | dict(ha="right", va="bottom", color="#555555", fontsize=0.9 * font)
    for node, y in height.items():
        x = depth[node]
        if left[node] < 0:
            values = np.atleast_1d(nodes["value"][node]).tolist()
            text, colour = _listing(values), "#e6f0e2"
        elif opened[node]:
            text, colour = _question(nodes, node), "#e8eff8"
            for child, answer in enumerate(("yes", "no"), left[node]):
                ax.plot(
                    [x, x + 0.4, x + 0.4, x + 1],
                    [y, y, height[child], height[child]],
                    color=NEUTRAL,
                    linewidth=0.8,
                )
                answer += " or missing" * (nodes["missing_left"][node] == (answer == "yes"))
                ax.text(x + 0.96, height[child], answer, **on_branch)
        else:
            text, colour = "more splits …", "#f0f0f0"
        box = dict(boxstyle="round,pad=0.35", facecolor=colour, edgecolor=NEUTRAL, linewidth=0.6)
        ax.text(x, y, text, ha="left", bbox=box, **style)
    ax.set(xlim=(-0.05, last + 0.95), ylim=(n_ends, -1))
    ax.set_title(f"tree {nodes['tree'][0]}", fontsize="medium")
    ax.set_axis_off()
    return ax


def _heights(left: np.ndarray, opened: np.ndarray) -> tuple[dict[int, float], int]:
    """Each drawn node's place from the top, and how many rows there are."""
    height: dict[int, float] = {}
    waiting, splits = [0], []
    while waiting:
        node = waiting.pop()
        if opened[node]:
            splits.append(node)
            waiting += [left[node] + 1, left[node]]
        else:
            height[node] = len(height)
    n_ends = len(height)
    for node in reversed(splits):
        height[node] = (height[left[node]] + height[left[node] + 1]) / 2
    return height, n_ends


def _question(nodes: dict[str, np.ndarray], node: int) -> str:
    name, categories = shown(nodes["feature"][node], 60), nodes["categories"][node]
    if categories is None:
        threshold = nodes["threshold"][node]
        test = (
            "is present"
            if isinstance(threshold, float) and threshold == np.inf
            else f"≤ {shown(threshold, digits=6)}"
        )
    else:
        test = f"in {{{_listing(categories)}}}" + " or unseen" * nodes["unseen_left"][node]
    return "\n".join([*textwrap.wrap(name, 30), *textwrap.wrap(test, 30)])


def _listing(values: list[Any]) -> str:
    more = [f"+{len(values) - _LISTED} more"] * (len(values) > _LISTED)
    return ", ".join([shown(value, 14) for value in values[:_LISTED]] + more)

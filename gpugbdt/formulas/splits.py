"""Split scores, the policy of the search among them, leaf values and the routing rule.

Gradient sums `g`, and with them `l1`, weights, bounds and scores, are in the tree's integer gradient
units, so a target's scale cannot overflow them. Hessian sums `h` are in real units.
"""

from __future__ import annotations

import math

from .trace import Bool, Float, Int, clip, formula, maximum, where

NO_SPLIT = -math.inf


def _shrunk(g: Float, l1: Float) -> Float:
    return g - clip(g, -l1, l1)


@formula
def leaf_weight(g: Float, h: Float, l1: Float, l2: Float, lower: Float, upper: Float) -> Float:
    """The Newton step, within a node's bounds."""
    return clip(where(h > 0.0, -_shrunk(g, l1) / (h + l2), 0.0), lower, upper)


@formula
def node_score(g: Float, h: Float, l1: Float, l2: Float, lower: Float, upper: Float) -> Float:
    """Twice the loss that `leaf_weight` removes."""
    w = leaf_weight(g, h, l1, l2, lower, upper)
    return -w * (2.0 * _shrunk(g, l1) + (h + l2) * w)


@formula
def ridge_split_score(gl: Float, hl: Float, gr: Float, h: Float, l2: Float, min_h: Float) -> Float:
    """`split_score` without an L1 penalty, given both children's gradient sums."""
    hr = h - hl
    dl, dr = hl + l2, hr + l2
    return where((hl >= min_h) & (hr >= min_h), (gl * gl * dr + gr * gr * dl) / (dl * dr), NO_SPLIT)


@formula
def split_score(gl: Float, hl: Float, g: Float, h: Float, l1: Float, l2: Float, min_h: Float) -> Float:
    """The children's scores, given the left child's sums and the node's. `min_h` is positive."""
    return ridge_split_score(_shrunk(gl, l1), hl, _shrunk(g - gl, l1), h, l2, min_h)


@formula
def bounded_split_score(
    gl: Float, hl: Float, g: Float, h: Float, l1: Float, l2: Float, min_h: Float,
    lower: Float, upper: Float, direction: Float,
) -> Float:  # fmt: skip
    """`split_score` under bounds on the weights and a monotone `direction` of -1, 0 or 1."""
    left, right = (gl, hl, l1, l2, lower, upper), (g - gl, h - hl, l1, l2, lower, upper)
    ordered = direction * (leaf_weight(*right) - leaf_weight(*left)) >= 0.0
    return where(
        (hl >= min_h) & (h - hl >= min_h) & ordered, node_score(*left) + node_score(*right), NO_SPLIT
    )


@formula
def enough_rows(left: Float, rows: Float, min_rows: Float) -> Bool:
    return (left >= min_rows) & (rows - left >= min_rows)


@formula
def split_gain(score: Float, parent_score: Float, min_gain: Float, unit: Float) -> Float:
    """The gain of a node's best split, or 0 if it is not worth making.

    The floor is relative, so it rejects rounding noise at any scale of the target.
    """
    gain = score - parent_score
    return where((gain > score * 2.0**-40) & (gain >= min_gain / unit / unit), gain, 0.0)


@formula
def child_bounds(
    left_weight: Float, right_weight: Float, lower: Float, upper: Float, direction: Float
) -> tuple[Float, Float, Float, Float]:
    """(left lower, left upper, right lower, right upper): a monotone split parts them midway."""
    middle = 0.5 * (left_weight + right_weight)
    rising, falling = direction > 0.0, direction < 0.0
    return (
        where(falling, middle, lower),
        where(rising, middle, upper),
        where(rising, middle, lower),
        where(falling, middle, upper),
    )


@formula
def leaf_value(weight: Float, unit: Float, learning_rate: Float, limit: Float) -> Float:
    return clip(weight * unit * learning_rate, -limit, limit) + 0.0  # adding zero turns -0.0 into 0.0


@formula
def offers_cut(bin: Int, hessian: Int, categorical: Bool) -> Bool:
    """Whether a left child may end at this bin. It must hold active rows, and not a number's missing ones."""
    return (categorical | (bin > 0)) & (hessian > 0)


@formula
def beats(score: Float, order: Int, best_score: Float, best_order: Int) -> Bool:
    """The higher score wins, and then the lower order: of a feature, a `cut_order` or a node."""
    return (score > best_score) | ((score == best_score) & (order < best_order))


@formula
def cut_order(bin: Int, missing_right: Int) -> Int:
    """Within a feature, a tie goes to the lowest bin, and then to the cut that sends missing rows left."""
    return 2 * bin + missing_right


@formula
def category_order(g: Float, h: Float, l2: Float) -> Float:
    """Levels sorted by this, and then by bin, are split like the bins of a number."""
    return g / (h + l2)


@formula
def level_goes_left(key: Float, bin: Int, cut_key: Float, cut: Int) -> Bool:
    """Whether a level comes no later than the level `cut`, given the `category_order` of both."""
    return (key < cut_key) | ((key == cut_key) & (bin <= cut))


@formula
def cut_word(word: Int, cut: Int, missing_left: Bool) -> Int:
    """One 32-bit word of the set of bins that go left: 1 to `cut`, and perhaps the missing bin 0."""
    bits = 0xFFFFFFFF >> clip(32 * word + 31 - cut, 0, 32)
    return where((word == 0) & ~missing_left, bits & 0xFFFFFFFE, bits)


@formula
def missing_goes_left(has_missing: Bool, better_left: Bool, typical: Int, cut: Int) -> Bool:
    """A node without missing rows sends them the way of the feature's `typical` bin."""
    return where(has_missing, better_left, typical <= cut)


@formula
def unseen_go_left(left: Int, total: Int, missing: Int, missing_left: Bool) -> Bool:
    """Levels that a node has not seen follow the heavier child, by hessians. Missing rows do not count."""
    return 2 * (left - where(missing_left, missing, 0)) >= total - missing


@formula
def in_set(word: Int, member: Int) -> Bool:
    """Whether a bit set holds `member`, given its word number `member >> 5`."""
    return ((word >> (member & 31)) & 1) != 0


@formula
def goes_left(x: Float, threshold: Float, missing_left: Bool) -> Bool:
    return where(x == x, x <= threshold, missing_left)


@formula
def least_hessian(min_child_weight: Float, unit: Float) -> Float:
    """`min_h` for the scores above: a child holds at least one active row."""
    return maximum(min_child_weight, unit)

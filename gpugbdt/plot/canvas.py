"""What the plots share: axes, colours, and users' values as text."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ..docstrings import documented
from ..extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RAISES, LOWERS, NEUTRAL = "#c8402f", "#2f6db5", "#8c8c8c"
# Users' text must not be read as a formula or as LaTeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
draws = documented("matplotlib.axes.Axes", "The axes that it drew on.")


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    """`ax`, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    _, ax = require("matplotlib.pyplot", "matplotlib").subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shown(value: Any, limit: int = 36, digits: int = 4) -> str:
    """One short line. Long text loses its middle, since names often differ only at one end."""
    if value is None or value != value:
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 10**digits <= abs(float(value)) < 1e16 else f"{value:.{digits}g}"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        return str(value.astype("m8[us]").item())
    text = "".join(c if c.isprintable() else " " for c in str(value))
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"


def label_rows(ax: Axes, labels: list[str]) -> None:
    """Name the rows at y = 0, 1, ..., from the top."""
    ax.set_yticks(range(len(labels)), labels, **LITERAL)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def legend(ax: Axes, lines: list[Any], labels: list[str]) -> None:
    for text in ax.legend(lines, labels, frameon=False).get_texts():
        text.set(**LITERAL)


def largest(sizes: np.ndarray, max_features: int | None) -> np.ndarray:
    if max_features is not None and (not isinstance(max_features, Integral) or max_features < 1):
        raise ValueError(f"max_features must be a positive integer or None, not {max_features!r}.")
    return np.argsort(-sizes, kind="stable")[:max_features]

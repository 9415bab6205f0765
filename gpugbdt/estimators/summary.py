"""What a fit decided, as tables for a terminal or a notebook."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..data import column_names
from ..docstrings import documented_class
from ..plot.canvas import shown

_MAX_ROWS = 60  # of a table, when it is printed
_LONGEST_CELL = 80
Table = list[dict[str, Any]]


@documented_class
@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary()` returns. Each table is a list of dicts, which `pandas.DataFrame` takes."""

    title: str
    held_out: str
    columns: Table
    candidates: Table
    blend: Table
    derived_columns: list[str]

    def _tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        """Each table's heading, and its rows of text, of which the first has the names."""
        tables = {
            "Columns": self.columns,
            "Candidates": self.candidates,
            "Blend": self.blend,
            "Derived columns": [{"column": name} for name in self.derived_columns],
        }
        for heading, table in tables.items():
            names = list(dict.fromkeys(name for row in table for name in row))
            rows = [[_cell(row.get(name)) for name in names] for row in table[:_MAX_ROWS]]
            if rows:
                count = f" (the first {_MAX_ROWS} of {len(table):,})" if len(table) > _MAX_ROWS else ""
                yield heading + count, [list(map(_cell, names)), *rows]

    def __repr__(self) -> str:
        lines = [self.title, f"Held out: {_cell(self.held_out, 200)}"]
        for heading, rows in self._tables():
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["", heading, *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            each = (f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{''.join(each)}</tr>"

        parts = [f"<p><b>{html.escape(self.title)}</b><br>Held out: {html.escape(self.held_out)}</p>"]
        for heading, (names, *rows) in self._tables():
            body = "".join(line("td", row) for row in rows)
            parts.append(f"<p><b>{heading}</b></p><table>{line('th', names)}{body}</table>")
        # The classes keep MathJax from reading a name with dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _cell(value: Any, limit: int = _LONGEST_CELL) -> str:
    return "" if value is None else shown(value, limit)


def summarise(model: Any) -> Summary:
    schema, forest = model.schema_, model.forest_
    searches = getattr(model, "validation_", [])
    title = f"{type(model).__name__}: {forest.n_trees:,} trees on {len(schema.columns):,} columns"
    if (score := getattr(model, "best_score_", None)) is not None:
        title += f", with a held-out score of {score:.5g}"
    columns = [
        dict(zip(("column", "kind", "why"), (name, *column.describe()), strict=True))
        for name, column in zip(schema.names, schema.columns, strict=True)
    ]
    candidates = [
        ({"target": target} if len(searches) > 1 else {})
        | {name: one[name] for name in ("candidate", "derived_columns", "learning_rate", "rounds")}
        | {search["metric"]: float(one["curve"][one["rounds"] - 1]), "weight": one["weight"]}
        for target, search in enumerate(searches)
        for one in search["candidates"]
    ]
    held_out = "; or ".join(dict.fromkeys(search["held_out"] for search in searches))
    if not held_out:  # a forest, an imported model and a file from before version 0.5.0 have no record
        held_out = "none, since nothing was searched for" if hasattr(model, "validation_") else "not recorded"
    derived = column_names(schema)[len(schema.columns) :]
    return Summary(
        title, held_out, columns, candidates, list(map(dict, getattr(model, "settings_", ()))), derived
    )

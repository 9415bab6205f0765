"""The words of text columns that go most with a higher or a lower target."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..data import MAX_OUTPUTS, tokens
from ..data.schema import Schema

FIELDS = ("column", "output", "word", "effect", "rows")


def top_words(schema: Schema, classes: Sequence[Any], n: int) -> Iterator[tuple[Any, ...]]:
    """Rows of `FIELDS`. Ranking by effect over standard error keeps rare words from leading by chance."""
    for name, column in zip(schema.given_names, schema.columns, strict=True):
        if column.words is None or column.words.levels is None or column.words.statistics is None:
            continue
        words, (*effects, rows) = column.words.levels, column.words.statistics[:-2].T
        listed = np.flatnonzero(list(map(tokens.is_whole, words)))
        for number, effect in enumerate(effects[:: len(column.summaries)]):
            output = classes[number] if 2 < len(classes) <= MAX_OUTPUTS else number
            ranked = listed[np.argsort(-effect[listed] * np.sqrt(rows[listed]), kind="stable")]
            for k in [*ranked[effect[ranked] > 0][:n], *ranked[effect[ranked] < 0][-n:]]:
                yield name, output, unicodedata.normalize("NFC", words[k]), effect[k], int(rows[k])

"""The part of an ONNX graph that computes a text column's features, as `data/encoding/words.py` does."""

from __future__ import annotations

import functools

import numpy as np

from ..data import tokens
from ..data.schema import Column
from .onnx_graph import RUNTIME, Graph

# No word has either character. One stands for those that no token has, and the other lengthens short words.
_UNKNOWN, _PADDING = "\x01", "\x02"
_FOLDED_BELOW = 0x30000  # folding changes no later character


def add_word_features(graph: Graph, text: str, vocabulary: Column) -> str:
    """(rows, features), for `text` of shape (rows,)."""
    assert vocabulary.statistics is not None
    apply = graph.apply
    # Tokenizer's output has no usable shape unless the batch has a word, so a row is added, and dropped last.
    codes, length = _token_codes(graph, apply("Concat", text, _text("."), axis=0), vocabulary)
    # Sorting brings a token's repeats together, so that each counts once.
    ordered = apply("TopK", codes, apply("Shape", codes, start=1), n_outputs=2, axis=1)
    previous = graph.columns(apply("Pad", ordered, [0, 1, 0, 0], -1), 0, -1)
    is_first = graph.cast(apply("Not", apply("Equal", ordered, previous)), np.float64)
    features, count = [], apply("ReduceSum", is_first, [1])
    for statistic in vocabulary.statistics.T[:-1]:
        values = apply("Gather", statistic, ordered)
        mean = apply("Div", apply("ReduceSum", apply("Mul", values, is_first), [1]), count)
        features += [mean, apply("ReduceMax", values, [1]), apply("ReduceMin", values, [1])]
    return apply("Slice", apply("Concat", *features, graph.cast(length, np.float64), axis=1), [0], [-1])


def _token_codes(graph: Graph, text: str, vocabulary: Column) -> tuple[str, str]:
    """Each row's codes, with repeats, and its number of words."""
    apply, levels = graph.apply, vocabulary.levels
    assert levels is not None

    def codes(spelt: str) -> str:
        return graph.look_up(spelt, levels, np.arange(len(levels)), len(levels))

    edge = apply("Expand", _text(""), apply("Concat", apply("Shape", text), [1], axis=0))
    words = apply("Concat", edge, _split(graph, text, tokens.WORD), edge, axis=1)
    length = apply("ReduceSum", graph.cast(apply("Not", apply("Equal", words, _text(""))), np.int64), [1])

    distinct, _, index = graph.apply_all("Unique", words, n_outputs=3)
    distinct = _folded(graph, distinct, set("".join(levels)))
    # A shorter word's prefix includes padding, and so matches no token.
    prefixes = _joined(graph, _characters(graph, distinct, tokens.PREFIX_LENGTH), tokens.PREFIX_LENGTH)
    prefixes = codes(apply("StringConcat", prefixes, _text(tokens.PREFIX_MARK)))
    index = apply("Reshape", index, apply("Shape", words))
    before, index = graph.columns(index, 0, -1), graph.columns(index, 1)
    firsts = apply("Gather", apply("StringConcat", distinct, _text(tokens.PAIR_MARK)), before)
    pair = codes(apply("StringConcat", firsts, apply("Gather", distinct, index)))
    word, prefix = apply("Gather", codes(distinct), index), apply("Gather", prefixes, index)

    # Past a text's end there is no pair. The empty word takes its place, which every text has anyway.
    position = apply("CumSum", apply("Expand", [1], apply("Shape", index)), 1, exclusive=1)
    pair = apply("Where", apply("LessOrEqual", position, length), pair, word)
    return apply("Concat", word, prefix, pair, axis=1), length


def _text(value: str) -> np.ndarray:
    return np.array([value], object)


def _split(graph: Graph, strings: str, pattern: str) -> str:
    """The matches in each string, along a new last axis that is padded with empty strings."""
    return graph.apply(
        "Tokenizer", strings, domain=RUNTIME, tokenexp=pattern, mark=0, mincharnum=1, pad_value=""
    )


def _characters(graph: Graph, words: str, count: int) -> str:
    """(words, at least `count`): each word's characters, and then `_PADDING` or empty strings."""
    return _split(graph, graph.apply("StringConcat", words, _text(_PADDING * count)), ".")


def _joined(graph: Graph, characters: str, count: int) -> str:
    """The first `count` characters of each word."""
    columns = (graph.apply("Gather", characters, place, axis=1) for place in range(count))
    return functools.reduce(functools.partial(graph.apply, "StringConcat"), columns)


def _folded(graph: Graph, words: str, alphabet: set[str]) -> str:
    """By a table of characters, since ONNX's own lower-casing depends on the locale."""
    candidates = (*map(chr, range(_FOLDED_BELOW)), *sorted(alphabet))
    folded = {c: f for c in candidates if (f := tokens.fold(c))[0] in alphabet} | {"": "", _PADDING: ""}
    keys, values = (np.array(list(part), object) for part in (folded, folded.values()))
    characters = graph.look_up(_characters(graph, words, tokens.LONGEST_WORD), keys, values, _UNKNOWN)
    return _joined(graph, characters, tokens.LONGEST_WORD)

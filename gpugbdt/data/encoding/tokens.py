"""Splits text into tokens: words, pairs of neighbouring words, and the first letters of words.

Saved models depend on these rules, and `interop/onnx_words.py` repeats them in a graph. Characters are
listed by range, since the class of word characters differs between regex engines and their versions.
"""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...collective.caching import weak_cache
from ..schema import Column

# Letters and marks of the scripts that put spaces between words, from Latin to Sinhala and on to Hangul.
_LETTERS = (
    "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u05ff\u0620-\u06d3\u06d5-\u0963\u0966-\u0dff\u10a0-\u135f\u13a0-\u177f"
    "\u1e00-\u1fff\uac00-\ud7af"
)
# Everything but spaces, controls, surrogates, and the joiners and selectors within emoji.
_VISIBLE = (
    "!-~\xa1-\u1fff\u2010-\u2027\u2030-\u205e\u2070-\u2fff\u3001-\ud7ff\ue000-\ufdff\ufe10-\ufefe"
    "\uff00-\U0010ffff"
)
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\U0001f300-\U0001faff"  # Thai to Khmer, CJK, emoji
LONGEST_WORD, PREFIX_LENGTH = 24, 4
# A word is a run of letters, a run of digits, or any other single character.
WORD = f"[{_LETTERS}]{{1,{LONGEST_WORD}}}|[0-9]{{1,{LONGEST_WORD}}}|[{_VISIBLE}]"
PAIR_MARK, PREFIX_MARK = " ", "*"  # as in "not good" and "deli*"

_WORDS_AND_END = re.compile(rf"{WORD}|\Z")  # an empty word ends each text, and pairs with its first and last
_PHRASE = re.compile(
    rf"[{_LETTERS}]{{2}}[^{_LETTERS}0-9]+[{_LETTERS}]{{2}}|[{_UNSPACED}]{{4}}|^\["
    rf"|(?:[{_LETTERS}]\S{{0,{LONGEST_WORD}}}\s+){{2}}[{_LETTERS}]"  # three codes, such as E11 I10 J45
)
_SAMPLED_STRINGS = 1000


def looks_like_text(strings: Sequence[str]) -> bool:
    """Whether a quarter of these distinct strings are phrases or lists, as ids and hashes are not."""
    sample = strings[:: len(strings) // _SAMPLED_STRINGS + 1]
    return 4 * sum(bool(_PHRASE.search(string)) for string in sample) > len(sample)


def fold(character: str) -> str:
    """In lower case, and with its accent as a separate character."""
    return unicodedata.normalize("NFD", character).casefold()


def is_whole(token: str) -> bool:
    """Whether it is a word or two, and neither a prefix nor the start or end of a text."""
    return all(token.split(PAIR_MARK)) and not token.endswith(PREFIX_MARK)


class Words(NamedTuple):
    """The words of some texts, one text after another."""

    distinct: list[str]  # folded; the empty word is first
    word: np.ndarray  # each word's index in `distinct`
    text: np.ndarray  # the number of its text

    def prefixes(self) -> list[str | None]:
        """Of the `distinct` words."""
        return [w[:PREFIX_LENGTH] + PREFIX_MARK if len(w) >= PREFIX_LENGTH else None for w in self.distinct]


def split_words(texts: Sequence[str]) -> Words:
    """Each word is handled in C. Only the distinct ones pass through Python code."""
    spellings: dict[str, int] = defaultdict(itertools.count(1).__next__, {"": 0})
    found = itertools.chain.from_iterable(map(_WORDS_AND_END.findall, texts))
    spelling = np.fromiter(map(spellings.__getitem__, found), np.int32)
    distinct, word = _numbered([w.lower() if w.isascii() else "".join(map(fold, w)) for w in spellings])
    return Words(distinct, word[spelling], np.cumsum(np.roll(spelling == 0, 1)) - 1)


def _numbered(items: Sequence[str | None]) -> tuple[list, np.ndarray]:
    """The distinct items, and each item's index among them."""
    index: dict[str | None, int] = defaultdict(itertools.count().__next__)
    numbers = np.fromiter(map(index.__getitem__, items), np.int64, len(items))
    return list(index), numbers


def _pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first << 32 | second


def _once_per_text(words: Words, tokens: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (text, token) pairs in order. Each array of `tokens` has an entry for every word."""
    keys = np.concatenate([_pair_keys(words.text, token) for token in tokens])
    keys.sort()
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    return keys >> 32, keys.astype(np.int32)


def frequent_tokens(words: Words, rows: np.ndarray, fewest: int, most: int) -> Iterator[str]:
    """The `most` commonest tokens among those in `fewest` rows or more. `rows` counts each text's rows.

    A pair comes after both of its words, so any leading part of the result is a valid vocabulary.
    """
    singles, number = _numbered([*words.distinct, *words.prefixes()])
    pairs, pair = np.unique(_pair_keys(np.roll(words.word, 1), words.word), return_inverse=True)
    prefix = number[len(words.distinct) :][words.word]
    text, token = _once_per_text(words, [words.word, prefix, pair + len(singles)])
    counts = np.bincount(token, rows[text])
    counts[singles.index(None)] = 0  # the prefix of short words
    frequent = np.flatnonzero(counts >= fewest)
    for k in frequent[np.argsort(-counts[frequent], kind="stable")[:most]].tolist():
        if k >= len(singles):
            first, second = divmod(int(pairs[k - len(singles)]), 1 << 32)
            yield singles[first] + PAIR_MARK + singles[second]
        else:
            yield singles[k]


class Tokens(NamedTuple):
    """Each text's distinct tokens, as codes in a vocabulary. Unknown ones share the code after the last."""

    codes: np.ndarray  # int32, one text after another
    counts: np.ndarray  # how many codes each text has; at least 1
    lengths: np.ndarray  # each text's number of words


class _Index:
    """A vocabulary's codes: by spelling for words and prefixes, and by the codes of their words for pairs."""

    def __init__(self, vocabulary: list[str]) -> None:
        self.unknown = len(vocabulary)
        self.code: dict[str | None, int] = dict(zip(vocabulary, itertools.count()))
        pairs = [token.partition(PAIR_MARK) for token in vocabulary if PAIR_MARK in token]
        keys = _pair_keys(*(self.find([pair[k] for pair in pairs]) for k in (0, 2)))
        order = np.argsort(keys)
        self.pair_keys = np.append(keys[order], np.iinfo(np.int64).max)
        self.pair_codes = np.append(self.find(list(map("".join, pairs)))[order], self.unknown)

    def find(self, tokens: Sequence[str | None]) -> np.ndarray:
        return np.fromiter(map(self.code.get, tokens, itertools.repeat(self.unknown)), np.int64, len(tokens))


_index_of = weak_cache(lambda vocabulary: _Index(vocabulary.levels.tolist()))


def find_tokens(vocabulary: Column, words: Words) -> Tokens:
    """`vocabulary` has the tokens as its levels."""
    index = _index_of(vocabulary)
    word, prefix = index.find(words.distinct)[words.word], index.find(words.prefixes())[words.word]
    keys = _pair_keys(np.roll(word, 1), word)
    at = np.searchsorted(index.pair_keys, keys)
    pair = np.where(index.pair_keys[at] == keys, index.pair_codes[at], index.unknown)
    text, codes = _once_per_text(words, [word, prefix, pair])
    return Tokens(codes, np.bincount(text), np.bincount(words.text) - 1)

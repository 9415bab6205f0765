"""The features of a text column: target statistics of its tokens, pooled over each row.

While it is fitted, a text column is a category whose levels are all its distinct strings. A token's sums are
those of the levels that contain it, so each string is split once, and all shards get the same result.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...formulas.sums import ordered_sum
from ..containers.vectors import objects
from ..schema import Column
from .target_encoding import FOLDS, Statistics, Sums, predicts, shrunk_means
from .tokens import Tokens, find_tokens, frequent_tokens, split_words

MIN_TOKEN_ROWS = 3  # a model keeps no token or whole string that fewer rows have, since it may be private
MAX_TOKENS = 1 << 17
_PRIOR_ROWS = 3.0  # 2 to 5 do about equally well on real tables; 15 costs 4%
_SAMPLED_CHARACTERS = 1 << 24  # the vocabulary comes from so much of the text
_CHUNK_CHARACTERS = 1 << 22  # are split at a time, which bounds the temporary arrays
NO_WORDS = Column(kind="category", levels=objects([]), statistics=np.zeros((2, 1)))


def _sizes(texts: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(len, texts), np.int64, len(texts)) + 1


def _tokenised(vocabulary: Column, texts: Sequence[str]) -> Iterator[Tokens]:
    firsts = np.flatnonzero(np.diff(np.cumsum(_sizes(texts)) // _CHUNK_CHARACTERS, prepend=-1)).tolist()
    for first, end in zip(firsts, [*firsts[1:], len(texts)], strict=False):
        yield find_tokens(vocabulary, split_words(texts[first:end]))


def _pooled(tokens: Tokens, values: np.ndarray) -> np.ndarray:
    """(features, texts), in the order of `Column.added`. `values` are (statistics, tokens + 1)."""
    starts, features = np.cumsum(tokens.counts) - tokens.counts, []
    for statistic in values:
        own = statistic[tokens.codes]
        total, highest, lowest = (f.reduceat(own, starts) for f in (np.add, np.maximum, np.minimum))
        features += [total / tokens.counts, highest, lowest]
    return np.stack([*features, tokens.lengths])


def word_features(vocabulary: Column, texts: Sequence[str]) -> np.ndarray:
    """(features, texts), for prediction."""
    assert vocabulary.statistics is not None
    values = vocabulary.statistics[:, :-1].T
    return np.hstack([_pooled(tokens, values) for tokens in _tokenised(vocabulary, texts)])


class TrainingText:
    """The tokens of a column's distinct training strings, and then of a missing and an unseen one."""

    def __init__(self, column: Column, counts: np.ndarray) -> None:
        """`counts` has each level's rows. A continued fit adds to the vocabulary that the column has."""
        assert column.levels is not None and column.words is not None and column.words.levels is not None
        texts, rows = [*column.levels.tolist(), "", ""], np.append(counts, [0, 0])
        step = int(_sizes(texts).sum()) // _SAMPLED_CHARACTERS + 1
        sample = split_words(texts[::step])
        known = column.words.levels.tolist()
        tokens = dict.fromkeys([*known, *frequent_tokens(sample, rows[::step], MIN_TOKEN_ROWS, MAX_TOKENS)])
        self.vocabulary = Column(kind="category", levels=objects(tokens)[:MAX_TOKENS])
        self._size = min(len(tokens), MAX_TOKENS) + 2
        chunks = [find_tokens(self.vocabulary, sample)] if step == 1 else _tokenised(self.vocabulary, texts)
        self._chunks = list(chunks)

    def _in_folds(self, fold: np.ndarray) -> Iterable[tuple[slice, Tokens]]:
        """Each chunk's strings, and its tokens coded as `code * FOLDS + fold`."""
        first = 0
        for tokens in self._chunks:
            own = slice(first, first := first + len(tokens.counts))
            yield own, tokens._replace(codes=tokens.codes * FOLDS + np.repeat(fold[own], tokens.counts))

    def learn(self, found: Statistics) -> tuple[Column, np.ndarray, bool]:
        """The vocabulary with its statistics, each string's out-of-fold features, and whether those predict.

        `found` are the statistics of the whole strings.
        """
        # A string joins the fold that holds most of its rows. Equal strings then share one, or a row's target
        # could be recovered from the differences between their features. Ties rotate.
        turn = (np.arange(len(found.rows))[:, None] + np.arange(FOLDS)) % FOLDS
        fold = np.argmax(found.rows * FOLDS + turn, axis=1)
        parts = [found.rows, *(part for sums in found.sums for part in (sums.total, sums.weight))]
        by_string = np.stack(list(map(ordered_sum, parts)))
        by_token = np.zeros((len(parts), self._size * FOLDS))
        for own, tokens in self._in_folds(fold):
            for part, values in zip(by_token, by_string[:, own], strict=True):
                part += np.bincount(tokens.codes, np.repeat(values, tokens.counts), len(part))
        by_token[:, -2 * FOLDS :] = 0  # unknown tokens count as average
        rows, *token_sums = by_token.reshape(len(parts), -1, FOLDS)

        whole, by_fold = [], []
        for sums, total, weight in zip(found.sums, token_sums[::2], token_sums[1::2], strict=True):
            whole.append(shrunk_means(ordered_sum(total), ordered_sum(weight), _PRIOR_ROWS, sums))
            by_fold.append(_out_of_fold_means(total, weight, sums, fold).ravel())
        features = np.hstack([_pooled(tokens, np.stack(by_fold)) for _, tokens in self._in_folds(fold)])
        useful = any(
            _predicts_strings(feature, by_string[1 + k // 3 * 2], by_string[2 + k // 3 * 2])
            for k, feature in enumerate(features[:-1])
        )
        statistics = np.stack([*whole, ordered_sum(rows)], axis=1)
        return replace(self.vocabulary, statistics=statistics), features.T, useful


def _out_of_fold_means(total: np.ndarray, weight: np.ndarray, sums: Sums, fold: np.ndarray) -> np.ndarray:
    """(tokens, FOLDS). Each is centred on the other folds' mean, or common tokens would reveal the fold's."""

    def others(by_fold: np.ndarray) -> np.ndarray:
        return ordered_sum(by_fold)[..., None] - by_fold

    all_total, all_weight = (others(np.bincount(fold, ordered_sum(a), FOLDS)) for a in sums[:2])
    centre = all_total / np.where(all_weight > 0, all_weight, 1.0)
    return shrunk_means(others(total) - centre * others(weight), others(weight), _PRIOR_ROWS, sums)


def _predicts_strings(feature: np.ndarray, total: np.ndarray, weight: np.ndarray) -> bool:
    """Each string counts as one observation, since its rows may share an effect that is not in its words."""
    seen = weight > 0
    if not seen.any():
        return False
    feature, residual = feature[seen], total[seen] / np.sqrt(weight[seen])
    centred, variance = feature - ordered_sum(feature) / len(feature), ordered_sum(residual * residual)
    return predicts(centred, residual, variance / len(feature))

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from ..data import RawData, Rows, computed, opened_once, read_columns, read_numbers, read_queries
from ..distributed import by_partition
from ..docstrings import documented, documented_class
from ..losses.classification import LambdaRank
from ..training.ranking import NDCG, RankingObjective
from .arguments import given_sets
from .base import raw_scores
from .boosted import BoostedTrees
from .parameters import Range


@documented_class
@dataclass(eq=False, repr=False, kw_only=True)
class GBDTRanker(BoostedTrees):
    """Gradient-boosted trees that order the rows of each query, by LambdaMART."""

    top_k: int = 30
    _ranks, _task = True, "ranking"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    @documented("self", "The fitted estimator.")
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        offset: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        eval_offset: Any = None,
    ) -> Self:
        """Train on the relevance grades `y`. It needs `qid`, unless a `Dataset` holds that."""
        if self.step != "newton":
            raise ValueError(
                "LambdaMART has gradients but no loss to search along, so step must be 'newton'."
            )
        train = RawData(X, y, sample_weight, offset, qid, groups)
        return self._fit(given_sets(train, eval_set, offset=eval_offset, qid=eval_qid))

    @documented("array of shape (rows,)", "The higher, the more relevant.")
    @by_partition
    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Score the rows, to order those of a query."""
        return self._predict(X, raw_scores, offset)

    @documented("float", "The mean NDCG, over the queries that have a relevant row.")
    def score(self, X: Any, y: Any, *, qid: Any = None, k: int = 10, offset: Any = None) -> float:
        """Measure the order of each query's first `k` rows."""
        if not Range(Integral, 1).holds(k):
            raise ValueError(f"k must be an integer of at least 1, not {k!r}.")
        self._check_fitted()
        X = opened_once(X)
        backend, source = self._open(X)
        prediction, n_rows = self.predict(X, offset=computed(offset)), source.shape[0]
        with backend.session():
            query = (
                None if qid is None else read_queries(backend, read_columns(qid, n_rows, "qid", True), None)
            )
            rows = Rows(source, read_numbers(backend, y, n_rows, "y"), None, None, query)
            objective = RankingObjective.of(backend, LambdaRank(), rows, self.top_k)
            objective.check_targets(objective.loss, "y")
            return NDCG(objective, k)(backend.asarray(prediction)[None, :])

    @documented("iterator of arrays", "The result after each round.")
    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Follow `predict` through the rounds."""
        return self._staged(X, raw_scores, offset)

"""What the three translations share: reading each parameter once, and naming those that are left."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ...training.config import with_larger_hessians


class Ported(NamedTuple):
    estimator: str  # the name of our class
    parameters: dict[str, Any]


class Objective(NamedTuple):
    task: str  # the end of the name of our class
    loss: Any
    metric: Any  # the source's default


def holds_only_settings(model: Any) -> bool:
    """Whether it is a dict of parameters or an unfitted estimator, as opposed to a trained model."""
    if not hasattr(model, "get_params") or isinstance(model, type):
        return isinstance(model, Mapping)
    try:
        check_is_fitted(model)
    except NotFittedError:
        return True
    return False


def task_of(model: Any, library: str) -> str | None:
    """The end of the name of our class for a library's estimator. None for a dict."""
    if isinstance(model, Mapping):
        return None
    if not any(kind.__module__.partition(".")[0] == library.lower() for kind in type(model).__mro__):
        raise ValueError(f"{type(model).__name__} is not one of {library}'s estimators.")
    return "Classifier" if is_classifier(model) else "Regressor" if is_regressor(model) else "Ranker"


class Translation:
    """Each of the source's parameters is taken at most once. `finish` refuses any that were not."""

    def __init__(
        self, library: str, given: Mapping[str, Any], spelling: Mapping[str, str] | None = None
    ) -> None:
        """None means the default. `spelling` has the names that the user wrote, for errors."""
        self.library, self._spelling = library, spelling or {}
        self._left = {name: value for name, value in given.items() if value is not None}
        self._refused: list[str] = []
        self.ours: dict[str, Any] = {}
        self.conventions: dict[str, Any] = {}

    def take(self, name: str, default: Any = None) -> Any:
        value = self._left.pop(name, default)
        if isinstance(value, str) and isinstance(default, int | float):  # as in a configuration file
            try:
                return json.loads(value.lower())
            except ValueError:
                raise ValueError(f"{self._spelling.get(name, name)} cannot be {value!r}.") from None
        return value

    def rename(self, table: Mapping[str, tuple[str, Any]]) -> None:
        """`table` has, by the source's name, ours and the source's default."""
        self.ours |= {ours: self.take(name, default) for name, (ours, default) in table.items()}

    def ignore(self, names: str) -> None:
        for name in names.split():
            self.take(name)

    def only(self, name: str, *allowed: Any, hint: str = "") -> None:
        """A parameter that we lack, which may have its default, the first of those `allowed`."""
        value = self.take(name, allowed[0])
        if not any(value is one or (one is not None and value == one) for one in allowed):
            self.refuse(name, value, hint)

    def refuse(self, name: str, value: Any, hint: str = "") -> None:
        self._refused.append(f"{self._spelling.get(name, name)}={value!r}" + (hint and f" ({hint})"))

    def objective(self, given: Any, kind: str | None, known: Mapping[str, Any], hint: str) -> Objective:
        """`kind` is the task of the source's estimator, or None for a dict."""
        found = Objective(kind or "Regressor", given, [])
        if callable(given) and kind in ("Regressor", "Classifier"):  # its arguments are ours, unlike a dict's
            return found
        if given not in known:
            self.refuse("objective", given, hint)
            return found
        found = Objective(*known[given])
        if kind in ("Regressor", "Classifier") and found.loss == "log_loss":  # which both of ours have
            return found._replace(task=kind)
        if kind and kind != found.task:
            self.refuse("objective", given, f"it does not suit a {kind.lower()}")
        return found

    def metrics(self, name: str, given: Any, known: Mapping[str, str]) -> None:
        """`known` has our name for each of the source's."""
        found = []
        for entry in given if isinstance(given, list | tuple) else [given]:
            if callable(entry) or re.fullmatch(r"ndcg(@\d+)?", str(entry)):
                found.append(entry)
            elif entry in known:
                found.append(known[entry])
            else:
                self.refuse(name, entry, "a function or a scikit-learn scorer can be our eval_metric")
        self.ours["eval_metric"] = found[0] if len(found) == 1 else found or None

    def damp(self, factor: float) -> None:
        """The source's hessians are `factor` times ours."""
        names = "learning_rate", "reg_lambda", "min_child_weight", "min_split_gain", "max_delta_step"
        self.ours |= zip(names, with_larger_hessians(factor, *map(self.ours.get, names)), strict=True)

    def quantile_leaves(self, loss: str) -> None:
        """The source ends each tree by setting its leaves to quantiles, with no limit on the step."""
        self.ours["max_delta_step"] = None
        if loss == "absolute_error":  # its gradient is 1 or -1, and ours is half that
            self.ours["reg_alpha"] /= 2
            self.ours["min_split_gain"] /= 4

    def finish(self, estimator: str) -> Ported:
        for name, value in self._left.items():
            self.refuse(name, value)
        if self._refused:
            raise ValueError(
                f"gpugbdt has no equivalent of {self.library}'s {'; '.join(self._refused)}. "
                "Change or remove these: see docs/migrating.md."
            )
        return Ported(estimator, self.ours | ({"conventions": self.conventions} if self.conventions else {}))


def structure(value: Any) -> Any:
    """Constraints may come as text, such as "(1,0)" or "[0,1],[2,3]". None if they are empty."""
    if isinstance(value, str):
        listed = json.loads(f"[{value.translate(str.maketrans('()', '[]'))}]".replace(",]", "]"))
        value = listed[0] if len(listed) == 1 and isinstance(listed[0], list) else listed
    return value if value is not None and len(value) else None

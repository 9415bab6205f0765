"""Model files to estimators."""

from __future__ import annotations

import os
from typing import Any

from ..backends.devices import check_device
from ..data.schema import Schema
from ..model import file
from ..model.forest import Forest
from .classifier import GBDTClassifier
from .forests import RandomForestClassifier, RandomForestRegressor
from .intervals import GBDTIntervalRegressor
from .ranker import GBDTRanker
from .regressor import GBDTRegressor

_BOOSTED = GBDTClassifier, GBDTIntervalRegressor, GBDTRanker, GBDTRegressor
ESTIMATORS: dict[str, Any] = {
    c.__name__: c for c in (*_BOOSTED, RandomForestClassifier, RandomForestRegressor)
}


def load(path: str | os.PathLike[str], device: str = "auto") -> Any:
    """Read an estimator that `save` wrote. It predicts on `device`, wherever it was trained."""
    check_device(device)
    try:
        content = file.read(path)
        model = ESTIMATORS[content["class"]](**content["parameters"] | {"device": device})
        fitted = content["fitted"]
        forests = {k: Forest.checked(fitted[k]) for k in {"forest_", *fitted} if k.endswith("forest_")}
        schema = Schema.from_state(fitted["schema_"])
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} does not hold a model that this gpugbdt can read: {error!r}.") from error
    if any(len(schema.column_of_feature) != forest.n_features for forest in forests.values()):
        raise ValueError("The model is not valid: its columns do not match its trees' features.")
    model._set_fitted(**fitted | forests | {"schema_": schema})
    return model

"""Other libraries' models as fitted estimators. docs/import.md says what each function accepts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..backends.devices import check_device
from .boosted import BoostedTrees
from .loading import ESTIMATORS

if TYPE_CHECKING:
    from ..interop.imported import Imported


def from_xgboost(model: Any, *, like: Any = None, missing: float | None = None, device: str = "auto") -> Any:
    """Import an XGBoost `Booster` or estimator, or its JSON or UBJSON file.

    `like` is a dataframe with the training columns and types, for a model that does not record its
    categories. `missing` is the value that stood for a missing one, which only an estimator records.
    """
    from ..interop.xgboost_import import read_xgboost

    return _estimator(read_xgboost(model, like, missing), device)


def from_lightgbm(model: Any, *, like: Any = None, device: str = "auto") -> Any:
    """Import a LightGBM `Booster` or estimator, or its text file.

    `like` is a dataframe with the training columns and types, for a model that does not record which
    columns were categories.
    """
    from ..interop.lightgbm_import import read_lightgbm

    return _estimator(read_lightgbm(model, like), device)


def from_sklearn(model: Any, *, device: str = "auto") -> Any:
    """Import a scikit-learn tree ensemble, or its pickle or joblib file.

    A file is unpickled, which can run any code in it: pass only one that you trust.
    """
    from ..interop.sklearn_import import read_sklearn

    return _estimator(read_sklearn(model), device)


def _estimator(imported: Imported, device: str) -> Any:
    check_device(device)
    forest = imported.forest
    model = ESTIMATORS[imported.estimator](n_estimators=forest.n_rounds, device=device, **imported.parameters)
    history = {"evals_result_": {}, "best_iteration_": forest.n_rounds - 1, "best_score_": None}
    model._set_fitted(
        forest_=forest,
        schema_=imported.schema,
        device_="cpu",
        **(history if isinstance(model, BoostedTrees) else {}),
        **imported.fitted,
    )
    return model

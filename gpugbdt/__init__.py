"""Gradient-boosted trees for GPU and CPU that give the same model, bit for bit, on every device."""

from . import plot
from ._version import __version__
from .data import Dataset
from .estimators.classifier import GBDTClassifier
from .estimators.cross_validation import CrossValidation, cross_validate
from .estimators.distribution import GBDTDistributionRegressor
from .estimators.forests import RandomForestClassifier, RandomForestRegressor
from .estimators.intervals import GBDTIntervalRegressor
from .estimators.io import from_lightgbm, from_sklearn, from_xgboost, load
from .estimators.ranker import GBDTRanker
from .estimators.regressor import GBDTRegressor
from .estimators.summary import Summary
from .estimators.survival import GBDTSurvival
from .explain.explanation import Explanation

__all__ = [
    "CrossValidation",
    "Dataset",
    "Explanation",
    "GBDTClassifier",
    "GBDTDistributionRegressor",
    "GBDTIntervalRegressor",
    "GBDTRanker",
    "GBDTRegressor",
    "GBDTSurvival",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Summary",
    "__version__",
    "cross_validate",
    "from_lightgbm",
    "from_sklearn",
    "from_xgboost",
    "load",
    "plot",
]

"""Plots of fitted models. Each draws on `ax`, or on a new figure, and returns the axes."""

from .calibration_curves import calibration
from .explanations import shap_summary, shap_waterfall
from .models import importance, learning_curves
from .survival import survival_curves
from .trees import tree

__all__ = [
    "calibration",
    "importance",
    "learning_curves",
    "shap_summary",
    "shap_waterfall",
    "survival_curves",
    "tree",
]

"""The scikit-learn classes: their parameters, and the settings that they choose."""

"""The glossary's entries for predictive distributions."""

GLOSSARY = {
    "GBDTDistributionRegressor": """
distribution : str
    `"normal"`, `"student_t"`, `"lognormal"`, `"gamma"` or `"negative_binomial"`: see
    [distributions](survival-and-distributions.md#distributions).
distribution_ : str
    The distribution that was fitted.
""",
    "GBDTDistributionRegressor.predict_interval": """
coverage : float
    The share of new targets that the intervals should hold, between 0 and 1.
""",
    "GBDTDistributionRegressor.explain": """
parameter : {"centre", "spread", "tail"}
    The [parameter](survival-and-distributions.md#distributions) whose score to explain.
    Only Student's t has a tail.
""",
}

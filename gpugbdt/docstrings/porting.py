"""The glossary's entries for cross-validation and ported settings."""

GLOSSARY: dict[str, str] = {
    "set_params": """
params : keywords
    Any of the constructor's.
""",
    "cross_validate": """
model : estimator
    Any of gpugbdt's. It stays as it is.
X : table or Dataset
    Rows in memory: see [data](data.md).
cv : int, scikit-learn splitter or list of splits
    A number deals the rows at random, with classes spread evenly and [related rows](defaults.md#related-rows)
    kept together.
""",
    "CrossValidation": """
metric : str
    What the scores measure: the last `eval_metric`, by default the loss. It is `"score"`, the model's own
    method, for a forest, intervals or a distribution.
scores : array of shape (folds,)
    The metric of each fold's held-out rows, under their weights and offsets.
predictions : array
    For each row, `predict` of the model that held it out, or a classifier's probabilities of the sorted
    labels. It is the mean if several did, and NaN if none did.
curves : dict of arrays of shape (folds, rounds)
    Each metric of the held-out rows after each round. A model that has ended keeps its last value.
models : list of estimators
    Each fold's fitted model.
splits : list of pairs of arrays
    The numbers of each fold's training rows, and of its held-out ones.
""",
}

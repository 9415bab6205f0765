"""The glossary's entries for cross-validation and ported settings."""

GLOSSARY: dict[str, str] = {
    "BoostedTrees": """
conventions : dict
    Set by a [port](migrating.md#conventions): the source library's rules for steps, the first score,
    class weights, early stopping and shares of columns.
""",
    "GBDTClassifier": """
multiclass_hessian : {"bound", "friedman", "diagonal"}
    Newton's step for K > 2 classes takes `p (1 - p)` times 2, as in XGBoost before 3.5; times K / (K - 1),
    as in LightGBM; or as it is, as in `HistGradientBoostingClassifier`. The smaller, the longer the steps.
""",
    "BaggedTrees": """
oob_score : bool or function
    Whether to score each row by the trees whose samples left it out. A `function(y, prediction)` takes the
    place of R squared or the accuracy.
oob_score_ : float
    With `oob_score`, that score, over the rows that some tree left out.
""",
    "RandomForestRegressor": """
oob_prediction_ : array of shape (rows,) or (rows, outputs)
    With `oob_score`, the mean of the trees that left each row out, or NaN if none did.
""",
    "RandomForestClassifier": """
oob_decision_function_ : array of shape (rows, classes) or (rows, 2, labels)
    With `oob_score`, the mean class shares of the trees that left each row out, or NaN if none did.
""",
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

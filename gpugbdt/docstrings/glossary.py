"""The one description of each public parameter and fitted attribute.

A key is a scope: a class with its subclasses, a package, a function's name, or a method's qualified name.
The scope "" covers everything. After an edit, `python -m tests.reference` rewrites the tables in the docs.
"""

GLOSSARY = {
    "": """
X : table
    An array, a dataframe, a sparse matrix, a dict or a Dask collection: see [data](data.md).
    Arrays may be on a GPU. A fitted model matches a frame's columns by name.
y : array-like of shape (rows,) or (rows, outputs)
    Numbers for a regressor, labels for a classifier, or relevance grades from 0 to 31 for a ranker.
    For survival, columns `event` and `time`, or `lower` and `upper`.
sample_weight : array-like of shape (rows,)
    Each row's weight, which is finite and not negative.
offset : array-like of shape (rows,) or (rows, outputs)
    Added to each row's raw score.
qid : array-like of shape (rows,)
    Each row's query, by any kind of value, for a ranker. Rows may come in any order.
groups : array-like of shape (rows,)
    Rows with the same value are [held out together](defaults.md#related-rows).
path : str or path-like
    The [model file](model-file.md).
device : str
    `"auto"`, `"cpu"`, `"cuda"` or `"cuda:1"`: see [devices](gpu.md#devices).
    The model and its predictions do not depend on it.
like : dataframe
    One with the training data's columns and types, for a model that does not record its categories
    or which columns had them. It needs no rows.
""",
    "ForestEstimator": """
max_bin : int
    Bins for each feature, from 2 to 256.
min_samples_leaf : int
    The least number of rows in a leaf, whatever their weights.
categorical_features : list
    Further columns to treat as categorical, by name, by number or as a mask: see [data](data.md).
text_features : list
    Further columns to read as [free text](text.md), by name, by number or as a mask.
class_weight : "balanced" or dict
    A weight by label, or one that is inverse to each class's share. It multiplies `sample_weight`.
random_state : int or NumPy generator
    Seeds every draw. `None` is the fixed seed 0.
n_jobs : int
    CPU threads. `None` and -1 mean all cores, and -2 all but one. The model does not depend on it.
verbose : bool or int
    True shows a progress bar, and `None` shows one on long fits in a terminal or notebook. With an
    `eval_set`, an integer prints the metrics every so many rounds. False, 0 and -1 are silent.
n_features_in_ : int
    The number of input columns.
feature_names_in_ : array of str
    The columns' names. It exists only if all are strings.
feature_importances_ : array of shape (columns,)
    Each column's share of the total gain of all splits.
device_ : str
    Where the model was trained: `"cpu"`, `"cuda:0"`, ...
seed_ : int
    The seed that the fit used.
forest_ : Forest
    The trees, as NumPy arrays.
schema_ : Schema
    The columns' names, kinds and levels.
""",
    "ClassifierMixin": """
classes_ : array
    The sorted labels. For multilabel targets: from a forest, a list with each label's two values;
    otherwise the labels' numbers or, for two labels, a row of the two values for each.
""",
    "BoostedTrees": """
n_estimators : int or "auto"
    The number of rounds. With `warm_start`, the total. `"auto"` chooses it on held-out rows, together
    with the other parameters that are `"auto"`: see [the defaults](defaults.md).
effort : {"fast", "normal", "best"}
    How far the automatic fit searches: see [effort](defaults.md#effort).
    An integer `n_estimators` leaves nothing to search.
derive_columns : bool
    Whether the automatic fit may add [derived columns](defaults.md#derived-columns), such as ratios.
learning_rate : float or "auto"
    Multiplies each leaf's step. With an integer `n_estimators`, `"auto"` is 0.1.
step : {"newton", "leaf", "tree"}
    Newton's step, or a line search for each leaf or each tree: see [the algorithm](algorithm.md).
    A ranker has only the first.
splitter : {"auto", "best", "random"}
    `"best"` tries every cut. `"random"` draws one for each numeric feature and node, and takes the best
    of those. With an integer `n_estimators`, `"auto"` is `"best"`.
max_depth : int, None or "auto"
    The most levels of splits. `None`, 0 or -1 for no limit, which is also what `"auto"` means once
    `max_leaves` is set. Otherwise, with an integer `n_estimators`, `"auto"` is 6.
max_leaves : int
    The most leaves of a tree. With a limit, the best gains win, as in leaf-wise growth.
    A `max_depth` that you set still applies.
min_child_weight : float
    The least sum of hessians in a leaf. `None` is 1 under Newton's step and 0 under a line search,
    or [lower where 1 could stop a fit](parameters.md#boosted-estimators).
reg_lambda : float
    L2 penalty on leaf values. `None` is 1 under Newton's step and 0 under a line search,
    or [lower where 1 could stop a fit](parameters.md#boosted-estimators).
reg_alpha : float
    L1 penalty on leaf values.
min_split_gain : float
    The least gain of a split: XGBoost's `gamma`.
max_delta_step : float
    The longest step of a leaf, before the learning rate. `None` or 0 for no limit.
subsample : float or "auto"
    The chance of each row to be in a round's sample. With an integer `n_estimators`, `"auto"` is 1.
colsample_bytree : float
    The share of the features that a tree may use.
colsample_bynode : float or "auto"
    The share of the tree's features that a node may use. With an integer `n_estimators`, `"auto"` is 1.
monotone_constraints : list or dict
    Makes the prediction rise (1) or fall (-1) with a column, or leaves it free (0). An entry for each
    column, or a dict by name or number: see [training](training.md#constraints).
interaction_constraints : list of lists
    The columns that may share a path from a root to a leaf.
eval_metric : str, scorer, function or list
    What to measure, such as `"auc"`, a scikit-learn scorer or its name, or `function(y, prediction)`.
    The last decides the best round. `None` is the loss, or NDCG@10:
    see [training](training.md#evaluation-and-early-stopping).
early_stopping_rounds : int
    Stop after so many rounds without improvement, and keep the best.
cv : int, scikit-learn splitter or list of splits
    The folds of the automatic rounds and of intervals: see [related rows](defaults.md#related-rows).
time_column : "auto", column or None
    The time that makes the fit a [forecast](forecasting.md). `"auto"` takes a date that the rows follow.
    Name a column if the rows are shuffled or their time is a number. `None` switches this off.
recipe : dict
    Another fit's `recipe_`, to repeat with no search.
    `frozen` sets it: see [retraining](defaults.md#retraining).
callbacks : list of functions
    Each is called after every round, with a state that has `iteration`, `evals_result` and `model()`.
    Returning true stops the fit: see [callbacks](training.md#callbacks).
warm_start : bool
    Whether `fit` continues the fitted model.
quantile : float or list
    A level between 0 and 1, or an ascending list of them, for `loss="quantile"`.
huber_delta : float
    Where Huber's loss turns linear. `None` takes it from the target's spread.
tweedie_power : float
    The power of the variance under Tweedie's loss, between 1 and 2.
multi_strategy : {"one_output_per_tree", "vector_leaf"}
    Whether each output has its own trees, or one tree serves all outputs.
coverage : float
    The share of new targets that the [intervals](intervals.md) should hold.
top_k : int
    Only pairs with a row among so many first places of its query train.
evals_result_ : dict
    `{"validation_0": {metric: [one value for each round]}, ...}`.
best_iteration_ : int
    The model's last round, from 0. Under early stopping, that is the best one.
best_score_ : float or None
    The deciding metric at that round, or the held-out score of the automatic choice, if there is either.
n_estimators_ : int
    The rounds that the model holds.
learning_rate_ : float
    The learning rate that was used.
settings_ : list of dicts
    For each model in the blend, its `weight` and the parameters that [the defaults](defaults.md) chose.
derived_columns_ : list of str
    The names of the [derived columns](defaults.md#derived-columns) that the model computes.
recipe_ : dict
    The settings, the derived columns and the blend, as plain values. `None` after a warm start that changed
    the settings.
""",
    "Summary": """
title : str
    The estimator, its size and its held-out score.
held_out : str
    Which rows were held out, and why.
columns : list of dicts
    Each input column's kind, and why it has it.
candidates : list of dicts
    Each candidate's best round under validation, its held-out score there, and its weight in the blend.
blend : list of dicts
    The members of the final model, as in `settings_`.
derived_columns : list of str
    The derived columns that the model uses.
""",
    "GBDTRegressor": """
loss : str or custom loss
    `"squared_error"`, `"absolute_error"`, `"huber"`, `"quantile"`, `"poisson"`, `"gamma"`, `"tweedie"`,
    `"log_loss"`, an object with `derivatives(y, raw)`, or a function: see [losses](losses.md).
quantile_ : array
    The levels, after a fit with a list of quantiles.
""",
    "GBDTClassifier": """
loss : str or custom loss
    `"log_loss"`, `"exponential"`, an object with `derivatives(y, raw)`, or a function:
    see [losses](losses.md).
""",
    "GBDTIntervalRegressor": """
loss : str
    That of `predict`: `"squared_error"`, `"absolute_error"`, `"huber"`, `"poisson"`, `"gamma"`
    or `"tweedie"`.
""",
    "BaggedTrees": """
n_estimators : int
    The number of trees.
max_depth : int
    The most levels of splits. `None` for no limit.
max_leaf_nodes : int
    The most leaves of a tree. With a limit, the best gains win.
min_weight_fraction_leaf : float
    The least share of the total weight in a leaf.
min_impurity_decrease : float
    The least fall in impurity of a split, weighted by the node's share of the rows.
max_features : float, int, "sqrt", "log2" or None
    Features for each node: a share, a number, a function of their number, or `None` for all.
    If none of them can split a node, it tries the rest.
bootstrap : bool
    Whether rows are drawn with replacement.
max_samples : float or int
    The expected size of a tree's sample: a share or a number of rows. `None` is as many as there are.
monotonic_cst : list or dict
    1 (rising), -1 (falling) or 0 for each column, or a dict by name or number. For one target or two classes.
""",
    "fit": """
X : table or Dataset
    An array, a dataframe, a sparse matrix, a dict or a Dask collection: see [data](data.md).
    Arrays may be on a GPU. A `Dataset` also holds `y` and all else that comes with the rows.
eval_set : tuple, Dataset or list
    Rows to measure after each round: `(X, y)`, `(X, y, sample_weight)`, a `Dataset`, or a list of those.
    The last decides early stopping.
eval_offset : list
    The `offset` of each evaluation set. Needed if `offset` is given.
eval_qid : list
    The `qid` of each evaluation set. Needed if `qid` is given.
""",
    "estimators": """
k : int
    How many first places of each query count.
interactions : bool
    Whether to give values by pair of columns.
trees : int or list of int
    The numbers of the trees to list. `None` lists all.
""",
    "top_words": """
n : int
    How many words to list in each direction.
""",
    "to_treelite": """
guard : bool
    Whether to predict NaN for a matrix that lacks the calendar or derived columns. TL2cgen needs `False`.
""",
    "to_onnx": """
dtype : {"float64", "float32"}
    The type in which the graph takes numbers. It computes in float64 either way.
missing : str
    The one text that stands for a missing category, in place of `""`, `"None"`, `"nan"` and `"<NA>"`.
offset : bool
    Whether the graph has a last input, `offset`, which it adds to the raw score as `predict` does.
""",
    "from_xgboost": """
model : XGBoost estimator, dict, xgboost.Booster or path
    An unfitted estimator or its parameters; or a [trained model](import.md), or its JSON or UBJSON file.
missing : float
    The value that stood for a missing one, which only an estimator records.
""",
    "from_lightgbm": """
model : LightGBM estimator, dict, lightgbm.Booster or path
    An unfitted estimator or its parameters; or a [trained model](import.md), or its text file.
""",
    "from_sklearn": """
model : scikit-learn estimator, dict or path
    A `HistGradientBoosting*`, `GradientBoosting*` or `RandomForest*`, or its parameters; or a
    [trained one](import.md), which may also be `ExtraTrees*`, or its file.
    A file is unpickled, which can run any code in it: pass only one that you trust.
""",
    "from_batches": """
make_batches : function
    Returns an iterable of batches. It is called several times, and must give the same each time.
    A batch is `(X, y)`, `(X, y, sample_weight)`, a dict of `"X"`, `"y"` and any of the other arguments
    of `Dataset`, or one table whose other columns the keywords name.
y : str or list
    The name of the target's column, or those of several.
sample_weight : str
    The name of the weights' column.
offset : str or list
    The name of the offsets' column, or those of several.
qid : str
    The name of the queries' column.
groups : str
    The name of the groups' column.
""",
    "Explanation": """
values : array of shape (rows, columns)
    Each column's contribution. For interactions, the shape is (rows, columns, columns).
base_values : array of shape (rows,)
    The score with no column known: the same in every row.
data : array of shape (rows, columns)
    The input, in the model's column order. Floats if every column holds numbers; otherwise objects,
    with `None` for missing.
feature_names : list of str
    The column names, or `x0`, `x1`, ...
output_names : list of str
    With several outputs, the classes or the outputs' numbers. `values` and `base_values` then have
    a last axis for them.
""",
    "plot": """
model : estimator
    A fitted one.
explanation : Explanation
    The result of `model.explain(X)`.
metric : str
    One of those in `evals_result_`. `None` is the first.
max_features : int or None
    The most columns to show, the largest first. `None` shows all.
output : str or int
    With several outputs, one of `output_names`, such as a class label.
row : int
    The row's place in the explanation.
index : int
    The tree's number.
max_depth : int or None
    The most levels of splits to draw. `None` draws all, up to 512 leaves.
ax : matplotlib.axes.Axes
    Where to draw. `None` makes a new figure, sized to fit.
""",
    "formulas": """
x : value
    A number, an argument of the loss, or an expression of those.
a : value
    The first choice.
b : value
    The second choice.
test : value
    A comparison.
low : value
    The least result.
high : value
    The largest result.
""",
}

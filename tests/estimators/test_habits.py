"""What users of XGBoost, LightGBM and scikit-learn write without thinking."""

import os
import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn import clone, metrics
from sklearn.model_selection import GridSearchCV

import gpugbdt
from gpugbdt import Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, RandomForestRegressor
from gpugbdt.estimators import foreign
from gpugbdt.estimators.io import ESTIMATORS
from tests.helpers import assert_same_forest, make_table

X, Y = make_table(300)
QID = np.arange(300) // 10


@pytest.mark.parametrize("kind", [GBDTRegressor, RandomForestRegressor])
def test_minus_one_is_no_limit_and_no_output(kind, capsys):
    model = kind(n_estimators=2, max_depth=None).fit(X, Y)
    capsys.readouterr()
    assert_same_forest(kind(n_estimators=2, max_depth=-1, verbose=-1).fit(X, Y), model)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("rows", [2, 3, 50])
@pytest.mark.parametrize("wrap", [tuple, list, lambda one: Dataset(*one)])
def test_one_evaluation_set_needs_no_list(wrap, rows):
    model = GBDTRegressor(n_estimators=2)
    for one in [(X[:rows], Y[:rows]), (X[:rows].tolist(), Y[:rows].tolist(), [1 + r for r in range(rows)])]:
        expected = model.fit(X, Y, eval_set=[one]).evals_result_
        assert model.fit(X, Y, eval_set=wrap(one)).evals_result_ == expected
        assert len(model.fit(X, Y, eval_set=(one, one)).evals_result_) == 2


def test_one_evaluation_set_takes_its_offset_and_queries_bare_or_listed():
    model, both = GBDTRanker(n_estimators=2), {"qid": QID, "offset": Y}
    expected = model.fit(
        X, Y > 0, **both, eval_set=[(X, Y > 1)], eval_qid=[QID], eval_offset=[-Y]
    ).evals_result_
    model.fit(X, Y > 0, **both, eval_set=(X, Y > 1), eval_qid=QID, eval_offset=[-Y])
    assert model.evals_result_ == expected
    assert model.score(X, Y > 1, qid=QID, offset=-Y) == model.best_score_ != model.score(X, Y > 1, qid=QID)


def test_score_takes_the_offset():
    offset = np.random.default_rng(0).normal(size=300)
    y = Y + offset
    model = GBDTRegressor(n_estimators=5).fit(X, y, offset=offset)
    assert model.score(X, y, offset=offset) == metrics.r2_score(y, model.predict(X, offset=offset))
    model.set_params(loss="quantile", quantile=[0.5]).fit(X, y, offset=offset)
    assert model.score(X, y, offset=offset) == metrics.d2_pinball_score(y, model.predict(X, offset=offset))
    model = GBDTClassifier(n_estimators=5).fit(X, y > 0, offset=offset)
    assert model.score(X, y > 0, offset=offset) == np.mean(model.predict(X, offset=offset) == (y > 0))
    with pytest.raises(ValueError, match="takes no offset"):
        RandomForestRegressor(n_estimators=1).fit(X, y).score(X, y, offset=offset)


@pytest.mark.parametrize(
    ("kind", "theirs", "ours"),
    [
        (GBDTRegressor, "objective", "use loss"),
        (GBDTRegressor, "num_leaves", "use max_leaves"),
        (RandomForestRegressor, "num_leaves", "use max_leaf_nodes"),
        (GBDTRanker, "gamma", "use min_split_gain"),
        (GBDTClassifier, "scale_pos_weight", "use class_weight"),
        (GBDTRegressor, "scale_pos_weight", "it has nothing like it"),
        (GBDTClassifier, "enable_categorical", "leave it out"),
        (GBDTClassifier, "base_margin", "use fit's offset"),
    ],
)
def test_a_foreign_parameter_is_answered_with_ours(kind, theirs, ours):
    with pytest.raises(TypeError, match=f"{theirs}: {ours}"):
        kind(n_estimators=1, **{theirs: 1})
    with pytest.raises(ValueError, match=f"{theirs}: {ours}"):
        GridSearchCV(kind(), {theirs: [1]}).fit(X, Y > 0)


@pytest.mark.parametrize(
    ("kind", "theirs", "ours"),
    [
        (GBDTRegressor, "init_score", "use offset"),
        (GBDTRegressor, "verbose", "use the constructor's verbose"),
        (GBDTClassifier, "categorical_feature", "use the constructor's categorical_features"),
        (GBDTRanker, "group", "use qid"),
        (RandomForestRegressor, "weight", "use sample_weight"),
    ],
)
def test_a_foreign_argument_of_fit_is_answered_with_ours(kind, theirs, ours):
    with pytest.raises(TypeError, match=f"fit does not take {theirs}.\n{theirs}: {ours}"):
        kind().fit(X, Y, **{theirs: 1})


def test_foreign_callbacks_are_answered_with_our_parameters():
    for callback in (lightgbm.early_stopping(5), xgboost.callback.EarlyStopping(rounds=5)):
        with pytest.raises(ValueError, match="Set early_stopping_rounds"):
            GBDTRegressor(callbacks=[callback]).fit(X, Y)


def test_every_answer_names_something_of_ours():
    ours = {
        n for kind in ESTIMATORS.values() for f in (kind.__init__, kind.fit) for n in foreign._keywords_of(f)
    }
    assert {name for name, _, _ in foreign._OURS} <= ours


class Own(GBDTRegressor):
    def __init__(self, gamma=0.0):
        super().__init__(n_estimators=1)
        self.gamma = gamma


def test_other_keywords_are_left_to_python_and_to_subclasses():
    with pytest.raises(TypeError, match="unexpected keyword argument 'depht'"):
        GBDTRegressor(depht=3)
    assert pickle.loads(pickle.dumps(clone(Own(gamma=1.0).set_params(gamma=2.0)))).gamma == 2.0


def test_the_self_check_says_in_one_line_that_there_is_no_gpu():
    code = "from gpugbdt.__main__ import list_devices; list_devices()"
    env, root = os.environ | {"CUDA_VISIBLE_DEVICES": ""}, os.path.dirname(gpugbdt.__path__[0])
    cpu, gpu = subprocess.check_output(
        [sys.executable, "-c", code], cwd=root, env=env, text=True
    ).splitlines()
    assert cpu.startswith("  cpu: ") and gpu.startswith("  gpu: none, so gpugbdt uses the CPU.")

"""Ported settings, beside the source libraries' own defaults and the models that they train."""

import json
import re

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from sklearn import clone, ensemble, metrics
from sklearn.linear_model import Ridge
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

from gpugbdt import GBDTClassifier, GBDTRanker, GBDTRegressor, from_lightgbm, from_sklearn, from_xgboost
from gpugbdt.interop.settings import lightgbm, xgboost
from tests.helpers import assert_same_forest, make_table

# With few distinct values every library has the same bins, so that only the settings can differ.
X, Y = make_table(4000, missing=0.0)
X, RNG = np.round(X * 4).clip(-8, 8), np.random.default_rng(0)
Y = Y + 0.5 * RNG.normal(size=4000)
TARGETS = {
    "real": (Y, metrics.mean_squared_error),
    "counts": (RNG.poisson(np.exp(Y / 2)), metrics.mean_poisson_deviance),
    "amounts": (np.exp(Y / 2), metrics.mean_gamma_deviance),
    "two": ((Y > 1).astype(int), metrics.log_loss),
    "four": (np.digitize(Y, [-1, 0, 1]), metrics.log_loss),
}
FEW = {"n_estimators": 12}  # far from convergence, where a wrong length of step shows
ONE_THREAD = {"n_jobs": 1, **FEW}
QUIET = {"verbose": -1, **ONE_THREAD}
HGBR, HGBC = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
GBR, GBC = ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier


def port(model):
    return {"xgboost": from_xgboost, "lightgbm": from_lightgbm}.get(
        type(model).__module__.split(".")[0], from_sklearn
    )(model)


def squared(y, raw):
    return raw - y, np.ones_like(raw)


@pytest.mark.parametrize(
    ("source", "target", "tolerance"),
    [
        (XGBRegressor(**ONE_THREAD), "real", 1e-3),
        (XGBRegressor(**ONE_THREAD, gamma=9, reg_alpha=20, reg_lambda=50, min_child_weight=60), "real", 1e-3),
        (XGBRegressor(**ONE_THREAD, max_depth=0, max_leaves=9, grow_policy="lossguide"), "real", 1e-3),
        (XGBRegressor(**ONE_THREAD, monotone_constraints="(-1,0,0,0,0,1)", max_delta_step=0.2), "real", 1e-3),
        (XGBRegressor(**ONE_THREAD, interaction_constraints="[[0,1],[2,3,4,5]]"), "real", 1e-3),
        (XGBRegressor(**ONE_THREAD, subsample=0.5, colsample_bynode=0.9), "real", 0.1),
        (XGBRegressor(**ONE_THREAD, objective="count:poisson", gamma=1, reg_lambda=30), "counts", 1e-3),
        (XGBRegressor(**ONE_THREAD, objective="reg:gamma", learning_rate=0.05), "amounts", 1e-3),
        (XGBRegressor(**ONE_THREAD, objective="reg:tweedie", tweedie_variance_power=1.2), "counts", 1e-3),
        (XGBRegressor(**ONE_THREAD, objective="reg:absoluteerror"), "real", 0.03),
        (XGBRegressor(n_jobs=1, objective="reg:quantileerror", quantile_alpha=0.8), "real", 0.03),
        (XGBRegressor(**ONE_THREAD, objective=squared), "real", 0.03),
        (XGBClassifier(**ONE_THREAD), "two", 1e-3),
        (XGBClassifier(**ONE_THREAD, scale_pos_weight=4), "two", 1e-2),
        (XGBClassifier(**ONE_THREAD), "four", 1e-3),
        (LGBMRegressor(**QUIET), "real", 1e-3),
        (LGBMRegressor(**QUIET, subsample=0.1, min_data=150), "real", 1e-3),
        # Below a node where a column gains nothing, LightGBM no longer tries it. Stumps have no such node.
        (LGBMRegressor(**QUIET, num_leaves=2, lambda_l2=400, lambda_l1=99, min_split_gain=900), "real", 1e-3),
        (LGBMRegressor(**QUIET, subsample=0.5, subsample_freq=1, max_depth=3), "real", 0.03),
        (LGBMRegressor(**QUIET, objective="poisson", reg_lambda=30), "counts", 1e-2),
        (LGBMRegressor(**QUIET, objective="gamma"), "amounts", 1e-2),
        (LGBMRegressor(**QUIET, objective="tweedie"), "counts", 1e-2),
        (LGBMRegressor(**QUIET, objective="mae"), "real", 0.03),
        (LGBMRegressor(**QUIET, objective="quantile"), "real", 0.03),
        (LGBMRegressor(**QUIET | {"n_estimators": 80}, objective="huber"), "real", 0.03),
        (LGBMClassifier(**QUIET), "two", 1e-2),
        (LGBMClassifier(**QUIET, class_weight="balanced"), "two", 1e-2),
        (LGBMClassifier(**QUIET | {"n_estimators": 60}, is_unbalance=True), "two", 0.03),
        (LGBMClassifier(**QUIET), "four", 1e-2),
        (LGBMClassifier(**QUIET, num_leaves=2, reg_lambda=200), "four", 1e-3),
        (HGBR(max_iter=12), "real", 1e-3),
        (
            HGBR(max_iter=12, loss="poisson", l2_regularization=20, interaction_cst="no_interactions"),
            "counts",
            1e-3,
        ),
        (HGBR(max_iter=12, loss="quantile", quantile=0.2), "real", 0.03),
        (HGBC(max_iter=12), "two", 1e-3),
        (HGBC(max_iter=12, max_leaf_nodes=None, max_depth=4), "four", 1e-3),
        (GBR(**FEW), "real", 1e-3),
        (GBR(**FEW, loss="huber"), "real", 0.03),
        (GBC(**FEW), "two", 0.02),
        (GBC(**FEW), "four", 1e-2),
        (ensemble.RandomForestRegressor(**FEW, min_samples_leaf=5, random_state=0), "real", 0.05),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else str(value),
)
def test_the_ported_model_has_the_sources_loss(source, target, tolerance):
    (y, loss), losses = TARGETS[target], []
    for model in (port(source), clone(source)):
        model.fit(X[:2000], y[:2000])
        losses.append(loss(y[2000:], getattr(model, "predict_proba", model.predict)(X[2000:])))
    assert losses[0] == pytest.approx(losses[1], rel=tolerance)


@pytest.mark.parametrize(
    "source", [XGBRanker(**ONE_THREAD), LGBMRanker(**QUIET)], ids=["xgboost", "lightgbm"]
)
def test_a_ported_ranker_orders_as_well(source):
    y, qid = TARGETS["four"][0], np.arange(2000) // 20
    ours = port(source).fit(X[:2000], y[:2000], qid=qid)
    source.fit(X[:2000], y[:2000], **{"qid": qid} if isinstance(source, XGBRanker) else {"group": [20] * 100})
    found = [
        metrics.ndcg_score(y[2000:].reshape(-1, 20), m.predict(X[2000:]).reshape(-1, 20))
        for m in (ours, source)
    ]
    assert found[0] == pytest.approx(found[1], abs=0.005)


@pytest.mark.parametrize("hessian", ["friedman", "diagonal"])
def test_each_multiclass_hessian_gives_the_same_bits_everywhere(hessian, device):
    model = GBDTClassifier(n_estimators=2, max_depth=3, multiclass_hessian=hessian, min_split_gain=1.0)
    ours, reference = (
        clone(model).set_params(device=d).fit(X[:400], TARGETS["four"][0][:400]) for d in (device, "portable")
    )
    assert_same_forest(ours, reference)


def test_xgboosts_defaults_are_those_that_it_reports():
    config = json.loads(xgb.train({}, xgb.DMatrix(X[:9], Y[:9]), 1).save_config())["learner"]
    booster = config["gradient_booster"]
    reported = config["generic_param"] | config["learner_train_param"] | booster["tree_train_param"]
    reported |= booster["gbtree_model_param"] | {"n_estimators": XGBRegressor().get_num_boosting_rounds()}
    ours = {name: default for name, (_, default) in xgboost.RENAMED.items()}
    for name, default in (
        ours | {name: d for name, (d, _) in xgboost.LACKED.items() if d is not None}
    ).items():
        assert reported[name] == default or float(reported[name]) == pytest.approx(default), name


def test_lightgbms_defaults_and_aliases_are_those_that_it_reports():
    text = lgb.train({"verbose": -1}, lgb.Dataset(X[:9], Y[:9])).model_to_string()
    reported = dict(re.findall(r"^\[(\w+): (.*)\]$", text, re.MULTILINE))
    ours = {name: default for name, (_, default) in lightgbm.RENAMED.items()}
    for name, default in (ours | {name: d for name, (d, _) in lightgbm.LACKED.items()}).items():
        assert reported[name] == default or float(reported[name]) == default, name
    assert from_lightgbm(lgb.Booster(model_str=text).params).get_params() == (
        from_lightgbm({"verbose": -1}).get_params()
    )
    for name, aliases in lightgbm.ALIASES.items():
        assert {name, *aliases.split()} == lgb.basic._ConfigAliases.get(name)


def test_a_dict_is_the_estimator_with_those_parameters():
    pairs = [
        (from_xgboost({"objective": "binary:logistic", "eta": "0.1", "lambda": 2, "tree_method": "hist"}),
         from_xgboost(XGBClassifier(learning_rate=0.1, reg_lambda=2))),
        (from_lightgbm({"objective": "binary", "feature_fraction": 0.8, "num_boost_round": 7, "mc": "1,0"}),
         from_lightgbm(LGBMClassifier(colsample_bytree=0.8, n_estimators=7, monotone_constraints=[1, 0]))),
        (from_sklearn({"loss": "log_loss", "max_iter": 7}), from_sklearn(HGBC(max_iter=7))),
        (from_sklearn(GBR(max_depth=2).get_params()), from_sklearn(GBR(max_depth=2))),
    ]  # fmt: skip
    for ours, expected in pairs:
        assert type(ours) is type(expected) and ours.get_params() == expected.get_params()
    assert type(from_xgboost({})) is type(from_lightgbm({})) is GBDTRegressor


def test_metrics_and_early_stopping_carry_over():
    y, given = TARGETS["two"][0], {"objective": "binary", "metric": "auc,binary_error", "early_stopping": 2}
    model = from_lightgbm(given | {"first_metric_only": "true"}).fit(
        X[:500], y[:500], eval_set=(X[500:], y[500:])
    )
    assert model.best_score_ == max(model.evals_result_["validation_0"]["auc"]) and model.n_estimators_ < 100
    assert from_xgboost(XGBClassifier(eval_metric=["aucpr", "error"])).eval_metric == [
        "average_precision",
        "error",
    ]
    ranker = from_lightgbm({"objective": "lambdarank", "ndcg_eval_at": [3, 5]})
    assert type(ranker) is GBDTRanker and ranker.eval_metric == ["ndcg@3", "ndcg@5"]
    assert from_sklearn(HGBR(max_iter=5000, early_stopping=True)).fit(X[:500], Y[:500]).n_estimators_ < 200


@pytest.mark.parametrize(
    ("function", "source", "message"),
    [
        (from_xgboost, {"booster": "dart", "typo": 1}, "booster='dart'; typo=1"),
        (from_xgboost, {"colsample_bylevel": 0.5}, "colsample_bylevel=0.5 .colsample_bynode"),
        (from_xgboost, {"objective": "rank:map"}, "objective='rank:map'"),
        (from_xgboost, {"objective": squared}, "objective=<function"),
        (from_xgboost, {"eval_metric": "error@0.7"}, "eval_metric='error@0.7'"),
        (from_xgboost, {"eta": 0.1, "learning_rate": 0.2}, "eta and learning_rate are one parameter"),
        (from_xgboost, {"scale_pos_weight": 3}, "scale_pos_weight=3"),
        (from_xgboost, XGBRegressor(missing=-999), "missing=-999"),
        (from_xgboost, xgb.XGBRFRegressor(), "num_parallel_tree=100 .RandomForest"),
        (from_xgboost, XGBClassifier(objective="reg:gamma"), "does not suit a classifier"),
        (from_xgboost, LGBMRegressor(), "LGBMRegressor is not one of XGBoost's"),
        (from_lightgbm, LGBMRegressor(boosting_type="goss", linear_tree=1), "type='goss'; linear_tree=1"),
        (from_lightgbm, {"max_bin": 1023}, "max_bin must be"),
        (from_lightgbm, {"max_depth": "deep"}, "max_depth"),
        (from_sklearn, GBR(min_samples_split=9, max_features="sqrt"), "split=9.*max_features='sqrt'"),
        (from_sklearn, ensemble.RandomForestClassifier(criterion="entropy"), "criterion='entropy'"),
        (from_sklearn, Ridge(), "no equivalent of Ridge"),
        (from_sklearn, {"max_iter": 9}, "fit HistGradientBoostingRegressor, HistGradientBoostingClassifier"),
    ],
)  # fmt: skip
def test_what_has_no_equivalent_is_named(function, source, message):
    with pytest.raises(ValueError, match=message):
        function(source)

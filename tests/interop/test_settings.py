"""Ported settings, beside the source libraries' own defaults and the models that they train."""

import functools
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
    "upper": (Y, functools.partial(metrics.mean_pinball_loss, alpha=0.8)),
    "far": (10 * Y + 30, metrics.mean_squared_error),
    "rare": ((Y > 2).astype(int), metrics.log_loss),
    "counts": (RNG.poisson(np.exp(Y / 2)), metrics.mean_poisson_deviance),
    "amounts": (np.exp(Y / 2), metrics.mean_gamma_deviance),
    "two": ((Y > 1).astype(int), metrics.log_loss),
    "four": (np.digitize(Y, [-1, 0, 1]), metrics.log_loss),
}
FEW = {"n_estimators": 12}  # far from convergence, where a wrong first score or length of step shows
HGBR, HGBC = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
GBR, GBC = ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier
XGBR, XGBC = (functools.partial(kind, n_jobs=1, **FEW) for kind in (XGBRegressor, XGBClassifier))
LGBR, LGBC = (
    functools.partial(kind, n_jobs=1, verbose=-1, **FEW) for kind in (LGBMRegressor, LGBMClassifier)
)
TRAIN, TEST = slice(2000), slice(2000, None)


def port(model):
    return {"xgboost": from_xgboost, "lightgbm": from_lightgbm}.get(
        type(model).__module__.split(".")[0], from_sklearn
    )(model).set_params(n_jobs=1)


def squared(y, raw):
    return raw - y, np.ones_like(raw)


def logistic(y, raw):
    chance = 1 / (1 + np.exp(-raw))
    return chance - y, chance * (1 - chance)


# The source, its target, and by what share the two test losses may differ.
SETTINGS = [
    (XGBR(), "real", 1e-3),
    (XGBR(gamma=9, reg_alpha=20, reg_lambda=50, min_child_weight=60), "real", 1e-3),
    (XGBR(max_depth=0, max_leaves=9, grow_policy="lossguide", learning_rate=0.1), "real", 1e-3),
    (XGBR(monotone_constraints="(-1,0,0,0,0,1)", max_delta_step=0.2), "real", 1e-3),
    (XGBR(interaction_constraints="[[0,1],[2,3,4,5]]"), "real", 1e-3),
    (XGBR(interaction_constraints="[[0,3]]"), "real", 1e-3),
    (XGBR(subsample=0.5, colsample_bynode=0.9), "real", 0.1),
    (XGBR(base_score=-5, learning_rate=0.1), "far", 1e-3),
    (XGBR(objective="count:poisson", gamma=1, reg_lambda=30), "counts", 1e-3),
    (XGBR(objective="count:poisson", max_delta_step=0.2, base_score=0.5), "counts", 1e-3),
    (XGBR(objective="reg:gamma", learning_rate=0.05), "amounts", 1e-3),
    (XGBR(objective="reg:tweedie", tweedie_variance_power=1.2), "counts", 1e-3),
    (XGBR(objective="reg:absoluteerror"), "real", 0.03),
    (XGBR(objective="reg:absoluteerror", gamma=20, reg_alpha=10), "far", 0.03),
    (XGBR(objective="reg:quantileerror", quantile_alpha=0.8), "upper", 0.03),
    (XGBR(objective="reg:logistic", scale_pos_weight=3, learning_rate=0.02), "rare", 1e-3),
    (XGBR(objective=squared, learning_rate=0.1), "far", 1e-3),
    (XGBC(), "two", 1e-3),
    (XGBC(scale_pos_weight=4, learning_rate=0.02), "rare", 1e-3),
    (XGBC(base_score=0.5, learning_rate=0.02), "rare", 1e-3),
    (XGBC(objective=logistic, learning_rate=0.02), "rare", 1e-3),
    (XGBC(max_depth=3), "four", 1e-3),
    (XGBC(scale_pos_weight=9, base_score=0.5, max_depth=3, verbosity=0), "four", 1e-2),
    (LGBR(), "real", 1e-3),
    (LGBR(subsample=0.1, min_data=150, num_boost_round=5), "real", 1e-3),
    # Below a node where a column gains nothing, LightGBM no longer tries it. Stumps have no such node.
    (LGBR(num_leaves=2, lambda_l2=400, lambda_l1=99, min_split_gain=900), "real", 1e-3),
    (LGBR(num_leaves=2, objective="mae", min_split_gain=200), "real", 0.01),
    (LGBR(subsample=0.5, subsample_freq=1, max_depth=3), "real", 0.03),
    (LGBR(max_delta_step=0.3, min_child_weight=50), "real", 1e-2),
    (LGBR(monotone_constraints=[-1, 0, 0, 0, 0, 1]), "real", 1e-2),
    (LGBR(interaction_constraints=[[1, 2], [2, 3]]), "real", 1e-3),
    (LGBR(extra_trees=True, n_estimators=150), "real", 0.1),  # the port learns faster
    (LGBR(boost_from_average=False), "far", 1e-3),
    (LGBR(objective=squared), "far", 1e-3),
    (LGBR(objective="poisson", reg_lambda=30), "counts", 1e-2),
    (LGBR(objective="poisson", poisson_max_delta_step=0.1), "counts", 1e-2),
    (LGBR(objective="gamma"), "amounts", 1e-2),
    (LGBR(objective="tweedie", tweedie_variance_power=1.2), "counts", 1e-2),
    (LGBR(objective="mae", max_delta_step=1), "far", 0.03),
    (LGBR(objective="quantile", alpha=0.3), "real", 0.03),
    (LGBR(objective="huber", alpha=2), "far", 1e-3),
    (LGBR(objective="cross_entropy", scale_pos_weight=5), "rare", 1e-2),
    (LGBC(), "two", 1e-2),
    (LGBC(class_weight="balanced"), "two", 1e-2),
    (LGBC(is_unbalance=True, learning_rate=0.02), "rare", 1e-2),
    (LGBC(scale_pos_weight=5, class_weight={0: 2, 1: 1}, learning_rate=0.02), "rare", 1e-2),
    (LGBC(scale_pos_weight=9), "four", 1e-2),
    (LGBC(num_leaves=2, reg_lambda=200, is_unbalance=True), "four", 1e-3),
    (HGBR(max_iter=12), "real", 1e-3),
    (
        HGBR(max_iter=12, loss="poisson", l2_regularization=20, interaction_cst="no_interactions"),
        "counts",
        1e-3,
    ),
    (HGBR(max_iter=12, interaction_cst=[{0, 3}], min_samples_leaf=60), "real", 1e-3),
    (HGBR(max_iter=12, monotonic_cst=[-1, 0, 0, 0, 0, 1], learning_rate=0.2), "real", 1e-2),
    (HGBR(max_iter=12, loss="gamma"), "amounts", 1e-2),
    (HGBR(max_iter=12, loss="absolute_error"), "real", 0.03),
    (HGBR(max_iter=12, loss="quantile", quantile=0.2), "real", 0.03),
    (HGBR(max_iter=12, early_stopping=True, random_state=0), "real", 0.03),
    (HGBC(max_iter=12, class_weight="balanced"), "two", 1e-3),
    (HGBC(max_iter=12, max_leaf_nodes=None, max_depth=4), "four", 1e-3),
    (GBR(**FEW), "real", 1e-3),
    (GBR(**FEW, max_leaf_nodes=5, min_samples_leaf=90, learning_rate=0.3), "real", 1e-2),
    (GBR(**FEW, subsample=0.5, n_iter_no_change=3, random_state=0), "real", 0.05),
    (GBR(**FEW, loss="huber"), "real", 0.03),
    (GBR(**FEW, loss="absolute_error"), "real", 0.03),
    (GBR(**FEW, loss="quantile", alpha=0.3), "real", 0.03),
    (GBC(**FEW), "two", 0.02),
    (GBC(**FEW, loss="exponential"), "two", 0.02),
    (GBC(**FEW), "four", 1e-2),
    (ensemble.RandomForestRegressor(**FEW, min_samples_leaf=5, random_state=0), "real", 0.05),
    (
        ensemble.RandomForestRegressor(1, bootstrap=False, max_leaf_nodes=30, min_weight_fraction_leaf=0.02),
        "real",
        1e-2,
    ),
    (ensemble.RandomForestRegressor(1, bootstrap=False, min_impurity_decrease=0.01), "real", 1e-2),
    (
        ensemble.RandomForestClassifier(
            30, max_depth=5, max_samples=0.5, class_weight="balanced", random_state=0
        ),
        "two",
        0.1,
    ),
]


@pytest.mark.parametrize(("source", "target", "tolerance"), SETTINGS, ids=lambda value: type(value).__name__)
def test_the_ported_model_has_the_sources_loss(source, target, tolerance):
    (y, loss), losses = TARGETS[target], []
    for model in (port(source), clone(source)):
        model.fit(X[TRAIN], y[TRAIN])
        losses.append(loss(y[TEST], getattr(model, "predict_proba", model.predict)(X[TEST])))
    assert losses[0] == pytest.approx(losses[1], rel=tolerance)


@pytest.mark.parametrize(
    ("source", "scale"),
    [
        (XGBC(max_depth=3), 0.01),
        (LGBC(class_weight={0: 0.05, 1: 0.95}, reg_lambda=5, num_leaves=4), 0.1),
        (LGBC(class_weight="balanced"), 1),
        (HGBC(max_iter=12, class_weight="balanced"), 1),
    ],
)
def test_a_port_takes_weights_as_its_source_does(source, scale):
    y = TARGETS["rare"][0]
    weight = scale * (1.0 + 4 * y[TRAIN])
    ours, theirs = (
        metrics.log_loss(y[TEST], model.fit(X[TRAIN], y[TRAIN], sample_weight=weight).predict_proba(X[TEST]))
        for model in (port(source), source)
    )
    assert ours == pytest.approx(theirs, rel=0.02)


def curves(model):
    return [curve for one in model.evals_result_.values() for curve in one.values()]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (XGBR(eval_metric=["rmse", "mae", "mape", "rmsle", "tweedie-nloglik@1.2"]), "amounts"),
        (XGBR(objective="count:poisson"), "counts"),
        (XGBR(objective="reg:tweedie", tweedie_variance_power=1.2), "counts"),
        (XGBR(objective="reg:gamma", eval_metric=["gamma-nloglik", "gamma-deviance"]), "amounts"),
        (XGBC(eval_metric=["logloss", "error", "auc", "aucpr"], scale_pos_weight=3), "two"),
        (XGBC(eval_metric=["mlogloss", "merror"]), "four"),
        (LGBR(metric="l1,l2,rmse,mape,huber,quantile", alpha=0.3), "counts"),
        (LGBR(objective="poisson", metric="poisson,tweedie", tweedie_variance_power=1.2), "counts"),
        (LGBR(objective="gamma", metric="gamma,gamma_deviance"), "amounts"),
        (LGBC(metric="binary,binary_error,auc,average_precision", class_weight={0: 1, 1: 3}), "two"),
        (LGBC(metric="multi_logloss,multi_error", class_weight={0: 1, 1: 3, 2: 1, 3: 2}), "four"),
    ],
)
def test_ported_metrics_have_the_sources_values(source, target):
    y = TARGETS[target][0]
    ours, theirs = (
        curves(model.set_params(max_depth=3).fit(X[TRAIN], y[TRAIN], eval_set=[(X[TEST], y[TEST])]))
        for model in (port(source), clone(source))
    )
    np.testing.assert_allclose(np.array(ours)[:, -1], np.array(theirs)[:, -1], rtol=0.01)


@pytest.mark.parametrize("first_only", [False, True])
@pytest.mark.parametrize("metric", ["l2,l1", "quantile,l2"])
def test_a_port_stops_where_lightgbm_does(metric, first_only):
    train, *others = [(X[rows], Y[rows]) for rows in (slice(900), slice(900, 1000), TEST)]
    source = LGBR(n_estimators=99, num_leaves=4, learning_rate=0.5, metric=metric, early_stopping=3)
    source.set_params(first_metric_only=first_only)
    ours, theirs = (model.fit(*train, eval_set=[*others, train]) for model in (port(source), source))
    assert ours.n_estimators_ == theirs.best_iteration_ < 90


@pytest.mark.parametrize(("source", "keyword"), [(XGBR(), "base_margin"), (LGBR(), "init_score")])
def test_an_offset_replaces_a_ports_intercept(source, keyword):
    y, offset = TARGETS["far"][0], np.ones(len(X))
    ours, theirs = port(source).fit(X, y, offset=offset), source.fit(X, y, **{keyword: offset})
    expected = theirs.predict(X, base_margin=0 * offset) if keyword == "base_margin" else theirs.predict(X)
    assert ours.predict(X).mean() == pytest.approx(expected.mean(), rel=1e-3)


@pytest.mark.parametrize("share", [0.05, 0.3, 0.4, 0.6])
@pytest.mark.parametrize("kind", [XGBR, LGBR])
def test_a_share_of_the_columns_is_as_many_as_in_the_source(kind, share):
    source = kind(n_estimators=1, colsample_bytree=share)
    ours, theirs = (model.fit(X, X.sum(axis=1)).feature_importances_ for model in (port(source), source))
    assert np.count_nonzero(ours) == np.count_nonzero(theirs)


@pytest.mark.parametrize("source", [XGBR(max_bin=4), HGBR(max_iter=12, max_bins=4)])
def test_a_column_has_as_many_bins_as_in_the_source(source):
    column = np.linspace(1, 2, 500)[:, None]
    ours, theirs = (model.fit(column, column[:, 0]).predict(column) for model in (port(source), source))
    assert len(np.unique(ours)) == len(np.unique(theirs))


def test_scikit_learn_rounds_a_share_of_the_columns_up():
    source = HGBR(max_iter=12, max_features=0.9)  # of six columns, that is all
    np.testing.assert_allclose(port(source).fit(X, Y).predict(X), source.fit(X, Y).predict(X), atol=1e-4)


@pytest.mark.parametrize(
    "source",
    [XGBRanker(n_jobs=1, **FEW), LGBMRanker(n_jobs=1, verbose=-1, **FEW)],
    ids=["xgboost", "lightgbm"],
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
    reported |= booster.get("dart_train_param", {"rate_drop": 0, "one_drop": 0})  # older ones lack it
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
        assert [name, *aliases.split()] == lgb.basic._ConfigAliases.get_sorted(name)
    ignored = set(lightgbm._IGNORED.split())
    for name, aliases in lgb.basic._ConfigAliases.aliases.items():
        assert set(aliases) <= ignored or not set(aliases) & ignored, name
        assert name not in lightgbm.LACKED or name in lightgbm.ALIASES or aliases == [name]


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
        (from_xgboost, {"max_leaves": 9}, "max_leaves=9 .it needs grow_policy"),
        (from_xgboost, {"rate_drop": 0.1}, "rate_drop=0.1"),
        (from_xgboost, {"base_score": [1, 2]}, "base_score"),
        (from_xgboost, {"objective": "reg:tweedie", "eval_metric": "tweedie-nloglik@1.2"}, "nloglik@1.2"),
        (from_xgboost, {"objective": "rank:ndcg", "eval_metric": "ndcg@5-"}, "ndcg@5-"),
        (from_lightgbm, {"objective": "binary", "class_weight": "balanced"}, "lgb.train ignores it"),
        (from_lightgbm, {"mc": [1, 0], "mc_method": "advanced"}, "mc_method='advanced'"),
        (from_sklearn, HGBR(tol=0.1, validation_fraction=None), "validation_fraction=None.*tol=0.1"),
        (from_sklearn, GBR(loss="huber", alpha=0.5), "alpha=0.5"),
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

"""Derived columns are what their names say, on every device and through every way in and out."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import treelite
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpugbdt
from gpugbdt import Dataset, GBDTClassifier, GBDTRegressor
from gpugbdt.backends.devices import choose_backend
from gpugbdt.data import add_derived, read_features, reading_of
from gpugbdt.data.schema import Column, Derived, Schema
from gpugbdt.data.sources import ALL
from gpugbdt.model import file
from tests.data.common import prepared
from tests.data.derived.common import DERIVED, new_rows, recipe, shops, with_all_kinds
from tests.helpers import assert_same_forest, make_table
from tests.interop.runtimes import check_onnx
from tests.shards import fit_on_shards

X, Y = shops()
NEW = new_rows()
LABELS = np.digitize(Y, [1, 3])
ARITHMETIC = recipe([("/", [0, 1], 1.0), ("+", [3, 2], 0.5)], [0, 1, 2])


@pytest.fixture(scope="module")
def model():
    return with_all_kinds().fit(X, Y)


def matrix(model, table):
    return pd.DataFrame(model.to_matrix(table), columns=model.to_treelite().attributes["columns"])


def test_they_are_what_pandas_computes(model):
    assert model.derived_columns_ == list(DERIVED)
    found, ratio = matrix(model, NEW), NEW.income / NEW.debt.abs()
    assert_array_equal(found["income / debt"], ratio)
    assert_array_equal(found["income - 2.5 * debt"], NEW.income - 2.5 * NEW.debt)
    assert_array_equal(found["(income / debt) * debt"], ratio * NEW.debt)
    assert_array_equal(found["end - start"], (NEW.end - NEW.start).dt.total_seconds())
    means = X.groupby("day", observed=True).income.mean().to_numpy()
    assert_allclose(found["income - mean(income by day)"], NEW.income - means[NEW.day.to_numpy()], atol=1e-12)
    key, new_key = (table.shop + table["item"].fillna("none") for table in (X, NEW))
    assert_array_equal(np.floor(found["count(shop & item)"]), new_key.map(key.value_counts()).fillna(0))
    effect = new_key.map(pd.Series(Y).groupby(key).mean())
    assert effect.corr(found["effect(shop & item)"]) > 0.95
    assert (found["effect(shop & item)"][effect.isna()] == 0).all()


def test_a_training_row_cannot_read_its_target_from_a_combination():
    noise, backend = np.random.default_rng(0).normal(size=len(Y)), choose_backend("cpu")
    data = add_derived(backend, prepared(X, noise + 3 * X.day.cat.codes), [Derived("&", (2, 3, 4))])
    trained_on = data.sets[0].source.read(backend, ALL, ALL)[:, -2]
    predicted_from = read_features(X, data.schema, "").read(backend, ALL, ALL)[:, -2]
    assert abs(np.corrcoef(trained_on, noise)[0, 1]) < 0.08 < 0.15 < np.corrcoef(predicted_from, noise)[0, 1]


NUMBERS = st.floats() | st.sampled_from([0.0, -0.0, 5e-324, 1e-40, 1.0, 2.0])


@given(
    st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=9), st.sampled_from([np.float32, np.float64])
)
def check_arithmetic(device, rows, dtype):
    with np.errstate(all="ignore"):
        block = np.array(rows).astype(dtype)
        a, b = block.astype(np.float64).T
        expected = np.c_[a, b, a - 0.3 * b, a * b, a / (b + 0.0)]
    derived = Derived("+", (0, 1), -0.3), Derived("*", (0, 1)), Derived("/", (0, 1))
    backend = choose_backend(device)
    with backend.session():
        found = backend.derive(reading_of(Schema((Column(),) * 2, derived)).whole, backend.asarray(block))
        assert_array_equal(backend.to_host(found), expected)


def test_arithmetic_is_that_of_ieee_on_every_device(device):
    check_arithmetic(device)


def test_every_device_gives_the_same_bits(device):
    quick = {"recipe": recipe(rounds=2), "max_bin": 16}
    ours, reference = (with_all_kinds(device=d, **quick).fit(X[:300], Y[:300]) for d in (device, "portable"))
    assert_same_forest(ours, reference)
    assert any("&" in name for name in ours.derived_columns_)
    for method in ("predict", "to_matrix", "apply"):
        assert_array_equal(getattr(ours, method)(NEW), getattr(reference, method)(NEW), strict=True)
    assert_array_equal(ours.background_, reference.background_, strict=True)
    explained = (m.explain(NEW[:5], interactions=True).values for m in (ours, reference))
    assert_array_equal(*explained, strict=True)


def test_arrays_on_a_gpu_take_the_shortcut(cupy):
    table, y = make_table(200, 3, dtype=np.float32)
    fitted = GBDTRegressor(recipe=ARITHMETIC, device="cpu").fit(table, y)
    expected = fitted.predict(table)
    assert len(fitted.derived_columns_) == 2
    for _ in range(2):
        assert_array_equal(fitted.set_params(device="cuda").predict(cupy.asarray(table)).get(), expected)


def test_batches_shards_and_evaluation_sets_give_the_same_model(model):
    cuts = [0, 1, 300, 800]
    batches = Dataset.from_batches(lambda: ((X[a:b], Y[a:b]) for a, b in itertools.pairwise(cuts)))
    for other in (with_all_kinds().fit(batches), *fit_on_shards(with_all_kinds(), "cpu", [0, 1, 0], X, Y)):
        assert_same_forest(other, model)
        assert_array_equal(other.to_matrix(NEW), model.to_matrix(NEW))
        assert_array_equal(other.background_, model.background_)
    watched = with_all_kinds().fit(X, Y, eval_set=(NEW, Y[:150]))
    assert_same_forest(watched, model)
    assert watched.best_score_ == pytest.approx(np.mean((model.predict(NEW) - Y[:150]) ** 2), rel=1e-12)


def test_any_form_of_the_rows_gives_the_same_predictions(model):
    expected = model.predict(NEW)
    recoded = NEW.astype({"shop": "category", "item": "category", "day": int})[NEW.columns[::-1]]
    assert_array_equal(model.predict(recoded), expected)
    assert_array_equal(model.predict(pl.from_pandas(NEW.astype({"day": int}))), expected)
    assert_array_equal([model.predict(row)[0] for row in NEW.to_dict("records")], expected)
    assert_array_equal([model.predict(NEW[k : k + 1])[0] for k in range(9)], expected[:9])
    assert_array_equal(list(model.staged_predict(NEW))[-1], expected)


def test_arrays_and_sparse_matrices_agree():
    table, y = make_table(400, 3)
    table = np.c_[table, np.zeros((400, 60))]
    dense, sparse = (
        GBDTRegressor(recipe=ARITHMETIC).fit(t, y) for t in (table, scipy.sparse.csr_array(table))
    )
    assert_same_forest(sparse, dense)
    assert dense.derived_columns_ == ["x0 / x1", "(x0 / x1) + 0.5 * x2"]
    assert_array_equal(dense.predict(scipy.sparse.csr_array(table)), dense.predict(table))
    assert_array_equal([dense.predict(table[k : k + 1])[0] for k in range(9)], dense.predict(table)[:9])


def test_saving_and_pickling_keep_them(model, tmp_path):
    model.save(tmp_path / "model")
    for other in (gpugbdt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict(NEW), model.predict(NEW))
        assert_same_forest(other.frozen().fit(X, Y), model)


@pytest.mark.parametrize(
    ("place", "change"),
    [(7, {"operands": (0, 7)}), (7, {"operands": (0, 2)}), (8, {"operation": "^"}), (11, {"table": None})],
)
def test_a_file_whose_derived_columns_do_not_agree_is_refused(model, tmp_path, place, change):
    model.save(tmp_path / "model")
    content = file.read(tmp_path / "model")
    content["fitted"]["schema_"][place] |= change
    file.write(tmp_path / "model", content)
    with pytest.raises(ValueError, match="derived column"):
        gpugbdt.load(tmp_path / "model")


def test_explanations_are_by_input_column_and_add_up(model):
    plain, pairs = model.explain(NEW), model.explain(NEW, interactions=True)
    assert plain.feature_names == list(X)
    assert_allclose(plain.values.sum(axis=1) + plain.base_values, model.predict(NEW), atol=1e-10)
    assert_allclose(pairs.values.sum(axis=2), plain.values, atol=1e-10)
    assert_array_equal(pairs.values, pairs.values.transpose(0, 2, 1))
    assert len(model.feature_importances_) == 7
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert {"income / debt", "effect(shop & item)"} <= set(model.trees_to_frame().feature)


@pytest.mark.parametrize(
    ("kind", "y", "more"),
    [
        (GBDTRegressor, Y, {}),
        (GBDTClassifier, Y > 2, {}),
        (GBDTClassifier, LABELS, {}),
        (GBDTClassifier, LABELS, {"multi_strategy": "vector_leaf"}),
    ],
)
def test_exports_compute_them_or_take_them_and_refuse_the_bare_columns(kind, y, more):
    fitted = with_all_kinds(kind, **more).fit(X, y)
    seconds = {name: (NEW[name] - pd.Timestamp(0)).dt.total_seconds() for name in ("start", "end")}
    check_onnx(fitted, NEW, NEW.assign(**seconds))
    exported, given = fitted.to_treelite(), fitted.to_matrix(NEW)
    expected = fitted.predict(NEW)[:, None] if kind is GBDTRegressor else fitted.predict_proba(NEW)
    found = treelite.gtil.predict(exported, given).reshape(len(NEW), -1)
    assert_allclose(found, expected[:, -found.shape[1] :], rtol=1e-6)
    with pytest.raises(KeyError, match="to_matrix"):
        NEW[exported.attributes["columns"]]
    assert np.isnan(treelite.gtil.predict(exported, given[:, :7])).all()


def test_a_warm_start_keeps_what_the_trees_mean_when_levels_are_added(model):
    more, y = shops(600, seed=2, n_shops=45)
    more = more.assign(
        item=more["item"].replace("dip", "axe"), day=more.day.cat.rename_categories([-1, 1, 2])
    )
    continued = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, n_estimators=10, recipe=None)
    continued.fit(more, y)
    before, after = matrix(model, X), matrix(continued, X)
    assert_array_equal(after["income - mean(income by day)"], before["income - mean(income by day)"])
    assert_array_equal(np.floor(after["count(shop & item)"]), np.floor(before["count(shop & item)"]))
    assert after["effect(shop & item)"].corr(before["effect(shop & item)"]) > 0.95
    assert np.corrcoef(list(continued.staged_predict(X))[7], model.predict(X))[0, 1] > 0.95
    assert (matrix(continued, more)["count(shop & item)"] > 0).all()


def test_a_warm_start_trains_on_the_centred_numbers_that_it_predicts_from():
    centring = recipe([("centred", [0, 1], 1.0)], ["income", "day"])
    table, own = X[["income", "day"]], X.income - X.groupby("day", observed=True).income.transform("mean")
    model = GBDTRegressor(recipe=centring).fit(table, own.fillna(0))
    elsewhere = table.assign(day=pd.Categorical([9] * len(X)))
    before = [model.to_matrix(rows) for rows in (table, elsewhere)]
    dearer = table.assign(income=table.income + 3)
    model.set_params(warm_start=True, n_estimators=40).fit(dearer, own.fillna(0))
    seen = [model.to_matrix(rows) for rows in (table, elsewhere)]
    assert_array_equal(seen, before)
    assert model.score(dearer, own.fillna(0)) > 0.97


def test_columns_that_several_targets_derive_are_kept_once():
    again = [(op, [n + 7 * (n >= 7) for n in operands], scale) for op, operands, scale in DERIVED.values()]
    twice = recipe([*DERIVED.values(), *again])
    twice["members"] = [
        twice["members"][0] | {"target": k, "derived": list(range(7 * k, 7 * k + 7))} for k in range(2)
    ]
    both = GBDTRegressor(recipe=twice).fit(X, np.c_[Y, Y])
    assert both.derived_columns_ == list(DERIVED)
    twice["members"][1]["derived"] = list(range(7))
    assert_same_forest(both, GBDTRegressor(recipe=twice).fit(X, np.c_[Y, Y]))

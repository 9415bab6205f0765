"""Free text is recognised, and learnt from its words without leaking the target or keeping rare text."""

import functools
import itertools
import pickle
import uuid

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import treelite
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpugbdt
from gpugbdt import Dataset, GBDTRegressor
from gpugbdt.backends.devices import choose_backend
from gpugbdt.data.dataset import RawData, prepare
from gpugbdt.data.encoding import tokens, words
from gpugbdt.data.sources import ALL
from gpugbdt.interop.onnx_graph import Graph
from gpugbdt.interop.onnx_inputs import add_features
from tests.data.common import classifier, features, prepared, regressor
from tests.data.derived.common import recipe
from tests.helpers import assert_same_forest

FILLERS = ["".join(letters) for letters in itertools.product("bdkm", "aeiou", "lnrs")]
FOREIGN = [
    "Straße",
    "café",
    "İyi",
    "ΟΔΟΣ",
    "хорошо",
    "東京",
    "ไม่ดี",
    "अच्छा",
    "좋아요",
    "👍🏽",
    "x" * 30,
    "12,5%",
]


def reviews(n_rows=600, seed=0, noise=0.2):
    """With some missing, empty and repeated texts."""
    rng = np.random.default_rng(seed)
    effect = rng.integers(-1, 2, n_rows)
    verdicts = np.array(["awful", "plain", "tasty"])[effect + 1]
    texts = [" ".join(rng.permutation([v, *rng.choice(FILLERS + FOREIGN, 4)])) for v in verdicts]
    texts[:12], effect[:12] = [None, "", "So plain"] * 4, 0
    return pd.DataFrame({"review": texts, "x": rng.normal(size=n_rows)}), effect + rng.normal(
        0, noise, n_rows
    )


X, Y = reviews()
NEW, NEW_Y = reviews(200, seed=1)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


def training_features(data):
    return data.sets[0].source.read(choose_backend("portable"), ALL, ALL)


def split(text):
    found = tokens.split_words([text])
    return [found.distinct[k] for k in found.word[:-1]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't PAY 12$", ["don", "'", "t", "pay", "12", "$"]),
        ("CAFÉ cafe\u0301 Straße", ["cafe\u0301", "cafe\u0301", "strasse"]),
        ("東京 ok👍", ["東", "京", "ok", "👍"]),
        ("बहुत अच्छा।", ["बहुत", "अच्छा", "।"]),
        (" \n\ud800", []),
    ],
)
def test_words(text, expected):
    assert split(text) == expected


def test_words_are_learnt_and_listed(model):
    assert model.score(NEW, NEW_Y) > 0.85
    assert model.summary().columns[0]["kind"].startswith("text")
    assert model.top_words(1).word.tolist() == ["tasty", "awful"]
    assert abs(model.explain(NEW).values).mean(axis=0).argmax() == 0
    assert "mean word(review)" in set(model.trees_to_frame().feature)


def test_statistics_are_shrunk_means_of_the_rows_that_have_a_token(model):
    vocabulary = model.schema_.columns[0].words
    for token, pattern in [
        ("tasty", "tasty"),
        ("awfu*", "awful"),
        ("so plain", "So plain"),
        (" bal", "^bal"),
    ]:
        has = X.review.str.contains(pattern, na=False).to_numpy()
        expected = (Y - Y.mean())[has].sum() / (has.sum() + 3) / Y.std(), has.sum()
        assert_allclose(vocabulary.statistics[vocabulary.levels.tolist().index(token)], expected, atol=1e-5)


@pytest.mark.parametrize("grouped", [False, True])
def test_a_row_reads_no_target_of_its_own_string_or_group(grouped):
    frame, groups = X.copy(), np.arange(600) // 10 if grouped else None
    same = [*range(20, 30)] if grouped else [20, 77, 301]
    if not grouped:
        frame.loc[same, "review"] = X.review[20]

    def word_features(y):
        given = [RawData(frame, y, groups=groups)]
        data = prepare(choose_backend("portable"), given, labels=False, max_bin=256)
        return training_features(data)[same, :3]

    changed = Y + np.isin(np.arange(600), same)
    # Only the target's standard deviation differs, which scales all features alike.
    assert_allclose(word_features(changed) * changed.std(), word_features(Y) * Y.std(), atol=1e-5)


@pytest.mark.parametrize("kind", ["ids", "addresses", "shuffled"])
def test_useless_strings_change_nothing(kind):
    rng = np.random.default_rng(2)
    useless = {
        "ids": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in Y],
        "addresses": [f"{rng.integers(999)} {rng.choice(FILLERS)} Street" for _ in Y],
        "shuffled": reviews(612, seed=3)[0].review[12:].tolist(),
    }[kind]
    frame, y = X.assign(review=useless), X.x + Y
    assert_array_equal(regressor().fit(frame, y).predict(frame), regressor().fit(X[["x"]], y).predict(X))


@pytest.mark.parametrize("y", [Y, X.x], ids=["useful", "useless"])
def test_a_model_keeps_no_rare_text(y):
    frame = X.copy()
    frame.loc[[50, 51], "review"] = "my password is hunter hunter hunter"
    saved = pickle.dumps(regressor().fit(frame, y))
    assert b"hunt" not in saved
    assert b"So plain" in saved


def test_the_vocabulary_is_limited_and_long_text_is_read_in_chunks(monkeypatch, model):
    expected = model.predict(NEW)
    monkeypatch.setattr(words, "_CHUNK_CHARACTERS", 500)
    assert_array_equal(model.predict(NEW), expected)
    monkeypatch.setattr(words, "_SAMPLED_CHARACTERS", 5000)
    monkeypatch.setattr(words, "MAX_TOKENS", 40)
    small = regressor().fit(X, Y)
    assert len(small.schema_.columns[0].words.levels) == 40
    assert small.score(NEW, NEW_Y) > 0.85


def test_parameters_overrule_the_choice():
    assert regressor(categorical_features=["review"]).fit(X, Y).schema_.columns[0].words is None
    codes = pd.DataFrame({"code": [f"{k}-{k % 3}x" for k in range(300)]})
    assert regressor().fit(codes, np.arange(300) % 3).schema_.columns[0].words is None
    listed = regressor(text_features="code").fit(codes, np.arange(300) % 3)
    assert listed.predict({"code": "999-2x"})[0] > 1.5
    assert listed.summary().columns[0]["why"] == "listed in text_features"


@pytest.mark.parametrize(
    "wrong",
    [{"text_features": ["x"]}, {"text_features": ["z"]}, {"text_features": [0], "categorical_features": [0]}],
)
def test_a_wrong_choice_is_refused(wrong):
    with pytest.raises(ValueError, match="text_features"):
        regressor(**wrong).fit(X, Y)


def test_repeated_names_whose_words_say_nothing_stay_a_category():
    rng = np.random.default_rng(0)
    names, who = (
        np.array([f"{a} {b}" for a in FILLERS[:20] for b in FILLERS[:20]]),
        rng.integers(400, size=1500),
    )
    column = prepared({"name": names[who].tolist()}, rng.normal(size=400)[who]).schema.columns[0]
    assert column.words is None
    assert len(column.levels) == np.count_nonzero(np.bincount(who) > 1)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_lists_of_tags(container):
    rng = np.random.default_rng(0)
    tags = [[f"t{k}" for k in rng.choice(20, rng.integers(5), replace=False)] for _ in range(400)]
    y = np.array(["t7" in own for own in tags] + [False])
    fitted = classifier().fit(container({"tags": [*tags, None]}), y)
    asked = [["new", "t7", "t3"], ["t3", "t17", "new"], []]
    assert fitted.predict(container({"tags": asked})).tolist() == [True, False, False]


def test_several_codes_in_a_cell_are_read_as_words():
    codes = np.random.default_rng(0).integers(10, 40, (600, 4))
    cells = [" ".join(f"E{code}" for code in row) for row in codes]
    fitted = classifier().fit({"codes": cells}, (codes == 11).any(axis=1))
    assert fitted.predict({"codes": ["E30 E11 E20 E25", "E30 E12 E20 E25"]}).tolist() == [True, False]


def test_a_row_with_a_list_of_tags_is_one_row():
    frame = pd.DataFrame({"tags": [[f"t{k % 20}", f"u{k % 7}"] for k in range(200)], "x": np.arange(200.0)})
    fitted = regressor().fit(frame, frame.x % 20)
    assert_array_equal(fitted.predict(frame.iloc[3]), fitted.predict(frame[3:4]))


def test_one_off_messages_among_repeated_ones_are_not_kept():
    rng = np.random.default_rng(0)
    notes = [
        *(f"standard reply {k}" for k in rng.integers(60, size=1000)),
        *(f"call Ann on {k}" for k in range(50)),
    ]
    (column,) = regressor().fit({"note": notes}, rng.normal(size=1050)).schema_.columns
    assert set(column.levels) == set(notes[:1000])


def test_any_form_of_the_rows_gives_the_same_model_and_predictions(model, tmp_path):
    batches = Dataset.from_batches(
        lambda: ((X[a:b], Y[a:b]) for a, b in itertools.pairwise([0, 1, 300, 600]))
    )
    assert_same_forest(regressor().fit(batches), model)
    assert_same_forest(regressor().fit(pl.from_pandas(X), Y), model)
    assert_same_forest(regressor().fit(X.astype({"review": "category"}), Y), model)
    model.save(tmp_path / "model")
    assert_array_equal(gpugbdt.load(tmp_path / "model").predict(NEW), model.predict(NEW))
    assert_array_equal(
        [model.predict(row)[0] for row in NEW[:20].to_dict("records")], model.predict(NEW[:20])
    )


def test_every_device_gives_the_same_bits(device):
    a, b = (classifier(n_estimators=2, device=d).fit(X, np.rint(Y).clip(-1, 1)) for d in ("portable", device))
    assert_same_forest(a, b)
    assert_array_equal(a.predict_proba(NEW), b.predict_proba(NEW))


def test_a_warm_start_learns_new_words():
    fitted = regressor(warm_start=True).fit(X, Y)
    renamed = NEW.assign(review=NEW.review.str.replace("tasty", "yummy"))
    fitted.set_params(n_estimators=8).fit(pd.concat([X[:100], renamed]), np.r_[Y[:100], NEW_Y])
    assert fitted.predict({"review": ["bal yummy bel dan mos", "bal tasty bel dan mos"], "x": 0}).min() > 0.6


def test_folds_frozen_fits_and_forests():
    fitted = GBDTRegressor(effort="fast").fit(X, Y)
    assert_same_forest(fitted.frozen().fit(X, Y), fitted)
    assert np.corrcoef(gpugbdt.cross_validate(regressor(), X, Y, cv=2).predictions, Y)[0, 1] > 0.9
    assert gpugbdt.RandomForestRegressor(n_estimators=3).fit(X, Y).score(NEW, NEW_Y) > 0.85


def test_exports_match(model):
    exported = model.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    for rows in (NEW, NEW[:1], NEW[1:2]):
        (found,) = session.run(None, {"review": rows.review.to_numpy(object), "x": rows.x.to_numpy()})
        assert_allclose(found, model.predict(rows), atol=1e-13)
    assert session.run(None, {"review": np.array([], object), "x": np.array([])})[0].shape == (0,)
    by_treelite = treelite.gtil.predict(model.to_treelite(), model.to_matrix(NEW), nthread=1)
    assert_allclose(by_treelite.ravel(), model.predict(NEW), atol=1e-13)


@functools.cache
def onnx_features():
    schema, graph = prepared(X[["review"]], np.c_[Y, X.x]).schema, Graph(["review"])
    found = add_features(graph, schema, np.dtype(float), None)
    graph.output("features", found, float, len(schema.column_of_feature))
    return schema, onnxruntime.InferenceSession(graph.model().SerializeToString())


PIECES = st.sampled_from([" ", "tasty", "nan", "SO PLAIN", *FOREIGN, *map(str.upper, FOREIGN)]) | st.text(
    max_size=4
)


@given(st.lists(st.lists(PIECES, max_size=8).map("".join), min_size=1, max_size=4))
def test_onnxruntime_computes_the_same_features_of_any_text(texts):
    schema, session = onnx_features()
    (found,) = session.run(None, {"review": np.array(texts, object)})
    assert_array_equal(found, features({"review": texts}, schema))


@pytest.mark.parametrize("y", [Y, X.x.to_numpy()], ids=["useful", "useless"])
def test_text_that_never_repeats_can_be_an_operand_of_a_derived_column(y):
    derived = recipe([("centred", [1, 0], 1.0), ("*", [1, 1], 1.0)], ["review", "x"])
    fitted = GBDTRegressor(recipe=derived).fit(X[12:], y[12:])
    assert not len(fitted.schema_.columns[0].levels)
    session = onnxruntime.InferenceSession(fitted.to_onnx().SerializeToString())
    (found,) = session.run(None, {"review": NEW.review.to_numpy(object), "x": NEW.x.to_numpy()})
    assert_allclose(found, fitted.predict(NEW), atol=1e-13)
    del fitted.background_  # as in a callback's snapshot
    explanation = fitted.explain(NEW)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, found, atol=1e-6)


def test_a_damaged_text_column_is_refused(model):
    text, number = model.schema_.state()
    for damage in ({"added_by_level": np.zeros((1, 4))}, {"words": {"kind": "category"}}):
        with pytest.raises(ValueError, match="not valid"):
            model.schema_.from_state([text | damage, number])

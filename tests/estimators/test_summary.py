"""What a fit shows of its decisions: the summary, the log, the progress bar and the plots."""

import matplotlib
import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from gpugbdt import GBDTClassifier, GBDTRegressor, RandomForestRegressor, load, plot
from gpugbdt.model import file
from tests.data.derived.common import shops
from tests.helpers import customers, make_table

matplotlib.use("agg")
NAME = "<b>$in\x1b[2Jcome$</b>"
X, Y = make_table(300)


@pytest.fixture(scope="module")
def model():
    table, y = shops(600)
    return GBDTRegressor(learning_rate=0.3).fit(table.rename(columns={"income": NAME}), y)


def test_the_summary_agrees_with_the_model_and_survives_saving(model, tmp_path):
    summary = model.summary()
    kinds = [row["kind"] for row in summary.columns]
    assert kinds[1:4] == ["number", "category, by target statistics", "category"]
    assert summary.held_out.startswith("rows at random") and summary.held_out.endswith("5 of 5 folds")
    assert [row["weight"] for row in summary.candidates if row["weight"]] == [
        m["weight"] for m in summary.blend
    ]
    assert model.best_score_ <= min(row["squared_error"] for row in summary.candidates)
    assert (summary.blend, summary.derived_columns) == (model.settings_, model.derived_columns_)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").summary() == summary


def test_names_stay_text(model):
    assert "\x1b" not in str(model.summary())
    assert "<b>$" not in (page := model.summary()._repr_html_()) and "&lt;b&gt;$in" in page


def test_the_reason_for_the_folds_is_given():
    table, y, customer = customers(60)
    fast = GBDTClassifier(effort="fast")
    assert "neighbouring rows" in fast.fit(table, y).summary().held_out
    assert "groups were given" in fast.fit(table, y, groups=customer).summary().held_out
    assert "eval_set" in fast.fit(table, y, eval_set=(table, y)).summary().held_out
    assert fast.set_params(n_estimators=2).fit(table, y).summary().held_out.startswith("none")
    assert "x5" in str(RandomForestRegressor(n_estimators=2).fit(X, Y).summary())


@pytest.mark.parametrize("damage", [{"validation_": [{}]}, {"settings_": 3}, {"recipe_": {"members": 1}}])
def test_a_damaged_record_is_refused(model, damage, tmp_path):
    model.save(path := tmp_path / "model")
    (content := file.read(path))["fitted"].update(damage)
    file.write(path, content)
    with pytest.raises(ValueError, match=r"not valid|recipe"):
        load(path)


def test_an_integer_verbose_prints_the_metrics(capsys):
    model = GBDTRegressor(n_estimators=7, verbose=3, eval_metric=["mae", "rmse"]).fit(X, Y, eval_set=(X, Y))
    mae, rmse = model.evals_result_["validation_0"].values()
    lines = [
        f"[{n}]\tvalidation_0's mae: {mae[n - 1]:g}\tvalidation_0's rmse: {rmse[n - 1]:g}" for n in (3, 6)
    ]
    assert capsys.readouterr() == ("\n".join([*lines, ""]), "")


def test_the_progress_bar_names_its_stage_and_the_held_out_loss(capsys):
    GBDTRegressor(verbose=True, effort="fast").fit(X, Y)
    shown = capsys.readouterr().err
    assert all(
        part in shown for part in ("validating candidates", "held-out set's squared_error: ", "refitting")
    )


def test_learning_curves_show_each_candidate(model):
    ax = plot.learning_curves(model)
    for line, label, row in zip(ax.lines, ax.get_legend().texts, model.summary().candidates, strict=True):
        assert (label.get_text(), line.get_ydata()[row["rounds"] - 1]) == (
            row["candidate"],
            row["squared_error"],
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_calibration_is_scikit_learns(classes):
    table, y = make_table(500, classes=classes)
    model = GBDTClassifier(n_estimators=20).fit(table[:300], y[:300].astype(str))
    lines = plot.calibration(model, table[300:], y[300:].astype(str)).lines[1:]
    chance = model.predict_proba(table[300:])[:, -1]
    observed, predicted = calibration_curve(y[300:] == y.max(), chance, n_bins=10, strategy="quantile")
    assert len(lines) == (1 if classes == 2 else 3)
    np.testing.assert_allclose(lines[-1].get_xydata(), np.c_[predicted, observed])

"""Positive classes, thresholds, splits by time and by group, and notes on misleading fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, TimeSeriesSplit

from steepest import fit_table, load, save


def make_table(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    return table.assign(y=table.a + table.b / 2 + rng.logistic(size=row_count))


def make_classes(labels=("no", "yes"), **options):
    table = make_table(**options)
    return table.assign(y=np.where(table.y > 2, *labels[::-1]))


def compute_out_of_fold_rmse(table, splits):
    X, y, errors = table[["a", "b"]].to_numpy(), table.y.to_numpy(), []
    for training, test in splits:
        errors += list(LinearRegression().fit(X[training], y[training]).predict(X[test]) - y[test])
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize(("labels", "positive"), [(("no", "yes"), "NO"), ((0, 1), 0.0)])
def test_positive_class_flips_coefficients_and_class_metrics(tmp_path, labels, positive):
    table = make_classes(labels)
    default = fit_table(table, "y", alpha=0.01)
    save(fit_table(table, "y", alpha=0.01, positive_class=positive), tmp_path / "model")
    model = load(tmp_path / "model")
    assert (default.positive_class, model.positive_class) == (str(labels[1]), str(labels[0]))
    assert_allclose(model.params, -default.params, rtol=1e-6)
    assert_array_equal(predictions := model.predict(table), default.predict(table))
    expected = metrics.recall_score(table.y, predictions.tolist(), pos_label=labels[0])
    assert model.evaluate(table).metrics["recall"] == pytest.approx(expected)


def test_positive_class_of_several_selects_its_metrics():
    table = make_table().assign(y=lambda table: pd.qcut(table.y, 3, ["p", "q", "r"]).astype(str))
    fit = fit_table(table, "y", alpha=0.01, positive_class="q")
    expected = metrics.f1_score(table.y == "q", fit.predict(table) == "q")
    assert (fit.classes, fit.metrics["f1"]) == (("p", "q", "r"), pytest.approx(expected))


@pytest.mark.parametrize("threshold", [0.2, "f1", "recall=0.8", "precision=0.5"])
def test_threshold_is_saved_and_ignores_the_test_rows(tmp_path, threshold):
    table, test = make_classes(), make_classes(seed=1)
    fit = fit_table(table, "y", alpha=0.01, threshold=threshold, test=test)
    save(fit, tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.threshold == fit_table(table, "y", alpha=0.01, threshold=threshold).threshold
    is_positive = model.predict_proba(test)[:, 1] >= model.threshold
    assert_array_equal(model.predict(test) == "yes", is_positive)
    assert fit.test_metrics["f1"] == pytest.approx(metrics.f1_score(test.y == "yes", is_positive))
    if "=" in str(threshold):
        name, minimum = threshold.split("=")
        assert fit.cross_validation.metrics[name] >= float(minimum)


def test_cross_validation_matches_leave_one_out():
    table = make_table(12)
    fit = fit_table(table, "y", penalty="none", cv=12)
    expected = compute_out_of_fold_rmse(table, LeaveOneOut().split(table))
    assert fit.to_dict()["cv_metrics"]["rmse"] == pytest.approx(expected)


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_time_column_tests_on_later_rows_in_any_file_order(tmp_path, memory):
    table = make_table(2000).assign(day=pd.date_range("2001-01-01", periods=2000))
    table["remark"] = "x" * 300  # makes several chunks
    table.sample(frac=1, random_state=0).to_csv(path := tmp_path / "table.csv", index=False)
    options = {"penalty": "none", "time_column": "day", "memory": memory}
    fit = fit_table(path, "y", holdout=0.25, cv=4, ignore="day", **options)
    expected = compute_out_of_fold_rmse(table, [(np.arange(1500), np.arange(1500, 2000))])
    assert (fit.terms, fit.test_metrics["rmse"]) == (["a", "b"], pytest.approx(expected))
    expected = compute_out_of_fold_rmse(table, TimeSeriesSplit(4).split(table[:1500]))
    assert fit.cross_validation.metrics["rmse"] == pytest.approx(expected)
    assert "day" in fit_table(path, "y", holdout=0.25, **options).terms


@pytest.mark.parametrize("groups", [["Ann", "ann", "Bo", "Cy", "Di"], [7, 7, 8, 9, np.nan]])
def test_group_column_keeps_each_group_on_one_side(groups):
    table, indices = make_table(100).assign(who=groups * 20), np.tile([0, 0, 1, 2, 3], 20)
    fit = fit_table(table, "y", penalty="none", group_column="who", cv=4)
    splits = list(LeaveOneGroupOut().split(table, groups=indices))
    assert fit.terms == ["a", "b"]
    assert fit.cross_validation.metrics["rmse"] == pytest.approx(
        compute_out_of_fold_rmse(table, splits)
    )
    candidates = [pytest.approx(compute_out_of_fold_rmse(table, [split])) for split in splits]
    options = {"penalty": "none", "group_column": "who", "holdout": 0.2}
    errors = {fit_table(table, "y", seed=seed, **options).test_metrics["rmse"] for seed in range(6)}
    assert len(errors) > 1
    assert all(error in candidates for error in errors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 41}, "--cv 41 .* 40 rows"),
        ({"time_column": "same", "holdout": 0.2}, "--time-column .*'same' is constant"),
        ({"group_column": "same", "cv": 2}, "--group-column .*'same' is constant"),
        ({"time_column": "word", "cv": 2}, "--time-column .*'word' holds text"),
        ({"time_column": "gap", "cv": 2}, "'gap': --time-column needs a value"),
        ({"time_column": "absent"}, "--time-column: no column is named 'absent'"),
        ({"time_column": "a", "group_column": "word"}, "not both"),
        ({"group_column": "word", "cv": 3}, "--cv 3 .* 2 groups"),
        ({"positive_class": "maybe"}, "--positive-class: no class is named 'maybe'"),
        ({"threshold": 1.5}, "--threshold must be .* between 0 and 1"),
        ({"threshold": "recall=2"}, "--threshold must be .*recall=R"),
        ({"threshold": "precision=0.9"}, "--threshold precision=0.9 cannot be reached"),
        ({"threshold": 0.5, "task": "regression"}, "--threshold.* for classification"),
    ],
)
def test_invalid_option_is_named(options, message):
    table = {"a": [0, 1] * 20, "y": [*"nnyy"] * 10, "same": [1] * 40, "word": ["u", "v"] * 20}
    with pytest.raises(ValueError, match=message):
        fit_table(table | {"gap": [None, *[2.0] * 20, *[3.0] * 19]}, "y", **options)


@pytest.mark.parametrize("kind", ["copy", "transform", "level", "missing", "score", None])
def test_note_names_a_column_that_alone_predicts_the_target(kind):
    table = make_table().sort_values("y")
    is_high, noise = table.y > 1, np.random.default_rng(1).normal(size=len(table))
    table["leak"] = {
        "copy": 3 * table.y + 0.05 * noise,
        "transform": np.exp(-table.y),
        "level": np.where(is_high, "refund", np.where(noise > 0, "kept", "swap")),
        "missing": np.where(is_high, noise, np.nan),
        "score": table.y,
    }.get(kind, table.y + 0.5 * noise)
    table["flag"] = np.arange(len(table)) == 5  # constant within ties, in a sorted table
    table["y"] = is_high if kind in ("level", "missing", "score") else table.y
    notes = [n for n in fit_table(table, "y", alpha=0.01).notes if "almost perfectly" in n]
    assert [note.partition(" alone")[0] for note in notes] == ["'leak'"] * bool(kind)


def test_note_says_when_class_weights_bias_probabilities():
    def has_note(**options):
        return "bias the probabilities" in " ".join(fit_table(make_classes(), "y", **options).notes)

    assert has_note(alpha=0.01, class_weight="balanced")
    assert not has_note(alpha=0.01)
    assert not has_note(alpha=0.01, class_weight="balanced", loss="hinge")

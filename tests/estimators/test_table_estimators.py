"""`TableRegressor` and `TableClassifier` on raw frames."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit, cross_val_score
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from steepest import TableClassifier, TableRegressor, fit_table, load, save

pytestmark = pytest.mark.filterwarnings("ignore:Filled .* missing number")


def make_frame(row_count=300, levels="abc"):
    rng = np.random.default_rng(0)
    x, town, days = (
        rng.normal(size=row_count),
        rng.choice([*levels], row_count),
        rng.integers(365, size=row_count),
    )
    remark = rng.choice(["very good", "very bad", "fine"], row_count)
    X = pd.DataFrame(
        {"x": x, "town": town, "day": pd.Timestamp("2020") + pd.to_timedelta(days, "D")}
    )
    X = X.assign(y=np.where(days % 7, rng.normal(size=row_count), np.nan), remark=remark)
    effects = np.vectorize(levels.index)(town) % 3 + days / 200 + (remark == "very good")
    return X, 2 * x + effects + 0.1 * rng.normal(size=row_count)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([TableRegressor(), TableClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [TableRegressor(), TableClassifier()])
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_fit_is_that_of_fit_table_for_every_kind_of_frame(convert):
    X, y = make_frame()
    expected = fit_table(X.assign(price=y), "price", text="remark")
    model = TableRegressor(text="remark").fit(convert(X), y)
    assert model.model_.coefficients == pytest.approx(expected.coefficients)
    assert_allclose(model.predict(convert(X)), expected.predict(X))
    assert list(model.feature_names_in_) == list(X)


def test_model_selection_and_inspection_take_raw_frames():
    X, y = make_frame()
    assert cross_val_score(TableRegressor(), X, y, cv=3).min() > 0.99
    search = GridSearchCV(TableClassifier(), {"alpha": [1e-3, 100]}, cv=2, scoring="neg_log_loss")
    assert search.fit(X, y > 2).best_params_ == {"alpha": 1e-3}
    importances = permutation_importance(
        search.best_estimator_, X, y > 2, n_repeats=2, random_state=0
    )
    assert X.columns[importances.importances_mean.argmax()] == "x"


@pytest.mark.parametrize("labels", [[False, True], [10, 9], ["NA", "na"], [1.0, 20.0], ["2", "10"]])
def test_labels_keep_their_type_and_order_with_any_positive_class(tmp_path, labels):
    X, scores = make_frame()
    y = np.array(labels)[1 * (scores > 2)]
    options = {"alpha": 1e-4, "ignore": ["y"], "positive_class": min(labels), "threshold": 0.3}
    save(original := TableClassifier(**options).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.get_params() == original.get_params()
    assert_array_equal(model.classes_, np.unique(y), strict=True)
    probabilities = model.predict_proba(X)
    assert_array_equal(model.predict(X), model.classes_[1 * (probabilities[:, 0] < 0.3)])
    assert_array_equal(model.decision_function(X) > 0, probabilities[:, 1] > 0.5)
    assert model.score(X, y) > 0.95


def test_splitter_and_groups_define_the_folds():
    X, y = make_frame(90)
    options = {"penalty": "none", "ignore": "y"}
    by_splitter = TableRegressor(cv=KFold(3), **options).fit(X, y).model_
    by_groups = TableRegressor(cv=3, **options).fit(X, y, groups=np.arange(90) // 30).model_
    errors = cross_val_score(
        TableRegressor(**options), X, y, cv=3, scoring="neg_mean_absolute_error"
    )
    for model in by_splitter, by_groups:
        assert model.cross_validation.metrics["mae"] == pytest.approx(-errors.mean())
    with pytest.raises(ValueError, match="use time_column"):
        TableRegressor(cv=TimeSeriesSplit()).fit(X, y)


@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
def test_stream_learns_levels_and_words_that_appear_late_across_a_reload(tmp_path, first_method):
    X, y = make_frame(3000, "abcdefghijklmnopqrst")
    is_early = X.town.isin([*"abc"]) & (X.remark != "very good")
    model, start = (
        TableRegressor(text="remark"),
        X[is_early][: 1 if first_method != "fit" else None],
    )
    getattr(model, first_method)(start, y[start.index])
    for index, rows in enumerate(np.split(np.arange(2500), 25)):
        model.partial_fit(X.iloc[rows], y[rows])
        if index == 5:
            save(model, tmp_path / "model")
            model = load(tmp_path / "model")
    assert {"town=t", "remark:good"} <= set(model.model_.terms)
    assert model.score(X[2500:], y[2500:]) > 0.99


def test_classifier_stream_matches_its_batch_fit_and_rejects_batch_options():
    X, scores = make_frame(2000)
    y, model = np.array(["low", "mid", "high"])[np.digitize(scores, [1, 3])], TableClassifier()
    for rows in np.split(np.arange(2000), 10):
        model.partial_fit(X.iloc[rows], y[rows], classes=["mid", "low", "high"])
    assert model.score(X, y) > TableClassifier(alpha=1e-4).fit(X, y).score(X, y) - 0.05
    with pytest.raises(ValueError, match="holdout needs all the rows"):
        model.set_params(holdout=0.2).partial_fit(X, y)

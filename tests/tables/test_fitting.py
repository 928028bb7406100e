import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, r2_score
from threadpoolctl import threadpool_limits

from steepest import DivergenceError, fit_table

REGRESSIONS = {
    "Advertising.csv": ("sales", ["Unnamed: 0"], None),
    "SingaporeAuto.csv": ("Clm_Count", [], None),
    "auto_mpg.csv": ("mpg", ["name"], None),
    "bike_hour.csv.gz": ("cnt", [], 1.0),
    "california_housing.csv.gz": ("median_house_value", [], 0.6455),
    "diamonds.csv.gz": ("price", [], 0.9198),
    "winequality-white.csv": ("quality", [], None),
}
CLASSIFICATIONS = {
    "adult_train.csv.gz": ("income", 0.853),
    "bank-full.csv.gz": ("y", None),
    "letter.csv": ("letter", None),
    "mammography.csv": ("class", None),
    "mushrooms.csv": ("type", None),
    "penguins.csv": ("species", None),
    "spambase.csv": ("spam", None),
}


def read_with_pandas(path, target, omitted=()):
    """An independent implementation of the documented encoding."""
    separator = ";" if path.name.startswith(("wine", "bank")) else ","
    frame = pd.read_csv(path, sep=separator, na_values="?", skipinitialspace=True)
    y, parts = frame.pop(target), []
    for name, cells in frame.drop(columns=list(omitted)).items():
        if name == "dteday":
            cells = (pd.to_datetime(cells) - pd.to_datetime(cells).min()).dt.days
        if pd.api.types.is_numeric_dtype(cells):
            parts.append(cells.fillna(cells.mean()))
            continue
        cells = cells.fillna("(missing)")
        rare = cells.map(cells.value_counts()) < 5
        if cells[rare].nunique() > 1:
            cells = cells.mask(rare, "(rare)")
        dummies = pd.get_dummies(cells).drop(columns=cells.mode()[0])
        parts.append(dummies.add_prefix(f"{name}="))
    return pd.concat(parts, axis=1).astype(float), y


def standardize_columns(X):
    return (X - X.mean()) / X.std(ddof=0)


def compute_fitted_scores(fit, X):
    assert sorted(fit.terms) == sorted(X.columns)
    return X[fit.terms].to_numpy() @ fit.params[:, :-1].T + fit.params[:, -1]


@pytest.mark.parametrize("name", REGRESSIONS)
def test_public_regression_reaches_least_squares(public_data, name):
    path, (target, omitted, r2) = public_data / "regression" / name, REGRESSIONS[name]
    fit = fit_table(path, target)
    X, y = read_with_pandas(path, target, omitted)
    design = standardize_columns(X).assign(one=1.0).to_numpy()
    best = design @ np.linalg.lstsq(design, y)[0]
    assert fit.converged
    assert fit.rows == len(y)
    assert_allclose(compute_fitted_scores(fit, X)[:, 0], best, atol=1e-6 * y.std())
    assert fit.metrics["r2"] == pytest.approx(r2_score(y, best), abs=1e-9)
    assert fit.metrics["rmse"] == pytest.approx(np.std(y - best), abs=1e-6 * y.std())
    assert r2 in (None, round(fit.metrics["r2"], 4))


@pytest.mark.parametrize("name", CLASSIFICATIONS)
def test_public_classification_reaches_the_optimum(public_data, name):
    path, (target, accuracy) = public_data / "classification" / name, CLASSIFICATIONS[name]
    fit = fit_table(path, target, alpha=1e-4)
    X, y = read_with_pandas(path, target)
    Z, y = standardize_columns(X), y.astype(str)
    with threadpool_limits(1):  # on busy cores, spinning threads make this ten times as slow
        exact = LogisticRegression(alpha=1e-4 * len(y), solver="newton-cholesky", tol=1e-9).fit(
            Z, y
        )
    optimum = log_loss(y, exact.predict_proba(Z)) + 0.5e-4 * np.sum(exact.coef_**2)

    scores = compute_fitted_scores(fit, X)
    scores = np.column_stack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    loss = log_loss(y, odds / odds.sum(axis=1, keepdims=True))
    penalty = 0.5e-4 * np.sum((fit.params[:, :-1] * X[fit.terms].std(ddof=0).to_numpy()) ** 2)
    assert fit.converged
    assert list(fit.classes) == list(exact.classes_)
    assert loss + penalty == pytest.approx(optimum, rel=1e-4)
    assert fit.metrics["log_loss"] == pytest.approx(loss, rel=1e-6)
    assert fit.metrics["accuracy"] == np.mean(exact.classes_[scores.argmax(axis=1)] == y)
    assert accuracy in (None, round(fit.metrics["accuracy"], 3))


def test_irregular_public_files_need_only_their_missing_marker(public_data):
    air = public_data / "awkward" / "AirQualityUCI.csv"
    fit = fit_table(air, "C6H6(GT)", missing=-200)
    assert (fit.rows, fit.rows + fit.skipped_rows) == (8991, 9357)
    assert fit_table(public_data / "awkward" / "GLB.Ts+dSST.csv", "J-D").metrics["r2"] > 0.99


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)) * [1, 50, 0.1] + 3, columns=["a", "b", "c"])
    return frame.assign(y=rng.poisson(np.exp(0.5 * frame.a - 0.004 * frame.b)))


@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({"alpha": 0.5}, Ridge(alpha=100)),
        ({"alpha": 0.2, "l1_ratio": 0.7}, ElasticNet(0.2, l1_ratio=0.7, tol=1e-12)),
        (
            {"loss": "poisson", "penalty": "none"},
            PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12),
        ),
    ],
)
def test_options_select_the_objective(write_file, frame, options, oracle):
    fit = fit_table(write_file(frame.to_csv(index=False)), "y", **options)
    X, y = frame.drop(columns="y"), frame.y
    oracle.fit(standardize_columns(X), y)
    assert_allclose(fit.params[0, :-1] * X.std(ddof=0), oracle.coef_, atol=1e-6)
    assert fit.metrics["r2"] == pytest.approx(r2_score(y, oracle.predict(standardize_columns(X))))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_model_is_invariant_to_units_and_order(write_file, frame, classes):
    frame["kind"] = np.resize(["p", "q", "r", "s"], len(frame))
    if classes:
        frame["y"] = np.array(["few", "some", "many"])[np.minimum(frame.y // 4, classes - 1)]
    fit = fit_table(write_file(frame.to_csv(index=False)), "y")
    other = frame.assign(b=frame.b * 1e6 + 5).sample(frac=1, random_state=0).iloc[:, ::-1]
    repeated = fit_table(write_file(other.to_csv(index=False)), "y")
    actual, reference = (pd.DataFrame(f.params[:, :-1], columns=f.terms) for f in (fit, repeated))
    assert_allclose(reference.assign(b=reference.b * 1e6)[fit.terms], actual, rtol=1e-5, atol=1e-7)


def test_sparse_table_reaches_the_group_means(write_file):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": [f"shop {i % 1200}" for i in range(7200)]})
    frame["y"] = rng.normal(size=7200) + np.arange(7200) % 1200 / 300
    fit = fit_table(write_file(frame.to_csv(index=False)), "y", penalty="none")
    best = r2_score(frame.y, frame.groupby("shop").y.transform("mean"))
    assert fit.metrics["r2"] == pytest.approx(best, abs=1e-4)


def test_underdetermined_fit_is_reported(write_file):
    path = write_file("a,b,y\n1,5,1e-200\n2,3,4e-200\n4,4,2e-200\n")
    assert "can match any target" in fit_table(path, "y", penalty="none").notes[0]
    assert np.isfinite(fit_table(path, "y").metrics["r2"])
    assert fit_table(path, "y", alpha=1).notes == []


def test_callback_receives_each_epoch_and_can_stop_the_fit(write_file, frame):
    epochs = []

    def record_epoch(epoch):
        epochs.append(epoch.number)
        return epoch.number == 3

    fit_table(write_file(frame.to_csv()), "y", learning_rate=1e-5, epochs=50, callback=record_epoch)
    assert epochs == [1, 2, 3]


def test_errors_name_the_file_or_the_option(write_file, frame):
    path = write_file(frame.to_csv())
    with pytest.raises(ValueError, match=r"table\.csv: --target"):
        fit_table(path, "z")
    with pytest.raises(DivergenceError):
        fit_table(path, "y", learning_rate=10)
    with pytest.raises(TypeError, match="epoch"):
        fit_table(path, "y", epoch=3)


def test_linearly_dependent_terms_are_named():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(12_000, 4)) * [1, 1e6, 1, 1], columns=[*"abcy"])
    frame["sum"] = 5 + frame["a"] + frame["b"] / 1e6
    (note,) = fit_table(frame, "y").notes
    assert note.startswith("The terms 'a', 'b', 'sum' are linearly dependent")
    assert not fit_table(frame, "y", alpha=0.1).notes
    frame.loc[1, "sum"] += 1  # a row that the sample skips
    assert not fit_table(frame, "y").notes


def test_predict_accepts_one_row_and_warns_of_totals(write_file):
    fit = fit_table({"x": [1, 2, 4], "y": [3, 5, 9]}, "y")
    assert_allclose(fit.predict({"x": 3, "remark": "new"}), [7])
    with pytest.warns(UserWarning, match="totals"):
        assert_allclose(fit.predict(write_file("name,x\na,1\nb,2\nTotal,3\n")), [3, 5])


def test_level_named_total_is_scored_in_the_last_row(write_file):
    rows = {"x": list(range(20)), "cover": ["Part", "Total"] * 10}
    rows["y"] = [2 * x + 7 * (x % 2) for x in range(20)]
    later = write_file("x,cover,y\n1,Part,2\n2,Total,11\n")
    assert_allclose(fit_table(rows, "y").predict(later), [2, 11])
    assert fit_table(rows, "cover").evaluate(later).rows == 2


def test_text_weights_are_not_read_as_missing():
    with pytest.raises(ValueError, match="nor is any other cell"):
        fit_table({"x": [1, 2, 4], "size": [*"SML"], "y": [3, 5, 9]}, "y", weight="size")

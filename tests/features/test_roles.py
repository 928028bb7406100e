"""Weights, offsets, free text, held-out rows and the estimators' options."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from steepest import SGDRegressor, fit_table


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(3, 1, 300), "b": rng.normal(0, 20, 300)})
    frame["kind"] = rng.choice(["p", "q", "r"], 300, p=[0.4, 0.35, 0.25])
    return frame.assign(y=frame.a - 0.05 * frame.b + (frame.kind == "q") + rng.normal(size=300))


def discretize_target(frame, class_count):
    return frame.assign(
        y=np.array(["high", "low", "mid"])[pd.qcut(frame.y**3, class_count, labels=False)]
    )


@pytest.mark.parametrize("class_count", [0, 2])
def test_integer_weights_equal_repeated_rows(frame, class_count):
    frame = discretize_target(frame, class_count) if class_count else frame
    frame.loc[::9, "a"] = np.nan
    weights = np.where(frame.kind == "r", 5, np.arange(300) % 3)
    penalty = {"alpha": 1e-4} if class_count else {"penalty": "none"}
    weighted = fit_table(frame.assign(w=weights), "y", weight="W", **penalty)
    repeated = fit_table(frame.loc[frame.index.repeat(weights)], "y", **penalty)
    assert weighted.baselines == repeated.baselines == {"kind": "r"}
    assert_allclose(weighted.params, repeated.params, rtol=1e-6)
    assert weighted.metrics == pytest.approx(repeated.metrics)


@pytest.mark.parametrize(
    ("role", "cell", "message"),
    [
        ("weight", -1, "row 5, column 'w': '-1' is below 0"),
        ("weight", np.nan, "row 5, column 'w': a number is needed"),
        ("offset", np.nan, "row 5, column 'w': a number is needed"),
        ("offset", "big", "row 5, column 'w': 'big' is not a number"),
    ],
)
def test_invalid_weight_or_offset_is_located(frame, role, cell, message):
    with pytest.raises(ValueError, match=message):
        fit_table(frame.assign(w=[1] * 4 + [cell] + [1] * 295), "y", **{role: "w"})


def test_log_exposure_offset_matches_weighted_rate_model(frame):
    rng = np.random.default_rng(1)
    exposure = rng.uniform(0.1, 5, 300)
    counts = frame[["a", "b"]].assign(y=rng.poisson(exposure * np.exp(0.3 * frame.a)))
    table = counts.assign(log_time=np.log(exposure))
    fit = fit_table(table, "y", loss="poisson", offset="log_time")
    reference = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    reference.fit(counts[["a", "b"]], counts.y / exposure, exposure)
    assert_allclose(fit.predict(table), exposure * reference.predict(counts[["a", "b"]]), rtol=1e-6)
    with pytest.raises(ValueError, match="needs the offset column 'log_time'"):
        fit.predict(counts)


def test_singapore_claims_match_poisson_glm(public_data):
    path = public_data / "regression" / "SingaporeAuto.csv"
    options = {"offset": "LNWEIGHT", "ignore": "Exp_weights", "penalty": "none"}
    with pytest.warns(UserWarning, match="No optimum exists"):
        fit = fit_table(path, "Clm_Count", loss="poisson", **options)
    # The deviance of statsmodels 0.15's GLM(family=Poisson(), offset=LNWEIGHT) on these terms.
    deviance = metrics.mean_poisson_deviance(pd.read_csv(path).Clm_Count, fit.predict(path))
    assert deviance * fit.rows == pytest.approx(2589.693329, rel=1e-7)
    # Some levels have no claims, and so no finite optimum.
    assert max(map(abs, fit.coefficients.values())) < 60


def test_public_workbook_and_libsvm_files_give_known_metrics(public_data):
    energy = fit_table(public_data / "awkward" / "ENB2012_data.xlsx", "Y1", ignore="Y2")
    assert (energy.rows, round(energy.metrics["r2"], 3)) == (768, 0.916)
    census = fit_table(public_data / "sparse" / "a9a.gz", test=public_data / "sparse" / "a9a.t.gz")
    assert (census.rows, census.test.rows, len(census.terms)) == (32560, 16281, 122)
    assert min(census.metrics["accuracy"], census.test_metrics["accuracy"]) >= 0.848


def test_text_column_matches_normalized_binary_bag_of_words(frame):
    rng = np.random.default_rng(2)
    vocabulary = [f"w{number}" for number in range(40)] + ["größe"]
    texts = [
        ", ".join(rng.choice(vocabulary, rng.integers(1, 12))).title() + "!" for _ in range(300)
    ]
    y = np.array(["W1," in text for text in texts]) ^ (frame.b > 25)
    fit = fit_table(
        pd.DataFrame({"note": texts, "b": frame.b, "y": y}), "y", text="note", alpha=1e-4
    )
    words = TfidfVectorizer(binary=True, use_idf=False).fit(texts)
    Z = np.column_stack([frame.b / frame.b.std(ddof=0), words.transform(texts).toarray()])
    reference = LogisticRegression(alpha=300 / 1e4, solver="newton-cholesky", tol=1e-10).fit(Z, y)
    names = ["b", *(f"note:{word}" for word in words.get_feature_names_out())]
    expected = dict(zip(names, reference.coef_[0], strict=True))
    expected["b"] /= frame.b.std(ddof=0)
    assert fit.coefficients == pytest.approx(expected, abs=1e-4)
    assert_allclose(fit.history.params[-1], fit.params[0])


def test_unspaced_and_empty_text_is_encoded():
    notes = ["很好吃", "不好吃", "很好看", "不好看", None, "...", "很棒", "不棒"]
    fit = fit_table(pd.DataFrame({"t": notes, "y": [5, 1, 5, 1, 3, 3, 5, 1]}), "y", text="t")
    assert fit.coefficients["t:很"] > 1 > -1 > fit.coefficients["t:不"]
    assert fit.options.penalty == "l2"
    assert fit.predict({"t": [None, "new words"]}).tolist() == [fit.intercept] * 2


def test_held_out_rows_do_not_affect_model(frame):
    frame.loc[::7, "a"] = np.nan
    tags = frame.assign(tag=[f"row {row}" for row in range(300)])
    [*_, tag] = fit_table(tags, "y", categorical="tag", holdout=0.2).features
    holdout_mask = ~tags.tag.isin([tag.baseline, *tag.levels])
    assert holdout_mask.sum() == 60

    frame.loc[holdout_mask, ["a", "kind"]] = 1000.0, "new"
    fit, subset_fit = fit_table(frame, "y", holdout=0.2), fit_table(frame[~holdout_mask], "y")
    assert fit.features == subset_fit.features
    assert_array_equal(fit.params, subset_fit.params)
    assert fit.test == subset_fit.evaluate(frame[holdout_mask])
    assert "60 rows had a level of 'kind' unseen" in fit.notes[0]


@pytest.mark.parametrize("class_count", [2, 3])
def test_test_metrics_match_scikit_learn(frame, class_count):
    frame = (
        discretize_target(frame, class_count)
        .assign(w=np.arange(300) % 4 + 0.5)
        .round({"a": 0, "b": -2})
    )
    test = frame[200:]
    fit = fit_table(frame[:200], "y", weight="w", test=test)
    probabilities, predictions, weights = (
        fit.predict_proba(test),
        fit.predict(test),
        {"sample_weight": test.w},
    )
    class_aucs = [
        metrics.roc_auc_score(test.y == label, column, **weights)
        for label, column in zip(fit.classes, probabilities.T, strict=True)
    ]
    actual = {name: fit.test_metrics[name] for name in ("accuracy", "log_loss", "auc")}
    assert actual == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(test.y, predictions, **weights),
            "log_loss": metrics.log_loss(test.y, probabilities, **weights),
            "auc": np.mean(class_aucs),
        }
    )
    confusion = pd.DataFrame(fit.test.confusion).T
    assert_array_equal(confusion, metrics.confusion_matrix(test.y, predictions))


def test_labels_unseen_in_training_are_reported(frame):
    frame = discretize_target(frame, 2)
    fit = fit_table(frame, "y")
    extra = frame[:30].assign(y=["odd"] * 20 + [None] * 10)
    result, baseline_result = fit.evaluate(pd.concat([frame, extra])), fit.evaluate(frame)
    assert (result.rows, result.skipped_rows, result.unseen_labels) == (320, 10, {"odd": 20})
    assert result.metrics["accuracy"] == pytest.approx(
        baseline_result.metrics["accuracy"] * 300 / 320
    )
    assert result.metrics["log_loss"] == pytest.approx(baseline_result.metrics["log_loss"])
    assert "20 rows: 'odd'" in result.notes[0]
    with pytest.raises(ValueError, match=r"never saw any.*'high\.', 'low\.'.*'high', 'low'"):
        fit_table(frame, "y", test=frame.assign(y=frame.y + "."))


def test_undefined_metric_is_none(frame):
    assert fit_table(frame, "y").evaluate(frame[:1]).metrics["r2"] is None
    frame = discretize_target(frame, 2)
    assert fit_table(frame, "y").evaluate(frame[:1]).metrics["auc"] is None


@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({"intercept": False}, LinearRegression(fit_intercept=False)),
        ({"positive": True}, LinearRegression(positive=True)),
        (
            {"learning_rate": 1e-3, "power_t": 0.4, "average": True, "shuffle": False, "epochs": 3},
            SGDRegressor(
                penalty=None,
                eta0=1e-3,
                power_t=0.4,
                average=True,
                shuffle=False,
                max_iter=3,
                tol=None,
            ),
        ),
    ],
)
def test_options_are_passed_to_solver(frame, options, oracle):
    X = frame[["a", "b"]].assign(**({"one": 1.0} if "intercept" in options else {}))
    fit = fit_table(X.assign(y=frame.y), "y", **options)
    assert_allclose(
        fit.params[0], np.append(oracle.fit(X, frame.y).coef_, oracle.intercept_), atol=1e-7
    )


@pytest.mark.parametrize("class_weight", ["balanced", {1: 4.0}])
def test_class_weights_match_scikit_learn(frame, class_weight):
    X, y = frame[["a", "b"]], (frame.y > 5).astype(int)
    fit = fit_table(X.assign(y=y), "y", class_weight=class_weight, penalty="none")
    reference = LogisticRegression(
        alpha=0, class_weight=class_weight, solver="newton-cg", tol=1e-10
    )
    assert_allclose(fit.params[0, :-1], reference.fit(X, y).coef_[0], rtol=1e-5)


def test_early_stopping_returns_best_epoch(frame):
    fit = fit_table(frame, "y", learning_rate=1e-3, epochs=500, early_stopping=True, patience=3)
    assert len(fit.history) < 500
    assert_array_equal(fit.params[0], fit.history.params[fit.history.validation_score.argmax()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": 1}, "--holdout must be"),
        ({"holdout": 0.001}, "would hold out 0 of 300 rows"),
        ({"holdout": 0.2, "test": "other.csv"}, "not both"),
        ({"weight": "a", "offset": "a"}, "both --weight and --offset"),
        ({"text": "y"}, "both --target and --text"),
        ({"class_weight": "balanced", "loss": "poisson"}, "cannot be used for classification"),
        ({"validation_fraction": 0.2}, "needs --early-stopping"),
        ({"patience": 2}, "--patience has no effect"),
        ({"schedule": "constant", "power_t": 0.5}, "--power-t has no effect"),
        ({"schedule": "pa1"}, "--schedule pa1 only works with --loss"),
    ],
)
def test_conflicting_options_raise(frame, options, message):
    with pytest.raises(ValueError, match=message):
        fit_table(frame, "y", **options)

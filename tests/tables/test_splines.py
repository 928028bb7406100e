"""Splines, interactions and monotonic columns, against known functions and independent solvers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import r2_score

from steepest import TableRegressor, fit_table, load, save
from steepest.reports.summary import build_summary


def create_frame(row_count=1500, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.random((row_count, 3)), columns=["x", "z", "noise"])
    return frame.assign(shop=rng.choice([*"abc"], row_count)), rng


def compute_truth(frame):
    return (np.sin(6 * frame.x) + 2 * (frame.z - 0.5) * (frame.shop == "b")).to_numpy()


def compute_error(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


@pytest.fixture(scope="module")
def frame():
    frame, rng = create_frame()
    return frame.assign(y=compute_truth(frame) + 0.2 * rng.normal(size=len(frame)))


@pytest.fixture(scope="module")
def fit(frame):
    return fit_table(frame, "y", splines=True, interactions="auto")


def test_curve_and_interaction_are_recovered(fit, frame):
    rows, _ = create_frame(seed=1)
    assert fit.converged
    assert fit.encoding.interactions[0].name == "z:shop"
    assert compute_error(fit.predict(rows), compute_truth(rows)) < 0.04
    assert fit.metrics["r2"] == pytest.approx(r2_score(frame.y, fit.predict(frame)))


def test_main_effects_are_the_average_over_an_interaction():
    frame, rng = create_frame()
    frame["z"] **= 3
    frame["y"] = 4 * frame.z * (frame.shop == "b") + 0.05 * rng.normal(size=len(frame))
    fit = fit_table(frame, "y", splines="z", interactions="z:shop")
    is_pair = np.array([":" in name for name in fit.parameter_names])
    parts = replace(fit, params=fit.params * is_pair).predict(frame)
    assert parts.std() > 0.4
    assert pd.Series(parts).groupby(frame.shop).mean().abs().max() < 1e-3
    knots = np.array(fit.encoding.splines[0].knots)
    values = [fit.coefficients[term] for term in fit.encoding.splines[0].terms]
    assert np.polyfit(knots, values, 1)[0] == pytest.approx(4 / 3, abs=0.15)


def test_bands_cover_the_true_curve(fit, frame):
    knots = np.array(fit.encoding.splines[0].knots)
    deviations = fit.params[0, : len(knots)] - np.sin(6 * knots) + np.sin(6 * frame.x).mean()
    assert 0.3 < np.mean((deviations / fit.term_errors[0, : len(knots)]) ** 2) < 2


def test_prediction_beyond_the_training_range_is_constant(fit, frame, tmp_path):
    save(fit, tmp_path / "model.safetensors")
    model = load(tmp_path / "model.safetensors")
    rows = frame.iloc[[0] * 4].assign(x=[0.9999, 1.0, 1.01, 2.0])
    inside, edge, *outside = model.predict(rows)
    assert outside == [edge, edge]
    assert inside == pytest.approx(edge, abs=0.01)
    assert np.array_equal(model.predict(frame), fit.predict(frame))
    assert np.array_equal(model.term_errors, fit.term_errors)


def test_knots_are_not_training_values(fit, frame):
    for spline in fit.encoding.splines:
        assert not np.isin(spline.knots, frame[spline.name]).any()
        assert (
            spline.knots[0] < frame[spline.name].min() < frame[spline.name].max() < spline.knots[-1]
        )


@pytest.mark.parametrize("loss", ["poisson", "absolute_error", "log_loss", "squared_hinge"])
def test_other_losses_recover_the_function(loss):
    frame, rng = create_frame(2500)
    truth = compute_truth(frame)
    if loss == "poisson":
        y, expected = rng.poisson(10 * np.exp(truth)), np.log(10) + truth
    elif loss == "absolute_error":
        y, expected = 1e6 * (truth + 0.1 * rng.standard_cauchy(len(truth))), 1e6 * truth
    else:
        y, expected = rng.random(len(truth)) < expit(3 * truth), 3 * truth
    fit = fit_table(frame.assign(y=y), "y", loss=loss, splines=True, interactions=1)
    scores = fit.compute_scores(frame)[:, 0]
    assert fit.converged
    assert [pair.name for pair in fit.encoding.interactions] == ["z:shop"]
    assert np.corrcoef(scores, expected)[0, 1] > 0.985
    assert loss == "squared_hinge" or compute_error(scores, expected) < 0.17 * expected.std()


def test_three_classes_in_rings():
    frame, rng = create_frame(900)
    radius = np.hypot(frame.x - 0.5, frame.z - 0.5) + 0.01 * rng.normal(size=900)
    frame["y"] = np.array(["inner", "middle", "outer"])[np.digitize(radius, [0.3, 0.45])]
    fit = fit_table(frame, "y", splines=True, holdout=0.3)
    assert fit.converged
    assert fit.test_metrics["accuracy"] > 0.9


def test_unpenalised_fit_is_least_squares_on_the_hat_functions(frame):
    fit = fit_table(frame, "y", splines="x", interactions="z:shop", penalty="none")
    (spline,), (pair,) = fit.encoding.splines, fit.encoding.interactions
    hats = [np.interp(frame.x, spline.knots, row) for row in np.eye(len(spline.knots))]
    lines = [np.interp(frame.z, pair.first.knots, row) for row in np.eye(pair.first.term_count)]
    products = [line * (frame.shop == level) for line in lines for level in "abc"]
    design = np.column_stack([*hats, *products, frame.noise])
    expected = design @ np.linalg.lstsq(design, frame.y)[0]
    assert fit.predict(frame) == pytest.approx(expected, abs=0.02)


def test_monotonic_slopes_equal_bounded_least_squares(frame):
    fit = fit_table(frame, "y", increasing=["x", "z"], decreasing="noise", ignore="shop")
    design = np.column_stack([frame[["x", "z", "noise"]], np.ones(len(frame))])
    bounds = [0, 0, -np.inf, -np.inf], [np.inf, np.inf, 0, np.inf]
    assert fit.params[0] == pytest.approx(lsq_linear(design, frame.y, bounds, "bvls").x, abs=1e-6)


def test_unpenalised_monotonic_spline_equals_isotonic_regression(frame):
    frame = frame[["x", "y"]].assign(x=(12 * frame.x).round())
    fit = fit_table(frame, "y", splines=True, decreasing="x", penalty="none")
    expected = IsotonicRegression(increasing=False).fit_transform(frame.x, frame.y)
    assert fit.predict(frame) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("positive_class", ["yes", "no"])
def test_probability_of_the_positive_class_is_monotonic(frame, positive_class):
    frame = frame.assign(y=np.where(frame.y + 3 * frame.z > 1.5, "yes", "no"))
    options = {"splines": True, "interactions": "auto", "positive_class": positive_class}
    fit = fit_table(frame, "y", increasing="x", decreasing="noise", **options)
    assert fit.converged
    for name, sign in ("x", 1), ("noise", -1):
        grid = frame.iloc[np.arange(10).repeat(50)].assign(
            **{name: np.tile(np.linspace(0, 1, 50), 10)}
        )
        assert (sign * np.diff(fit.predict_proba(grid)[:, 1].reshape(10, 50))).min() > -1e-12


def test_date_gets_cycles_and_missing_values_a_term():
    rng, when = np.random.default_rng(0), pd.date_range("2021-01-01", "2024-01-01", freq="11h")
    x = np.where(rng.random(len(when)) < 0.2, np.nan, rng.random(len(when)))
    truth = np.cos(when.hour * np.pi / 12) + (when.day_of_week > 4) + np.nan_to_num(x, nan=3)
    truth = np.array(truth + np.sin(when.day_of_year * 2 * np.pi / 365))
    frame = pd.DataFrame({"when": when, "x": x, "y": truth + 0.2 * rng.normal(size=len(x))})
    fit = fit_table(frame[:1800], "y", splines=True)
    names = [effect.name for effect in fit.encoding.effects]
    assert names == ["when", "when (hour)", "when (weekday)", "when (season)", "x"]
    assert not fit.filled
    assert compute_error(fit.predict(frame[1800:]), truth[1800:]) < 0.08


def test_words_weights_and_offset_combine_with_splines(frame):
    rng = np.random.default_rng(2)
    words, offset = rng.choice(["good one", "bad one"], len(frame)), rng.normal(size=len(frame))
    shift, is_wrong = offset + (words == "good one"), rng.random(len(frame)) < 0.2
    table = frame.assign(note=words, o=offset, w=np.where(is_wrong, 1e-9, 5))
    table["y"] += shift + 3 * is_wrong
    fit = fit_table(table, "y", text="note", weight="w", offset="o", splines=True, interactions=1)
    assert compute_error(fit.predict(table), compute_truth(frame) + shift) < 0.05


def test_result_is_free_of_units(fit, frame):
    scaled = frame.assign(x=1e9 + 1e3 * frame.x, y=1e-6 * frame.y + 5e-3)
    other = fit_table(scaled, "y", splines=True, interactions="auto")
    assert (other.predict(scaled) - 5e-3) * 1e6 == pytest.approx(fit.predict(frame), abs=0.01)


def test_folds_choose_their_own_terms_and_do_not_fit_noise():
    frame, rng = create_frame(300)
    fit = fit_table(
        frame.assign(y=rng.normal(size=300)), "y", splines=True, interactions="auto", cv=3
    )
    assert -0.08 < fit.cross_validation.metrics["r2"] < 0.02


def test_spilled_rows_give_the_same_model(tmp_path):
    frame, rng = create_frame(12_000)
    frame.assign(y=compute_truth(frame) + rng.normal(size=len(frame))).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    fits = [fit_table(path, "y", splines=True, interactions=1, memory=m) for m in ("1MB", "1GB")]
    assert fits[0].terms == fits[1].terms
    assert fits[0].predict(frame) == pytest.approx(fits[1].predict(frame), abs=1e-4)


def test_columns_beyond_the_selection_limit_are_still_fitted(monkeypatch):
    monkeypatch.setattr("steepest.tables.additive.selection.MAX_MAIN_COLUMNS", 60)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 20))).add_prefix("x")
    frame["y"] = frame.x13**2 + frame.x18 + 0.2 * rng.normal(size=400)
    fit = fit_table(frame, "y", splines=True, holdout=0.25)
    assert fit.converged
    assert len(fit.encoding.splines) == 20
    assert fit.test_metrics["r2"] > 0.9


def test_options_without_an_effect_get_a_note(frame):
    fit = fit_table(frame[["shop", "y"]], "y", splines=True, interactions="auto")
    assert [note.split()[0] for note in fit.notes] == ["--splines", "--interactions"]


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"memory": "1MB"}])
def test_categories_without_an_interaction_get_the_linear_default(tmp_path, options):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice([*"abcd"], (30_000, 1) if "memory" in options else (300, 3)))
    frame = frame.add_prefix("c").assign(y=2 * (frame[0] == "a") > rng.logistic(size=len(frame)))
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    fit = fit_table(path, "y", splines=True, interactions="auto", **options)
    assert fit.params == pytest.approx(fit_table(path, "y", **options).params, abs=5e-3)
    assert fit.penalty_choice


def test_rare_events_do_not_feign_an_interaction():
    pair_count = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.choice([*"abcde"], (300, 8))).add_prefix("c")
        frame["y"] = rng.poisson(0.02, 300) + 0.01 * rng.normal(size=300)
        pair_count += len(fit_table(frame, "y", interactions="auto").encoding.interactions)
    assert pair_count == 0


def test_estimator_takes_the_options(fit, frame):
    model = TableRegressor(splines=True, interactions="auto").fit(frame.drop(columns="y"), frame.y)
    assert model.predict(frame.drop(columns="y")) == pytest.approx(fit.predict(frame))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splines": ["shop"]}, "--splines needs numbers or dates, but 'shop' holds categories"),
        ({"splines": "y"}, "'y', which is not a predictor"),
        ({"increasing": "shop"}, "--increasing needs numbers or dates, but 'shop'"),
        ({"interactions": [("x", "shoq")]}, "no column is named 'shoq'. Did you mean 'shop'"),
        ({"interactions": "x:x"}, "pairs 'x' with itself"),
        ({"interactions": ["x", "z"]}, "takes pairs such as a:b, not 'x'"),
        ({"interactions": True}, "--interactions must be"),
        (
            {"increasing": "x,z", "decreasing": ["Z"]},
            "'z' is named by both --increasing and --decr",
        ),
        (
            {"decreasing": "x", "interactions": "z:x"},
            "'x' is named by both --decreasing and --inte",
        ),
        ({"target": "shop", "increasing": "x"}, "'x', because 'shop' has more than two classes"),
        ({"splines": True, "standard_errors": "robust"}, "cannot be used with --standard-errors"),
        ({"splines": True, "alpha": [0.1, 1]}, "give --alpha a number"),
        ({"splines": True, "penalty": "l1"}, "give --alpha a number"),
    ],
)
def test_errors_name_the_cause(frame, options, message):
    with pytest.raises(ValueError, match=message):
        fit_table(frame, **{"target": "y"} | options)


@pytest.mark.parametrize("is_classification", [False, True])
def test_summary_suggests_splines_only_for_a_curve(is_classification):
    frame, rng = create_frame()
    noise = rng.logistic(size=len(frame)) * (1 if is_classification else frame.z)
    hints = []
    for score in 3 * np.sin(6 * frame.x), 6 * frame.x - 3:
        y = score + noise > 0 if is_classification else score + noise
        hints.append(dict(build_summary(fit_table(frame.assign(y=y), "y")).facts).get("Hint"))
    assert hints == ["The residuals curve with 'x': try --splines.", None]


def test_hourly_rentals_are_forecast_without_handmade_terms(public_data):
    table = pd.read_csv(public_data / "regression/bike_hour.csv.gz")
    table, end = table.drop(columns=["casual", "registered"]), len(table) * 3 // 4
    fit = fit_table(
        table[:end], "cnt", loss="poisson", splines=True, interactions="auto", test=table[end:]
    )
    assert fit.test_metrics["r2"] >= 0.87

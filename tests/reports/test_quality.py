"""The report's baselines and curves, against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.calibration import calibration_curve

from steepest import fit_table
from steepest.reports.assessment import Assessment, tabulate_quality
from steepest.reports.quality_figures import iter_quality_figures


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=600), rng.integers(1, 4, 600)
    return pd.DataFrame({"x": x, "w": weights, "y": rng.poisson(np.exp(x))})


def get_baselines(fit):
    rows = tabulate_quality(Assessment.from_fit(fit)).rows
    return {name: float(text) for name, _, text in rows if text}


def draw_lines(fit):
    """Return the points of each line of each figure, by the figure's title."""
    lines = {}
    for spec in iter_quality_figures(Assessment.from_fit(fit)):
        spec.draw(ax=(ax := Figure().add_subplot()))
        lines[spec.title] = [line.get_xydata() for line in ax.lines]
    return lines


@pytest.mark.parametrize("class_count", [2, 3])
def test_class_baselines_are_those_of_the_class_frequencies(table, class_count):
    table = table.assign(y=table.y.clip(upper=class_count - 1).map(dict(enumerate("abc"))))
    fit, (_, w, y) = fit_table(table[:300], "y", weight="w", test=table[300:]), table[300:].T.values
    w, indicators = w.astype(float), pd.get_dummies(y).to_numpy()
    constant = np.tile(np.average(indicators, 0, w), (300, 1))
    columns = slice(class_count == 2, None)
    expected = {
        "accuracy": constant.max(),
        "log loss": metrics.log_loss(y, constant, sample_weight=w),
        "Brier": metrics.brier_score_loss(y, constant, sample_weight=w, pos_label="b"),
        "AUC": 0.5,
        "average precision": metrics.average_precision_score(
            indicators[:, columns], constant[:, columns], sample_weight=w
        ),
    }
    assert get_baselines(fit) == pytest.approx(expected, abs=1e-4)


def test_error_baselines_are_those_of_the_best_constant(table):
    fit = fit_table(table[:300], "y", loss="poisson", weight="w", test=table[300:])
    y = np.repeat(table.y[300:], table.w[300:])
    expected = {
        "R²": 0,
        "RMSE": y.std(ddof=0),
        "MAE": min(abs(y - constant).mean() for constant in range(9)),
        "deviance": metrics.mean_poisson_deviance(y, np.full(len(y), y.mean())),
    }
    assert get_baselines(fit) == pytest.approx(expected, rel=1e-5)


def test_curves_lie_on_the_exact_ones_and_mark_the_threshold(table):
    table = table.assign(y=np.where(table.y > 1, "high", "low")).drop(columns="w")
    fit = fit_table(table[:300], "y", test=table[300:], positive_class="high", threshold=0.3)
    y, probabilities = table.y[300:] == "high", fit.predict_proba(table[300:])[:, 1]
    false_rates, recalls, _ = metrics.roc_curve(y, probabilities, drop_intermediate=False)
    selected = recalls * y.mean() + false_rates * (1 - y.mean())
    precisions = recalls[1:] * y.mean() / selected[1:]
    index, lines = np.sum(probabilities >= 0.3) - 1, draw_lines(fit)
    for title, exact, baseline in (
        ("ROC curve", [false_rates[1:], recalls[1:]], [0, 1]),
        ("Precision and recall", [recalls[1:], precisions], [y.mean()] * 2),
        ("Lift", [selected[1:], precisions / y.mean()], [1, 1]),
    ):
        curve, (marker,), dashes = lines[title]
        distances = abs(curve[1:, None] - np.transpose(exact)).max(axis=2)
        assert distances.min(axis=1).max() < 1e-3
        assert np.diff(distances.argmin(axis=1)).min() >= 3
        assert len(curve) > 50
        assert_allclose(marker, np.transpose(exact)[index], atol=1e-3)
        assert_allclose(dashes[:, 1], baseline, atol=1e-3)
    frequencies, means = calibration_curve(y, probabilities, n_bins=10, strategy="quantile")
    assert_allclose(lines["Calibration"][1][::-1].T, [means, frequencies], atol=1e-3)


def test_each_class_with_test_rows_has_a_curve_and_unseen_labels_have_none(table):
    table = table.assign(y=table.y.clip(upper=2).map(dict(enumerate("abc"))))
    fit = fit_table(table[:300], "y", test=table[300:].replace({"y": {"c": "new"}}))
    assert len(draw_lines(fit)["ROC curve"]) == 2 * 3  # a curve, a marker and a baseline each

import base64
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from playwright.sync_api import expect

from steepest import DivergenceError, cluster_table, fit_table, maximize, minimize, write_report
from steepest.errors import Message

CLASSIFICATION_FIGURES = (
    "ROC curve",
    "Precision and recall",
    "Lift",
    "Calibration",
    "Confusion matrix",
)


def get_figure_titles(page):
    return page.locator("h3").all_inner_texts()


def read_confusion_figure(page):
    svg = base64.b64decode(page.locator("#quality img").last.get_attribute("src").split(",")[1])
    return [text for text in ElementTree.fromstring(svg).itertext() if text.isdigit()]


def test_player_replays_the_history_of_a_batch_fit(open_report, sales_file, batch_options):
    fit = fit_table(sales_file, "Revenue_Generation", **batch_options)
    page = open_report(fit)
    assert get_figure_titles(page) == ["Fitted line", "Path", "Loss"]
    assert page.inner_text("#headline").endswith("= 97.32243 * Product_Sell + 10.21518")
    assert page.inner_text("#status").startswith("Did not converge")
    assert re.search("ill-conditioned.*not centred.*10.22.*190.1", page.inner_text("#diagnosis"))

    # The player's path is an affine image of `history.params`.
    path = page.locator(".overlay").nth(1).locator("path").first
    points = np.array(re.findall(r"([-\d.]+) ([-\d.]+)", path.get_attribute("d")), float)
    for pixels, weights in zip(points.T, fit.history.params.T, strict=True):
        assert_allclose(np.polyval(np.polyfit(weights, pixels, 1), weights), pixels, atol=0.1)

    page.fill("#slider", "0")
    assert page.locator("#gradient td").all_inner_texts() == ["-90300", "-3900"]
    page.click("#forward")
    assert page.inner_text("output") == "epoch 1, loss 43208.20125"
    assert page.locator("#params td").all_inner_texts() == ["90.3", "3.9"]
    assert path.get_attribute("d").count("L") == 1
    page.fill("#slider", "95")
    page.click("#play")
    expect(page.locator("#number")).to_have_text("100")
    expect(page.locator("#play")).to_have_text("Play")

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize("standardize", [False, True])
def test_player_shows_the_arithmetic_of_each_update(
    open_report, sales_file, sales, batch_options, standardize
):
    options = batch_options | {"batch_size": 3, "epochs": 2, "standardize": standardize}
    page = open_report(fit_table(sales_file, "Revenue_Generation", **options))
    x, y = (np.ravel(values) for values in sales)
    mean, deviation = (x.mean(), x.std()) if standardize else (0, 1)
    design, weights = np.column_stack([(x - mean) / deviation, np.ones(8)]), np.zeros(2)
    assert "new = old - 0.001 * gradient" in page.inner_text("#rule")
    assert (f"/ {deviation:.10g}" in page.inner_text("#rule")) == standardize
    for number in range(6):
        page.fill("#slider", str(number))
        assert page.inner_text("output").startswith(f"update {number}, ")
        epoch, rows = re.search(
            r"epoch (\d) and uses rows (\S+),", page.inner_text("#step")
        ).groups()
        assert int(epoch) == 1 + number // 3
        rows = np.array(re.split("[,-]", rows), int) - 1
        rows = np.arange(rows[0], rows[1] + 1) if len(rows) == 2 and number % 3 < 2 else rows
        gradient = 2 * (design[rows] @ weights - y[rows]) @ design[rows] / len(rows)
        expected = {
            "params": [weights[0] / deviation, weights[1] - weights[0] * mean / deviation],
            "scaled" if standardize else "params": weights,
            "gradient": gradient,
            "change": 0.001 * gradient,
            "next": (weights := weights - 0.001 * gradient),
        }
        for row_id, values in expected.items():
            actual = np.array(page.locator(f"#{row_id} td").all_inner_texts(), float)
            assert_allclose(actual, values, rtol=1e-6)
        path = page.locator(".overlay").nth(1).locator("path").first
        assert path.get_attribute("d").count("L") == number


def test_player_adds_the_direction_of_an_ascent_with_momentum(open_report):
    result = maximize(np.cos, 1, learning_rate=0.1, momentum=0.5, max_iter=3)
    page = open_report(result, np.cos)
    page.fill("#slider", "1")
    x = 1 - 0.1 * np.sin(1)
    direction = -0.5 * np.sin(1) - np.sin(x)
    actual = np.array(page.locator("#values .numbers td").all_inner_texts(), float)
    assert_allclose(actual, [x, -np.sin(x), direction, 0.1 * direction, x + 0.1 * direction], 1e-6)
    assert "new = old + 0.1 * direction" in page.inner_text("#rule")


def test_divergence_error_is_reported_with_a_stable_rate(open_report, sales_file, batch_options):
    with pytest.raises(DivergenceError) as raised:
        fit_table(sales_file, "Revenue_Generation", **batch_options | {"learning_rate": 0.01})
    page = open_report(raised.value)
    assert re.search("diverged.*--learning-rate 0.001", page.inner_text("#status"))
    assert get_figure_titles(page) == ["Fitted line", "Path", "Loss"]
    note = page.locator(".off-chart").first
    assert note.inner_text() == "The line is off the chart at this epoch."
    for epoch, is_off_chart in (0, False), (1, False), (2, True), (3, True):
        page.fill("#slider", str(epoch))
        assert note.is_visible() == is_off_chart


def test_markup_in_names_is_escaped(open_report):
    names = ["</script><script>throw 1</script>", "$x^$ {{7*7}} 売上"]
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 2)), columns=names)
    table["<b>=1+1"] = np.where(table.sum(axis=1) + rng.normal(size=60) > 0, "<img src=x>", "no")
    page = open_report(fit_table(table, "<b>=1+1"))
    assert page.inner_text("h1") == "Classification of <b>=1+1"
    assert page.inner_text("#status").startswith("Converged")
    assert page.locator(".result tbody th").all_inner_texts() == [*names, "intercept"]
    assert sorted(page.locator("#effects .term").all_inner_texts()) == sorted(names)
    assert "and negative ones <img src=x>." in page.inner_text("#effects")
    assert get_figure_titles(page) == [*CLASSIFICATION_FIGURES, "Decision boundary", "Loss"]
    svg = base64.b64decode(page.locator("#solver img").first.get_attribute("src").split(",")[1])
    assert {*names, "<img src=x>"} <= set(ElementTree.fromstring(svg).itertext())


def test_multiple_regression_shows_predictions_effects_and_coefficients(open_report):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(50, 5)), columns=list("abcdy"))
    page = open_report(fit_table(table, "y"))
    assert get_figure_titles(page) == ["Predictions", "Residuals", "Loss"]
    assert sorted(page.locator("#effects .term").all_inner_texts()) == list("abcd")
    actual = [float(text) for text in page.locator(".result td").all_inner_texts()]
    design = np.column_stack([table[list("abcd")], np.ones(50)])
    assert_allclose(actual, np.linalg.lstsq(design, table.y)[0], rtol=1e-6)


def test_page_states_link_offset_imputation_and_skipped_rows(open_report):
    table = {"x": [1, None, 3, 4, 5], "time": [0, 1, 0, 1, 0], "y": [1, 5, 2, 9, None]}
    text = open_report(fit_table(table, "y", loss="poisson", offset="time")).inner_text("body")
    for fact in "for log(y)", "offset from time", "1 filled", "1 skipped":
        assert fact in text


def test_clustering_lists_centers_and_candidate_k(open_report):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 3)) + 30 * np.eye(3)[np.arange(90) % 3]
    page = open_report(cluster_table(pd.DataFrame(X, columns=list("abc")), "2..4"))
    assert page.inner_text("h1") == "3 clusters of 90 rows"
    assert get_figure_titles(page) == ["Clusters", "Loss", "Choice of k"]
    candidates, centers, differences = page.locator(".result").all()
    assert "high a" in differences.inner_text()
    assert candidates.locator("tbody th").all_inner_texts() == ["2", "3 (best)", "4"]
    *actual, overall = np.reshape(centers.locator("td").all_inner_texts(), (4, 4)).T.tolist()
    assert overall == ["90", *(f"{mean:.6g}" for mean in X.mean(axis=0))]
    expected = [["30", *(f"{mean:.6g}" for mean in X[k::3].mean(axis=0))] for k in range(3)]
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_last_frame_of_a_clustering_equals_the_result(open_report, metric):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)) * [1, 800] + [1, 400], columns=["age", "mass"])
    result = cluster_table(table.assign(site=rng.choice(["north", "south"], 300)), 4, metric=metric)
    page = open_report(result)
    assert page.locator(".result thead th").all_inner_texts() == ["Cluster", *"0123", "All rows"]
    assert page.inner_text("#values th") == "Centre of cluster"
    cells = page.locator("#values td").all_inner_texts()
    grid = np.reshape(page.locator(".result").first.locator("td").all_inner_texts(), (4, 5))
    assert cells == grid[1:, :-1].ravel().tolist()
    means = table.groupby(result.labels).mean().T
    assert_allclose(np.array(cells[:8], float), means.to_numpy().ravel(), rtol=1e-5)
    assert all(re.fullmatch(r"(north|south) \d+%", cell) for cell in cells[8:])


def test_confusion_matrix_counts_the_held_out_rows(open_report):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(70, 30))).add_prefix("x")
    table["y"] = rng.choice(list("abc"), 70)
    fit = fit_table(table[:40], "y", test=table[40:], alpha=1e-4)
    expected = pd.crosstab(table.y[40:], fit.predict(table[40:])).to_numpy()
    assert fit.metrics["accuracy"] == 1 > expected.trace() / 30
    page, expected = open_report(fit), list(map(str, expected.ravel()))
    assert page.locator(".result").last.locator("td").all_inner_texts() == expected
    assert read_confusion_figure(page) == expected
    assert "30 test rows" in page.locator("#quality figcaption").last.inner_text()


def test_training_confusion_matrix_uses_the_threshold(open_report):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": (x := rng.normal(size=90)), "y": x + rng.normal(size=90) > 0})
    fit = fit_table(table, "y", threshold=0.2)
    expected = pd.crosstab(table.y, fit.predict_proba(table)[:, 1] >= 0.2).to_numpy().ravel()
    assert read_confusion_figure(open_report(fit)) == list(map(str, expected))


def test_effects_name_the_positive_class_and_each_reference_level(open_report):
    rng, prefix = np.random.default_rng(0), "customer_satisfaction_score_"
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=[prefix + end for end in "abc"])
    table["plan"] = rng.choice(["basic", "gold"], 200, p=[0.7, 0.3])
    table["churn"] = np.where(rng.normal(size=200) > 2 * (table.plan == "gold"), "yes", "no")
    page = open_report(fit_table(table, "churn", cv=2, positive_class="yes"))
    headings = page.locator("h2").all_inner_texts()
    assert headings[:2] == ["Quality on 200 cross-validated rows", "What matters most"]
    assert headings[-1] == "The solver"
    assert page.inner_text("#solver #status").startswith("Converged")
    first, *others = page.locator("#effects .term").all_inner_texts()
    assert first == "plan=gold\ncompared with basic"
    assert sorted(others) == list(table.columns[:3])
    assert "log odds(churn = yes)" in page.inner_text("#effects .caption")


def test_failure_to_converge_precedes_the_quality(open_report, sales_file):
    fit = replace(fit_table(sales_file, "Revenue_Generation"), converged=False, warning="Stalled.")
    assert open_report(fit).inner_text("header #status") == "Stalled."


def test_long_history_is_subsampled_in_the_player(open_report):
    def shifted_cosh(x):
        return np.cosh(x - 1)

    result = minimize(shifted_cosh, 3, learning_rate=0.001, max_iter=1000)
    page = open_report(result, shifted_cosh, names=["t"])
    assert get_figure_titles(page) == ["Steps", "Value"]
    assert (page.inner_text("#number"), page.get_attribute("#slider", "max")) == ("1000", "300")
    assert float(page.inner_text("#params td")) == pytest.approx(result.x[0])


def test_invalid_result_preserves_the_existing_file(tmp_path):
    (tmp_path / "old.html").write_text("old")
    with pytest.raises(ValueError, match="give f"):
        write_report(tmp_path / "old.html", minimize(np.cosh, 1))
    with pytest.raises(ValueError, match="not of a str"):
        write_report(tmp_path / "old.html", "fit")
    assert (tmp_path / "old.html").read_text() == "old"


def test_control_characters_in_a_message_are_escaped(tmp_path, sales_file):
    fit = replace(fit_table(sales_file, "Revenue_Generation"), message=Message("<a>\x1b"))
    write_report(tmp_path / "report.html", fit)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "\x1b" not in page
    assert r"&lt;a&gt;\x1b" in page

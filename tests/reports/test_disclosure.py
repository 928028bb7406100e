"""The report of an automatic fit holds no training row, in its bytes or in what they encode."""

import base64
import io
import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from steepest import cluster_table, fit_table, write_report
from steepest.reports.disclosure import (
    aggregate_clusters,
    compute_rounded_limits,
    estimate_density,
    sum_ranked_groups,
)

DATA_URL = re.compile(r'data:image/(svg\+xml|png);base64,([^"]+)')
ROW_COUNT = 21


@pytest.fixture
def render_page(tmp_path):
    def write_and_read(result):
        write_report(tmp_path / "report.html", result)
        return (tmp_path / "report.html").read_text("utf-8")

    return write_and_read


@pytest.fixture
def table():
    """Values have more digits than the page, and row 0 is an outlier."""
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, ROW_COUNT))
    a[0] = b[0] = 40.123456
    return pd.DataFrame({"a": 5000 + 100 * a, "b": 7000 + 100 * b, "y": 3000 + 90 * (a + noise)})


def decode_page(page):
    """Return the page's text with each SVG image inline, and the bitmaps in those."""
    bitmaps = []

    def decode_url(match):
        content = base64.b64decode(match[2])
        if match[1] != "png":
            return DATA_URL.sub(decode_url, content.decode())
        bitmaps.append(np.asarray(Image.open(io.BytesIO(content))))
        return ""

    return DATA_URL.sub(decode_url, page), bitmaps


def find_disclosed_values(text, values):
    numbers = np.array(re.findall(r"\d+\.?\d*", text), float)
    return [x for x in np.ravel(values) if np.isclose(numbers, x, rtol=2e-6, atol=0).any()]


def perturb_sample(fit):
    """Reorder the rows, move each by much less than a bin, and move the outlier far."""
    X, y, *_ = fit.sample
    rng = np.random.default_rng(0)
    X, order = X + rng.normal(scale=1e-3, size=X.shape), rng.permutation(len(y))
    X[0] *= 1.5
    y = y if fit.classes else y + rng.normal(scale=1e-3, size=len(y))
    if folds := fit.cross_validation:
        rows = folds.sample._replace(scores=folds.sample.scores * rng.normal(1, 1e-7, (len(y), 1)))
        folds = replace(folds, sample=rows._make(values[order] for values in rows))
    return replace(fit, sample=fit.sample._replace(X=X[order], y=y[order]), cross_validation=folds)


def remove_baselines(page):
    """A constant model's errors are sums over the sample, and have six digits."""
    return re.sub('"Baseline">[^<]*', "", page)


@pytest.mark.parametrize("is_classification", [False, True])
def test_page_does_not_depend_on_individual_rows(render_page, table, is_classification):
    if is_classification:
        fit = fit_table(table.assign(y=table.y > 3000), "y", cv=3)
    else:
        fit = fit_table(table, "y", ignore="b", loss="huber")
    page = render_page(fit)
    assert remove_baselines(render_page(perturb_sample(fit))) == remove_baselines(page)
    text, bitmaps = decode_page(page)
    assert bitmaps[0][..., 3].any()
    assert not find_disclosed_values(text, table)
    assert 'id="gradient"' not in text
    assert "PathCollection" not in text  # Matplotlib's name for a scatter plot


def test_plain_descent_draws_each_row_and_says_so(render_page, table):
    fit = fit_table(table, "y", learning_rate=0.1, standardize=True, epochs=3, batch_size="full")
    text, _ = decode_page(render_page(fit))
    markers = re.search(r'id="PathCollection_1".*?</g>', text, re.DOTALL)[0]
    assert markers.count("<use ") == ROW_COUNT
    assert "shows training rows" in text


def test_clustering_shows_neither_seeds_nor_a_cluster_of_one_row(render_page, table):
    result = cluster_table(table[["a", "b"]], 3, standardize=False)
    assert result.sizes.min() == 1
    text, bitmaps = decode_page(page := render_page(result))
    assert bitmaps[0][..., 3].any()
    assert not find_disclosed_values(text, table)
    assert "Withheld: 1 centre with under 3 rows." in re.sub("<.*?>", "", text)
    frames = json.loads(re.search("const frames = (.*);", page)[1])
    assert all(frame["cells"][result.sizes.argmin()] == "—" for frame in frames)

    X, centers = result.sample.X.copy(), result.centres.copy()
    X[0] = centers[result.sizes.argmin()] = X[0] + 1234
    assert render_page(replace(result, centres=centers, sample=result.sample._replace(X=X))) == page


def test_row_that_changes_clusters_does_not_follow_from_two_frames():
    errors = []
    for seed in range(20):
        x = np.sort(np.random.default_rng(seed).uniform(size=20))
        result = cluster_table({"x": x}, 2, standardize=False)
        history = type(result.history)()
        for size in 8, 9, 9:  # cluster 0 has the `size` smallest rows
            centers = (x[size - 1] + x[size]) / 2 + np.array([-0.1, 0.1])
            history.append_epoch(result.history[0]._replace(params=centers))
        before, after, _ = aggregate_clusters(replace(result, history=history)).history.params[:, 0]
        assert before == pytest.approx(x[:8].mean(), abs=0.05)
        errors.append(abs(9 * after - 8 * before - x[8]) / x.std())
    assert np.mean(errors) > 0.3


@pytest.mark.parametrize("repeats", [10, 3000])
def test_rare_levels_are_neither_named_nor_given_a_coefficient(render_page, repeats):
    rng = np.random.default_rng(0)
    city = ["Oslo", *["Bonn", "Ulm"] * repeats]
    job = [*np.resize(["clerk", "nurse", "clerk"], len(city) - 3), "judge", "mayor", "pilot"]
    table = pd.DataFrame({"city": city, "job": job, "y": rng.normal(size=len(city))})
    fit = fit_table(table, "y", test=table[1:5].assign(city="Graz"))
    assert all(name in str([fit.terms, fit.notes]) for name in ("Oslo", "judge", "Graz"))
    text, _ = decode_page(render_page(fit))
    assert not re.search("Oslo|judge|mayor|pilot|Graz", text)
    assert not find_disclosed_values(text, abs(fit.coefficients["city=Oslo"]))
    assert find_disclosed_values(text, abs(fit.coefficients["city=Ulm"]))


def test_flag_of_one_row_has_no_coefficient(render_page, table):
    fit = fit_table(table.assign(flag=np.arange(ROW_COUNT) == 3), "y", ignore=["a", "b"])
    assert fit.params.sum() == pytest.approx(table.y[3])
    text, _ = decode_page(render_page(fit))
    assert not find_disclosed_values(text, abs(fit.params[0, 0]))
    assert "Withheld: 1 term with under 3 rows." in re.sub("<.*?>", "", text)


def test_table_of_a_few_rows_has_no_picture_of_them(render_page, table):
    page = render_page(fit_table(table[:6], "y", ignore="b"))
    assert re.findall("<h3>(.*)</h3>", page) == ["Loss"]


@pytest.mark.parametrize("row_count", [7, 20, 5000])
def test_limits_do_not_depend_on_the_extreme_values(row_count):
    values = np.sort(np.random.default_rng(0).normal(37.123, 5, row_count))
    low, high = limits = compute_rounded_limits(values)
    assert low < values[2:-2].mean() < high
    assert np.mean((low < values) & (values < high)) > 0.7
    values[[0, 1, -2, -1]] += [-1e3, -50, 50, 1e9]
    assert compute_rounded_limits(values) == limits


def test_ranked_groups_have_three_rows_and_keep_ties_together():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        scores = rng.integers(rng.integers(1, 40), size=rng.integers(3, 60))
        membership = sum_ranked_groups(scores, np.eye(len(scores)), np.linspace(0, 1, 101))
        assert membership.sum(axis=1).min() >= 3
        assert_array_equal(membership.sum(axis=0), 1)
        groups = membership.argmax(axis=0)
        assert (groups[:, None] <= groups)[scores[:, None] >= scores].all()


def test_isolated_rows_leave_no_peak_in_the_density():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        points = np.vstack(
            [[0.9, 0.1], [0.1, 0.9], rng.uniform(0.3, 0.6, (rng.integers(5, 99), 2))]
        )
        density = estimate_density(points, [(0, 1), (0, 1)], 16)
        assert density[14, 1] < density[13, 2]
        assert density[1, 14] < density[2, 13]
        assert density.sum() == pytest.approx(len(points))
    assert_array_equal(estimate_density(points[:2], [(0, 1), (0, 1)], 16), 0)


@pytest.mark.parametrize("row_count", [20, 5000])
def test_density_follows_a_curve(row_count):
    x = (np.arange(row_count) + 0.5) / row_count
    density = estimate_density(np.column_stack([x, x**2]), [(0, 1), (0, 1)], 16)
    centers = (np.arange(16) + 0.5) / 16
    means = density @ centers / density.sum(axis=1)
    assert_allclose(means[:-1], centers[:-1] ** 2, atol=0.1)  # the last bin is past the last mean

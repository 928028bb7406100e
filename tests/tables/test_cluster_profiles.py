"""The means of all rows and of ignored columns, and what distinguishes each cluster."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from steepest import cluster_table, save, write_report

IGNORED = ["spend", "price", "plan", "noise", "customer_id", "email", "broken"]


def make_frame(row_count=400):
    rng, groups = np.random.default_rng(0), np.arange(row_count) % 4 == 0
    columns = {
        "age": 30 + 30 * groups + rng.normal(size=row_count),
        "visits": 10 - 8 * groups + rng.normal(size=row_count),
        "weight": rng.uniform(1, 3, row_count),
        "spend": np.where(rng.random(row_count) < 0.2, np.nan, 1e9 + rng.normal(5 * groups)),
        "price": [f"${value:,.2f}" for value in rng.uniform(1000, 2000, row_count)],
        "plan": np.where(rng.random(row_count) < 0.2 + 0.6 * groups, "platinum", "basic"),
        "noise": np.arange(row_count) // 4 % 2,
        "customer_id": np.arange(row_count),
        "email": [f"user{index}@example.com" for index in range(row_count)],
        "broken": ["1/2/2020", "3/4/2020"] * (row_count // 2),  # the date order is ambiguous
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet", "spilled"])
def test_means_match_pandas_and_unusable_ignored_columns_are_omitted(kind, tmp_path):
    source = frame = make_frame(30_000 if kind == "spilled" else 400)
    if kind != "frame":
        write = frame.to_parquet if kind == "parquet" else frame.to_csv
        write(source := tmp_path / "table", index=False)
    options = {"memory": "1MB"} if kind == "spilled" else {}
    result = cluster_table(source, 2, weight="weight", ignore=IGNORED, **options)
    frame["price"] = frame.price.str.replace("[$,]", "", regex=True).astype(float)
    expected = pd.get_dummies(frame[["age", "visits", *IGNORED[:4]]], prefix_sep="=", dtype=float)

    def compute_means(rows):
        weights = frame.weight[rows.index]
        return (rows.mul(weights, axis=0).sum() / rows.notna().mul(weights, axis=0).sum()).to_dict()

    overall = result.overall | result.ignored["overall"]
    assert overall == pytest.approx(compute_means(expected), rel=1e-12)
    for label, rows in expected.groupby(result.labels):
        means = compute_means(rows.drop(columns=["age", "visits"]))
        assert result.ignored["centres"][label] == pytest.approx(means, rel=1e-12)
    assert result.notes == []


@pytest.mark.parametrize("standardize", [True, False])
def test_distinguishing_terms_are_ranked_by_effect_size(standardize):
    frame = make_frame().drop(columns="weight").assign(blob=[[1, 2], [3]] * 200)
    result = cluster_table(frame, 2, ignore=[*IGNORED, "blob"], standardize=standardize)
    differences = json.loads(json.dumps(result.to_dict()))["distinguishing"][result.labels[0]]
    effects = {item["term"]: item["effect_size"] for item in differences}
    assert list(effects) == ["age", "visits", "spend", "plan=platinum"]
    assert [item["ignored"] for item in differences] == [False, False, True, True]
    for name in "age", "visits", "spend":
        expected = (frame[name][::4].mean() - frame[name].mean()) / frame[name].std(ddof=0)
        assert effects[name] == pytest.approx(expected, rel=1e-5)


def test_ignored_columns_change_neither_the_clusters_nor_the_model_file(tmp_path):
    frame = make_frame()
    save(cluster_table(frame, 3, ignore=IGNORED), tmp_path / "ignored")
    save(cluster_table(frame.drop(columns=IGNORED), 3), tmp_path / "dropped")
    assert (tmp_path / "ignored").read_bytes() == (tmp_path / "dropped").read_bytes()


def test_report_withholds_every_mean_that_would_reveal_a_single_row(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 7, 900], "salary": [8000] * 7 + [987_648]})
    write_report(tmp_path / "report.html", cluster_table(frame, 2, ignore="salary"))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "salary (ignored)" in page
    assert not any(text in page for text in ("987648", f"{frame.salary.mean():.0f}"))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_distances_are_measured_on_the_scaled_terms(metric):
    frame = make_frame()[["age", "visits"]]
    result = cluster_table(frame, 3, metric=metric)
    expected = cdist(frame / frame.std(ddof=0), result.scaled_centres, metric).min(axis=1)
    assert_allclose(result.compute_distances(frame), expected, atol=1e-12)

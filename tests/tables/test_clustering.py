import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

from steepest.persistence.model_files import load, save
from steepest.tables.clustering import cluster_table

GROUPS = np.arange(300) % 4


@pytest.fixture
def frame():
    """Four groups. Unscaled, the noise in `pay` far exceeds the separation in `age`."""
    rng = np.random.default_rng(0)
    age, pay = 30 + 20 * (GROUPS % 2), 30_000 + 20_000 * (GROUPS // 2)
    noise = rng.normal(size=(2, 300))
    return pd.DataFrame({"id": range(300), "age": age + noise[0], "pay": pay + 1000 * noise[1]})


def test_clusters_are_scale_invariant_and_reported_in_file_units(frame):
    result, X = cluster_table(pl.from_pandas(frame), 4), frame[["age", "pay"]]
    Z = X / X.std(ddof=0)
    assert result.terms == ["age", "pay"]
    assert adjusted_rand_score(GROUPS, result.labels) == 1
    assert result.sizes.tolist() == [75] * 4
    assert_allclose(result.centres, X.groupby(result.labels).mean())
    assert_allclose(result.history.params[-1], result.centres.ravel(), rtol=1e-3)
    assert result.inertia == pytest.approx(KMeans(4, n_init=5, random_state=0).fit(Z).inertia_)
    assert_array_equal(result.sample.X, X)
    assert adjusted_rand_score(GROUPS, cluster_table(frame, 4, standardize=False).labels) < 0.7


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_range_selects_the_highest_silhouette(frame, metric):
    X = frame[["age", "pay"]]
    result = cluster_table(frame, "1..6", metric=metric)
    assert [choice.k for choice in result.choices] == [1, 2, 3, 4, 5, 6]
    assert result.choices[0].silhouette is None
    for choice in result.choices[1:]:
        single = cluster_table(frame, choice.k, metric=metric)
        exact = silhouette_score(X / X.std(ddof=0), single.labels, metric=metric)
        assert (choice.inertia, choice.silhouette) == (single.inertia, pytest.approx(exact))
    assert result.silhouette == max(choice.silhouette for choice in result.choices[1:])
    assert metric == "cosine" or result.k == 4


def test_weights_equal_repeated_rows_and_every_row_is_labelled(frame):
    weights = np.arange(300) % 3
    weighted = cluster_table(frame.assign(w=weights), 4, weight="w")
    repeated = cluster_table(frame.loc[frame.index.repeat(weights)], 4, ignore="id")
    assert adjusted_rand_score(GROUPS, weighted.labels) == 1
    assert weighted.inertia == pytest.approx(repeated.inertia)
    assert_allclose(np.sort(weighted.centres, axis=0), np.sort(repeated.centres, axis=0))


@pytest.mark.filterwarnings("ignore:Filled 30 missing numbers")
def test_saved_clustering_reproduces_the_training_labels(frame, tmp_path):
    frame["team"] = np.array(["a", "b", "c"])[GROUPS % 3]
    frame["note"] = np.array(["red fox", "red hen", "blue fox", "blue hen"])[GROUPS]
    frame.loc[::10, "age"] = np.nan
    result = cluster_table(frame, 4, text="note")
    fractions = pd.get_dummies(frame.team).groupby(result.labels).mean()
    assert result.terms[2:5] == ["team=a", "team=b", "team=c"]
    assert_allclose(result.centres[:, 2:5], fractions)
    save(result, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(frame.iloc[:, ::-1]), result.labels)


def test_libsvm_label_is_not_a_feature(write_file):
    lines = [f"{row % 3 * 100} {1 + row % 2}:{1 + row / 100}" for row in range(20)]
    result = cluster_table(write_file("\n".join(lines)), 2)
    assert result.terms == ["1", "2"]
    assert adjusted_rand_score(np.arange(20) % 2, result.labels) == 1


@pytest.mark.parametrize(
    ("k", "options", "reason"),
    [
        (301, {}, "301 clusters of 300 rows"),
        (0, {}, "-k must be an integer from 1"),
        (2.5, {}, "-k must be an integer"),
        ("5..2", {}, "rising range"),
        ("2..99999999999", {}, "at most 100"),
        ("few", {}, "such as 2..12"),
        (2, {"metric": "cosin"}, "Did you mean 'cosine'"),
        (2, {"ignore": ["id", "age", "pay"]}, "no column is left"),
    ],
)
def test_invalid_options_are_rejected(frame, k, options, reason):
    with pytest.raises(ValueError, match=reason):
        cluster_table(frame, k, **options)


def test_a_centre_that_is_a_training_row_is_noted(frame):
    assert not any("single row" in note for note in cluster_table(frame, 4, n_init=1).notes)
    frame.loc[0, "pay"] = 1e7
    assert "1 cluster with a single row" in cluster_table(frame, 3).notes[-1]


def test_a_choice_among_overlapping_clusters_is_noted():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 40))).add_prefix("x")
    assert "another k" in cluster_table(noise, "2..3", n_init=1).notes[-1]


def test_empty_clusters_are_a_warning():
    with pytest.warns(UserWarning, match="fewer distinct rows than -k 3"):
        cluster_table(pd.DataFrame({"x": [0.5, 1.5] * 5}), 3)


def test_silhouette_of_sparse_rows_is_unaffected_by_a_large_mean(write_file):
    def compute_silhouette(offset):
        lines = [f"0 1:{offset + row % 5} {2 + row % 2}:9 40:{row % 3}" for row in range(30)]
        return cluster_table(write_file("\n".join(lines)), 2, standardize=False).silhouette

    assert compute_silhouette(1_700_000_000) == pytest.approx(compute_silhouette(1))

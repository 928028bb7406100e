"""The 8-bit nearest-centre search must give the labels of a float64 brute-force search."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_kernel_rows
from steepest.kernels.byte_products import IS_SUPPORTED
from steepest.kernels.vectors import copy_padded
from steepest.kmeans.assignment import PackedCenters, assign_labels
from steepest.kmeans.screening import CenterScreen

pytestmark = pytest.mark.skipif(not IS_SUPPORTED, reason="the screen requires AVX2 or AVX-512")

GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "offset": lambda rng, shape: 1e4 + rng.normal(size=shape),
    "tiny": lambda rng, shape: 1e-25 * rng.normal(size=shape),
    "huge": lambda rng, shape: 1e25 * rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "ties": lambda rng, shape: rng.integers(2, size=shape) * (np.arange(shape[1]) < 6),
    # Parallel rows attain the limit of the 16-bit sums, and two equal columns that of the pairs.
    "parallel": lambda rng, shape: rng.normal(size=(shape[0], 1)) + np.zeros(shape),
    "one half": lambda rng, shape: rng.normal(size=(shape[0], 1)) * (np.arange(shape[1]) % 4 < 2),
    "one pair": lambda rng, shape: rng.normal(size=(shape[0], 1)) * (np.arange(shape[1]) < 2),
}


def search_centers(X, centers, *arguments, labels=None, basis=None):
    screen = CenterScreen(copy_padded(centers), np.median(centers, axis=0), basis)
    labels = np.empty(len(X), np.int32) if labels is None else labels.copy()
    return labels, screen.write_labels(as_kernel_rows(X), labels, *arguments)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", GENERATORS)
def test_labels_match_brute_force(name, dtype):
    rng = np.random.default_rng(0)
    for column_count, count in (3, 1), (8, 130), (33, 17), (256, 300), (257, 129), (770, 64):
        X, centers = np.split(
            GENERATORS[name](rng, (101 + count, column_count)).astype(dtype), [101]
        )
        X[:2] = centers[0], np.median(centers, axis=0)
        distances = cdist(X, centers, "sqeuclidean")
        is_nearest = distances <= (1 + 1e-14) * distances.min(axis=1, keepdims=True)
        labels, _ = search_centers(X, centers)
        assert is_nearest[np.arange(len(X)), labels].all()
        if name == "ties":
            assert_array_equal(labels, distances.argmin(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERATORS)
def test_a_projection_changes_no_label(name):
    rng = np.random.default_rng(0)
    X, centers = np.split(np.float32(GENERATORS[name](rng, (1300, 50))), [1000])
    for basis in np.eye(50, 7), np.linalg.qr(rng.normal(size=(50, 20)))[0]:
        assert_array_equal(
            search_centers(X, centers, basis=basis)[0], search_centers(X, centers)[0]
        )
        assert search_centers(np.r_[X, X[:1] * np.nan], centers, basis=basis)[1] < 0


@pytest.mark.slow
def test_predict_projects_a_decaying_spectrum_and_stays_exact():
    rows = np.random.default_rng(0).standard_normal((154_000, 100), np.float32)
    X, centers = np.split(rows * np.float32(np.where(np.arange(100) < 20, 1, 0.1)) + 5, [150_000])
    assert PackedCenters(centers, InMemoryDataset(X)).screen.basis is not None
    labels = assign_labels(X, centers, "euclidean", None)
    assert_array_equal(labels[::100], cdist(X[::100], centers).argmin(axis=1))


def test_few_centers_are_rechecked_even_beside_an_outlying_one():
    X, centers = np.split(np.random.default_rng(0).standard_normal((1200, 128), np.float32), [200])
    centers[0] *= 1e6
    assert search_centers(X, centers)[1] < 10 * len(X)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_only_rows_that_are_not_finite_are_reported(value):
    X, centers = np.split(np.random.default_rng(0).standard_normal((90, 20), np.float32), [50])
    X[-1, -1] = value
    assert (search_centers(X, centers)[1] >= 0) == np.isfinite(value)


def test_penalties_scale_the_current_distance_and_shortlists_have_the_runner_up():
    rng = np.random.default_rng(0)
    X, centers = np.split(rng.standard_normal((500, 40), np.float32), [200])
    distances, rows = cdist(X, centers, "sqeuclidean"), np.arange(len(X))
    nearest, runner_up = distances.argsort(axis=1).T[:2]
    penalties, shortlists = rng.uniform(1, 1.1, len(centers)), np.empty((len(X), 300), np.int32)
    labels, _ = search_centers(X, centers, penalties, shortlists, labels=np.int32(nearest))
    distances[rows, nearest] *= penalties[nearest]
    assert_array_equal(labels, distances.argmin(axis=1))
    assert_array_equal(shortlists[:, 0], labels)
    assert (shortlists == runner_up[:, None]).any(axis=1).all()
    assert 6 <= (shortlists >= 0).sum(axis=1).mean() < 12

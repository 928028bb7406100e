import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_kernel_rows, as_row_major, as_vector
from steepest.formulas.losses import SquaredLoss
from steepest.kernels.rows import ScaledRows
from steepest.kernels.sgd import shuffle_indices
from steepest.kernels.vectors import copy_padded
from steepest.linear.gram import GramSums
from steepest.linear.objective import MomentAccumulator, run_initial_pass

LAYOUTS = {"float64": np.asarray, "float32": np.float32, "sparse": sparse.csr_array}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pass_matches_numpy_for_all_shapes(layout):
    rng = np.random.default_rng(0)
    for column_count in [*range(1, 19), 33]:
        row_count = int(rng.integers(2, 100))
        X = np.float32(
            rng.normal(5, 1, (row_count, column_count))
            * (rng.random((row_count, column_count)) < 0.7)
        )
        y, weights, offset = rng.random((3, row_count))
        params = rng.normal(size=(1, column_count + 1))
        dataset = InMemoryDataset(
            LAYOUTS[layout](X.astype(float)), *map(as_vector, (y, weights, offset))
        )
        moments, sums = run_initial_pass(
            dataset, SquaredLoss(0.5), params, MomentAccumulator(dataset)
        )
        A = np.c_[X, np.ones(row_count)]
        residuals = A @ params[0] + offset - y
        assert sums.loss == pytest.approx(weights @ residuals**2 / 2, rel=1e-12)
        np.testing.assert_allclose(sums.gradient[0], weights * residuals @ A, rtol=1e-11)
        mean = np.average(A[:, :-1], axis=0, weights=weights)
        variance = np.average((X - mean) ** 2, axis=0, weights=weights)
        np.testing.assert_allclose([moments.mean, moments.variance], [mean, variance], atol=1e-11)


@pytest.mark.parametrize(
    ("column_count", "density"), [(1, 1), (15, 1), (16, 1), (37, 1), (300, 0.01)]
)
def test_gram_matrix_matches_numpy(column_count, density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, column_count)) * (rng.random((150, column_count)) < density)
    stored = X if density == 1 else sparse.csr_array(X)
    indices, weights, scale = rng.integers(0, 150, 130), rng.random(130), rng.random(column_count)
    accumulator = GramSums(InMemoryDataset(stored, as_vector(np.zeros(150))))
    scaled = ScaledRows(
        as_kernel_rows(stored), copy_padded(np.zeros(column_count)), copy_padded(scale)
    )
    A = np.c_[X[indices] * scale, np.ones(130)]
    actual = accumulator.symmetrize_halves(
        accumulator.sum_halves(scaled, indices, weights, (0, 130))
    )[0]
    assert accumulator.uses_sparse_kernel == (density < 1)
    np.testing.assert_allclose(actual, A.T * weights @ A, atol=1e-12)


def test_shuffle_is_uniform_over_permutations():
    counts = {}
    for seed in range(6000):
        order = np.arange(3)
        shuffle_indices(order, np.uint64(seed * 7919))
        counts[tuple(order)] = counts.get(tuple(order), 0) + 1
    assert len(counts) == 6
    assert max(counts.values()) - min(counts.values()) < 150


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(70_001, 1), (40_003, 3), (5000, 16), (2111, 37), (3, 30_001)])
def test_fortran_array_converts_to_row_major_exactly(dtype, shape):
    X = np.asfortranarray(np.random.default_rng(0).normal(size=shape), dtype)
    for view in X, X[1:], X[:, ::-1], X[::2]:
        converted = as_row_major(view)
        assert converted.flags.c_contiguous
        np.testing.assert_array_equal(converted, view)


@pytest.mark.slow
def test_generic_cpu_target_gives_the_same_fit(tmp_path):
    script = """
import numpy as np
from steepest.datasets.dataset import InMemoryDataset
from steepest.kmeans.assignment import assign_labels
from steepest.linear.fitting import fit_linear
from steepest.options.linear import LinearOptions
from steepest.linear.problem import Problem
X = np.random.default_rng(0).normal(size=(301, 11))
dataset = InMemoryDataset(X, X[:, 0] ** 3 > X[:, 1] ** 2)
print(*fit_linear(Problem.from_options(dataset, LinearOptions("log_loss"), 2)).params[0])
print(*assign_labels(np.float32(X), X[:13], "euclidean", None))
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    outputs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | overrides).split()
        for overrides in ({}, generic)
    ]
    np.testing.assert_allclose(*np.array(outputs, float), rtol=1e-9)

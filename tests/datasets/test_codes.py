"""The code layout, against interpolation of the basis by SciPy."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator

from steepest.datasets.codes import CodeAxis, CodedArray, CodeLayout
from steepest.datasets.dataset import InMemoryDataset


def test_codes_expand_to_the_interpolated_basis():
    rng = np.random.default_rng(0)
    codes = np.column_stack([rng.uniform(0, 4, 50), rng.uniform(0, 2, 50), rng.integers(0, 3, 50)])
    codes[0, :2] = 4, 2
    coarse, fine = CodeAxis(0, np.arange(5) / 2, 3, 2), CodeAxis(1, np.arange(3.0), 3, 2)
    levels = CodeAxis(2, np.array([0.0, 1, 1]), 2, 0)
    grid, lookup = rng.normal(size=(9, 4)) * (rng.random((9, 4)) < 0.5), rng.normal(size=(2, 2))
    basis, words = (
        sparse.block_diag([sparse.csr_array(grid), lookup], "csr"),
        rng.integers(0, 2, (50, 2)),
    )
    layout = CodeLayout.from_basis([[coarse, fine], [levels]], basis, np.array([2.0, 3.0]))
    surface = RegularGridInterpolator(([0, 2, 4], [0, 1, 2]), grid.reshape(3, 3, 4))
    expected = np.hstack([surface(codes[:, :2]), lookup[(codes[:, 2] > 0) * 1], words * [2, 3]])

    dataset = InMemoryDataset(CodedArray(codes, sparse.csr_array(words * 1.0), layout))
    values, columns, starts = dataset.get_block(slice(10, 30)).X
    block = sparse.csr_array((values, columns, starts), (20, 8))
    assert block.toarray() == pytest.approx(expected[10:30])
    subset = pickle.loads(pickle.dumps(dataset.take_rows(np.array([0, 7]))))
    assert isinstance(subset.matrix.stored, CodedArray)
    assert subset.matrix.to_dense() == pytest.approx(expected[[0, 7]])

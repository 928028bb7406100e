"""Both layouts of the `Matrix` protocol agree with NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from steepest.datasets.matrix import as_row_major, stack_rows, wrap_matrix

VALUES = np.array([[3.0, 0, 4], [0, 0, 0], [0, -7, 0]])
CONVERTERS = [np.array, np.asfortranarray, np.float32, np.int8, sparse.csr_array, sparse.csr_matrix]


@pytest.mark.parametrize("convert", CONVERTERS)
def test_operations_match_numpy(convert):
    matrix, indices, scale = wrap_matrix(convert(VALUES)), np.array([0, 2]), np.array([1.0, 2, 4])
    for actual, expected in [
        (matrix.to_csr(), VALUES),
        (matrix.take_rows(indices), VALUES[indices]),
        (matrix.take_columns(indices), VALUES[:, indices]),
        (matrix.divide_columns(scale), VALUES / scale),
        (matrix.normalize_rows(), [[0.6, 0, 0.8], [0, 0, 0], [0, -1, 0]]),
        (matrix.compute_row_products(), VALUES @ VALUES.T),
    ]:
        assert_allclose(actual.toarray() if sparse.issparse(actual) else actual, expected, 1e-6)
    assert_array_equal(matrix.to_dense(), VALUES)
    assert matrix.locate_entry(int(matrix.stored_values.argmin())) == (2, 1)


def test_stacked_rows_are_sparse_if_any_input_is():
    expected = np.vstack([VALUES, VALUES])
    assert_array_equal(stack_rows([VALUES, VALUES]), expected)
    assert_array_equal(stack_rows([VALUES, sparse.csr_array(VALUES)]).toarray(), expected)


@pytest.mark.parametrize("step", [1, -1, 2])
@pytest.mark.parametrize("header", ["u1", "i4", "f8"])
def test_transposition_reads_a_field_of_a_record_array(header, step):
    records = np.zeros(8, [("header", header), ("samples", "f8", 2**14 + 3)])
    records["samples"] = np.random.default_rng(0).normal(size=records["samples"].shape)
    X = records["samples"][::step].T
    assert_array_equal(as_row_major(X), X)

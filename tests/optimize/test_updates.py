"""The record of mini-batch updates."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from steepest.optimize.history import Update, Updates


def test_params_start_with_the_initial_values_and_follow_the_gradients():
    updates = Updates(params := np.array([4.0, -8.0]))
    for index in range(3):
        gradient, params = 2 * params, params / 2
        updates.append_update(Update(1, np.array([index]), 0.0, gradient, 0.25, params))
    assert_array_equal(updates.params, [[4, -8], [2, -4], [1, -2], [0.5, -1]])
    assert_array_equal(np.diff(updates.params, axis=0), -0.25 * updates.gradient)
    assert_array_equal(updates.rows, [[0], [1], [2]])


@pytest.mark.parametrize(
    ("param_count", "update_count", "row_count"),
    [(2, 10_000, 10_000), (1000, 999, 999), (2, 10, 10**6)],
)
def test_capacity_limits_updates_values_and_row_indices(param_count, update_count, row_count):
    updates = Updates(params := np.zeros(param_count))
    assert updates.has_capacity(update_count, row_count)
    updates.append_update(Update(1, np.array([0]), 0.0, params, 0.1, params))
    assert not updates.has_capacity(update_count, row_count)

"""Column moments, and the affine change of coordinates that the solvers work in."""

from typing import NamedTuple

import numpy as np

from steepest.kernels.rows import Array
from steepest.kernels.vectors import copy_padded

# A column whose standard deviation is below this fraction of its mean varies only by rounding.
CONSTANT_COLUMN_TOLERANCE = 1e-13


class ColumnMoments(NamedTuple):
    """Weighted moments. A column that `is_fully_stored` can be centred without fill-in."""

    weight: float
    mean: Array
    variance: Array
    is_fully_stored: Array

    @classmethod
    def from_sums(cls, weight: float, sums: Array, pivot: Array) -> ColumnMoments:
        """`sums[k]` is the weighted sum of (x - pivot)^k over the stored entries."""
        stored_fraction, first, second = sums[:, : len(pivot)] / weight
        is_fully_stored = stored_fraction > 1 - 1e-9
        zero_fraction = np.where(is_fully_stored, 0.0, 1 - stored_fraction)
        first = first - zero_fraction * pivot
        variance = np.maximum(second + zero_fraction * pivot**2 - first**2, 0)
        return cls(weight, pivot + first, variance, is_fully_stored)

    def merge_moments(self, other: ColumnMoments) -> ColumnMoments:
        """Return the moments of the union of the rows (Chan et al. 1979)."""
        weight = self.weight + other.weight
        ratio, delta = other.weight / weight, other.mean - self.mean
        variance = (1 - ratio) * (self.variance + ratio * delta**2) + ratio * other.variance
        is_fully_stored = self.is_fully_stored & other.is_fully_stored
        return ColumnMoments(weight, self.mean + ratio * delta, variance, is_fully_stored)

    def find_varying_columns(self) -> Array:
        return np.asarray(self.variance > (CONSTANT_COLUMN_TOLERANCE * self.mean) ** 2)

    def compute_deviation(self) -> Array:
        """Return the standard deviations, with 1 for a constant column."""
        return np.sqrt(np.where(self.find_varying_columns(), self.variance, 1.0))

    def compute_centering(self, fit_intercept: bool) -> tuple[Array, Array]:
        """Return the shift that the intercept can absorb, and the mean square about it."""
        shift = self.mean * (self.is_fully_stored & fit_intercept)
        return shift, self.variance * self.find_varying_columns() + (self.mean - shift) ** 2


class AffineScaling(NamedTuple):
    """Coordinates in which a row is (x - shift) * scale. Predictions do not depend on them.

    Parameters have the shape (output_count, column_count + 1), with the intercept last.
    """

    shift: Array
    scale: Array
    active_mask: Array  # the parameters that the loss depends on

    @classmethod
    def create_identity(cls, column_count: int, fit_intercept: bool) -> AffineScaling:
        active_mask = np.append(np.ones(column_count, bool), fit_intercept)
        return cls(np.zeros(column_count), np.ones(column_count), active_mask)

    @classmethod
    def create_standardization(cls, moments: ColumnMoments, fit_intercept: bool) -> AffineScaling:
        shift, mean_square = moments.compute_centering(fit_intercept)
        mask = mean_square > 0
        return cls(shift, np.where(mask, mean_square, 1.0) ** -0.5, np.append(mask, fit_intercept))

    def select_columns(self, indices: Array) -> AffineScaling:
        active_mask = self.active_mask[np.append(indices, -1)]
        return AffineScaling(self.shift[indices], self.scale[indices], active_mask)

    def get_padded_scaling(self) -> tuple[Array, Array]:
        """Return the shift and the scale in the layout of `ScaledRows`."""
        return copy_padded(self.shift), copy_padded(self.scale * self.active_mask[:-1])

    def params_to_raw(self, params: Array) -> Array:
        raw = params.copy()
        coef, intercept = raw[:, :-1], raw[:, -1]
        coef *= self.scale
        if np.count_nonzero(self.shift):  # sparse columns have none, and many parameters
            intercept -= coef.dot(self.shift)
        return raw

    def params_from_raw(self, raw: Array) -> Array:
        params = raw.copy()
        params[:, -1] += raw[:, :-1] @ self.shift
        params[:, :-1] /= self.scale
        return params

    def gradient_to_raw(self, gradient: Array) -> Array:
        raw = gradient.copy()
        coef_gradient = raw[:, :-1]
        coef_gradient /= self.scale
        if np.count_nonzero(self.shift):
            coef_gradient += gradient[:, -1:] * self.shift
        return raw

    def gradient_from_raw(self, raw: Array) -> Array:
        gradient = raw.copy()
        coef_gradient = gradient[:, :-1]
        if np.count_nonzero(self.shift):
            coef_gradient -= raw[:, -1:] * self.shift
        coef_gradient *= self.scale
        gradient *= self.active_mask
        return gradient

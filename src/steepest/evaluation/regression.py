"""Regression metrics, as sums that add up over partitions."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from steepest.kernels.rows import Array


@dataclass(frozen=True)
class RegressionErrorSums:
    """Weighted sums of squares. They are in units of `scale`, to avoid overflow and underflow."""

    weight: float = 0.0
    target_mean: float = 0.0
    scale: float = 0.0
    total_squares: float = 0.0
    residual_squares: float = 0.0

    @classmethod
    def from_predictions(cls, y: Array, predictions: Array, weights: Array) -> Self:
        if not (weight := float(weights.sum())):
            return cls()
        mean, scale = float(y[0] + weights @ (y - y[0]) / weight), float(np.abs(y).max()) or 1.0
        with np.errstate(over="ignore"):
            total, residual = (
                weights @ ((y - fitted) / scale) ** 2 for fitted in (mean, predictions)
            )
        return cls(weight, mean, scale, float(total), float(residual))

    def __add__(self, other: RegressionErrorSums) -> RegressionErrorSums:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, scale = self.weight + other.weight, max(self.scale, other.scale)
        fraction, delta = other.weight / weight, other.target_mean - self.target_mean
        left, right = (self.scale / scale) ** 2, (other.scale / scale) ** 2
        total = left * self.total_squares + right * other.total_squares
        total += self.weight * fraction * (delta / scale) ** 2
        residual = left * self.residual_squares + right * other.residual_squares
        return RegressionErrorSums(
            weight, self.target_mean + fraction * delta, scale, total, residual
        )

    @property
    def r2(self) -> float:
        return 1 - self.residual_squares / self.total_squares if self.total_squares else math.nan

    @property
    def rmse(self) -> float:
        return self.scale * math.sqrt(self.residual_squares / self.weight)


def compute_row_errors(
    y: Array, predictions: Array, power: float | None, quantile: float | None
) -> dict[str, Array]:
    """Return the terms of the metrics that are means. `power` and `quantile` add a loss's own."""
    errors = predictions - y
    terms = {"mae": np.abs(errors), "bias": errors}
    if power is not None:
        terms["deviance"] = _compute_deviance(y, predictions, power)
    if quantile is not None:
        terms |= {"pinball_loss": errors * ((errors > 0) - quantile), "coverage": errors >= 0}
    return terms


def _compute_deviance(y: Array, means: Array, power: float) -> Array:
    """The Tweedie unit deviance, which is not finite for a target outside its domain."""
    if power == 1:
        half = y * np.log(np.where(y == 0, 1, y / means)) - y + means
    elif power == 2:
        half = np.log(means / y) + y / means - 1
    else:
        a, b = 2 - power, 1 - power
        half = y**a / (a * b) - y * means**b / b + means**a / a
    return np.asarray(2 * half)

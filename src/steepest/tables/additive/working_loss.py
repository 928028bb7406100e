"""The smooth stand-in for a loss, from whose quadratic approximation penalties are chosen."""

from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.formulas.losses import (
    GammaLoss,
    HingeLoss,
    LogisticLoss,
    Loss,
    PinballLoss,
    PoissonLoss,
    SoftmaxLoss,
    SquaredHingeLoss,
    SquaredLoss,
    TweedieLoss,
)
from steepest.kernels.rows import Array
from steepest.linear.problem import count_outputs

NORMAL_MEDIAN_DEVIATION = 0.6745
MAX_LOG_MEAN = 300.0
MIN_CURVATURE = 1e-12


class Conversion(NamedTuple):
    """Multipliers from the stand-in's scores and penalties to those of the loss itself."""

    score: float = 1.0
    penalty: float = 1.0


# A margin loss is replaced by the logistic loss. Its penalty grows with its curvature at a margin.
MARGIN_CONVERSIONS: dict[type, Conversion] = {
    HingeLoss: Conversion(1 / 2, 2.0),
    SquaredHingeLoss: Conversion(1 / 3, 10.0),
}


class WorkingLoss:
    """Gives each row's weighted derivative and expected curvature, for one output at a time."""

    def __init__(self, loss: Loss, rows: InMemoryDataset, class_count: int) -> None:
        self.loss, self.output_count = loss, count_outputs(class_count)
        self.weights = rows.get_row_weights() * (rows.row_count / rows.total_weight)
        self.offset = rows.offset if len(rows.offset) else np.zeros(rows.row_count)
        self.conversion = MARGIN_CONVERSIONS.get(type(loss), Conversion())
        self.is_logistic = isinstance(
            loss, LogisticLoss | SoftmaxLoss | HingeLoss | SquaredHingeLoss
        )
        self.has_constant_curvature = isinstance(loss, SquaredLoss | GammaLoss)
        self.targets = rows.y[None]
        if class_count:
            labels = np.arange(class_count)[-self.output_count :, None]
            self.targets = np.where(rows.y == labels, 1.0, 0.0 if self.is_logistic else -1.0)

    def compute_intercepts(self) -> Array:
        targets, weights = self.targets, self.weights
        if isinstance(self.loss, PoissonLoss | GammaLoss | TweedieLoss):
            peak = self.offset.max()
            ratios = targets @ weights / (weights @ np.exp(self.offset - peak))
            return np.asarray(np.log(np.where(ratios > 0, ratios, 1.0)) - peak)
        if self.is_logistic:
            odds = (targets @ weights + 0.5) / ((1 - targets) @ weights + 0.5)
            return np.asarray(np.log(odds) - np.average(self.offset, weights=weights))
        if isinstance(self.loss, PinballLoss):
            return np.asarray(np.median(targets - self.offset, axis=1))
        return np.asarray(np.average(targets - self.offset, axis=1, weights=weights))

    def fix_output(self, scores: Array, output: int) -> OutputLoss:
        """Return the loss as a function of one row of `scores`, which exclude the offset."""
        offset, target, width = self.offset, self.targets[output], 0.0
        if isinstance(self.loss, SoftmaxLoss):
            others = np.delete(scores, output, 0)
            peak = others.max(axis=0)
            offset = -peak - np.log(np.exp(others - peak).sum(axis=0))
        if isinstance(self.loss, PinballLoss):
            residuals = np.abs(scores[output] + offset - target)
            width = (
                max(np.median(residuals) / NORMAL_MEDIAN_DEVIATION, 0.05 * residuals.mean()) or 1.0
            )
        return OutputLoss(self, target, offset, width)


class OutputLoss(NamedTuple):
    parent: WorkingLoss
    target: Array
    offset: Array
    smoothing_width: float  # a piecewise loss is quadratic for smaller residuals

    def compute_derivatives(self, scores: Array) -> tuple[Array, Array]:
        loss, target, scores = self.parent.loss, self.target, scores + self.offset
        if self.parent.is_logistic:
            mean = 1 / (1 + np.exp(-scores.clip(-MAX_LOG_MEAN)))
            derivative, curvature = mean - target, mean * (1 - mean) + MIN_CURVATURE
        elif isinstance(loss, PoissonLoss | GammaLoss | TweedieLoss):
            scores = scores.clip(-MAX_LOG_MEAN, MAX_LOG_MEAN)
            curvature = np.exp((2 - loss.power) * scores)
            derivative = curvature - target * np.exp((1 - loss.power) * scores)
        elif isinstance(loss, PinballLoss):  # iteratively reweighted least squares
            residuals = scores - target
            slopes = np.where(residuals < 0, loss.left_weight, loss.right_weight)
            width = max(self.smoothing_width, loss.smoothing_parameter * loss.left_weight)
            curvature = slopes / np.maximum(np.abs(residuals), width)
            derivative = curvature * residuals
        else:
            assert isinstance(loss, SquaredLoss)
            curvature = np.full(len(scores), 2 * loss.factor)
            derivative = curvature * (scores - target)
        return derivative * self.parent.weights, curvature * self.parent.weights

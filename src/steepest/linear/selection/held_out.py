"""The interface of the estimators of held-out loss."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from steepest.datasets.matrix import as_vector
from steepest.formulas.losses import Loss
from steepest.kernels.rows import Array
from steepest.linear.objective import sum_losses

GROUP_COUNT = 16  # of interleaved rows, whose mean losses give the standard error


class LossEstimate(NamedTuple):
    loss: float
    standard_error: float
    max_gain: float  # about the most that a stronger penalty could decrease `loss` by
    params: Array  # of a fit on all or most rows


class HeldOutEstimator(ABC):
    description: str

    @abstractmethod
    def estimate_losses(self, alphas: Array, l1_fraction: float) -> list[LossEstimate]:
        """Return an estimate for each of the decreasing `alphas`."""

    @abstractmethod
    def estimate_constant_loss(self) -> float:
        """Return the loss of the model with only an intercept, on the same rows."""


def sum_group_losses(loss: Loss, y: Array, weights: Array, scores: Array, count: int) -> Array:
    """Return the summed loss and the total weight of each of `count` interleaved groups of rows."""
    sums = np.zeros((2, count))
    for index in range(min(count, len(y))):
        targets, group_weights = as_vector(y[index::count]), as_vector(weights[index::count])
        total = sum_losses(loss, targets, group_weights, scores[index::count].ravel())
        sums[:, index] = total, group_weights.sum()
    return sums


def summarize_groups(sums: Array) -> tuple[float, float]:
    """Return the pooled mean loss of the groups in `sums`, and its standard error."""
    losses, weights = sums[:, sums[1] > 0]
    mean, count = float(losses.sum() / weights.sum()), len(weights)
    if not math.isfinite(mean):
        return math.inf, math.inf
    spread = float(np.linalg.norm(losses - mean * weights) / weights.sum())
    return mean, spread * math.sqrt(count / max(count - 1, 1))

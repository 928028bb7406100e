"""The dual variables of the rows: their domain, their Fenchel-Young gap and their sensitivity.

For a dual u and a score z, the Fenchel-Young gap is loss(z) + conjugate(u) - u z. It is never
negative, and it is zero if u is a derivative at z.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from steepest.formulas.losses import (
    HingeLoss,
    Loss,
    PinballLoss,
    SoftmaxLoss,
    SquaredHingeLoss,
    SquaredLoss,
)
from steepest.kernels.hessian import compute_curvatures
from steepest.kernels.passes import write_derivatives
from steepest.kernels.rows import Array
from steepest.linear.duality.design import Design


class Curvature(NamedTuple):
    """Each row's weighted Hessian in its scores: diag(weights), or that of softmax."""

    weights: Array
    probabilities: Array | None = None  # `weights` are proportional to them in each row

    def center_scores(self, scores: Array) -> Array:
        """Subtract each row's mean under `probabilities`, accurately if one of them is near 1."""
        if (probabilities := self.probabilities) is None:
            return scores
        scores = scores - np.take_along_axis(scores, probabilities.argmax(axis=1)[:, None], 1)
        return np.asarray(scores - np.einsum("ik,ik->i", probabilities, scores)[:, None])

    def multiply_scores(self, scores: Array) -> Array:
        return np.asarray(self.weights * self.center_scores(scores))

    def iterate_terms(self) -> Iterator[tuple[Array, Array]]:
        """Yield (v, weights) such that a row's Hessian is the sum of its weight times v v'."""
        if self.probabilities is None:
            yield np.ones(1), self.weights[:, 0]
            return
        identity = np.eye(self.weights.shape[1])
        for a, b in combinations(range(len(identity)), 2):
            yield identity[a] - identity[b], self.weights[:, a] * self.probabilities[:, b]

    def compute_diagonal(self) -> Array:
        if self.probabilities is None:
            return self.weights
        return np.asarray(self.weights * _sum_other_classes(self.probabilities))


def _sum_other_classes(probabilities: Array) -> Array:
    """Return 1 - probabilities without cancellation."""
    is_top = probabilities > 0.75
    rest = np.where(is_top, 0.0, probabilities).sum(axis=1, keepdims=True)
    return np.where(is_top, rest, 1 - probabilities)


class Conjugate(NamedTuple):
    """u * target + epsilon * |u| + smoothing * u^2 / 2, for lower <= u <= upper."""

    target: Array
    lower: Array | float
    upper: Array | float
    epsilon: float
    smoothing: float

    def compute_derivatives(self, scores: Array) -> Array:
        excess = scores - self.target
        if self.epsilon:
            excess -= np.clip(excess, -self.epsilon, self.epsilon)
        return np.asarray(np.clip(excess / (self.smoothing or 1e-300), self.lower, self.upper))


def get_conjugate(loss: Loss, y: Array) -> Conjugate | None:
    """Return the convex conjugate of a piecewise linear or quadratic loss, and otherwise None."""
    match loss:
        case SquaredLoss(factor, epsilon):
            return Conjugate(y, -math.inf, math.inf, epsilon, 0.5 / factor)
        case PinballLoss(left_weight, right_weight, epsilon, smoothing):
            return Conjugate(y, -left_weight, right_weight, epsilon, smoothing)
        case HingeLoss(margin, smoothing, slope):
            lower, upper = np.where(y > 0, -slope, 0.0), np.where(y > 0, 0.0, slope)
            return Conjugate(y * margin, lower, upper, 0.0, smoothing)
        case SquaredHingeLoss():
            return get_conjugate(loss.to_smoothed_hinge(), y)
    return None


class RowDuals(ABC):
    """Dual variables that stay in the domain of the conjugate, at fixed scores."""

    values: Array

    @abstractmethod
    def compute_gap(self) -> float:
        """Return an upper bound on the weighted sum of the Fenchel-Young gaps."""

    @abstractmethod
    def compute_curvature(self) -> Curvature:
        """Return the sensitivity of the weighted duals to a change of the scores."""

    @abstractmethod
    def move_duals(self, curvature: Curvature, score_change: Array) -> Array:
        """Move by `curvature` times `score_change` if possible. Return the weighted change."""


class BoxDuals(RowDuals):
    """The duals of a piecewise linear or quadratic loss."""

    def __init__(
        self, conjugate: Conjugate, weights: Array, scores: Array, values: Array, tolerance: float
    ) -> None:
        self.conjugate, self.weights, self.tolerance = conjugate, weights, tolerance
        self.residual = scores - conjugate.target
        self.derivatives = conjugate.compute_derivatives(scores)
        self.values = np.clip(values, conjugate.lower, conjugate.upper)

    def compute_gap(self) -> float:
        *_, epsilon, smoothing = self.conjugate
        exact, duals = self.derivatives, self.values
        gaps = (exact - duals) * (self.residual - smoothing / 2 * (exact + duals))
        if epsilon:
            gaps -= epsilon * (np.abs(exact) - np.abs(duals))
        return float(np.vdot(self.weights, np.abs(gaps)))

    def compute_curvature(self) -> Curvature:
        """A dual is sensitive if it is far from its bounds and its row is near a breakpoint."""
        (_, lower, upper, epsilon, smoothing), duals = self.conjugate, self.values
        slack = np.minimum(duals - lower, upper - duals)
        distance = self.residual - smoothing * duals
        if epsilon:
            slack, distance = np.minimum(slack, np.abs(duals)), distance - epsilon * np.sign(duals)
        mean_dual = np.vdot(self.weights, np.abs(duals)) / self.weights.sum()
        min_distance = 0.1 * self.tolerance / (mean_dual or 1.0)
        return Curvature(self.weights / (smoothing + (np.abs(distance) + min_distance) / slack))

    def move_duals(self, curvature: Curvature, score_change: Array) -> Array:
        _, lower, upper, *_ = self.conjugate
        duals, weights = self.values, self.weights
        change = curvature.weights * score_change / np.where(weights > 0, weights, 1.0)
        change = np.clip(change, lower - duals, upper - duals)
        self.values = np.clip(duals + change, lower, upper)
        return np.asarray(weights * change)


class ExponentialDuals(RowDuals):
    """The duals of the logistic loss, softmax or a deviance: derivative + h * e, with |e| < 1.

    For one score, h is the second derivative, which bounds the magnitude of the third (Bach 2010).
    For softmax, h is a class's probability. Either way, the gap is at most h e^2 (1 + |e|) / 2.
    """

    def __init__(self, loss: Loss, design: Design, scores: Array) -> None:
        y, weights = design.loss_vectors
        if isinstance(loss, SoftmaxLoss):
            probabilities = np.exp(scores - scores.max(axis=1, keepdims=True))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            is_label = design.y == np.arange(loss.class_count)
            complement = np.where(is_label, 0.0, probabilities).sum(axis=1, keepdims=True)
            self.values = np.where(is_label, -complement, probabilities)
            self.hessian = Curvature(design.weights * probabilities, probabilities)
        else:
            self.values, curvatures = np.empty((2, *scores.shape))
            write_derivatives(loss, y, scores[:, 0], self.values[:, 0])
            compute_curvatures(loss, y, weights, scores[:, 0], curvatures[:, 0])
            self.values[weights == 0] = 0  # the derivative may have overflowed
            self.hessian = Curvature(curvatures)
        self.relative_change, self.movable_mask = np.zeros(scores.shape), design.weights > 0

    def compute_gap(self) -> float:
        size = np.abs(self.relative_change)
        return float(np.vdot(self.hessian.weights, size * size * (1 + size))) / 2

    def compute_curvature(self) -> Curvature:
        return self.hessian._replace(weights=self.hessian.weights * self.movable_mask)

    def move_duals(self, curvature: Curvature, score_change: Array) -> Array:
        change = curvature.center_scores(score_change)
        if (probabilities := curvature.probabilities) is not None:
            # A rare class must not block its row, so the likeliest class absorbs its excess.
            change = np.clip(change, -0.99 - self.relative_change, 0.99 - self.relative_change)
            top = np.arange(len(change)), probabilities.argmax(axis=1)
            change[top] -= np.einsum("ik,ik->i", probabilities, change) / probabilities[top]
        is_inside = (np.abs(self.relative_change + change) < 1) | (curvature.weights == 0)
        self.movable_mask &= is_inside.all(axis=1, keepdims=True)
        change = np.where(self.movable_mask & (curvature.weights > 0), change, 0.0)
        self.relative_change += change
        return np.asarray(curvature.weights * change)

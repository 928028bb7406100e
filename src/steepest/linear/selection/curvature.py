"""The exact Hessian of a smooth loss, and the factor of its inverse under an L2 penalty."""

from itertools import combinations, product

import numpy as np
from scipy.linalg import lapack

from steepest.datasets.dataset import Dataset, Sums
from steepest.datasets.matrix import EMPTY_ARRAY, as_vector
from steepest.formulas.losses import Loss, SoftmaxLoss
from steepest.kernels.hessian import compute_curvatures
from steepest.kernels.passes import compute_finite_scores, write_derivatives
from steepest.kernels.rows import Array, RowBlock, ScaledRows
from steepest.kernels.vectors import copy_padded
from steepest.linear.gram import GramSums, factorize_cholesky
from steepest.linear.objective import Objective


def list_class_directions(loss: Loss, output_count: int) -> Array:
    """Return vectors u, such that a row's Hessian in its scores is a combination of the u u'."""
    identity = np.eye(output_count)
    if isinstance(loss, SoftmaxLoss):
        return np.array([first - second for first, second in combinations(identity, 2)])
    return identity


def differentiate_loss(loss: Loss, y: Array, scores: Array) -> tuple[Array, Array]:
    """Return each row's gradient, and its curvature along each of `list_class_directions`."""
    labels = np.arange(output_count := scores.shape[1])
    if isinstance(loss, SoftmaxLoss):
        probabilities = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        first, second = np.triu_indices(output_count, 1)
        columns = np.ascontiguousarray(probabilities.T)
        return probabilities - (y[:, None] == labels), (columns[first] * columns[second]).T
    targets = as_vector(y if output_count == 1 else np.where(y[:, None] == labels, 1, -1).ravel())
    derivatives, curvatures = np.empty((2, *scores.shape))
    write_derivatives(loss, targets, scores.ravel(), derivatives.ravel())
    compute_curvatures(loss, targets, EMPTY_ARRAY, scores.ravel(), curvatures.ravel())
    return derivatives, curvatures


def compute_hessian(objective: Objective, dataset: Dataset, raw: Array) -> Array:
    """Return the Hessian of the mean loss on `dataset`, with the outputs as the major index."""
    loss, directions = objective.loss, list_class_directions(objective.loss, len(raw))
    gram_sums, (shift, scale) = GramSums(dataset), objective.padded_scaling
    coef, intercept = copy_padded(raw[:, :-1]), raw[:, -1].copy()

    def sum_block(block: RowBlock) -> Sums:
        scores = np.empty((len(block.y), len(coef)))
        compute_finite_scores(block.X, block.offset, coef, intercept, scores.ravel())
        weights = differentiate_loss(loss, block.y, scores)[1].T
        weights = weights * block.weights if len(block.weights) else weights
        mask = weights > 1e-4 * weights.mean(axis=1, keepdims=True) * (len(directions) > 1)
        indices, bounds = np.flatnonzero(mask) % len(scores), [0, *mask.sum(axis=1).cumsum()]
        return [
            gram_sums.sum_halves(ScaledRows(block.X, shift, scale), indices, weights[mask], bounds)
        ]

    (halves,) = dataset.sum_blocks(
        sum_block, 8 * len(directions), len(directions) * gram_sums.order**2
    )
    grams = gram_sums.symmetrize_halves(halves) / dataset.total_weight
    hessian = np.zeros((*raw.shape, *raw.shape))
    for direction, gram in zip(directions, grams, strict=True):
        for first, second in product(np.flatnonzero(direction), repeat=2):
            hessian[first, :, second] += direction[first] * direction[second] * gram
    return hessian.reshape(raw.size, raw.size)


def invert_hessian_factor(objective: Objective, hessian: Array, l2: Array) -> Array:
    """Return the inverse of the Cholesky factor of the penalised Hessian."""
    output_count = len(hessian) // len(l2)
    active_mask = np.tile(objective.scaling.active_mask, output_count)
    matrix = hessian * np.outer(active_mask, active_mask)
    diagonal = matrix.diagonal() + np.tile(l2, output_count)
    np.fill_diagonal(matrix, np.where(diagonal > 0, diagonal, 1.0))
    if isinstance(objective.loss, SoftmaxLoss):  # which ignores a shift of all the scores
        shifts = np.diag(diagonal.reshape(output_count, -1).mean(axis=0))
        matrix += np.tile(shifts, (output_count, output_count))
    inverse = np.tril(lapack.dtrtri(factorize_cholesky(matrix, 1e-14), lower=True)[0])
    return np.asarray(inverse * active_mask)


def compute_column_degrees(objective: Objective, raw: Array, l2: Array) -> Array:
    """Return each column's effective degrees of freedom, summed over the outputs."""
    root = invert_hessian_factor(
        objective, hessian := compute_hessian(objective, objective.dataset, raw), l2
    )
    degrees = (root.T @ root * hessian).sum(axis=1).reshape(raw.shape)
    return np.asarray(degrees.sum(axis=0)[:-1].clip(0))

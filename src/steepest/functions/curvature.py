"""Estimates of the Hessian from differences of gradients."""

import math
from typing import NamedTuple

import numpy as np

from steepest.functions.derivatives import DifferentiableFunction, Point

MAX_DENSE_SIZE = 16  # with more variables, a Krylov subspace needs fewer gradients
MAX_KRYLOV_SIZE = 200
MAX_KRYLOV_VALUES = 10_000_000


class InverseHessian(NamedTuple):
    """The positive semidefinite matrix `diag(diagonal) + vectors.T @ diag(weights) @ vectors`."""

    diagonal: np.ndarray
    vectors: np.ndarray
    weights: np.ndarray

    def multiply_vector(self, vector: np.ndarray) -> np.ndarray:
        product = self.diagonal * vector + (self.weights * (self.vectors @ vector)) @ self.vectors
        return np.asarray(product)


class Spectrum(NamedTuple):
    """Eigenpairs of the Hessian in the variables `x / scales`, which equilibrate it.

    The eigenvalues ascend. The eigenvectors are rows, and may span only a subspace.
    """

    scales: np.ndarray
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray

    def compute_inverse(self) -> InverseHessian:
        """Invert the eigenvalues' magnitudes, and assume 1 outside the subspace."""
        weights = 1 / np.maximum(np.abs(self.eigenvalues), 1e-12) - 1
        return InverseHessian(self.scales**2, self.eigenvectors * self.scales, weights)


def compute_gradient_change(
    objective: DifferentiableFunction, point: Point, step: np.ndarray
) -> np.ndarray:
    """Estimate `hessian @ step`, from the opposite step if a bound or the domain excludes it."""
    for sign in 1, -1:
        x = point.x + sign * step
        if objective.box.contains_point(x) and (nearby := objective.evaluate(x)).is_finite:
            return np.asarray(sign * (nearby.gradient - point.gradient))
    return np.zeros(len(step))


def compute_conjugate_basis(
    objective: DifferentiableFunction, point: Point, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Diagonalise the Hessian in the span of the rows of `basis`, scaled to equal curvature.

    Returns the eigenvalues, and the eigenvectors as rows in the variables' own units.
    """
    changes = np.array([compute_gradient_change(objective, point, row) for row in basis])
    factors, eigenvalues, eigenvectors = _decompose_hessian(changes @ basis.T)
    return eigenvalues, eigenvectors * factors @ basis


def estimate_spectrum(
    objective: DifferentiableFunction, point: Point, steps: np.ndarray, equilibrate: bool = True
) -> Spectrum:
    """Estimate the spectrum in the variables whose difference step in `steps` is nonzero."""
    (free,) = np.nonzero(steps)
    if len(free) <= MAX_DENSE_SIZE and equilibrate:
        axes = np.zeros((len(free), len(steps)))
        axes[np.arange(len(free)), free] = 1
        changes = [compute_gradient_change(objective, point, axis * steps) for axis in axes]
        hessian = np.reshape(changes, axes.shape)[:, free] * steps[free]
        factors, eigenvalues, eigenvectors = _decompose_hessian(hessian)
        return Spectrum(factors @ axes * steps, eigenvalues, eigenvectors @ axes)

    def multiply_scaled(vector: np.ndarray) -> np.ndarray:
        length = np.abs(vector * scales)[free] / steps[free]
        step = vector * scales / length.max()
        return np.asarray(compute_gradient_change(objective, point, step) * scales * length.max())

    rng = np.random.default_rng(0)
    scales = steps if equilibrate else np.sign(steps)
    for _ in range(3 if equilibrate else 0):  # stochastic equilibration (Bradley and Murray 2011)
        products = [multiply_scaled(signs) for signs in rng.choice([-1.0, 1.0], (2, len(steps)))]
        norms = np.hypot(*products) / math.sqrt(2)
        scales = scales / np.sqrt(np.where((norms > 0) & (norms < np.inf), norms, 1))
    vector = _normalize_vector(rng.standard_normal(len(steps)) * np.sign(steps))
    vector = _normalize_vector(vector + _normalize_vector(point.gradient * scales) / 2)
    # Lanczos, until conjugate gradients would have solved for the random vector. They cannot while
    # an eigenvalue that is negative or tiny remains undetected.
    size = min(len(free), MAX_KRYLOV_SIZE, max(MAX_KRYLOV_VALUES // len(steps), 8))
    basis, hessian = np.empty((size, len(steps))), np.zeros((size, size))
    residual, pivot, norm, count = 1.0, math.inf, 0.0, 0
    while count < size and residual > 0.01 / math.sqrt(len(free)):
        basis[count], count = vector, count + 1
        product = np.nan_to_num(multiply_scaled(vector), posinf=0, neginf=0)
        row = hessian[count - 1, :count] = basis[:count] @ product
        pivot = row[-1] - norm**2 / pivot
        product -= row @ basis[:count]
        product -= (basis[:count] @ product) @ basis[:count]
        norm = float(np.linalg.norm(product))
        vector, residual = _normalize_vector(product), residual * norm / abs(pivot)
    eigenvalues, eigenvectors = np.linalg.eigh(hessian[:count, :count])
    return Spectrum(scales, eigenvalues, eigenvectors.T @ basis[:count])


def _decompose_hessian(hessian: np.ndarray) -> Spectrum:
    diagonal = np.abs(hessian.diagonal())
    factors = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.abs(hessian).max(initial=0) or 1))
    scaled = (hessian + hessian.T) / 2 * factors * factors[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0))
    return Spectrum(factors, eigenvalues, eigenvectors.T)


def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    vector = vector / (np.abs(vector).max() or 1.0)
    return np.asarray(vector / (np.linalg.norm(vector) or 1.0))

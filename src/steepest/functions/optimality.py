"""The test for a local minimum, which every solver's success depends on.

A quadratic model that the function's values confirm decides the usual case in a few calls. Any
other point is scanned along the axes and along conjugate directions.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from steepest.functions.curvature import (
    InverseHessian,
    Spectrum,
    compute_conjugate_basis,
    estimate_spectrum,
)
from steepest.functions.derivatives import (
    DIFFERENCES,
    JAC,
    DifferentiableFunction,
    Point,
    compute_scales,
)
from steepest.functions.differences import DIFFERENCE_STEP, EPSILON
from steepest.functions.gradient_sampling import sample_descent_direction
from steepest.functions.line_scan import GROWTH, LineScan
from steepest.functions.profile import ConstrainedMinimizer, follow_valley

MAX_SCANNED_SIZE = 100  # with more variables and exact gradients, only a subspace is scanned
SUBSPACE_SIZE = 8
DIAGONAL_COUNT = 4
MAX_REFINEMENTS = 4


class PointKind(Enum):
    STATIONARY_MINIMUM = auto()
    SCANNED_MINIMUM = auto()  # degenerate, nonsmooth, or limited by the precision of `f`
    IMPROVABLE = auto()
    SADDLE = auto()
    ASYMPTOTE = auto()
    FLAT = auto()
    DISCONTINUITY = auto()
    DOMAIN_BOUNDARY = auto()
    WRONG_JAC = auto()
    UNDETERMINED = auto()


class Assessment(NamedTuple):
    """The kind of a point, with a lower point and a preconditioner if the test found them."""

    kind: PointKind
    lower_x: np.ndarray | None = None
    inverse_hessian: InverseHessian | None = None

    @property
    def is_minimum(self) -> bool:
        return self.kind in (PointKind.STATIONARY_MINIMUM, PointKind.SCANNED_MINIMUM)


class OptimalityTest:
    """Tests whether `point` is within `radius` of a local minimum, in every variable.

    `radius` is `accuracy` times the variable's magnitude or, if smaller, times its `excursion`: the
    largest distance from `x0` in the run. Neither depends on the variable's unit.
    """

    def __init__(
        self,
        objective: DifferentiableFunction,
        point: Point,
        excursion: np.ndarray,
        accuracy: float,
        minimize_others: ConstrainedMinimizer | None,
    ) -> None:
        self.minimize_others = minimize_others
        self.objective, self.point, self.box = objective, point, objective.box
        magnitudes = np.abs(point.x)
        # A minimum at 0 has no magnitude, so a fraction of the excursion replaces it.
        scales = np.minimum(excursion, np.maximum(magnitudes, np.minimum(excursion / 100, 1)))
        self.radius = accuracy * scales + 4 * EPSILON * magnitudes
        # A degenerate minimum such as that of x^4 is approached only linearly. Once the gradient
        # is small and the value is 0 to the precision of the initial one, less accuracy suffices.
        self.scan_radius, self.excursion = self.radius, excursion
        self.degenerate_radius = 100 * accuracy * np.minimum(excursion, compute_scales(point.x))
        self.min_steps = np.clip(1e-11 * magnitudes, 1e-20 * scales, 1e-12 * scales)
        self.min_steps = np.maximum(self.min_steps, 2 * EPSILON * magnitudes)
        self.min_steps[self.min_steps < 1e-100] = 1e-20
        sizes = np.maximum(magnitudes, excursion)
        self.sizes = np.minimum(np.where(sizes > 0, sizes, 1), self.box.high - self.box.low)
        self.noise = 0.0  # an upper bound, from the scans of the axes
        self.scans: list[LineScan] = []
        self.valley: np.ndarray | None = None  # a direction of far less curvature than its axes

    def assess_point(self, is_stationary: bool, is_slow: bool) -> Assessment:
        """With `is_slow`, a valley is profiled even if a short step improves the value."""
        objective, point = self.objective, self.point
        if is_stationary and abs(point.value) <= objective.start.rounding:
            self.scan_radius = np.maximum(self.radius, self.degenerate_radius)
        step = 1e-4 if objective.source == DIFFERENCES else 1e-6
        spectrum = estimate_spectrum(objective, point, step * self.sizes * self._find_free(0))
        assessment = self._assess_quadratic_model(spectrum)
        # Differences along directions that a bound truncates can give a gradient the wrong sign.
        is_truncated = objective.difference_basis is not None and not self.box.is_unbounded
        if assessment and not (is_truncated if assessment.is_minimum else is_slow):
            return assessment
        is_valid = objective.passes_gradient_check
        if objective.source == JAC and not (is_valid(objective.start) and is_valid(point)):
            return Assessment(PointKind.WRONG_JAC)
        if point is objective.start and self._is_flat():
            return Assessment(PointKind.FLAT)
        assessment = self._assess_by_scanning(spectrum)
        if assessment.is_minimum or (is_slow and assessment.kind is PointKind.IMPROVABLE):
            return self._assess_valley() or assessment
        return assessment

    def _find_free(self, margins: np.ndarray | float) -> np.ndarray:
        """Mask the variables that the gradient does not hold within `margins` of a bound."""
        x, gradient, box = self.point.x, self.point.gradient, self.box
        is_held = (gradient > 0) & (x - margins <= box.low)
        is_held |= (gradient < 0) & (x + margins >= box.high)
        return np.asarray(~is_held & (box.low < box.high))

    def _assess_quadratic_model(self, spectrum: Spectrum) -> Assessment | None:
        """Return None unless the model is convex and predicts values beyond the Newton step."""
        point, (scales, eigenvalues, eigenvectors) = self.point, spectrum
        if not len(eigenvalues):
            return self._assess_vertex()
        if not eigenvalues[0] > 1e-10:
            return None
        inverse = spectrum.compute_inverse()
        step = -inverse.multiply_vector(point.gradient)
        decrease = -float(point.gradient @ step) / 2
        is_converged = decrease <= point.rounding or (np.abs(step) <= self.radius).all()
        if not is_converged:
            if (np.abs(step) <= self.scan_radius / 4).all():
                return None
            x = self.box.project_point(point.x + step)
            is_predicted = decrease / 2 < point.value - self.objective.f(x) < 2 * decrease
            return Assessment(PointKind.IMPROVABLE, x, inverse) if is_predicted else None
        min_increase = float((self.radius / scales)[scales > 0].max()) ** 2
        increase = max(100 * point.rounding, 100 * decrease, min_increase)
        if not 0 < increase < math.inf:
            increase = float((1e-6 * self.sizes / scales)[scales > 0].min()) ** 2
        # The direction of least curvature, and one that involves every direction equally.
        for weights in np.eye(1, len(eigenvalues))[0], np.ones(len(eigenvalues)):
            probe = (weights * np.sqrt(2 * increase / eigenvalues)) @ eigenvectors * scales
            expected = increase * weights.sum()
            for displacement in probe, -probe:
                if not self.box.contains_point(x := point.x + displacement):
                    return None
                change = self.objective.f(x) - point.value - point.gradient @ displacement
                if not abs(change - expected) < 0.2 * increase:
                    return None
            if len(eigenvalues) == 1:
                break
        return Assessment(PointKind.STATIONARY_MINIMUM)

    def _assess_vertex(self) -> Assessment | None:
        """Confirm that the value rises inside the bounds, where all variables are at one."""
        point = self.point
        x = self.box.project_point(point.x + 1e-6 * self.sizes * np.sign(point.gradient))
        expected = point.gradient @ (x - point.x)
        is_confirmed = abs(self.objective.f(x) - point.value - expected) <= 0.01 * expected
        return Assessment(PointKind.STATIONARY_MINIMUM) if is_confirmed else None

    def _is_flat(self) -> bool:
        x, value = self.point.x, self.point.value
        step = 0.1 * compute_scales(x) * np.random.default_rng(0).uniform(0.5, 1, len(x))
        neighbors = self.box.project_point(np.array([x + step, x - step]))
        is_constant = all(self.objective.f(neighbor) == value for neighbor in neighbors)
        return is_constant and not self.point.gradient.any()

    def _assess_by_scanning(self, spectrum: Spectrum) -> Assessment:
        objective, x = self.objective, self.point.x
        if len(x) <= MAX_SCANNED_SIZE or objective.source == DIFFERENCES:
            inverse, sampling_steps = self._scan_full_space()
        else:
            inverse, sampling_steps = self._scan_subspace(spectrum)
        is_smooth = all(scan.is_smooth for scan in self.scans)
        if len(x) > 1:
            self._scan_direction(-inverse.multiply_vector(self.point.gradient))
            self._scan_direction(x - objective.start.x)
        improvements = [scan for scan in self.scans if self._is_improvement(scan, 1)]
        is_stationary = is_smooth
        if not is_smooth:
            direction = sample_descent_direction(objective, x, sampling_steps)
            is_stationary = not direction.any()
            if (scan := self._scan_direction(direction)) and self._is_improvement(scan, 1e-3):
                improvements.append(scan)
        if improvements:
            best = max(improvements, key=lambda scan: scan.decrease)
            is_saddle = any(scan.is_saddle and scan.curvature < 0 for scan in improvements)
            kind = PointKind.SADDLE if is_saddle else PointKind.IMPROVABLE
            return Assessment(kind, best.lowest_x, inverse if is_smooth else None)
        if any(scan.is_at_domain_boundary for scan in self.scans):
            return Assessment(PointKind.DOMAIN_BOUNDARY)
        if any(scan.is_asymptotic for scan in self.scans):
            return Assessment(PointKind.ASYMPTOTE)
        if any(scan.is_discontinuous for scan in self.scans):
            return Assessment(PointKind.DISCONTINUITY)
        return Assessment(PointKind.SCANNED_MINIMUM if is_stationary else PointKind.UNDETERMINED)

    def _assess_valley(self) -> Assessment | None:
        """Profile the variable that the valley leaves least determined."""
        point, x0 = self.point, self.objective.start.x
        if self.valley is None or not self.minimize_others:
            return None
        uncertainties = np.nan_to_num(np.abs(self.valley / (point.x - x0)), posinf=0)
        uncertainties *= np.abs(point.x - x0) > self.excursion / 10  # not back near x0
        j = int(uncertainties.argmax())
        if not uncertainties[j]:  # the run has not moved along the valley, so any distance serves
            j = int(np.nan_to_num(np.abs(self.valley / self.sizes)).argmax())
            x0 = point.x - 0.01 * self.sizes * np.eye(1, len(x0), j)[0]
        noise = max(point.rounding, self.noise, 1e-300)
        lowest, is_asymptotic = follow_valley(self.minimize_others, point, x0, j, noise)
        if is_asymptotic:
            return Assessment(PointKind.ASYMPTOTE)
        return Assessment(PointKind.IMPROVABLE, lowest.x) if lowest else None

    def _scan_line(self, step: np.ndarray) -> LineScan:
        self.scans.append(LineScan(self.objective.f, self.point, step, self.noise))
        return self.scans[-1]

    def _scan_direction(self, direction: np.ndarray) -> LineScan | None:
        length = np.abs(direction / self.min_steps).max()
        return self._scan_line(direction / length) if 0 < length < math.inf else None

    def _is_improvement(self, scan: LineScan, radius_fraction: float) -> bool:
        is_distant = np.abs(scan.lowest_x - self.point.x) > radius_fraction * self.scan_radius
        return scan.decrease > self.point.rounding and bool(is_distant.any())

    def _scan_full_space(self) -> tuple[InverseHessian, np.ndarray]:
        """Scan the axes, and then successively more accurate bases of conjugate directions.

        Returns the inverse Hessian, and the steps for gradient sampling.
        """
        x, scans = self.point.x, [self._scan_line(step) for step in np.diag(self.min_steps)]
        self.noise = max(scan.noise for scan in scans)
        resolved = np.sum([scan.min_resolved_step for scan in scans], axis=0)
        self.min_steps = np.maximum(self.min_steps, resolved / GROWTH**5)
        is_corner = np.array([not scan.is_smooth for scan in scans])
        # At a corner, the sampled gradients must be much farther apart than their difference steps.
        corner_steps = np.clip(1e-6 * self.sizes, 16 * resolved, 1000 * resolved)
        sampling_steps = np.maximum(
            self.radius / 10, np.where(is_corner, corner_steps, 4 * resolved)
        )
        curvatures = np.abs([scan.curvature for scan in scans])
        steps = np.sum([scan.basis_vector for scan in scans], axis=0)
        steps = np.where(curvatures > 0, steps, DIFFERENCE_STEP * compute_scales(x))
        corner_slopes = np.where(is_corner, curvatures / steps, 0)
        equal_steps = (corner_slopes * sampling_steps).max() / corner_slopes  # in their effect on f
        equal_steps = np.where(is_corner, np.minimum(equal_steps, 1e-6 * self.sizes), 0)
        sampling_steps = np.maximum(sampling_steps, equal_steps)
        # A step that is mixed with others must also exceed the rounding error that they cause.
        factors = np.minimum(
            np.sqrt(GROWTH**6 * self.noise / curvatures), 0.01 * self.sizes / steps
        )
        factors = np.where(curvatures > 0, np.maximum(factors, 1), 1)
        steps, curvatures = steps * factors, curvatures * factors**2
        basis = np.diag(np.where(is_corner, np.maximum(resolved, sampling_steps / 1000), steps))
        self._set_difference_basis(basis)
        free = np.flatnonzero(self._find_free(resolved))
        is_degenerate = np.array([scan.is_degenerate for scan in scans])
        null_axes = basis[free[is_degenerate[free]]]
        for refinement in range(MAX_REFINEMENTS if len(free) > 1 and not is_corner.any() else 0):
            eigenvalues, directions = compute_conjugate_basis(
                self.objective, self.point, basis[free]
            )
            if refinement == 0 and eigenvalues[0] < 0.5:
                shares = np.abs(directions[0] / steps) * np.sqrt(curvatures)
                self.valley = directions[0] * (shares > 0.1 * shares.max())
            for j, direction in zip(free, directions, strict=True):
                if scan := self._scan_direction(direction):
                    basis[j], curvatures[j] = scan.basis_vector, abs(scan.curvature)
                    is_degenerate[j] = scan.is_degenerate
            self._set_difference_basis(basis)
            if np.abs(eigenvalues).min() > 1e-3:
                break
        self._scan_null_space(null_axes if len(null_axes) else basis[free[is_degenerate[free]]])
        # A direction without curvature is given a step of the variables' size.
        slopes = np.abs(basis @ self.point.gradient) * np.abs(basis / self.sizes).max(axis=1)
        weights = np.nan_to_num(1 / np.where(curvatures > 0, curvatures, slopes), posinf=0)
        return InverseHessian(np.zeros(len(x)), basis, weights), sampling_steps

    def _scan_null_space(self, basis: np.ndarray) -> None:
        """Scan diagonals of the Hessian's null space, where a saddle such as x*y*z descends."""
        if len(basis) > 1:
            for signs in np.random.default_rng(0).choice([-1, 1], (DIAGONAL_COUNT, len(basis))):
                self._scan_direction(signs @ basis)
        if len(basis) and len(self.point.x) > 1 and self.valley is None:
            self.valley = basis[0]

    def _scan_subspace(self, spectrum: Spectrum) -> tuple[InverseHessian, np.ndarray]:
        """Scan the directions of least curvature, and the axes that seem least converged."""
        gradient, scales = self.point.gradient, spectrum.scales
        for eigenvector in spectrum.eigenvectors[:SUBSPACE_SIZE]:
            self._scan_direction(eigenvector * scales)
        remainders = np.nan_to_num(np.abs(gradient / self.objective.start.gradient))
        for key in np.abs(gradient) * scales**2 / self.sizes, remainders * self._find_free(0):
            for j in np.argsort(-key)[:SUBSPACE_SIZE]:
                self._scan_direction(np.eye(1, len(scales), j)[0])
        self._scan_direction(gradient * self._find_free(0) * self.sizes**2)
        return spectrum.compute_inverse(), np.maximum(self.radius / 10, self.min_steps)

    def _set_difference_basis(self, basis: np.ndarray) -> None:
        if self.objective.source == DIFFERENCES:
            self.objective.difference_basis = basis.copy()
            if (point := self.objective.evaluate(self.point.x)).is_finite:
                self.point = point

"""The search of a logarithmic grid for the alpha with the least held-out loss."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steepest.kernels.rows import Array
from steepest.linear.selection.held_out import LossEstimate
from steepest.linear.selection.null_model import AlphaRange

MAX_LOSS_RATIO = 1.25  # to the best loss; a search does not continue past it
INTERPOLATION_STEPS = 10  # between neighbours on the grid


class SearchEffort(NamedTuple):
    steps_per_decade: int
    max_stalled_steps: int  # without an improvement by `tolerance`, in one direction
    tolerance: float  # relative to the loss
    batch_size: int = 1
    reaches_maximum: bool = False  # so that a plot of the path starts from an empty model


class AlphaSearch:
    """Steps both ways from the initial alpha, and then interpolates around the best one."""

    def __init__(
        self,
        estimate_losses: Callable[[Array], list[LossEstimate]],
        alpha_range: AlphaRange,
        effort: SearchEffort,
    ) -> None:
        self.estimate_losses, self.range, self.effort = estimate_losses, alpha_range, effort
        self.estimates: dict[float, LossEstimate] = {}

    def search_grid(self) -> dict[float, LossEstimate]:
        maximum, _, _, minimum, initial = self.range
        density = self.effort.steps_per_decade
        count = math.ceil(density * math.log10(maximum / minimum))
        grid = maximum * 10 ** (-np.arange(max(count, 1) + 1) / density)
        start = int(np.abs(np.log(grid / initial)).argmin())
        self._step_through(grid[start:], self._can_stop_descending)
        if start and (self.effort.reaches_maximum or not self._is_gain_negligible(grid[start])):
            best = min(self.estimates, key=lambda alpha: self.estimates[alpha].loss)
            has_descended = self.estimates[best].loss < self._reduce_loss(grid[start])
            if self.effort.max_stalled_steps > 1 or not has_descended:
                self._step_through(grid[start - 1 :: -1], self._can_stop_ascending)
        self._interpolate_minimum()
        return self.estimates

    @property
    def best_loss(self) -> float:
        return min((estimate.loss for estimate in self.estimates.values()), default=math.inf)

    def _reduce_loss(self, alpha: float) -> float:
        return self.estimates[alpha].loss * (1 - self.effort.tolerance)

    def _step_through(self, grid: Array, can_stop: Callable[[float], bool]) -> None:
        effort, reference, stalled_steps = self.effort, self.best_loss, 0
        for index in range(0, len(grid), effort.batch_size):
            alphas = grid[index : index + effort.batch_size]
            for alpha, estimate in zip(alphas.tolist(), self.estimate_losses(alphas), strict=True):
                self.estimates[alpha], stalled_steps = estimate, stalled_steps + 1
                if estimate.loss < reference * (1 - effort.tolerance):
                    reference, stalled_steps = estimate.loss, 0
            if stalled_steps >= effort.max_stalled_steps and can_stop(alpha):
                return

    def _can_stop_descending(self, alpha: float) -> bool:
        has_risen = self.estimates[alpha].loss > MAX_LOSS_RATIO * self.best_loss
        return has_risen or alpha <= self.range.unmasked

    def _can_stop_ascending(self, alpha: float) -> bool:
        """The loss is also flat far below the best alpha, so a plateau alone is no reason."""
        has_risen = self._reduce_loss(alpha) > self.best_loss
        return not self.effort.reaches_maximum and (has_risen or self._is_gain_negligible(alpha))

    def _is_gain_negligible(self, alpha: float) -> bool:
        estimate = self.estimates[alpha]
        return estimate.max_gain <= 2 * self.effort.tolerance * estimate.loss

    def _interpolate_minimum(self) -> None:
        """Try the vertex of the parabola through the best alpha and its neighbours."""
        alphas = sorted(self.estimates)
        losses = [self.estimates[alpha].loss for alpha in alphas]
        if not 0 < (index := int(np.argmin(losses))) < len(alphas) - 1:
            return
        left, best, right = losses[index - 1 : index + 2]
        slope, curvature = (right - left) / 2, left - 2 * best + right
        if math.isfinite(curvature) and slope**2 > 2 * curvature * self.effort.tolerance * best:
            # Rounded, so that the choice does not depend on the solver's error.
            steps = round(-INTERPOLATION_STEPS * slope / curvature) / INTERPOLATION_STEPS
            alpha = alphas[index] * 10 ** (steps / self.effort.steps_per_decade)
            (self.estimates[alpha],) = self.estimate_losses(np.array([alpha]))

"""The smoothing of a piecewise loss, with a parameter that decreases in stages."""

import math

from steepest.formulas.losses import HingeLoss
from steepest.linear.duality.certificate import compute_smoothing_gap
from steepest.linear.objective import Objective, Point
from steepest.linear.solvers.preconditioners import Damping

MAX_REDUCTION_FACTOR = 5  # of the smoothing parameter, in one stage


def compute_initial_smoothing(objective: Objective) -> float:
    """Return a smoothing parameter that puts most rows in the quadratic region at the start."""
    loss, parameter = objective.piecewise_loss, 2.0
    if not isinstance(loss, HingeLoss):
        null_loss = objective.compute_constant_loss(objective.null_score, 1) or 1.0
        parameter = 2 * null_loss / max(loss.left_weight, loss.right_weight) ** 2
    return max(parameter, loss.smoothing_parameter)


class Smoothing:
    """Continuation on the Moreau envelope of a piecewise loss, which is `loss`."""

    def __init__(self, objective: Objective, parameter: float | None = None) -> None:
        self.objective, self.exact_loss, self._damping_factor = (
            objective,
            objective.piecewise_loss,
            1e-3,
        )
        self._set_parameter(parameter or compute_initial_smoothing(objective))

    def _set_parameter(self, parameter: float) -> None:
        parameter = max(parameter, self.exact_loss.smoothing_parameter)
        self.loss = self.exact_loss._replace(smoothing_parameter=parameter)

    def reduce_parameter(self, gap_ratio: float) -> None:
        """Divide the gap by about `gap_ratio`. With many rows it is quadratic in the parameter."""
        factor = min(MAX_REDUCTION_FACTOR, max(3.0, 1.3 * math.sqrt(gap_ratio)))
        self._set_parameter(self.loss.smoothing_parameter / factor)

    def compute_damping(self, point: Point) -> Damping:
        """Rows outside the quadratic region have no curvature, so the Hessian can be singular."""
        typical_curvature = point.mean_squared_derivative / (point.value or 1.0)
        return Damping(1e-15, self._damping_factor * typical_curvature, typical_curvature / 3)

    def update_damping(self, step_size: float) -> None:
        """Damp less after a nearly full step, and more after a short one."""
        factor = 0.1 if step_size > 0.5 else 1 if step_size > 0.1 else 5
        self._damping_factor = min(max(self._damping_factor * factor, 1e-6), 1e-3)

    def compute_gap(self, point: Point) -> float:
        return compute_smoothing_gap(self.objective, point, self.loss)

"""Learning-rate schedules, as scikit-learn defines them. The step number `t` starts at 1."""

from typing import NamedTuple

from steepest.formulas.elementary import FloatArray
from steepest.formulas.jit import inline_methods


def compute_inverse_scaling_rates(t: FloatArray, eta0: float, power_t: float) -> FloatArray:
    return eta0 / t**power_t


def compute_optimal_rates(t: FloatArray, alpha: float) -> FloatArray:
    """Return Bottou's 1 / (alpha * (t0 + t)), with t0 such that the first rate is alpha^(-1/4)."""
    offset: float = alpha**0.25
    return 1 / (offset + alpha * (t - 1))


@inline_methods
class PassiveAggressive(NamedTuple):
    """Step size of PA-I or PA-II (Crammer et al., 2006), with aggressiveness C = `max_rate`."""

    variant: int
    max_rate: float

    def compute_rate(self, loss: float, squared_norm: float) -> float:
        if self.variant == 2:
            return loss / (squared_norm + 0.5 / self.max_rate)
        return min(self.max_rate, loss / squared_norm) if squared_norm > 0 else 0.0

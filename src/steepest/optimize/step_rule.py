"""One step of plain descent, and the rule and the coordinates in which it is taken."""

from typing import NamedTuple

import numpy as np


class StepRule(NamedTuple):
    """How plain descent computes `new = old - sign * rate * direction`.

    With `scaling`, which is (shift, scale), that holds for the weights of the columns
    `(x - shift) * scale`. `convert_params` and `convert_gradient` map a history's vectors to those.
    """

    direction: str | None = None  # its formula, unless it is the gradient
    sign: int = 1  # -1 for ascent
    updates_per_epoch: int = 1
    scaling: tuple[np.ndarray, np.ndarray] | None = None
    remarks: tuple[str, ...] = ()

    def compute_direction(self, step: Step) -> np.ndarray:
        with np.errstate(all="ignore"):
            change = self.sign * (step.old - step.new)
            return np.where(step.rate == 0, step.gradient, change / step.rate)

    def follows_gradient(self, step: Step) -> bool:
        """Return whether the direction of `step` is its gradient, to within rounding."""
        with np.errstate(all="ignore"):
            error = step.old - self.sign * step.rate * step.gradient - step.new
            return not np.abs(error).max() > 1e-9 * (np.abs(step.old) + np.abs(step.new)).max()

    def convert_params(self, params: np.ndarray) -> np.ndarray:
        if not self.scaling:
            return params
        shift, scale = self.scaling
        coef, intercept = np.hsplit(params.reshape(-1, len(shift) + 1), [-1])
        return np.hstack([coef / scale, intercept + coef @ shift[:, None]]).reshape(params.shape)

    def convert_gradient(self, gradient: np.ndarray) -> np.ndarray:
        if not self.scaling:
            return gradient
        shift, scale = self.scaling
        coef, intercept = np.hsplit(gradient.reshape(-1, len(shift) + 1), [-1])
        return np.hstack([(coef - intercept * shift) * scale, intercept]).reshape(gradient.shape)


class Step(NamedTuple):
    """An epoch or an update. The objective and the gradient are those at `old`."""

    number: int
    epoch: int
    rows: np.ndarray | None  # `None` for an epoch
    objective: float
    gradient: np.ndarray
    rate: float | np.ndarray
    old: np.ndarray
    new: np.ndarray

"""The settings of plain descent that formulas and linear models share."""

from typing import Any, NamedTuple

from steepest.explore.settings import Settings
from steepest.optimize.loop import round_down_rate
from steepest.options.optimizers import COEFFICIENT_RULES

NORMALIZED_RULES = "adagrad", "rmsprop", "adam"  # their step length is about the rate


class RuleSettings(NamedTuple):
    keywords: dict[str, Any]  # `optimizer`, and `momentum` if that rule has it
    rate: float
    rate_range: tuple[float, float]  # of the slider


def resolve_rule(settings: Settings, curvature: float, window_height: float) -> RuleSettings:
    """The default rate is a quarter of the one above which descent on a quadratic diverges."""
    keywords: dict[str, Any] = {"optimizer": settings.optimizer}
    if settings.optimizer in COEFFICIENT_RULES["momentum"]:
        keywords["momentum"] = settings.momentum
    default = 0.5 / curvature
    if settings.optimizer in NORMALIZED_RULES:
        default = window_height / (8 if settings.optimizer == "adagrad" else 30)
    default = round_down_rate(default)
    return RuleSettings(keywords, settings.learning_rate or default, (default / 100, default * 30))

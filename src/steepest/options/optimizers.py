"""The update rules and their coefficients, as linear models and `minimize` share them."""

from steepest.errors import Message, OptionName
from steepest.options.domains import Number

OPTIMIZER_NAMES = "sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"
# The rules that have each coefficient. The first is selected if no rule is named.
COEFFICIENT_RULES = frozendict(momentum=("momentum", "nesterov", "adam"), beta2=("adam", "rmsprop"))
MOMENTUM_HELP = (
    "The coefficient of momentum and nesterov, and adam's first, by default 0.9. Without"
    " {optimizer}, selects momentum."
)
BETA2_HELP = (
    "The decay of the mean squared gradient, by default 0.999 for adam and 0.9 for rmsprop. Without"
    " {optimizer}, selects adam."
)


class DecayFactor(Number):
    def __contains__(self, value: object) -> bool:
        return super().__contains__(value) and value != self.high

    def __str__(self) -> str:
        return f"a number of {self.low} or more, and below {self.high}"


DECAY_FACTOR = DecayFactor(0, 1)


def select_optimizer(name: str | None, momentum: float | None, beta2: float | None) -> str | None:
    """Return `name`, or else the rule that the coefficients imply."""
    return name or ("adam" if beta2 is not None else None if momentum is None else "momentum")


def describe_unused_coefficient(optimizer: str | None, **values: float | None) -> Message | None:
    for name, rules in COEFFICIENT_RULES.items():
        if values[name] is not None and optimizer not in rules:
            return Message(
                t"{OptionName(name)} has no effect with {OptionName('optimizer', optimizer)}. It"
                t" applies to {', '.join(rules[:-1])} and {rules[-1]}."
            )
    return None

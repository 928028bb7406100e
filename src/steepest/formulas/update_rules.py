"""First-order update rules. A step is `weight -= rate * gain * direction`.

`compute_update` maps the gradient, the state buffers `m` and `v`, and the step number `t` (from 1)
to the direction, the gain and the new buffers, of which a rule uses the first `buffer_count`.
The direction converges to the gradient if that is constant, so the gain also scales an L1 penalty.
Kernels pass floats or SIMD vectors.
"""

from typing import Any, NamedTuple

from steepest.formulas.elementary import FloatArray, exp, log, sqrt
from steepest.formulas.jit import inline_methods

type Update[T] = tuple[T, T | float, T, T]


@inline_methods
class SGDRule(NamedTuple):
    buffer_count: int = 0

    def compute_update[T: (float, FloatArray)](self, grad: T, m: T, v: T, t: float) -> Update[T]:
        return grad, 1.0, m, v


@inline_methods
class MomentumRule(NamedTuple):
    """Heavy-ball momentum (Polyak, 1964): an exponentially weighted sum of the gradients."""

    decay: float = 0.9
    buffer_count: int = 1

    def compute_update[T: (float, FloatArray)](self, grad: T, m: T, v: T, t: float) -> Update[T]:
        velocity = self.decay * m + grad
        return velocity * (1 - self.decay), 1 / (1 - self.decay), velocity, v


@inline_methods
class NesterovRule(NamedTuple):
    """Nesterov momentum, in the formulation of Sutskever et al. (2013)."""

    decay: float = 0.9
    buffer_count: int = 1

    def compute_update[T: (float, FloatArray)](self, grad: T, m: T, v: T, t: float) -> Update[T]:
        velocity = self.decay * m + grad
        lookahead = grad + self.decay * velocity
        return lookahead * (1 - self.decay), 1 / (1 - self.decay), velocity, v


@inline_methods
class AdagradRule(NamedTuple):
    """AdaGrad (Duchi et al., 2011): divide by the square root of the sum of squared gradients."""

    epsilon: float = 1e-8
    buffer_count: int = 1

    def compute_update[T: (float, FloatArray)](self, grad: T, m: T, v: T, t: float) -> Update[T]:
        squares = m + grad * grad
        return grad, 1.0 / (sqrt(squares) + self.epsilon), squares, v


@inline_methods
class RMSpropRule(NamedTuple):
    """RMSprop (Tieleman and Hinton, 2012): divide by the gradient's moving root mean square."""

    square_decay: float = 0.9
    epsilon: float = 1e-8
    buffer_count: int = 1

    def compute_update[T: (float, FloatArray)](self, grad: T, m: T, v: T, t: float) -> Update[T]:
        squares = self.square_decay * m + (1 - self.square_decay) * grad * grad
        return grad, 1.0 / (sqrt(squares) + self.epsilon), squares, v


@inline_methods
class AdamRule(NamedTuple):
    """Adam (Kingma and Ba, 2015): bias-corrected first and second moments of the gradient."""

    decay: float = 0.9
    square_decay: float = 0.999
    epsilon: float = 1e-8
    buffer_count: int = 2

    def compute_update[T: (float, FloatArray)](self, grad: T, m: T, v: T, t: float) -> Update[T]:
        mean = self.decay * m + (1 - self.decay) * grad
        squares = self.square_decay * v + (1 - self.square_decay) * grad * grad
        mean_correction = 1 / (1 - exp(t * log(self.decay)))
        square_correction = 1 / (1 - exp(t * log(self.square_decay)))
        gain = 1.0 / (sqrt(squares * square_correction) + self.epsilon)
        return mean * mean_correction, gain, mean, squares


type UpdateRule = SGDRule | MomentumRule | NesterovRule | AdagradRule | RMSpropRule | AdamRule

UPDATE_RULES: frozendict[str, UpdateRule] = frozendict(
    sgd=SGDRule(),
    momentum=MomentumRule(),
    nesterov=NesterovRule(),
    adagrad=AdagradRule(),
    rmsprop=RMSpropRule(),
    adam=AdamRule(),
)
MIN_DECAY = 1e-300  # Adam takes the logarithm of its coefficients


def create_update_rule(name: str, momentum: float | None, beta2: float | None) -> UpdateRule:
    """Return the rule `name`, with those of the coefficients that it has and that are given."""
    rule: Any = UPDATE_RULES[name]
    values = {"decay": momentum, "square_decay": beta2}
    changes = {k: max(float(v), MIN_DECAY) for k, v in values.items() if v is not None}
    updated: UpdateRule = rule._replace(**{k: v for k, v in changes.items() if k in rule._fields})
    return updated


def format_direction(rule: UpdateRule) -> str | None:
    """Return the formula that the rate multiplies, or `None` if that is the gradient."""

    def format_mean(name: str, decay: float, term: str) -> str:
        return f"{name} = {round(decay, 15):.15g} * {name} + {1 - decay:.10g} * {term}"

    match rule:
        case MomentumRule() | NesterovRule():
            decay = f"{round(rule.decay, 15):.15g}"
            lookahead = f"gradient + {decay} * " * isinstance(rule, NesterovRule)
            return f"{lookahead}v, where v = {decay} * v + gradient"
        case AdagradRule():
            return "gradient / (sqrt(s) + 1e-8), where s = s + gradient^2"
        case RMSpropRule():
            mean = format_mean("s", rule.square_decay, "gradient^2")
            return f"gradient / (sqrt(s) + 1e-8), where {mean}"
        case AdamRule():
            first, second = (f"(1 - {round(decay, 15):.15g}^t)" for decay in rule[:2])
            return (
                f"m / {first} / (sqrt(s / {second}) + 1e-8) at update t, where"
                f" {format_mean('m', rule.decay, 'gradient')} and"
                f" {format_mean('s', rule.square_decay, 'gradient^2')}"
            )
    return None

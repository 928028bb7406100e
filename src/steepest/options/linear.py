"""The options of a linear model's fit: their valid combinations, and what they imply."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

from steepest.errors import Message, OptionError, OptionName
from steepest.options.domains import POSITIVE, Choice, Number
from steepest.options.linear_fields import DefaultAlpha, LinearFields
from steepest.options.losses import LOSS_REGISTRY, list_losses
from steepest.options.optimizers import describe_unused_coefficient, select_optimizer


@dataclass(frozen=True)
class LinearOptions(LinearFields):
    is_classification: bool = False
    is_sequential: bool = False  # the rows' `split_keys` are times, so folds test on later rows
    has_default_alpha: bool = False
    # Until `fix_penalty`, these replace `alpha` and `l1_ratio`. No alphas means a default grid.
    alpha_candidates: tuple[float, ...] | None = None
    l1_ratio_candidates: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.learning_rate, str) and isinstance(self.learning_rate, Real):
            raise OptionError(
                t"{OptionName('learning_rate')} names a schedule. For a fixed rate, use"
                t" {OptionName('learning_rate', 'constant')},"
                t" {OptionName('eta0', self.learning_rate)}."
            )
        super().__post_init__()
        optimizer = select_optimizer(self.optimizer, self.momentum, self.beta2)
        object.__setattr__(self, "optimizer", optimizer)
        for name in "alpha", "l1_ratio":
            if isinstance(values := getattr(self, name), Collection):
                numbers = () if isinstance(values, str) else map(float, values)
                object.__setattr__(self, f"{name}_candidates", tuple(sorted({*numbers})[::-1]))
                object.__setattr__(self, name, float(getattr(LinearOptions, name)))
        self._check_combinations()
        if isinstance(self.alpha, DefaultAlpha):
            object.__setattr__(self, "has_default_alpha", True)
        for name in "epsilon", "quantile", "power", "alpha":  # kernels are compiled for floats
            object.__setattr__(self, name, float(getattr(self, name)))

    @property
    def uses_sgd(self) -> bool:
        return (
            (self.batch_size, self.optimizer, self.eta0, self.power_t) != (None,) * 4
            or self.learning_rate != "auto"
            or bool(self.average)
            or self.loss == "perceptron"  # its objective is minimised by the zero vector
        )

    @property
    def schedule(self) -> str:
        if self.learning_rate == "auto" and (self.eta0, self.power_t) != (None, None):
            return "invscaling"
        return self.learning_rate

    @property
    def chooses_rate(self) -> bool:
        """Whether SGD derives its learning rate from the data, and so also scales the columns."""
        return self.eta0 is None and self.schedule not in ("optimal", "pa1", "pa2")

    @property
    def loss_parameter(self) -> float | None:
        name = LOSS_REGISTRY[self.loss].parameter
        return getattr(self, name) if name else None

    @property
    def scales_alpha(self) -> bool:
        """Whether the default `alpha` must follow the target's spread, to be free of its units.

        A loss that is linear in the residual grows as the spread, and an L2 penalty as its square.
        An L1 penalty grows as the loss does, and an explicit rate keeps scikit-learn's steps.
        """
        is_linear = LOSS_REGISTRY[self.loss].has_bounded_derivative and not self.is_classification
        has_l2 = self.penalty_strengths[0] > 0
        return self.has_default_alpha and is_linear and has_l2 and self.chooses_rate

    @property
    def initial_rate(self) -> float:
        """`eta0`, or scikit-learn's default for the passive-aggressive schedules."""
        return float(self.eta0 or 0.01)

    @property
    def decay_power(self) -> float:
        """`power_t`, or scikit-learn's default for the task."""
        return (0.5 if self.is_classification else 0.25) if self.power_t is None else self.power_t

    @property
    def l1_fraction(self) -> float:
        return {"l1": 1.0, "elasticnet": self.l1_ratio or 0.0}.get(self.penalty or "", 0.0)

    @property
    def penalty_strengths(self) -> tuple[float, float]:
        """The coefficients of the L2 and the L1 term."""
        if self.penalty is None:
            return 0.0, 0.0
        return self.alpha * (1 - self.l1_fraction), self.alpha * self.l1_fraction

    @property
    def selects_penalty(self) -> bool:
        return (self.alpha_candidates, self.l1_ratio_candidates) != (None, None)

    def fix_penalty(self, alpha: float, l1_fraction: float) -> Self:
        """Return the options of one fit with this strength and, for elasticnet, this fraction."""
        return replace(
            self,
            alpha=float(alpha),
            l1_ratio=float(l1_fraction) if self.penalty == "elasticnet" else self.l1_ratio,
            has_default_alpha=False,
            alpha_candidates=None,
            l1_ratio_candidates=None,
        )

    def find_batch_option(self) -> OptionName | None:
        """Return an option that only the automatic solvers of `fit` support, if one is set."""
        if self.alpha_candidates is not None:
            return OptionName("alpha", list(self.alpha_candidates) or "auto")
        if self.l1_ratio_candidates is not None:
            return OptionName("l1_ratio", list(self.l1_ratio_candidates))
        return None if self.penalty_factor is None else OptionName("penalty_factor")

    def check_path(self) -> None:
        self.require_optimum("compute_path")
        if self.penalty is None:
            raise OptionError(
                t"compute_path needs a penalty, as with {OptionName('penalty', 'l1')}."
            )
        if self.l1_ratio_candidates:
            raise OptionError(t"compute_path needs one {OptionName('l1_ratio')}, not a list.")
        if self.early_stopping:
            raise OptionError(t"compute_path does not support {OptionName('early_stopping')}.")

    def check_streaming(self) -> None:
        if option := self.find_batch_option():
            raise OptionError(
                t"partial_fit does not support {option}. Call fit or, to continue from a fit, set"
                t" {OptionName('alpha')} and {OptionName('l1_ratio')} to the chosen numbers."
                if self.selects_penalty
                else t"partial_fit does not support {option}. Call fit."
            )

    def require_optimum(self, subject: object) -> None:
        """Reject plain descent for `subject`, which is defined by the objective's optimum."""
        if self.loss == "perceptron":
            raise OptionError(
                t"{subject} does not apply to {OptionName('loss', self.loss)}, whose optimum is"
                t" zero for every penalty. Use {OptionName('loss', 'hinge')}."
            )
        if self.uses_sgd:
            raise OptionError(
                t"{subject} needs an automatic solver, but the learning-rate, batch, optimizer or"
                t" averaging options select plain descent. Leave those unset."
            )

    def check_task(self, is_classification: bool) -> None:
        spec = LOSS_REGISTRY[self.loss]
        if not (spec.supports_classification if is_classification else spec.supports_regression):
            task = "classifier" if is_classification else "regression"
            raise OptionError(
                t"A {task}'s {OptionName('loss')} must be"
                t" {Choice(*list_losses(is_classification))},"
                t" not {self.loss!r}."
            )
        required_loss = "hinge" if is_classification else "epsilon_insensitive"
        if self.schedule in ("pa1", "pa2") and self.loss != required_loss:
            raise OptionError(
                t"{OptionName('learning_rate', self.schedule)} only works with"
                t" {OptionName('loss', required_loss)}."
            )

    def describe_unused_option(self) -> Message | None:
        """Describe the first option that has no effect, given the others."""
        loss_parameter = LOSS_REGISTRY[self.loss].parameter
        uses_alpha = self.penalty is not None or self.schedule == "optimal"
        # Each entry: an option, whether it is used, and the setting that makes it so.
        for name, is_used, setting in (
            ("quantile", loss_parameter == "quantile", ("loss", "quantile")),
            ("power", loss_parameter == "power", ("loss", "tweedie")),
            ("epsilon", loss_parameter == "epsilon", ("loss", "huber")),
            (
                "l1_ratio",
                self.penalty == "elasticnet" or self.l1_ratio is None,
                ("penalty", "elasticnet"),
            ),
            ("alpha", uses_alpha or not self.alpha, ("penalty", "l2")),
            ("validation_fraction", self.early_stopping, ("early_stopping", True)),
            ("n_iter_no_change", self.early_stopping or self.uses_sgd, ("early_stopping", True)),
        ):
            if not is_used and getattr(self, name) != getattr(LinearOptions, name):
                return Message(
                    t"{OptionName(name)} has no effect. It applies with {OptionName(*setting)}."
                )
        if self.half_life != "auto" and self.uses_sgd:
            return Message(
                t"{OptionName('half_life')} has no effect: in plain descent, the learning rate"
                t" determines how fast old rows are forgotten."
            )
        if self.eta0 is not None and self.schedule == "optimal":
            return Message(
                t"{OptionName('eta0')} has no effect: {OptionName('learning_rate', 'optimal')}"
                t" derives its rates from {OptionName('alpha')}."
            )
        if self.power_t is not None and self.schedule != "invscaling":
            return Message(
                t"{OptionName('power_t')} has no effect: only"
                t" {OptionName('learning_rate', 'invscaling')} uses it."
            )
        return describe_unused_coefficient(self.optimizer, momentum=self.momentum, beta2=self.beta2)

    def _check_combinations(self) -> None:
        if self.loss == "huber":
            POSITIVE.check_value("epsilon", self.epsilon)
        if self.penalty == "elasticnet":
            Number(0, 1).check_value("l1_ratio", self.l1_ratio)
        elif self.l1_ratio_candidates:
            raise OptionError(
                t"A list for {OptionName('l1_ratio')} needs {OptionName('penalty', 'elasticnet')}."
            )
        if option := self.find_batch_option():
            self.require_optimum(option)
            if self.penalty is None:
                raise OptionError(
                    t"{option} needs a penalty, as with {OptionName('penalty', 'l2')}."
                )
        schedule = OptionName("learning_rate", self.schedule)
        if schedule.value == "optimal" and self.alpha == 0:
            raise OptionError(
                t"{OptionName('alpha')} must be above 0 for {schedule}, which uses it."
            )
        is_single_row_sgd = self.batch_size in (None, 1) and self.optimizer in (None, "sgd")
        if schedule.value in ("pa1", "pa2") and not is_single_row_sgd:
            raise OptionError(
                t"{schedule} derives each step from one row's loss, so it supports neither larger"
                t" batches nor another {OptionName('optimizer')}."
            )
        if self.solver != "auto" and self.uses_sgd:
            raise OptionError(
                t"{OptionName('solver', self.solver)} is an automatic solver, but the loss or the"
                t" learning-rate, batch, optimizer or averaging options select plain descent."
            )

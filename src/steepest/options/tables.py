"""The options of `fit_table`, and the defaults that differ from the estimators'."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from steepest.errors import OptionError, OptionName
from steepest.options.domains import (
    BOOLEAN,
    FRACTION,
    NAMED_NUMBERS,
    TEXT,
    TEXT_LIST,
    Choice,
    Number,
    Predicate,
)
from steepest.options.effects import EffectOptions
from steepest.options.linear import LinearOptions
from steepest.options.losses import LOSS_REGISTRY, list_losses
from steepest.options.schema import Flag, declare_option

REGRESSION, CLASSIFICATION = "regression", "classification"
LIKELIHOOD_LOSSES = "squared_error", "mse", "log_loss", "poisson", "gamma", "tweedie"
INFERENCE_CONFLICTS = "penalty", "alpha", "l1_ratio", "positive", "early_stopping", "class_weight"
_NUMBER_LIST = Predicate(
    "numbers (2,0.5 on the command line)",
    lambda value: hasattr(value, "__len__") and not isinstance(value, str),
    lambda text: [float(part) for part in text.split(",")],
)


class ThresholdGoal(NamedTuple):
    """What a decision threshold is chosen for: the best F1, or a minimum recall or precision."""

    metric: str
    minimum: float = 0.0

    def __str__(self) -> str:
        return self.metric + f"={self.minimum:g}" * bool(self.minimum)


def parse_threshold_goal(text: object) -> ThresholdGoal | None:
    if not isinstance(text, str):
        return None
    if (text := text.replace(" ", "").lower()) == "f1":
        return ThresholdGoal(text)
    match = re.fullmatch(r"(recall|precision)=(\d*\.?\d+)", text)
    return ThresholdGoal(match[1], float(match[2])) if match and 0 < float(match[2]) <= 1 else None


_THRESHOLD = Predicate("a number", lambda value: value in Number(-math.inf), float) | Predicate(
    "f1, recall=R or precision=P, with R and P up to 1",
    lambda value: bool(parse_threshold_goal(value)),
)


@dataclass(frozen=True)
class TableFitOptions(EffectOptions):
    """The options that only tables have. `linear` has the `LinearOptions` that the user set."""

    task: str | None = declare_option(
        None,
        Choice(REGRESSION, CLASSIFICATION),
        "Either regression or classification.",
        Flag("TASK", default="the loss's task; else text or two values are classes"),
    )
    holdout: float | None = declare_option(
        None,
        FRACTION,
        "Hold out this fraction of the rows, and evaluate the model on them.",
        Flag("FRACTION"),
    )
    time_column: str | None = declare_option(
        None,
        TEXT,
        "A column of dates or numbers. Held-out rows are then later than their training rows.",
        Flag("COLUMN"),
    )
    group_column: str | None = declare_option(
        None,
        TEXT,
        "A column whose equal rows stay on one side of every split. It is not a predictor.",
        Flag("COLUMN"),
    )
    exposure: str | None = declare_option(
        None,
        TEXT,
        "A column, such as years insured, that the mean is proportional to. It needs a log link,"
        " and alone implies the poisson loss.",
        Flag("COLUMN"),
    )
    standard_errors: str | None = declare_option(
        None,
        Choice("classical", "robust"),
        "Estimate standard errors, intervals and p-values. It implies no penalty.",
        Flag("NAME"),
    )
    positive_class: object = declare_option(
        None,
        Predicate("a class label", lambda value: value is not None),
        "The class that coefficients, precision and recall refer to.",
        Flag("LABEL", default="the last of two classes"),
    )
    threshold: float | str | None = declare_option(
        None,
        _THRESHOLD,
        "Predict the positive class from this probability up; or choose it on held-out predictions,"
        " for f1, recall=0.8 or precision=0.5. Without probabilities, it is a score.",
        Flag("VALUE"),
    )
    unpenalized: tuple[str, ...] = declare_option(
        (), TEXT_LIST, "A column whose terms are not penalised.", Flag("COLUMN")
    )
    standardize_levels: bool | None = declare_option(
        None,
        BOOLEAN,
        "Also standardise the levels of categories, so that a rare level is shrunk no more than a"
        " common one.",
        Flag(default="off if alpha is chosen, else on"),
    )
    start: str | Sequence[float] | Mapping[str, float] = declare_option(
        "zeros",
        Choice("zeros", "random") | _NUMBER_LIST | NAMED_NUMBERS,
        "The initial parameters: zeros, random, the coefficients and then the intercept (2,0.5), or"
        " some by name (x=2,intercept=0.5).",
        Flag("VALUES"),
    )
    linear: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, object]) -> Self:
        table_options, implied = cls.select_keywords(keywords), dict[str, object]()
        if isinstance(names := table_options.get("unpenalized"), str | list):
            table_options["unpenalized"] = (names,) if isinstance(names, str) else tuple(names)
        if "exposure" in table_options:
            implied["loss"] = "poisson"
        if "standard_errors" in table_options:
            implied["penalty"] = "none"
        return cls(**table_options, linear=implied | LinearOptions.select_keywords(keywords))

    def __post_init__(self) -> None:
        """Validate every option, so that an error does not wait for a large file to be read."""
        super().__post_init__()
        for name, value in self.linear.items():
            LinearOptions.get_schema()[name].flag_domain.check_value(name, value)
        self._check_effects()
        self._check_standard_errors()
        self._check_combinations()
        options = self.resolve_defaults(self.implied_task or REGRESSION)
        if message := options.describe_unused_option():
            raise OptionError(message)
        for name in "unpenalized", "standardize_levels":
            if getattr(self, name) not in (None, ()) and self.linear.get("penalty") == "none":
                raise OptionError(t"{OptionName(name)} has no effect without a penalty.")
        if self.standardize_levels and not options.standardize:
            raise OptionError(
                t"{OptionName('standardize_levels')} needs {OptionName('standardize')}."
            )
        if self.unpenalized:
            options.require_optimum(OptionName("unpenalized"))
        if self.standard_errors and options.uses_sgd:
            raise OptionError(t"{OptionName('standard_errors')} needs the automatic solver.")
        if "n_iter_no_change" in self.linear and not (options.early_stopping or options.uses_sgd):
            raise OptionError(
                t"{OptionName('n_iter_no_change')} needs {OptionName('early_stopping')}, or plain"
                t" descent."
            )

    @property
    def implied_task(self) -> str | None:
        if self.task:
            return self.task
        if self._has_class_options:
            return CLASSIFICATION
        if loss := self.linear.get("loss"):
            return REGRESSION if LOSS_REGISTRY[loss].supports_regression else CLASSIFICATION
        return None

    @property
    def has_default_penalty(self) -> bool:
        """Whether no option sets the penalty or selects plain descent."""
        is_set = self.linear.keys() & {"penalty", "alpha", "l1_ratio"}
        return not (is_set or self.resolve_defaults(self.implied_task or REGRESSION).uses_sgd)

    def override_linear(self, **options: object) -> Self:
        return replace(self, linear={**self.linear, **options})

    def resolve_defaults(self, task: str, has_text: bool = False) -> LinearOptions:
        """Complete the user's options with the defaults for `task`, none of which is a choice."""
        explicit, is_regression = dict(self.linear), task == REGRESSION
        is_penalised = not is_regression or has_text or "alpha" in explicit
        is_penalised |= bool(self.splines or self.interactions)
        defaults: dict[str, Any] = {
            "loss": "squared_error" if is_regression else "log_loss",
            "penalty": "elasticnet" if "l1_ratio" in explicit else "l2" if is_penalised else None,
            "standardize": "eta0" not in explicit,
            "init": self.start if isinstance(self.start, str) else "zeros",
            "is_classification": not is_regression,
            "is_sequential": self.time_column is not None,
        }
        if isinstance(explicit.get("l1_ratio"), Collection):
            defaults["alpha"] = "auto"
        if "eta0" in explicit and "power_t" not in explicit:
            defaults["learning_rate"] = "constant"
        if explicit.get("penalty") == "none":
            explicit["penalty"] = None
        options = LinearOptions(**defaults | explicit)
        # Least squares runs to full precision, so that every printed digit matches a spreadsheet's.
        is_least_squares = options.loss in ("squared_error", "mse") and not options.penalty
        has_fixed_epochs = {"eta0", "max_iter"} <= explicit.keys()
        has_criterion = options.early_stopping or {"tol", "n_iter_no_change"} & explicit.keys()
        is_exact = (is_least_squares or self.standard_errors) and not options.uses_sgd
        if (has_fixed_epochs or is_exact) and not has_criterion:
            return replace(options, tol=None)
        return options

    @property
    def _has_class_options(self) -> bool:
        values = self.positive_class, self.threshold
        has_decision_options = any(value is not None for value in values)
        return has_decision_options or bool(self.linear.keys() & {"class_weight", "multi_class"})

    def _check_effects(self) -> None:
        if not self.has_effects:
            return
        option, explicit = OptionName(self.effect_option_names[0]), self.linear
        conflicts = {
            OptionName("standard_errors"): self.standard_errors,
            OptionName("start"): not isinstance(self.start, str),
            OptionName("unpenalized"): self.unpenalized,
            OptionName("standardize_levels"): self.standardize_levels,
            OptionName("positive"): explicit.get("positive"),
            OptionName("fit_intercept", False): (self.splines or self.interactions)
            and not explicit.get("fit_intercept", True),
        }
        for other, is_conflicting in conflicts.items():
            if is_conflicting:
                raise OptionError(t"{option} cannot be used with {other}.")
        has_l1 = "l1_ratio" in explicit or explicit.get("penalty") in ("l1", "elasticnet")
        alpha, l1_ratio = explicit.get("alpha", "auto"), explicit.get("l1_ratio", 0)
        if l1_ratio not in Number() or (
            alpha not in Number() and (has_l1 or alpha not in Choice("auto"))
        ):
            raise OptionError(
                t"{option} chooses an L2 penalty for each effect. For any other, give"
                t" {OptionName('alpha')} a number, and no list of candidates."
            )

    def _check_standard_errors(self) -> None:
        if not self.standard_errors:
            return
        option, explicit = OptionName("standard_errors"), self.linear
        if explicit.get("loss", "log_loss") not in LIKELIHOOD_LOSSES:
            raise OptionError(
                t"{option} needs a {OptionName('loss')} that is {Choice(*LIKELIHOOD_LOSSES)}."
            )
        conflicts = [
            name for name in INFERENCE_CONFLICTS if explicit.get(name) not in (None, False, "none")
        ]
        if conflicts:
            raise OptionError(
                t"{option} describes the unpenalised optimum, so it cannot be used with"
                t" {OptionName(conflicts[0])}."
            )

    def _check_combinations(self) -> None:
        """Reject options that would have no effect."""
        explicit = self.linear
        penalty, loss, task = explicit.get("penalty"), explicit.get("loss"), self.implied_task
        if penalty == "none" and explicit.get("alpha", 0) not in Number(0, 0):
            raise OptionError(
                t"{OptionName('alpha')} has no effect with {OptionName('penalty', 'none')}."
            )
        if "l1_ratio" in explicit and penalty not in (None, "elasticnet"):
            raise OptionError(
                t"{OptionName('l1_ratio')} needs {OptionName('penalty', 'elasticnet')}."
            )
        for parameter in "epsilon", "quantile", "power":
            losses = [name for name, spec in LOSS_REGISTRY.items() if spec.parameter == parameter]
            if parameter in explicit and loss not in losses:
                raise OptionError(
                    t"{OptionName(parameter)} needs {OptionName('loss', ' or '.join(losses))}."
                )
        if "validation_fraction" in explicit and not explicit.get("early_stopping"):
            raise OptionError(
                t"{OptionName('validation_fraction')} needs {OptionName('early_stopping')}."
            )
        if task == REGRESSION and self._has_class_options:
            raise OptionError(
                t"{OptionName('positive_class')}, {OptionName('threshold')},"
                t" {OptionName('class_weight')} and {OptionName('multi_class')} are for"
                t" classification."
            )
        if self.exposure is not None and not LOSS_REGISTRY[loss or ""].has_log_link:
            raise OptionError(
                t"{OptionName('exposure')} needs a log link: {OptionName('loss', 'poisson')},"
                t" gamma or tweedie."
            )
        if self.time_column is not None and self.group_column is not None:
            raise OptionError(
                t"give {OptionName('time_column')} or {OptionName('group_column')}, not both."
            )
        has_probabilities = LOSS_REGISTRY[loss or "log_loss"].has_probabilities
        if has_probabilities and not isinstance(self.threshold, str | None):
            FRACTION.check_value("threshold", self.threshold)
        if loss and loss not in list_losses(task == CLASSIFICATION):
            raise OptionError(t"{OptionName('loss', loss)} cannot be used for {task}.")

"""The declarations of a linear model's options."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from steepest.options.domains import (
    BOOLEAN,
    FRACTION,
    NAMED_NUMBERS,
    POSITIVE,
    THREAD_COUNT,
    Choice,
    Integer,
    Number,
    NumberList,
    Predicate,
)
from steepest.options.losses import LOSS_REGISTRY
from steepest.options.optimizers import BETA2_HELP, DECAY_FACTOR, MOMENTUM_HELP, OPTIMIZER_NAMES
from steepest.options.schema import Flag, OptionRecord, declare_option

DEFAULT_TOL = 1e-4
SCHEDULE_NAMES = "constant", "invscaling", "optimal", "adaptive", "pa1", "pa2"
SOLVER_NAMES = (
    "newton",
    "lbfgs",
    "proximal-newton",
    "orthant-lbfgs",
    "working-set",
    "interior-point",
    "dual",
)
PENALTY_NAMES = "l2", "l1", "elasticnet"
_SPLITS = Predicate(
    "a splitter, or an iterable of (training, test) row indices",
    lambda value: (
        not isinstance(value, str | bytes)
        and (hasattr(value, "split") or isinstance(value, Iterable))
    ),
)


class DefaultAlpha(float):
    """An `alpha` that the user did not give. The type survives copying and pickling."""


DEFAULT_ALPHA = DefaultAlpha(1e-4)


@dataclass(frozen=True)
class LinearFields(OptionRecord):
    loss: str = declare_option(
        "squared_error",
        Choice(*LOSS_REGISTRY),
        "The loss function.",
        Flag("NAME", default="squared_error to regress, log_loss to classify"),
    )
    epsilon: float = declare_option(
        0.1, Number(), "The threshold of huber and the epsilon-insensitive losses.", Flag("NUMBER")
    )
    quantile: float = declare_option(
        0.5, FRACTION, "The quantile of the quantile loss.", Flag("NUMBER")
    )
    power: float = declare_option(
        1.5,
        Number(1, 2),
        "The power of the tweedie loss: 1 is Poisson and 2 is gamma.",
        Flag("NUMBER"),
    )
    multi_class: str = declare_option(
        "auto",
        Choice("auto", "ovr"),
        "With auto, log_loss on more than two classes is softmax. All else is one-versus-rest.",
        Flag("NAME"),
    )
    class_weight: Mapping[Any, float] | str | None = declare_option(
        None,
        Choice("balanced") | NAMED_NUMBERS,
        "Factors for the row weights in the fit, by class (yes=5,no=1), or balanced for equal"
        " totals.",
        Flag("WEIGHTS"),
    )
    penalty: str | None = declare_option(
        "l2",
        Choice(*PENALTY_NAMES, None),
        "The penalty on the coefficients.",
        Flag(
            "NAME",
            default="l2, or none if that is as good for a regression",
            domain=Choice("none", *PENALTY_NAMES),
        ),
    )
    alpha: float = declare_option(
        DEFAULT_ALPHA,
        Number() | NumberList(Number()) | Choice("auto"),
        "The penalty strength, relative to the mean loss. With auto or a list, it is chosen by"
        " held-out loss. The default is lowered for a loss that is linear in the residual, on a"
        " target whose spread exceeds 10.",
        Flag("NUMBERS|auto", default="auto; 0.0001 with another penalty option or plain descent"),
    )
    l1_ratio: float | None = declare_option(
        0.15,
        Number(0, 1) | NumberList(Number(0, 1)) | Choice(None),
        "The L1 fraction of elasticnet. From a list, it is chosen by held-out loss.",
        Flag("NUMBERS", domain=Number(0, 1) | NumberList(Number(0, 1))),
    )
    penalty_factor: object = declare_option(
        None,
        Predicate("a number for each column", lambda value: isinstance(value, Collection)),
        "A multiplier of each column's penalty, or a dict of some by column name. A column with 0"
        " is not penalised.",
    )
    cv: object = declare_option(
        None,
        Integer(2) | _SPLITS,
        "The number of cross-validation folds. By default, held-out loss is estimated by the"
        " cheapest sound method.",
        Flag("N", domain=Integer(2)),
    )
    positive: bool = declare_option(
        False, BOOLEAN, "Constrain the coefficients to be non-negative.", Flag()
    )
    fit_intercept: bool = declare_option(
        True, BOOLEAN, "Fit an intercept.", Flag(keyword="intercept")
    )
    standardize: bool = declare_option(
        False,
        BOOLEAN,
        "Fit and penalise on standardised columns. Coefficients are reported in the data's units.",
        Flag(default="on, unless --learning-rate is given"),
    )
    solver: str = declare_option(
        "auto",
        Choice("auto", *SOLVER_NAMES),
        "The solver of an automatic fit. With auto, a cost model selects it.",
        Flag("NAME"),
    )
    max_iter: int = declare_option(
        1000,
        Integer(),
        "The maximum number of epochs.",
        Flag("N", "epochs", "1000; with --learning-rate, exactly N are run"),
    )
    tol: float | None = declare_option(
        DEFAULT_TOL,
        Number() | Choice(None),
        "The tolerance, relative to the objective: the largest optimality gap of an automatic fit,"
        " or the smallest improvement that plain descent counts.",
        Flag("NUMBER", domain=Number()),
    )
    n_iter_no_change: int = declare_option(
        5,
        Integer(),
        "The number of epochs without improvement that ends plain descent or early stopping.",
        Flag("N", "patience"),
    )
    early_stopping: bool = declare_option(
        False,
        BOOLEAN,
        "Stop when the validation score no longer improves, and return its best epoch.",
        Flag(),
    )
    validation_fraction: float = declare_option(
        0.1, FRACTION, "The fraction of the rows that {early_stopping} holds out.", Flag("FRACTION")
    )
    learning_rate: str = declare_option(
        "auto",
        Choice("auto", *SCHEDULE_NAMES),
        "The learning-rate schedule. Any but auto selects plain descent.",
        Flag("NAME", "schedule", default="constant with --learning-rate, else auto"),
    )
    eta0: float | None = declare_option(
        None,
        POSITIVE,
        "The initial learning rate. Selects plain descent, which otherwise scales the columns and"
        " chooses a stable rate.",
        Flag("RATE", "learning_rate"),
    )
    power_t: float | None = declare_option(
        None,
        Number(),
        "The exponent of invscaling, by default 0.25 to regress and 0.5 to classify. Selects plain"
        " descent.",
        Flag("NUMBER"),
    )
    batch_size: int | str | None = declare_option(
        None,
        Integer() | Choice("full"),
        "The rows in each step, by default 1. Selects plain descent.",
        Flag("N|full"),
    )
    optimizer: str | None = declare_option(
        None,
        Choice(*OPTIMIZER_NAMES),
        "The update rule, by default sgd. Selects plain descent.",
        Flag("NAME"),
    )
    momentum: float | None = declare_option(None, DECAY_FACTOR, MOMENTUM_HELP, Flag("NUMBER"))
    beta2: float | None = declare_option(None, DECAY_FACTOR, BETA2_HELP, Flag("NUMBER"))
    average: bool | int = declare_option(
        False,
        BOOLEAN | Integer(),
        "Return the mean of the iterates; in Python, an integer is the first step to include."
        " Selects plain descent.",
        Flag(),
    )
    shuffle: bool = declare_option(
        True,
        BOOLEAN,
        "Shuffle the rows in each epoch of plain descent, and in each chunk of partial_fit.",
        Flag(),
    )
    half_life: float | str | None = declare_option(
        "auto",
        Number(1) | Choice("auto", None),
        "For partial_fit: the number of rows after which a row's influence has halved. With auto,"
        " old rows are discounted when drift is detected; with None, never.",
    )
    init: str = declare_option("zeros", Choice("zeros", "random"), "The initial parameters.")
    warm_start: bool = declare_option(
        False, BOOLEAN, "Make fit continue from the previous fit, including its schedule."
    )
    seed: int = declare_option(0, Integer(0), "The random seed.", Flag("N", default="0"))
    n_jobs: int | None = declare_option(
        None,
        THREAD_COUNT,
        "The number of threads, by default all that the process may use. The result does not depend"
        " on it.",
        Flag("N", "threads", domain=Integer()),
    )
    verbose: int = declare_option(
        0, Number(), "Print the choice of solver, and a line for each epoch."
    )

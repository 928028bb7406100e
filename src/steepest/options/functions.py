"""The options of `minimize` and `maximize`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from steepest.errors import OptionError, OptionName
from steepest.options.domains import BOOLEAN, CALLBACK, POSITIVE, Choice, Integer, Number
from steepest.options.optimizers import (
    BETA2_HELP,
    DECAY_FACTOR,
    MOMENTUM_HELP,
    OPTIMIZER_NAMES,
    describe_unused_coefficient,
    select_optimizer,
)
from steepest.options.schema import Flag, OptionRecord, declare_option

DEFAULT_TOL = 1e-8
DEFAULT_BATCH_EPOCHS = 100
BATCH_SIZE = OptionName("batch_size")


@dataclass(frozen=True, eq=False)
class MinimizeOptions(OptionRecord):
    optimizer: str | None = declare_option(
        None,
        Choice("lbfgs", *OPTIMIZER_NAMES),
        "The method, by default lbfgs, or sgd with {learning_rate}.",
        Flag("NAME"),
    )
    momentum: float | None = declare_option(None, DECAY_FACTOR, MOMENTUM_HELP, Flag("NUMBER"))
    beta2: float | None = declare_option(None, DECAY_FACTOR, BETA2_HELP, Flag("NUMBER"))
    learning_rate: float | str = declare_option(
        "auto",
        Choice("auto") | POSITIVE,
        "A constant learning rate, for the textbook algorithm.",
        Flag("RATE", domain=POSITIVE),
    )
    max_iter: int = declare_option(
        10_000,
        Integer(),
        "The maximum number of steps.",
        Flag("N", "epochs", "10000; with --learning-rate, exactly N"),
    )
    tol: float | None = declare_option(
        DEFAULT_TOL,
        Number() | Choice(None),
        "Test for a minimum when |gradient| * max(|x|, 1) is at most this.",
    )
    batch_size: int | str | None = declare_option(
        None, Integer() | Choice("full"), "The rows of data in each update, by default all."
    )
    shuffle: bool = declare_option(True, BOOLEAN, "Shuffle the rows of data in each epoch.")
    random_state: int | None = declare_option(
        0, Integer(0) | Choice(None), "The seed of the shuffling."
    )
    callback: Callable[[Any], object] | None = declare_option(
        None, CALLBACK, "Called with an Epoch after each step. A true result stops the run."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        optimizer = select_optimizer(self.optimizer, self.momentum, self.beta2)
        object.__setattr__(self, "optimizer", optimizer)
        if message := describe_unused_coefficient(
            optimizer, momentum=self.momentum, beta2=self.beta2
        ):
            raise OptionError(message)
        if optimizer == "lbfgs" and self.batch_size not in (None, "full"):
            raise OptionError(t"lbfgs uses all rows in each step, so it takes no {BATCH_SIZE}.")
        if self.optimizer == "lbfgs" and self.learning_rate != "auto":
            raise OptionError(
                t"lbfgs uses a line search, so it takes no {OptionName('learning_rate')}."
            )

    @classmethod
    def format_flag(cls, reference: OptionName) -> str:
        return "--start" if reference.name == "x0" else super().format_flag(reference)

"""The settings in the page's URL, and the limits on the work of one request."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steepest.formatting import format_count, format_names, quote_text
from steepest.options.domains import TEXT, Choice, Integer, Number, Predicate
from steepest.options.optimizers import DECAY_FACTOR, OPTIMIZER_NAMES
from steepest.options.schema import OptionRecord, declare_option

MAX_ROWS = 500
MAX_EPOCHS = 500
MAX_UPDATES = 2000
MAX_CLUSTERS = 8
MAX_FORMULA_LENGTH = 200
MAX_COORDINATE = 1e30

VIEW_NAMES = "formula", "regression", "classification", "k-means"
SWITCH = Choice("on", "off")
COORDINATES = Predicate(
    f"numbers below {MAX_COORDINATE:g}, separated by commas",
    lambda value: (
        isinstance(value, tuple) and all(abs(number) < MAX_COORDINATE for number in value)
    ),
    lambda text: tuple(map(float, text.split(","))),
)

type Coordinates = tuple[float, ...]


@dataclass(frozen=True)
class Settings(OptionRecord):
    """The query parameters. A view chooses the default of each one that is `None`."""

    view: str | None = declare_option(None, Choice(*VIEW_NAMES), "The kind of problem.")
    formula: str | None = declare_option(None, TEXT, "A formula in one or two variables.")
    goal: str = declare_option("minimize", Choice("minimize", "maximize"), "Descent or ascent.")
    data: str | None = declare_option(None, TEXT, "A key of the session's tables, never a path.")
    x: str | None = declare_option(None, TEXT, "The column on the horizontal axis.")
    y: str | None = declare_option(None, TEXT, "The column on the vertical axis.")
    positive_class: str | None = declare_option(None, TEXT, "The class that has the label 1.")
    k: int = declare_option(3, Integer(1, MAX_CLUSTERS), "The number of clusters.")
    optimizer: str = declare_option("sgd", Choice(*OPTIMIZER_NAMES), "The update rule.")
    momentum: float = declare_option(0.9, DECAY_FACTOR, "The update rule's coefficient.")
    learning_rate: float | None = declare_option(
        None, Number(0, MAX_COORDINATE, exclusive=True), "The constant learning rate."
    )
    batch_size: int | str | None = declare_option(
        None, Integer() | Choice("full"), "The rows in each update."
    )
    epochs: int | None = declare_option(None, Integer(1, MAX_EPOCHS), "The passes over the rows.")
    standardize: str | None = declare_option(None, SWITCH, "Take the steps on scaled columns.")
    shuffle: str = declare_option("on", SWITCH, "Shuffle the rows in each epoch.")
    seed: int = declare_option(0, Integer(0, 2**32), "The seed of the batches.")
    start: Coordinates | None = declare_option(None, COORDINATES, "The initial parameters.")
    window: Coordinates | None = declare_option(None, COORDINATES, "Left, right, bottom and top.")
    intercept: float = declare_option(
        0.0, Number(-MAX_COORDINATE, MAX_COORDINATE), "The intercept of a classifier's contours."
    )

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> Self:
        schema, values = cls.get_schema(), dict[str, Any](query)
        for name, text in query.items():
            if name not in schema:
                raise ValueError(f"There is no setting named {quote_text(name)}.")
            with suppress(ValueError):  # the record's validation then describes the domain
                values[name] = schema[name].domain.parse_text(text)
        return cls(**values)

    def get_start(self, default: np.ndarray) -> np.ndarray:
        if self.start and len(self.start) != default.size:
            expected = format_count(default.size, "number")
            raise ValueError(f"start must have {expected}, not {len(self.start)}.")
        return np.array(self.start) if self.start else default.ravel()

    def get_batch_size(self, default: int, row_count: int) -> int:
        size = row_count if self.batch_size == "full" else int(self.batch_size or default)
        return min(size, row_count)

    def limit_epochs(self, default: int, updates_per_epoch: int) -> tuple[int, list[str]]:
        """Return the epochs that fit in `MAX_UPDATES`, and a note if more were requested."""
        limit = MAX_UPDATES // updates_per_epoch
        note = f"The page shows at most {MAX_UPDATES:,} updates, so it ran {limit} epochs."
        return min(self.epochs or default, limit), [note] * ((self.epochs or 0) > limit)


def select_choice(name: str, value: str | None, choices: Sequence[str], default: str) -> str:
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be one of {format_names(choices)}, not {quote_text(value)}.")
    return default if value is None else value

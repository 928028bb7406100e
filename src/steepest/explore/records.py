"""The records that the server sends as JSON, in which a value that is not finite is null."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from steepest.formatting import format_count, format_number
from steepest.optimize.history import Updates
from steepest.optimize.step_rule import StepRule


@dataclass(frozen=True)
class Status:
    kind: Literal["success", "progress", "failure"]
    text: str
    suggested_rate: float | None = None


def format_value(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else format_number(value, 5)


def describe_progress(values: np.ndarray, objective_name: str, step_name: str = "update") -> str:
    count = format_count(len(values) - 1, step_name)
    first, last = map(format_value, values[[0, -1]])
    return f"In {count}, the {objective_name} went from {first} to {last}."


@dataclass(frozen=True)
class Trajectory:
    """A solver's updates, in the coordinates in which it took them."""

    params: np.ndarray  # one more row than there are updates, as have the next three
    model_params: np.ndarray  # in the units of the table
    values: np.ndarray  # the objective on all rows
    epochs: np.ndarray  # fractional
    gradients: np.ndarray
    rates: np.ndarray
    rows: list[np.ndarray] | None  # `None` if every batch has all rows
    direction: str | None
    sign: int

    @classmethod
    def from_updates(cls, updates: Updates, rule: StepRule, values: np.ndarray) -> Self:
        params = updates.params
        return cls(
            rule.convert_params(params),
            params,
            values,
            np.arange(len(params)) / rule.updates_per_epoch,
            rule.convert_gradient(updates.gradient),
            updates.step_size,
            updates.rows if rule.updates_per_epoch > 1 else None,
            rule.direction,
            rule.sign,
        )


@dataclass(frozen=True)
class Scatter:
    """The rows of a table, as points."""

    axis_names: list[str]
    points: np.ndarray
    class_names: list[str] = field(default_factory=list)
    classes: np.ndarray | None = None


@dataclass(frozen=True)
class BatchDetails:
    """A linear model's arithmetic for the first rows of each update's batch."""

    features: np.ndarray  # of all rows, in the coordinates of the steps
    predictions: list[np.ndarray]
    derivatives: list[np.ndarray]  # of each row's loss, with respect to its score


@dataclass(frozen=True, kw_only=True)
class Run:
    settings: dict[str, object]  # the value of each setting that applies, and so has a control
    choices: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    status: Status
    objective_name: str
    param_names: list[str]
    trajectory: Trajectory
    rate_range: tuple[float, float] | None = None
    optimum: np.ndarray | None = None
    optimal_value: float | None = None
    transform: np.ndarray | None = None  # params = model_params @ transform
    scatter: Scatter | None = None
    details: BatchDetails | None = None
    batch_labels: list[np.ndarray | None] | None = None  # the cluster of each row of each batch


@dataclass(frozen=True)
class Surface:
    """The graph of a function of one variable, or the contours of a function of two."""

    curve: np.ndarray | None = None
    levels: list[float] = field(default_factory=list)
    lines: list[list[np.ndarray]] = field(default_factory=list)  # for each level
    bands: list[list[np.ndarray]] = field(default_factory=list)  # below each level, and above all

"""Plain descent on a line, or on a logistic regression with two columns. Neither has a penalty."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import expit

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_vector
from steepest.errors import DivergenceError, StopReason
from steepest.explore.records import (
    BatchDetails,
    Run,
    Scatter,
    Status,
    Surface,
    Trajectory,
    describe_progress,
    format_value,
)
from steepest.explore.settings import Coordinates, Settings, select_choice
from steepest.explore.surfaces import create_grid, fit_window, select_window, trace_contours
from steepest.explore.tables import Table
from steepest.explore.update_rules import resolve_rule
from steepest.formulas.losses import SoftmaxLoss
from steepest.linear.fitting import fit_linear
from steepest.linear.objective import sum_losses
from steepest.linear.problem import Problem, encode_targets
from steepest.optimize.step_rule import StepRule
from steepest.options.linear import LinearOptions

DEFAULT_EPOCHS, DEFAULT_BATCH_EPOCHS = 30, 5
MAX_DETAILED_ROWS = 8
GRID_SIZE = 51
CONVERGED_FRACTION = 1e-3  # of the minimum


@dataclass(frozen=True, eq=False)
class LinearProblem:
    """Parameters are in the coordinates of the steps, with the intercept last."""

    problem: Problem
    X: np.ndarray
    y: np.ndarray  # numbers, or the classes 0 and 1

    @cached_property
    def scaling(self) -> StepRule:
        moments = self.X.mean(axis=0), 1 / self.X.std(axis=0)
        return StepRule(scaling=moments if self.problem.options.standardize else None)

    @cached_property
    def design(self) -> np.ndarray:
        """The columns that the parameters multiply."""
        shift, scale = self.scaling.scaling or (0.0, 1.0)
        return np.column_stack([(self.X - shift) * scale, np.ones(len(self.X))])

    @cached_property
    def transform(self) -> np.ndarray:
        return self.scaling.convert_params(np.eye(self.design.shape[1]))

    @cached_property
    def targets(self) -> np.ndarray:
        return as_vector(encode_targets(self.y, self.problem.class_count))

    @cached_property
    def optimum(self) -> np.ndarray | None:
        """The automatic solver's result, or `None` if the classes are separable."""
        fit = fit_linear(self.problem)
        is_unbounded = fit.termination.reason is StopReason.UNBOUNDED
        return None if is_unbounded else fit.params.ravel() @ self.transform

    @property
    def has_equal_scales(self) -> bool:
        return self.problem.options.standardize

    @cached_property
    def default_window(self) -> Coordinates:
        """The window has the origin and the optimum."""
        deviations = self.design[:, :-1].std(axis=0)
        if self.problem.class_count:
            min_span = (12 if self.optimum is None else 4) / deviations
        else:
            min_span = np.array([1.5 / deviations[0], 3]) * self.y.std()
        corner = np.zeros(2) if self.optimum is None else self.optimum[:2]
        return fit_window(np.array([np.zeros(2), corner]), min_span, self.has_equal_scales)

    def compute_losses(self, params: np.ndarray) -> np.ndarray:
        """Return the mean loss at each row of `params`."""
        loss, weights = self.problem.loss, as_vector(np.ones(len(self.y)))
        scores, row_count = params @ self.design.T, len(self.y)
        return np.array([sum_losses(loss, self.targets, weights, s) / row_count for s in scores])

    def estimate_curvature(self, batch_size: int) -> float:
        """Return the curvature of all rows, plus the excess that a batch may have."""
        design, row_count = self.design, len(self.y)
        excess = (design**2).sum(axis=1).max() * (1 / batch_size - 1 / row_count)
        eigenvalue = np.linalg.eigvalsh(design.T @ design / row_count)[-1]
        return float((eigenvalue + excess) * (0.25 if self.problem.class_count else 2))


def compute_run(settings: Settings, table: Table) -> Run:
    linear, resolved, start, window = _resolve_problem(settings, table)
    row_count = len(linear.y)
    batch_size = settings.get_batch_size(row_count, row_count)
    is_full = batch_size == row_count
    epochs, notes = settings.limit_epochs(
        DEFAULT_EPOCHS if is_full else DEFAULT_BATCH_EPOCHS, math.ceil(row_count / batch_size)
    )
    left, right, bottom, top = linear.default_window
    span = min(right - left, top - bottom)
    rule = resolve_rule(settings, linear.estimate_curvature(batch_size), span)
    options = replace(
        linear.problem.options,
        learning_rate="constant",
        eta0=rule.rate,
        batch_size="full" if is_full else batch_size,
        max_iter=epochs,
        tol=None,
        shuffle=settings.shuffle == "on",
        seed=settings.seed,
        **rule.keywords,
    )
    model_start, stable_rate = np.linalg.solve(linear.transform.T, start), None
    try:
        history = fit_linear(replace(linear.problem, options=options), model_start[None]).history
    except DivergenceError as error:
        history, stable_rate = error.history, error.eta0
    assert history.updates
    assert history.step_rule
    values = linear.compute_losses(history.step_rule.convert_params(history.updates.params))
    trajectory = Trajectory.from_updates(history.updates, history.step_rule, values)
    minimum = None if linear.optimum is None else linear.compute_losses(linear.optimum[None])[0]
    if minimum is None:
        notes.append("A line separates the classes, so the loss has no minimum: the weights grow.")
    if not linear.has_equal_scales:
        notes += _describe_conditioning(linear)
    resolved |= rule.keywords | {"learning_rate": rule.rate, "start": start, "window": window}
    resolved |= {"batch_size": options.batch_size, "epochs": epochs}
    resolved |= {} if is_full else {"shuffle": settings.shuffle, "seed": settings.seed}
    return Run(
        settings=resolved,
        choices={"x": list(table.columns), "y": list(table.columns)}
        | {"positive_class": _list_classes(table)},
        notes=notes,
        status=_describe_result(values, minimum, stable_rate),
        objective_name="log loss" if table.classes else "mean squared error",
        param_names=["w1", "w2", "b"] if table.classes else ["w", "b"],
        trajectory=trajectory,
        rate_range=rule.rate_range,
        optimum=linear.optimum,
        optimal_value=minimum,
        transform=linear.transform,
        scatter=_create_scatter(linear, table, resolved),
        details=_compute_details(linear, trajectory.params, history.updates.rows),
    )


def compute_surface(settings: Settings, table: Table) -> Surface:
    """A classifier has three parameters, so its contours are a slice at `settings.intercept`."""
    linear, _, _, window = _resolve_problem(settings, table)
    first, second = create_grid(window, GRID_SIZE)
    fixed = [np.full(first.shape, settings.intercept)] if table.classes else []
    # An uncentred column makes a valley that is narrower than a uniform grid's cells. So each grid
    # column is concentrated around the valley, where the mean score is that of the null model.
    means = linear.design.mean(axis=0)
    if not linear.has_equal_scales and abs(means[1]) > linear.design[:, 1].std():
        null_score = -settings.intercept if table.classes else linear.y.mean()
        valley = np.clip((null_score - first[0] * means[0]) / means[1], window[2], window[3])
        offsets = np.sinh(np.linspace(-4, 4, GRID_SIZE))[:, None] / np.sinh(4)
        second = valley + offsets * (window[3] - window[2])
    params = np.stack([first, second, *fixed], axis=-1).reshape(first.size, -1)
    return trace_contours(first, second, linear.compute_losses(params).reshape(first.shape))


def _list_classes(table: Table) -> list[str]:
    """Return the classes that the sampled rows have."""
    return [table.classes[int(i)] for i in np.unique(table.target)] if table.classes else []


def _resolve_problem(
    settings: Settings, table: Table
) -> tuple[LinearProblem, dict[str, object], np.ndarray, Coordinates]:
    """The default columns are those most correlated with the target."""
    positive_class, resolved = None, dict[str, object]()
    if classes := _list_classes(table):
        positive_class = select_choice(
            "positive_class", settings.positive_class, classes, classes[-1]
        )
        resolved["positive_class"] = positive_class
    ranking = _rank_columns(table, positive_class)
    if classes:
        names = table.select_axes(settings, ranking)
    else:
        names = [select_choice("x", settings.x, ranking, ranking[0])]
    standardize = settings.standardize or ("on" if classes else "off")
    resolved |= dict(zip("xy", names, strict=False)) | {"standardize": standardize}
    linear = _create_problem(table, tuple(names), positive_class, standardize == "on")
    start = settings.get_start(np.zeros(len(names) + 1))
    window = select_window(
        settings.window, linear.default_window, start[:2], linear.has_equal_scales
    )
    return linear, resolved, start, window


def _get_target(table: Table, positive_class: str | None) -> np.ndarray:
    if positive_class is None:
        return table.target
    return np.asarray(table.target == table.classes.index(positive_class), float)


@lru_cache(32)
def _rank_columns(table: Table, positive_class: str | None) -> list[str]:
    y = _get_target(table, positive_class)
    return sorted(table.columns, key=lambda name: -abs(np.corrcoef(table.columns[name], y)[0, 1]))


@lru_cache(32)
def _create_problem(
    table: Table, names: tuple[str, ...], positive_class: str | None, standardize: bool
) -> LinearProblem:
    X, y = table.stack_columns(list(names)), _get_target(table, positive_class)
    options = LinearOptions(
        "log_loss" if table.classes else "mse",
        penalty=None,
        standardize=standardize,
        tol=1e-10,
        n_jobs=1,
        is_classification=bool(table.classes),
    )
    dataset = InMemoryDataset(X, as_vector(y), n_jobs=1)
    return LinearProblem(Problem.from_options(dataset, options, 2 if table.classes else 0), X, y)


def _create_scatter(linear: LinearProblem, table: Table, resolved: dict[str, object]) -> Scatter:
    if not table.classes:
        points = np.column_stack([linear.X, linear.y])
        return Scatter([str(resolved["x"]), table.target_name], points)
    positive = str(resolved["positive_class"])
    others = [name for name in table.classes if name != positive]
    class_names = [others[0] if len(others) == 1 else f"not {positive}", positive]
    return Scatter([str(resolved[axis]) for axis in "xy"], linear.X, class_names, linear.y)


def _compute_details(
    linear: LinearProblem, params: np.ndarray, batches: list[np.ndarray]
) -> BatchDetails:
    details = BatchDetails(linear.design[:, :-1], [], [])
    loss = linear.problem.loss
    assert not isinstance(loss, SoftmaxLoss)
    compute_derivative = np.vectorize(loss.compute_derivative, [float])
    for old, batch in zip(params, batches, strict=False):
        rows = batch[:MAX_DETAILED_ROWS]
        scores = linear.design[rows] @ old
        details.predictions.append(expit(scores) if linear.problem.class_count else scores)
        details.derivatives.append(compute_derivative(linear.targets[rows], scores))
    return details


def _describe_conditioning(linear: LinearProblem) -> list[str]:
    singular_values = np.linalg.svd(linear.design, compute_uv=False)
    if (ratio := (singular_values[0] / singular_values[-1]) ** 2) < 100:
        return []
    return [
        f"The condition number is {float(f'{ratio:.2g}'):,.0f}: at zero weights, the loss curves"
        " that many times as much across its valley as along it. A rate that is stable across the"
        " valley is slow along it. Standardising makes the contours rounder."
    ]


def _describe_result(
    values: np.ndarray, minimum: float | None, stable_rate: float | None
) -> Status:
    text = describe_progress(values, "loss")
    if stable_rate:
        return Status("failure", f"Diverged: the learning rate is too large. {text}", stable_rate)
    if minimum is not None and values[-1] <= minimum * (1 + CONVERGED_FRACTION) + 1e-12 * values[0]:
        return Status("success", f"Within {CONVERGED_FRACTION:.1%} of the minimum. {text}")
    text += "" if minimum is None else f" Its minimum is {format_value(minimum)}."
    if values[-1] > values[0]:
        return Status("failure", f"The steps overshoot the minimum. {text}")
    return Status("progress", text)

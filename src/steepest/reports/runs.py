"""Extract the history, options, rows and objective from any kind of run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import OptimizeResult

from steepest.datasets.matrix import EMPTY_ARRAY, CSRArray
from steepest.errors import DivergenceError
from steepest.formulas.losses import build_loss
from steepest.formulas.penalties import Penalty
from steepest.functions.formula import Formula
from steepest.functions.formula_problem import FormulaRun
from steepest.functions.optimize import minimize
from steepest.linear.objective import sum_losses
from steepest.linear.problem import encode_targets
from steepest.optimize.history import History, Updates
from steepest.options.linear import LinearOptions
from steepest.tables.clustering import TableClusters
from steepest.tables.results import TableDivergenceError, TableFit
from steepest.tables.sample import select_sample_indices

MAX_SEARCH_STEPS, MAX_SEARCH_PARAMETERS = 200, 30


@runtime_checkable
class FittedEstimator(Protocol):
    history_: History

    def get_params(self) -> dict[str, Any]: ...


@runtime_checkable
class FittedClassifier(Protocol):
    classes_: np.ndarray


@runtime_checkable
class DataFrame(Protocol):
    columns: Iterable[object]


@runtime_checkable
class Series(Protocol):
    name: object


TableRun = TableFit | TableDivergenceError  # not a `type` alias, which `isinstance` rejects
ReportResult = TableRun | TableClusters | FormulaRun
type Run = FittedEstimator | OptimizeResult | TableFit | TableClusters | DivergenceError | History
type Runs = Run | Sequence[Run] | Mapping[str, Run]
type Inputs = ArrayLike | CSRArray


class LabeledRows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    names: list[str]
    target: str


class Trajectory(NamedTuple):
    params: np.ndarray
    times: np.ndarray  # the history index of each iterate, which is fractional within an epoch


def name_runs(runs: Runs) -> dict[str, Run]:
    """A single run gets an empty name, and those in a sequence are numbered."""
    if isinstance(runs, Mapping) and not isinstance(runs, OptimizeResult):
        runs_by_name = {str(name): run for name, run in runs.items()}
    elif isinstance(runs, Sequence) and not isinstance(runs, History):
        runs_by_name = {f"run {number}": run for number, run in enumerate(runs, 1)}
    else:
        return {"": runs}
    if not runs_by_name:
        raise ValueError("There are no runs to draw.")
    return runs_by_name


def get_history(run: Run) -> History:
    history: object = run
    if isinstance(run, FittedEstimator):
        history = run.history_
    elif isinstance(run, OptimizeResult):
        history = run.get("history")
    elif isinstance(run, TableFit | TableClusters | DivergenceError):
        history = run.history
    if not isinstance(history, History) or not len(history):
        raise ValueError(
            f"This {type(run).__name__} has no history to draw. Give a fitted estimator, a result "
            "of minimize or fit_table, a DivergenceError, or a dict of these by name."
        )
    return history


def get_path(run: Run, parameter_count: int | None = None) -> np.ndarray:
    """Return `history.params`, which must have `parameter_count` columns if that is given."""
    path: np.ndarray | None = get_history(run).params
    if path is None:
        raise ValueError("This run was too large to keep its parameters, so it has no path.")
    if parameter_count and (actual := path.shape[1]) != parameter_count:
        raise ValueError(f"This plot needs {parameter_count} parameters, but the run has {actual}.")
    return path


def build_trajectory(run: Run, parameter_count: int | None, by_update: bool) -> Trajectory:
    """Return the iterate after each epoch or, with `by_update`, after each recorded mini-batch."""
    path, history = get_path(run, parameter_count), get_history(run)
    if by_update and (updates := get_batch_updates(history)):
        params = updates.params
        # An averaged model is not an iterate, so its updates would end at another point.
        if np.allclose(params[-1], path[-1], atol=0, equal_nan=True):
            return Trajectory(params, compute_update_times(updates))
    return Trajectory(path, np.arange(len(path)))


def get_batch_updates(history: History) -> Updates | None:
    """Return the recorded updates if an epoch has more than one."""
    updates = history.updates
    return updates if updates and len(updates) > updates[-1].epoch else None


def compute_update_times(updates: Updates) -> np.ndarray:
    """Return the number of epochs that have elapsed at each entry of `updates.params`."""
    epochs = updates.epoch
    positions = np.arange(len(epochs)) + 1 - np.searchsorted(epochs, epochs)
    return np.append(0, epochs - 1 + positions / np.bincount(epochs)[epochs])


def get_visible_path(run: Run) -> np.ndarray:
    """Return the iterates that set the axis limits: only the first few of a divergent run."""
    path, norms = get_path(run), get_history(run).gradient_norm
    return path[: max(2, int(np.argmin(norms <= 5 * norms[0])))] if is_divergent(run) else path


def is_divergent(run: Run) -> bool:
    history = get_history(run)
    norms, overflows = history.gradient_norm, not np.isfinite(history[-1].objective)
    return bool(overflows or (norms[-1] > 100 * norms[0] > 0 and norms[-1] == norms.max()))


def find_local_optimum(run: Run, objective: Callable[[np.ndarray], float]) -> np.ndarray | None:
    """Return the optimum at which `run` ended, or to which L-BFGS continues it, if any."""
    path, sign = get_path(run), get_sign(run)
    result = run if isinstance(run, OptimizeResult) else {}
    if len(path) == 1:  # without a step, a minimum cannot be distinguished from a maximum
        return None
    if result.get("success"):
        return np.asarray(path[-1])
    if path.shape[1] <= MAX_SEARCH_PARAMETERS:
        x0, bounds = path[0 if is_divergent(run) else -1], result.get("bounds")
        with suppress(ValueError):  # the value or the gradient is not finite at x0
            search = minimize(
                lambda x: sign * objective(np.asarray(x, float)),
                x0,
                bounds=bounds,
                max_iter=MAX_SEARCH_STEPS,
            )
            return search.x if search.success else None
    return None


def get_sign(run: Run) -> int:
    """Return 1 for descent and -1 for ascent."""
    history, path = get_history(run), get_path(run)
    if history.step_rule:
        return history.step_rule.sign
    return -1 if len(path) > 1 and history[0].gradient @ (path[1] - path[0]) > 0 else 1


def get_linear_options(run: Run) -> LinearOptions | None:
    if isinstance(run, FittedEstimator):
        params, names = run.get_params(), [field.name for field in fields(LinearOptions)]
        return LinearOptions(**{name: params[name] for name in names if name in params})
    return run.options if isinstance(run, TableRun) else None


def select_rows(
    run: object, X: Inputs | None, y: ArrayLike | None, names: Sequence[str] | None
) -> LabeledRows:
    """Return a random sample of the rows of `X`, or by default a table result's sample."""
    target = run.target if isinstance(run, TableRun) else get_target_name(y)
    default_names: Sequence[object] = []
    if isinstance(run, TableRun | TableClusters):
        X, y = (run.sample.X, run.sample.y) if X is None else (X, y)
        default_names = run.terms
    elif isinstance(X, DataFrame):
        default_names = list(X.columns)
    elif isinstance(X, Series) and X.name:
        default_names = [X.name]
    if X is None:
        raise ValueError("This plot needs the rows that were fitted: give X and y.")
    matrix = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X, float)
    matrix = matrix[:, None] if isinstance(matrix, np.ndarray) and matrix.ndim == 1 else matrix
    y = np.zeros(0) if y is None else np.asarray(y).ravel()
    if matrix.ndim != 2 or len(y) != matrix.shape[0] or not len(y):
        raise ValueError(f"X has shape {matrix.shape}, but there are {len(y)} targets or labels.")
    names = _resolve_names(names, default_names or list_column_names(matrix.shape[1]))
    rows = matrix[indices := select_sample_indices(len(y))]
    dense_rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
    return LabeledRows(dense_rows, y[indices], names, target)


def get_target_name(y: object) -> str:
    return str(y.name) if isinstance(y, Series) and y.name else "y"


def list_column_names(count: int) -> list[str]:
    return ["x"] if count == 1 else [f"x{j}" for j in range(count)]


def get_variable_names(f: object, count: int, names: Sequence[str] | None) -> list[str]:
    default_names = "xyz"[:count] if count <= 3 else list_column_names(count)
    return _resolve_names(names, f.names if isinstance(f, Formula) else default_names)


def _resolve_names(names: Sequence[str] | None, defaults: Sequence[object]) -> list[str]:
    if names is not None and len(names) != len(defaults):
        raise ValueError(f"names has {len(names)} entries, but {len(defaults)} are needed.")
    return [str(name) for name in (defaults if names is None else names)]


class UnweightedObjective:
    """A linear model's objective on `rows`, as a function of the coefficients and intercept.

    The loss and penalty are those of the first run that has options, or else plain MSE.
    """

    def __init__(self, runs: Sequence[Run], rows: LabeledRows) -> None:
        default = LinearOptions("mse", penalty=None)
        self.options = next(filter(None, map(get_linear_options, runs)), default)
        is_classification = any(
            run.classes if isinstance(run, TableRun) else isinstance(run, FittedClassifier)
            for run in runs
        )
        classes, class_indices = np.unique(rows.y, return_inverse=True)
        if is_classification and len(classes) != 2:
            raise ValueError(f"Contours need two classes, but y has {len(classes)}.")
        self.X = rows.X
        self.y = encode_targets(class_indices, 2) if is_classification else rows.y.astype(float)
        self.loss = build_loss(self.options, 2 * is_classification)
        self.deviation = np.where(rows.X.std(axis=0) > 0, rows.X.std(axis=0), 1.0)
        scale = np.append(self.deviation**self.options.standardize, 0.0)
        l2, l1 = self.options.penalty_strengths
        self.penalty = Penalty(l2 * scale**2, l1 * scale, np.full(len(scale), -np.inf))

    def __call__(self, params: np.ndarray) -> float:
        return self._compute_value(params, self.X @ params[:-1] + params[-1])

    def _compute_value(self, params: np.ndarray, scores: np.ndarray) -> float:
        mean_loss = sum_losses(self.loss, self.y, EMPTY_ARRAY, scores) / len(scores)
        return mean_loss + self.penalty.compute_value(params)

    def find_minimizer(self) -> np.ndarray | None:
        """Return the unconstrained optimum; None for a constrained fit or a failed search."""
        if self.options.positive or not self.options.fit_intercept:
            return None
        mean = self.X.mean(axis=0)
        Z = (self.X - mean) / self.deviation

        def unscale_params(z: np.ndarray) -> np.ndarray:
            coef = np.asarray(z, float)[:-1] / self.deviation
            return np.append(coef, z[-1] - mean @ coef)

        x0 = np.zeros(len(mean) + 1)
        result = minimize(lambda z: self._compute_value(unscale_params(z), Z @ z[:-1] + z[-1]), x0)
        return unscale_params(result.x) if result.success else None

"""The workbook's least-squares problem: its solver history, and its formulas as text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_vector
from steepest.errors import DivergenceError
from steepest.linear.fitting import fit_linear
from steepest.linear.problem import Problem
from steepest.optimize.history import History
from steepest.options.linear import LinearOptions

MAX_EPOCHS, DEFAULT_EPOCHS = 5000, 100
MAX_PRODUCTS = 200_000_000  # each edit recalculates rows * weights^2 * epochs products
BATCH: dict[str, Any] = {"batch_size": "full", "learning_rate": "constant", "tol": None}
MSE_FACTORS = frozendict(mse=1.0, squared_error=0.5)  # loss = factor * mean squared error


@dataclass(frozen=True)
class WorkbookData:
    """A regression problem, with the constant-rate descent on it that the sheets display."""

    X: np.ndarray
    y: np.ndarray
    names: list[str]
    target: str
    start: np.ndarray  # in the data's units
    loss: str = "mse"
    standardize: bool = True
    rate: float = 0.0  # zero until it is chosen, as is `epoch_count`
    epoch_count: int = 0

    @property
    def mse_factor(self) -> float:
        return MSE_FACTORS[self.loss]

    @property
    def weight_names(self) -> list[str]:
        return [*self.names, "intercept"]

    @cached_property
    def mean(self) -> np.ndarray:
        return np.asarray(self.X.mean(axis=0) * self.standardize)

    @cached_property
    def deviation(self) -> np.ndarray:
        return np.asarray(self.X.std(axis=0) ** self.standardize)

    @cached_property
    def design_matrix(self) -> np.ndarray:
        return np.column_stack([(self.X - self.mean) / self.deviation, np.ones(len(self.y))])

    @cached_property
    def optimum(self) -> np.ndarray | None:
        """LINEST's solution, or None if the design matrix is rank-deficient."""
        weights, _, rank, _ = np.linalg.lstsq(self.design_matrix, self.y)
        return self.unstandardize_weights(weights) if rank == len(weights) else None

    @cached_property
    def history(self) -> np.ndarray:
        """One row of weights, loss and gradient per history entry. NaN after an overflow."""
        weights = np.append(self.start[:-1] * self.deviation, self.start @ np.append(self.mean, 1))
        table, epoch = np.full((self.epoch_count + 1, 2 * len(weights) + 1), np.nan), 0
        # The solver stops on divergence, so it is restarted until the sheet's rows are filled.
        while epoch < self.epoch_count and np.isfinite(weights).all():
            history = self.run_descent(weights, self.epoch_count - epoch)
            rows = np.column_stack([history.params, history.objective, history.gradient])
            table[epoch : epoch + len(rows)] = rows
            weights, epoch = history[-1].params, epoch + max(len(rows) - 1, 1)
        return table

    @property
    def weights(self) -> np.ndarray:
        return self.history[:, : len(self.start)]

    @property
    def losses(self) -> np.ndarray:
        return self.history[:, len(self.start)]

    @property
    def gradients(self) -> np.ndarray:
        return self.history[:, -len(self.start) :]

    def unstandardize_weights(self, weights: np.ndarray) -> np.ndarray:
        coef = weights[:-1] / self.deviation
        return np.append(coef, weights[-1] - coef @ self.mean)

    def compute_loss(self, weights: np.ndarray) -> float:
        return self.mse_factor * float(np.mean((self.design_matrix @ weights - self.y) ** 2))

    def resolve_schedule(self) -> Self:
        """Fill in a stable `rate`, and the `epoch_count` at which it converges."""
        row_count, weight_count = self.design_matrix.shape
        max_epochs = min(MAX_EPOCHS, MAX_PRODUCTS // (row_count * weight_count**2))
        if self.epoch_count > max_epochs:
            raise ValueError(
                f"A workbook of this table takes at most {max_epochs:,} epochs, not "
                f"{self.epoch_count:,}. A longer one would recalculate too slowly."
            )
        if self.rate:
            return replace(self, epoch_count=self.epoch_count or DEFAULT_EPOCHS)
        eigenvalues = 2 * self.mse_factor * np.linalg.svdvals(self.design_matrix) ** 2 / row_count
        largest, smallest = eigenvalues[0], eigenvalues[eigenvalues > 1e-12 * eigenvalues[0]][-1]
        # Below the stability limit of 2 / largest. The second bound keeps several steps visible
        # when the Hessian is well conditioned.
        rate = float(f"{min(1.8 / largest, 0.25 / smallest):.2g}")
        contraction = max(1 - rate * smallest, rate * largest - 1)
        required = 50 * math.ceil(math.log(1e-10) / math.log(contraction) / 50)
        return replace(self, rate=rate, epoch_count=self.epoch_count or min(required, max_epochs))

    def run_descent(self, weights: np.ndarray, count: int, **overrides: Any) -> History:
        """Run `count` epochs of the solver, by default full-batch ones at `rate`."""
        keywords: dict[str, Any] = BATCH | {"eta0": self.rate} | overrides
        options = LinearOptions(self.loss, penalty=None, max_iter=count, **keywords)
        X = np.ascontiguousarray(self.design_matrix[:, :-1])
        dataset = InMemoryDataset(X, as_vector(self.y))
        try:
            return fit_linear(Problem.from_options(dataset, options), start=weights[None]).history
        except DivergenceError as error:
            return error.history or History()

    @property
    def column_ranges(self) -> list[str]:
        """The named ranges of the design matrix's columns."""
        return [f"column_{j + 1}" for j in range(len(self.names))]

    @property
    def start_cells(self) -> list[str]:
        """The named cells of the initial weights."""
        return [*(f"start_{j + 1}" for j in range(len(self.names))), "start_intercept"]

    def format_loss(self, weights: Sequence[str]) -> str:
        prediction = format_prediction(weights, self.column_ranges)
        return self.normalize_loss(f"SUMPRODUCT(({prediction}-target)^2)")

    def format_derivative(self, weights: Sequence[str], j: int) -> str:
        errors = f"{format_prediction(weights, self.column_ranges)}-target"
        terms = f"({errors})*{self.column_ranges[j]}" if j < len(self.names) else errors
        return self.normalize_derivative(f"SUMPRODUCT({terms})")

    def normalize_loss(self, total: str, count: str = "row_count") -> str:
        return f"{total}/{count}" if self.mse_factor == 1 else f"{total}/{count}/2"

    def normalize_derivative(self, total: str, count: str = "row_count") -> str:
        return f"2*{total}/{count}" if self.mse_factor == 1 else f"{total}/{count}"

    def describe_formulas(self) -> str:
        half, twice = ("", "2 × ") if self.mse_factor == 1 else ("half of ", "")
        return (
            f"error = prediction - target;  loss = {half}the mean of error²;  "
            f"gradient = {twice}the mean of error × column (× 1 for the intercept)."
        )


def format_prediction(weights: Sequence[str], inputs: Sequence[str]) -> str:
    products = (f"{weight}*{x}" for weight, x in zip(weights[:-1], inputs, strict=True))
    return "+".join([*products, weights[-1]])

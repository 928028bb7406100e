"""The workbook's stochastic or mini-batch descent: its batches, its rate and its values."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from steepest.reports.runs import TableRun
from steepest.reports.workbook.data import WorkbookData

MAX_UPDATES, DEFAULT_UPDATES = 2000, 200
MAX_FORMULA_TERMS = 100_000  # updates * weights^2
MAX_ORDER_CELLS = 50_000


class UpdateRow(NamedTuple):
    epoch: int
    first: int  # the batch's positions in the row order, counting from 1
    last: int
    weights: np.ndarray  # before the update, as are the loss and the gradient
    loss: float
    gradient: np.ndarray


@dataclass(frozen=True)
class BatchPlan:
    """Mini-batch descent on `data`. The rows are visited in `order`, which repeats at its end."""

    data: WorkbookData
    batch_size: int
    rate: float
    order: np.ndarray  # whole epochs of row indices
    update_count: int = DEFAULT_UPDATES

    @classmethod
    def create_plan(cls, data: WorkbookData, fit: TableRun | None, is_rate_automatic: bool) -> Self:
        """Use the batches of a mini-batch `fit`, or else single rows in their given order."""
        # No single row's update overshoots at this rate.
        curvature = 2 * data.mse_factor * np.sum(data.design_matrix**2, axis=1).max()
        stable_rate = min(data.rate, float(f"{0.5 / curvature:.1g}"))
        plan = cls(data, 1, stable_rate, np.arange(len(data.y)))
        if not (fit and has_mini_batches(fit)):
            return plan
        plan = replace(plan, batch_size=int(fit.options.batch_size or 1))
        epoch_count = min(data.epoch_count, max(1, MAX_ORDER_CELLS // data.design_matrix.size))
        max_count = min(MAX_UPDATES, MAX_FORMULA_TERMS // len(data.start) ** 2)
        count = min(max_count, epoch_count * plan.batch_count)
        epoch_count, updates = math.ceil(count / plan.batch_count), fit.history.updates
        if not updates or updates[-1].epoch < epoch_count or fit.options.early_stopping:
            # The fit has too few recorded updates, but its seed determines the order.
            keywords = {name: getattr(fit.options, name) for name in ("shuffle", "seed")}
            keywords |= {"batch_size": plan.batch_size, "eta0": stable_rate}
            updates = data.run_descent(data.weights[0], epoch_count, **keywords).updates
        order = np.concatenate(updates.rows)[: epoch_count * len(data.y)] if updates else plan.order
        rate = stable_rate if is_rate_automatic else data.rate
        return replace(plan, rate=rate, order=order, update_count=count)

    @property
    def batch_count(self) -> int:
        return math.ceil(len(self.data.y) / self.batch_size)

    @cached_property
    def rows(self) -> list[UpdateRow]:
        """The values of the sheet's cells, which continue after the solver would have stopped."""
        data, row_count, weights, rows = self.data, len(self.data.y), self.data.weights[0], []
        for number in range(self.update_count + 1):
            epoch, batch = divmod(number, self.batch_count)
            first = epoch * row_count % len(self.order) + batch * self.batch_size
            last = first + min(self.batch_size, row_count - batch * self.batch_size)
            X, y = data.design_matrix[self.order[first:last]], data.y[self.order[first:last]]
            errors, factor = X @ weights - y, data.mse_factor / len(y)
            loss, gradient = factor * errors @ errors, 2 * factor * errors @ X
            rows.append(UpdateRow(epoch + 1, first + 1, last, weights, loss, gradient))
            weights = weights - self.rate * gradient
        return rows


def has_mini_batches(fit: TableRun) -> bool:
    rule = fit.history.step_rule
    return bool(rule and rule.updates_per_epoch > 1)

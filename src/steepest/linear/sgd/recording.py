"""The updates of a small plain descent, as the kernels log them."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_read_only
from steepest.formulas.update_rules import format_direction
from steepest.kernels.rows import Array
from steepest.kernels.sgd import StepLog
from steepest.kernels.vectors import unpad_params
from steepest.linear.objective import Objective, Point, sum_losses
from steepest.optimize.history import MAX_STORED_PARAMS, Update, Updates, can_store_updates
from steepest.optimize.rules import select_update_rule
from steepest.optimize.step_rule import StepRule


class _KernelCall(NamedTuple):
    epoch: int
    order: Array
    rates: Array
    log: StepLog


class _FullBatchStep(NamedTuple):
    point: Point
    rate: float
    iterate: Array


class UpdateRecorder:
    """Collects what the steps computed. The `Update` records are built when they are first read."""

    def __init__(self, objective: Objective, batch_size: int, initial_iterate: Array) -> None:
        self.objective, self.batch_size, self.initial = objective, batch_size, initial_iterate
        self.epoch_count = 0
        self.calls: list[_KernelCall] = []
        self.full_batch_steps: list[_FullBatchStep] = []

    def begin_epoch(self) -> bool:
        """Count another epoch, and return whether all updates up to its end can be stored."""
        dataset = self.objective.dataset
        self.epoch_count += 1
        update_count = self.epoch_count * -(-dataset.row_count // self.batch_size)
        if not can_store_updates(
            update_count, self.initial.size, self.epoch_count * dataset.row_count
        ):
            return False
        is_small = isinstance(dataset, InMemoryDataset) and dataset.entry_count <= MAX_STORED_PARAMS
        return is_small or self.objective.options.batch_size == "full"

    def allocate_log(self, order: Array, rates: Array, padded_shape: tuple[int, ...]) -> StepLog:
        """Return the arrays in which one kernel call logs its steps on the rows `order`."""
        log = StepLog(
            np.empty((len(rates), *padded_shape)), *np.empty((2, len(order) * padded_shape[0]))
        )
        self.calls.append(_KernelCall(self.epoch_count, order, rates, log))
        return log

    def record_full_batch_step(self, point: Point, rate: float, iterate: Array) -> None:
        self.full_batch_steps.append(_FullBatchStep(point, rate, iterate))

    def create_updates(self) -> Updates:
        initial_params = self.objective.scaling.params_to_raw(self.initial)
        if not self.calls:
            return Updates(initial_params, self._iter_full_batch_updates)
        dataset = self.objective.dataset
        rows = dataset.take_rows(np.arange(dataset.row_count))  # the caller may modify its arrays
        return Updates(initial_params, partial(self._iter_batch_updates, rows))

    def _iter_full_batch_updates(self) -> Iterator[Update]:
        rows, scaling = np.arange(self.objective.dataset.row_count), self.objective.scaling
        for epoch, (point, rate, iterate) in enumerate(self.full_batch_steps, 1):
            gradient = point.gradient + self.objective.penalty.l1 * np.sign(point.params)
            gradient, params = scaling.gradient_to_raw(gradient), scaling.params_to_raw(iterate)
            yield Update(epoch, rows, point.objective, gradient.ravel(), rate, params.ravel())

    def _iter_batch_updates(self, dataset: InMemoryDataset) -> Iterator[Update]:
        objective, old = self.objective, self.initial
        scaling, penalty, options = objective.scaling, objective.penalty, objective.options
        weights = dataset.get_row_weights()
        for epoch, rows, rate, new, scores, derivatives in self._iter_logged_steps():
            y, row_weights = as_read_only(dataset.y[rows]), as_read_only(weights[rows])
            value = sum_losses(objective.loss, y, row_weights, scores) / len(rows)
            gradient = scaling.gradient_to_raw(penalty.l2 * old + penalty.l1 * np.sign(old))
            gradient[:, :-1] += derivatives @ dataset.X[rows]
            gradient[:, -1] += derivatives.sum(axis=1) * options.fit_intercept
            if options.schedule in ("pa1", "pa2"):  # the kernel derives the rate from the loss
                direction = scaling.gradient_from_raw(gradient)
                rate = np.vdot(old - new, direction) / (np.vdot(direction, direction) or 1.0)
            value, params = value + penalty.compute_value(old), scaling.params_to_raw(new)
            yield Update(epoch, rows, value, gradient.ravel(), float(rate), params.ravel())
            old = new

    def _iter_logged_steps(self) -> Iterator[tuple[int, Array, float, Array, Array, Array]]:
        """Yield each step's epoch, rows, rate, new iterate, scores and derivatives."""
        output_count, param_count = self.initial.shape
        for epoch, order, rates, log in self.calls:
            iterates = unpad_params(log.iterates, param_count - 1)
            scores, derivatives = (values.reshape(-1, output_count) for values in log[1:])
            for step, (rate, iterate) in enumerate(zip(rates, iterates, strict=True)):
                batch = slice(step * self.batch_size, (step + 1) * self.batch_size)
                yield (
                    epoch,
                    order[batch],
                    rate,
                    iterate,
                    scores[batch].ravel(),
                    derivatives[batch].T,
                )


def describe_steps(objective: Objective, batch_size: int) -> StepRule:
    """Return the coordinates and the formula of the steps."""
    options, (shift, scale, _) = objective.options, objective.scaling
    remarks = {
        "L1 stops a weight at 0, and applies the remainder later.": bool(
            objective.penalty.l1.any()
        ),
        "A negative weight is set to 0.": options.positive,
        "The model is the mean of these weights.": bool(options.average),
    }
    return StepRule(
        format_direction(select_update_rule(options)),
        updates_per_epoch=-(-objective.dataset.row_count // batch_size),
        scaling=(shift, scale) if shift.any() or (scale != 1).any() else None,
        remarks=tuple(text for text, applies in remarks.items() if applies),
    )

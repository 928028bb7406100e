"""The state of plain descent, and the steps that update it."""

import dataclasses
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import astuple

from steepest.datasets.matrix import as_read_only
from steepest.formulas import schedules
from steepest.formulas.update_rules import SGDRule
from steepest.kernels import sgd as kernels
from steepest.kernels.rows import Array, RowBlock, ScaledRows
from steepest.kernels.sgd import OptimizerBuffers, StepConfig, run_single_row_steps
from steepest.kernels.vectors import (
    allocate_padded,
    allocate_padded_params,
    pad_params,
    unpad_params,
)
from steepest.linear import records
from steepest.linear.objective import Objective, sum_losses
from steepest.linear.records import SGDRecord, SGDVariables, check_field
from steepest.linear.scaling import AffineScaling
from steepest.linear.sgd.recording import UpdateRecorder
from steepest.linear.sgd.shuffling import iter_shuffle_buffers
from steepest.optimize.loop import PlateauDetector
from steepest.optimize.rules import select_update_rule
from steepest.options.linear import LinearOptions


class EpochMeans(NamedTuple):
    """Means over an epoch, with each row evaluated at the iterate that preceded its step."""

    loss: float
    gradient: Array  # weighted by the learning rates


class SGDState(SGDVariables):
    """Everything that is needed to resume plain descent exactly."""

    buffers: OptimizerBuffers
    plateau: PlateauDetector
    scaling: AffineScaling | None = None  # the coordinates of `buffers`

    @classmethod
    def from_params(cls, params: Array, options: LinearOptions) -> Self:
        unallocated = (np.empty((0, 0)) for _ in OptimizerBuffers._fields[1:])
        buffers = OptimizerBuffers(pad_params(params), *unallocated)
        plateau, key = PlateauDetector(options.n_iter_no_change), cls.get_options_key(options)
        max_squares = np.zeros(params.shape[1] - 1)
        return cls(buffers, plateau, options_key=key, seed=options.seed, max_squares=max_squares)

    @staticmethod
    def get_options_key(options: LinearOptions) -> records.SGDOptionsKey:
        return options.optimizer, options.average, options.chooses_rate, options.standardize

    def export_state(self) -> SGDRecord:
        weights, *others = (unpad_params(buffer, self.column_count) for buffer in self.buffers)
        buffers = records.BuffersRecord(weights, *(a if len(a) else None for a in others))
        scaling = records.ScalingRecord(*self.scaling) if self.scaling else None
        return SGDRecord(
            buffers, dataclasses.astuple(self.plateau), scaling, **_get_variables(self)
        )

    @classmethod
    def restore_state(cls, record: SGDRecord) -> Self:
        has_sum = record.buffers.weight_sum is not None
        check_field(has_sum or not record.averaged_step_count, "weight_sum", "an array")
        arrays = (np.empty((0, 0)) if a is None else pad_params(a) for a in astuple(record.buffers))
        buffers, plateau = OptimizerBuffers(*arrays), PlateauDetector(*record.plateau)
        scaling = AffineScaling(*astuple(record.scaling)) if record.scaling else None
        return cls(buffers, plateau, scaling, **_get_variables(record))

    @property
    def column_count(self) -> int:
        return len(self.max_squares)

    def get_iterate(self) -> Array:
        return unpad_params(self.buffers.weights, self.column_count)

    def get_params(self) -> Array:
        """Return the average of the iterates once averaging has begun, and else the last one."""
        if not self.averaged_step_count:
            return self.get_iterate()
        average = self.buffers.weight_sum / self.averaged_step_count
        if len(self.buffers.applied_l1):  # the mean of sparse iterates would be dense
            average *= self.buffers.weights != 0
        return unpad_params(average, self.column_count)

    def synchronize_params(self, raw_params: Array, scaling: AffineScaling) -> None:
        """Restart from `raw_params` if the caller has modified them, and adopt `scaling`."""
        params = (self.scaling or scaling).params_from_raw(raw_params)
        if not np.abs(self.get_params() - params).max() <= 1e-9 * np.abs(params).max():
            self.reset_params(params)
        self.scaling = scaling

    def reset_params(self, params: Array) -> None:
        self.buffers.weights[:] = pad_params(params)
        self.buffers.weight_sum[:] = self.averaged_step_count = 0

    def scale_params(self, factors: Array) -> None:
        for buffer in self.buffers.weights, self.buffers.weight_sum:
            if len(buffer):
                buffer[:, : len(factors)] *= factors

    def remap_columns(self, source: Array, target: Array, column_count: int) -> None:
        """Resize the state to `column_count` columns, moving column source[i] to target[i]."""
        buffers = []
        for old in self.buffers:
            new = allocate_padded_params(column_count, len(old)) if len(old) else old
            if len(old):
                new[:, target], new[:, -1] = old[:, source], old[:, -1]
            buffers.append(new)
        max_squares = np.zeros(column_count)
        max_squares[target] = self.max_squares[source]
        self.buffers, self.max_squares, self.scaling = OptimizerBuffers(*buffers), max_squares, None

    def extract_columns(self, indices: Array) -> Self:
        """Return a copy for the columns `indices`, plus one column that represents all others.

        Its weight starts at 1, so that `merge_columns` can read the decay of an untouched column.
        """
        substate = copy(self)
        substate.remap_columns(indices, np.arange(len(indices)), len(indices) + 1)
        substate.buffers.weights[:, len(indices)] = 1
        return substate

    def merge_columns(self, substate: Self, indices: Array) -> Self:
        """Expand an updated result of `extract_columns` into these buffers, and return it."""
        updated, count = substate.buffers, len(indices)
        buffers = OptimizerBuffers._make(
            allocate_padded_params(self.column_count, len(new)) if len(new) > len(old) else old
            for old, new in zip(self.buffers, updated, strict=True)
        )
        if len(buffers.weight_sum):
            buffers.weight_sum[:] += updated.weight_sum[0, count] * buffers.weights
        if (decay := updated.weights[0, count]) != 1:
            buffers.weights[:] *= decay
        for old, new in zip(buffers, updated, strict=True):
            if len(new):
                old[:, indices], old[:, -1] = new[:, :count], new[:, -1]
        self.max_squares[indices] = substate.max_squares[:count]
        substate.buffers, substate.max_squares, substate.scaling = buffers, self.max_squares, None
        return substate

    def run_epoch(
        self, objective: Objective, batch_size: int, recorder: UpdateRecorder | None = None
    ) -> EpochMeans | None:
        """Take one step for each batch. Only the single-row kernel returns the epoch's means."""
        dataset, options = objective.dataset, objective.options
        is_shuffled = options.shuffle and dataset.row_count > batch_size
        seed = [self.seed, self.epoch_count] if is_shuffled else None
        self.epoch_count += 1
        dispatcher = _KernelDispatcher(self, objective, batch_size, recorder)
        initial = self.get_iterate()
        for rows, order in iter_shuffle_buffers(dataset, batch_size, seed):
            block, start = rows.to_block(), 0
            if options.chooses_rate or options.standardize:
                block = block._replace(X=ScaledRows(block.X, *objective.padded_scaling))
            max_steps = max(1, rows.get_max_rows_per_call(len(initial)) // batch_size)
            while start < len(order):
                unaveraged_steps = int(options.average) - 1 - self.step_count
                step_count = min(max_steps, unaveraged_steps) if unaveraged_steps > 0 else max_steps
                dispatcher.run_steps(block, order[start : start + step_count * batch_size])
                start += step_count * batch_size
        if not dispatcher.uses_single_row_kernel:
            return None
        gradient = (initial - self.get_iterate()) / dispatcher.rate_sum
        return EpochMeans(dispatcher.loss_sum / objective.total_weight, gradient)

    def apply_batch_step(self, objective: Objective, gradient: Array) -> None:
        """Take one step with `gradient`, that of the mean loss over all rows."""
        options, config = objective.options, self.configure_steps(objective, 0, uses_rule=True)
        self.buffers.gradient[:] = pad_params(gradient)
        rule, rate = select_update_rule(options), self.compute_rates(options, 1)[0]
        kernels.apply_full_batch_step(rule, config, self.buffers, rate, float(self.step_count))
        self.epoch_count += 1
        self.count_steps(1, config)

    def compute_rates(self, options: LinearOptions, step_count: int) -> Array:
        rates = np.full(step_count, self.base_rate * self.rate_factor)
        if options.schedule in ("optimal", "invscaling"):
            t = np.arange(self.step_count + 1.0, self.step_count + 1.0 + step_count)
            if options.schedule == "optimal":
                rates = schedules.compute_optimal_rates(t, options.alpha)
            else:
                power = options.decay_power
                rates = schedules.compute_inverse_scaling_rates(t, self.base_rate, power)
        self.last_rate = float(rates[-1])
        return rates

    def count_steps(self, step_count: int, config: StepConfig) -> None:
        self.step_count += step_count
        self.averaged_step_count += step_count * config.is_averaging

    def configure_steps(self, objective: Objective, batch_size: int, uses_rule: bool) -> StepConfig:
        """Return the configuration of the next steps, and allocate the buffers that they need."""
        options, is_proximal = objective.options, not objective.is_smooth
        is_averaging = 0 < int(options.average) <= self.step_count + 1
        moment_count = select_update_rule(options).buffer_count
        requirements = {
            "weight_sum": is_averaging,
            "gradient": uses_rule,
            "first_moment": moment_count > 0,
            "second_moment": moment_count > 1,
            "applied_l1": is_proximal,
            "last_visit": uses_rule and not objective.dataset.is_dense,
        }
        for name, is_required in requirements.items():
            if is_required and not len(getattr(self.buffers, name)):
                buffer = allocate_padded(*self.buffers.weights.shape)
                self.buffers = self.buffers._replace(**{name: buffer})
        l2, l1, lower_bound = map(pad_params, objective.penalty)
        fit_intercept = bool(options.fit_intercept)
        return StepConfig(batch_size, l2, l1, lower_bound, is_proximal, fit_intercept, is_averaging)


def _get_variables(source: SGDVariables) -> dict[str, Any]:
    return {name: getattr(source, name) for name in SGDVariables.__struct_fields__}


class _KernelDispatcher:
    """Runs one epoch's steps in the most specialised kernel that supports the options."""

    def __init__(
        self,
        state: SGDState,
        objective: Objective,
        batch_size: int,
        recorder: UpdateRecorder | None,
    ) -> None:
        self.state, self.objective, self.batch_size = state, objective, batch_size
        self.recorder = recorder
        options, output_count = objective.options, len(state.buffers.weights)
        self.rule = select_update_rule(options)
        self.uses_rule = not isinstance(self.rule, SGDRule) or options.chooses_rate
        self.uses_rule |= bool(objective.problem.penalty.columns)  # others assume one penalty
        self.scratch = np.empty((2, batch_size * output_count))
        self.config = state.configure_steps(objective, batch_size, self.uses_rule)
        self.passive_aggressive = None
        if options.schedule in ("pa1", "pa2"):
            variant = int(options.schedule[-1])
            self.passive_aggressive = schedules.PassiveAggressive(variant, state.base_rate)
        is_basic_step = objective.is_smooth and not (self.passive_aggressive or options.average)
        is_single_score = batch_size == output_count == 1
        self.uses_single_row_kernel = is_single_score and is_basic_step and not self.uses_rule
        self.loss_sum = self.rate_sum = 0.0

    def run_steps(self, block: RowBlock, order: Array) -> None:
        state, options, loss = self.state, self.objective.options, self.objective.loss
        if int(options.average) == state.step_count + 1:
            self.config = state.configure_steps(self.objective, self.batch_size, self.uses_rule)
        rates = state.compute_rates(options, -(-len(order) // self.batch_size))
        inputs, config, buffers = (block, order, rates, loss), self.config, state.buffers
        log = kernels.EMPTY_LOG
        if self.recorder:
            log = self.recorder.allocate_log(order, rates, buffers.weights.shape)
        if self.uses_rule:
            t = float(state.step_count)
            kernels.run_rule_steps(*inputs, self.rule, config, buffers, t, self.scratch, log)
        elif self.uses_single_row_kernel:
            y, weights, scores = visited = np.empty((3, len(order)))
            intercept_rate = float(config.fit_intercept)
            run_single_row_steps(
                *inputs, config.l2[0], intercept_rate, buffers.weights[0], visited, log
            )
            self.loss_sum += sum_losses(loss, as_read_only(y), as_read_only(weights), scores)
            self.rate_sum += rates.sum()
        else:
            state.total_l1 = kernels.run_sgd_steps(
                *inputs, self.passive_aggressive, config, buffers, state.total_l1, self.scratch, log
            )
        state.count_steps(len(rates), config)

"""Plain descent: textbook batch, mini-batch or stochastic gradient descent."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from steepest.errors import Message, OptionName, StopReason
from steepest.formulas.losses import is_piecewise
from steepest.kernels.rows import Array
from steepest.linear.objective import (
    MomentAccumulator,
    Objective,
    PassSums,
    Point,
    run_initial_pass,
    sum_losses,
)
from steepest.linear.prediction import compute_scores
from steepest.linear.scaling import AffineScaling, ColumnMoments
from steepest.linear.sgd import rates
from steepest.linear.sgd.rates import raise_divergence
from steepest.linear.sgd.recording import UpdateRecorder, describe_steps
from steepest.linear.sgd.state import SGDState
from steepest.linear.solver_selection import create_automatic_solver
from steepest.optimize.history import Updates
from steepest.optimize.loop import IterationState, PlateauDetector, Solver, Termination
from steepest.options.linear_fields import DEFAULT_TOL
from steepest.options.losses import LOSS_REGISTRY

MAX_PLATEAU_GAP = 0.05  # a plateau with a larger relative gap is not convergence
CHEAP_PASS_COST = 2**21
MAX_GAP_EPOCHS = 50


class SGDSolver(Solver):
    """Epochs of `SGDState`'s steps, with the schedule, plateau test and divergence test."""

    name: str
    records_updates = True
    recorder: UpdateRecorder | None = None

    def __init__(
        self,
        standardized: Objective,
        moments: ColumnMoments | None,
        raw_params: Array,
        sums: PassSums,
        state: SGDState | None,
    ) -> None:
        """`sums` is the initial pass at `raw_params`. `moments` is `None` if not computed."""
        options, dataset = standardized.options, standardized.dataset
        self.options, self.output_count, self.initial_sums = options, len(raw_params), sums
        self.moments, self.is_point_exact = moments, True
        self.state = state = state or SGDState.from_params(raw_params, options)
        self.batch_size = batch_size = rates.get_batch_size(standardized)
        estimate = None
        if options.chooses_rate:
            estimate = rates.estimate_null_curvature(standardized, self.output_count)
        state.max_squares[:], state.scaling = 0, None
        objective = rates.apply_step_scaling(standardized, moments, estimate, state.max_squares)
        state.synchronize_params(raw_params, objective.scaling)
        self.objective, params = objective, objective.scaling.params_from_raw(raw_params)
        self.point = self.start = objective.create_point(params, sums)
        state.base_rate = options.initial_rate
        if estimate:
            state.base_rate = rates.compute_stable_rate(objective, estimate, batch_size)
        (target_sum,) = dataset.sum_partitions(lambda p: [float(p.y.sum())])
        fingerprint = state.base_rate, dataset.row_count, target_sum, *options.penalty_strengths
        if fingerprint != state.problem_fingerprint:
            state.plateau, state.rate_factor = PlateauDetector(0), 1.0
            state.problem_fingerprint = fingerprint
        state.plateau.max_stalled_iterations = options.n_iter_no_change
        self.stops_on_plateau = options.tol is not None
        self.has_plateaued, self.max_value = False, 0.0
        # With few steps per epoch, momentum's oscillations can outlast the plateau test.
        has_few_steps = batch_size * 10 > dataset.row_count and options.schedule == "auto"
        is_full_batch = options.batch_size == "full"
        self.may_oscillate = options.schedule != "adaptive" and (has_few_steps or is_full_batch)
        variant = "batch" if batch_size == dataset.row_count else "mini-batch"
        self.name = f"{'stochastic' if batch_size == 1 else variant} {options.optimizer or 'sgd'}"

    def iterate_epochs(self) -> Iterator[IterationState]:
        state = self.state
        yield self.objective.create_state(self.start)
        if self.options.chooses_rate and not self.start.params.any() and not state.step_count:
            # A derived rate suits the target's spread, and is too small to reach a distant mean.
            state.buffers.weights[:, -1] = self.objective.null_score
        if self.records_updates:
            self.recorder = UpdateRecorder(self.objective, self.batch_size, state.get_iterate())
            self.step_rule = describe_steps(self.objective, self.batch_size)
        while not self.has_plateaued:
            previous_value = self.point.objective
            self.point = self._run_epoch()
            self._update_schedule(previous_value, self.point.objective)
            yield self.objective.create_state(self.point, state.last_rate)
            if not self.point.objective < 1e12 * self.start.objective:
                self._check_divergence()

    def get_updates(self) -> Updates | None:
        return self.recorder.create_updates() if self.recorder else None

    def _run_epoch(self) -> Point:
        objective, state = self.objective, self.state
        if self.recorder and not self.recorder.begin_epoch():
            self.recorder = None
        if self.options.batch_size == "full":
            point = self.point
            if state.averaged_step_count or point is self.start:
                point = objective.evaluate_at(state.get_iterate())
            state.apply_batch_step(objective, point.gradient - objective.penalty.l2 * point.params)
            if self.recorder:
                self.recorder.record_full_batch_step(point, state.last_rate, state.get_iterate())
        else:
            means = state.run_epoch(objective, self.batch_size, self.recorder)
            # An exact evaluation would add a third to the epoch's time.
            if means and objective.dataset.pass_cost > CHEAP_PASS_COST:
                params, self.is_point_exact = state.get_params(), False
                value = means.loss + objective.penalty.compute_value(params)
                return Point(params, value, means.gradient, value, math.nan, [])
        return objective.evaluate_at(state.get_params())

    def _update_schedule(self, previous_value: float, value: float) -> None:
        state, tol = self.state, self.options.tol or 0.0
        state.increase_count = state.increase_count + 1 if value > previous_value else 0
        if self.options.schedule == "auto" and state.increase_count % 5 == 1:
            state.rate_factor /= 2
        if self.stops_on_plateau:
            margin = tol * max(value, 1e-12 * self.start.objective)
            if self.options.loss == "perceptron":  # its objective falls as the weights shrink
                self.max_value = max(self.max_value, value)
                margin = 10 * tol * self.max_value
            if self.may_oscillate and value > previous_value + margin:
                state.plateau.best = math.inf
            is_plateau = state.plateau.record_value(value, margin)
            self.has_plateaued = is_plateau and not self.reduce_rate()

    def reduce_rate(self) -> bool:
        """Apply scikit-learn's "adaptive" schedule: divide the rate by 5 until it is below 1e-6."""
        is_reduced = self.options.schedule == "adaptive" and self.state.last_rate > 1e-6
        if is_reduced:
            self.state.rate_factor /= 5
        return is_reduced

    @cached_property
    def _baseline(self) -> float:
        """An upper bound on the objective of a stable descent."""
        if self.options.loss == "perceptron":  # the zero vector is its minimiser
            return math.inf
        null_loss = self.objective.compute_constant_loss(0.0, self.output_count)
        return max(self.start.objective, null_loss)

    def _check_divergence(self) -> None:
        """Tolerate gradient noise, and the oscillation of a loss with a bounded derivative."""
        value, options = self.point.objective, self.options
        is_bounded = LOSS_REGISTRY[options.loss].has_bounded_derivative
        if not math.isfinite(value):
            raise_divergence(self.objective, self.output_count, "the objective overflowed")
        if value <= self.start.objective or value <= self._baseline:
            return
        if is_bounded and options.schedule == "optimal":  # its first steps are large by design
            return
        is_increasing = self.state.increase_count >= 3 and options.batch_size == "full"
        limit = (1000 if is_bounded else 10) * self._baseline
        if value > limit or (is_increasing and not is_bounded):
            symptom = f"the objective rose from {self.start.objective:.6g} to {value:.6g}"
            raise_divergence(self.objective, self.output_count, symptom)

    def _evaluate_loss(self) -> float:
        objective = self.objective
        params, loss = objective.scaling.params_to_raw(self.point.params), objective.loss
        (total,) = objective.dataset.sum_partitions(
            lambda p: [
                sum_losses(
                    loss, p.y, p.weights, compute_scores(p.X, params, p.offset, p.n_jobs).ravel()
                )
            ]
        )
        return float(total / objective.total_weight)

    def get_termination(self) -> Termination:
        if not self.is_point_exact:  # an epoch's mean misses what a step does to earlier rows
            value = self._evaluate_loss() + self.objective.penalty.compute_value(self.point.params)
            self.point = self.point._replace(objective=value)
        self._check_divergence()
        value, options, estimate = self.point.objective, self.options, self._estimate_gap()
        gap = value if estimate is None else min(value, estimate)
        if value > self.start.objective and value > self._baseline and not options.chooses_rate:
            message = "Stopped with a worse objective than at the start."
            warning = f"{message} Use a lower learning rate, or leave it unset."
            return Termination(StopReason.DIVERGED, False, gap, message, warning)
        if options.tol is None:
            message = "Ran the epochs that were requested."
            return Termination(StopReason.FIXED_EPOCHS, gap <= DEFAULT_TOL * value, gap, message)
        if not self.has_plateaued:
            reason, advice = StopReason.MAX_ITER, t"Raise {OptionName('max_iter')}"
            message = "Stopped at the limit on epochs, still improving."
        elif options.loss == "perceptron" and self._evaluate_loss() > 0:
            reason = StopReason.STALLED
            advice = t"If the classes overlap, use {OptionName('loss', 'hinge')}"
            message = "Stopped improving, with some rows still misclassified."
        elif estimate and estimate > max(MAX_PLATEAU_GAP * value, 1e-9 * self.start.objective):
            reason = StopReason.STALLED
            advice = t"Change the learning rate or use {OptionName('standardize', True)}"
            message = f"Stopped improving, with a relative optimality gap of {gap / value:.0%}."
        else:
            message = "Converged: the objective stopped improving."
            return Termination(StopReason.CONVERGED, True, gap, message)
        suffix = "." if options.loss == "perceptron" else ", or use the automatic solver."
        warning = Message(t"The fit did not converge. {message} {Message(advice)}{suffix}")
        return Termination(reason, False, gap, message, warning)

    def _estimate_gap(self) -> float | None:
        """Compare the objective with the automatic solver's, to verify a plateau.

        Without a plateau, the comparison justifies its cost only on a small, smooth problem.
        """
        objective, moments, dataset = self.objective, self.moments, self.objective.dataset
        if self.options.loss == "perceptron":
            return None
        is_small = dataset.pass_cost * 8 <= CHEAP_PASS_COST
        if not (self.has_plateaued or (is_small and not is_piecewise(objective.loss))):
            return None
        start = objective.scaling.params_to_raw(self.start.params)
        # Without moments the fit is large and sparse, so a rough estimate must suffice.
        precision = 1e-4 if moments else 0.2
        if not moments:
            moments = run_initial_pass(dataset, objective.loss, start, MomentAccumulator(dataset))[
                0
            ]
        assert moments
        scaling = AffineScaling.create_standardization(moments, self.options.fit_intercept)
        objective = objective.change_scaling(scaling, moments)
        objective = replace(objective, options=replace(self.options, tol=DEFAULT_TOL))
        rng, gap = np.random.default_rng(0), 0.0
        solver = create_automatic_solver(objective, start, self.initial_sums, None, rng)
        for iteration in islice(solver.iterate_epochs(), MAX_GAP_EPOCHS):
            gap = max(gap, self.point.objective - iteration.objective)
            if iteration.gap < precision * gap:
                break
        return gap

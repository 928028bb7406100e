"""The cost model that selects the solvers of an automatic fit, and the checks of a named solver."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.threads import map_ordered, resolve_thread_count
from steepest.errors import Message, OptionError, OptionName
from steepest.formulas.losses import SoftmaxLoss, SquaredHingeLoss, is_nonsmooth, is_piecewise
from steepest.kernels.rows import Array
from steepest.linear.driver import (
    DualStart,
    Logger,
    OneVersusRestAdapter,
    SolverChoice,
    SolverDriver,
    StartStatistics,
)
from steepest.linear.objective import Objective, PassSums
from steepest.linear.solvers.directions import DirectionSolver
from steepest.linear.solvers.dual_ascent import DualAscentSolver, has_small_sensitivity
from steepest.linear.solvers.interior_point import (
    ActiveSetSolver,
    InteriorPointSolver,
    SmoothedNewtonSolver,
    estimate_step_cost,
    uses_active_set,
)
from steepest.linear.solvers.joint_dual import (
    SoftmaxDualSolver,
    compute_dual_starts,
    supports_joint_sweeps,
)
from steepest.linear.solvers.newton import NewtonSolver
from steepest.linear.solvers.preconditioners import DiagonalPreconditioner
from steepest.linear.solvers.row_space import RowBasis, RowBasisAdapter
from steepest.linear.solvers.working_set import WorkingSetSolver
from steepest.linear.stopping import StoppingCriterion
from steepest.optimize.loop import Solver

MAX_INTERIOR_POINT_PASSES = 15  # if one interior-point step costs more, dual ascent runs first
MAX_STALLED_DUAL_EPOCHS, MAX_STALLED_SMOOTH_EPOCHS = 40, 8
MIN_PARALLEL_COST = 2**20  # of a pass; below it, the classes' threads would contend for the GIL


def create_automatic_solver(
    objective: Objective,
    raw_params: Array,
    sums: PassSums,
    gram: Array | None,
    rng: np.random.Generator,
    log: Logger | None = None,
) -> Solver:
    """Return a driver, or an adapter around drivers. `sums` is the initial pass at `raw_params`."""
    # A warm start's coefficient of a constant column moves into the intercept.
    params = objective.scaling.params_from_raw(raw_params) * objective.scaling.active_mask
    if basis := RowBasis.create_if_applicable(objective):
        if log:
            log(f"Row basis: the penalty is L2, and the rows span {basis.rank} dimensions.")
        solver = create_automatic_solver(*basis.reduce_problem(params), None, rng, log)
        start = objective.create_state(objective.create_point(params, sums))
        return RowBasisAdapter(solver, basis, start)
    if is_piecewise(objective.loss) and objective.dataset.fits_in_memory:
        objective = objective.replace_dataset(objective.dataset.materialize_rows())
    is_warm = bool(raw_params.any()) and objective.options.init == "zeros"
    statistics = StartStatistics(len(params), rng, is_warm, gram=gram)
    if len(params) > 1 and not isinstance(objective.loss, SoftmaxLoss):
        return _create_one_versus_rest(objective, params, sums, statistics, log)
    point = objective.create_point(params, sums)
    return SolverDriver(objective, point, select_solvers(objective, statistics), rng, log)


def _create_one_versus_rest(
    objective: Objective,
    params: Array,
    sums: PassSums,
    statistics: StartStatistics,
    log: Logger | None,
) -> Solver:
    class_count, is_cold = len(params), not params.any()
    statistics, rngs = statistics._replace(output_count=1), statistics.rng.spawn(class_count)
    dual_starts: Sequence[DualStart | None] = [None] * class_count
    is_joint = is_cold and supports_joint_sweeps(objective, class_count)
    if is_joint and select_solvers(objective, statistics)[0].name == "dual":
        objective = objective.replace_dataset(objective.dataset.materialize_rows())
        dual_starts = compute_dual_starts(objective, class_count, statistics.rng)
    # Partitions have their executor's threads, and a log's lines must not interleave.
    dataset, drivers = objective.dataset, list[Solver]()
    is_parallel = isinstance(dataset, InMemoryDataset) and dataset.pass_cost >= MIN_PARALLEL_COST
    thread_count = resolve_thread_count(dataset.n_jobs) if is_parallel and not log else 1

    def create_driver(label: int) -> Solver:
        binary = objective.replace_dataset(dataset.map_lazily(partial(_binarize_targets, label)))
        if thread_count > 1:
            binary.dataset.n_jobs = math.ceil(thread_count / class_count)
        if is_cold:  # every class then has the same loss
            loss, squares = sums.loss / class_count, sums.squared_derivatives / class_count
            class_sums = PassSums(loss, squares, sums.gradient[label, None], loss, [])
            start = binary.create_point(params[label, None], class_sums)
        else:
            start = binary.evaluate_at(params[label, None])
        class_statistics = statistics._replace(rng=rngs[label], dual_start=dual_starts[label])
        return SolverDriver(
            binary, start, select_solvers(binary, class_statistics), rngs[label], log
        )

    map_ordered(create_driver, range(class_count), drivers.append, thread_count)
    return OneVersusRestAdapter(drivers, thread_count)


def _binarize_targets(label: int, partition: InMemoryDataset) -> InMemoryDataset:
    return partition.replace_vectors(y=np.where(partition.y == label, 1.0, -1.0))


def select_solvers(objective: Objective, statistics: StartStatistics) -> list[SolverChoice]:
    """Return the solvers to run in order, each with the reason for it."""
    candidates = _Candidates(objective, statistics)
    if (name := objective.options.solver) == "auto":
        return [*candidates.select_by_cost(), candidates.create_last_choice()]
    if reason := candidates.find_refusal_reason(name):
        raise OptionError(t"{OptionName('solver', name)} cannot solve this problem: {reason}.")
    return candidates.select_by_name(name)


class _Candidates:
    """The solvers for one objective, with their costs and requirements."""

    def __init__(self, objective: Objective, statistics: StartStatistics) -> None:
        self.objective, self.dataset = objective, objective.dataset
        name = objective.options.solver
        is_lbfgs = name.endswith("lbfgs")
        requires_full_hessian = True if name.endswith("newton") else False if is_lbfgs else None
        self.statistics = statistics._replace(gram=None) if is_lbfgs else statistics
        self.directions = DirectionSolver(objective, statistics, requires_full_hessian)

    @property
    def interior_point_passes(self) -> float:
        return estimate_step_cost(self.objective) / self.directions.pass_cost

    def select_by_cost(self) -> list[SolverChoice]:
        objective, dataset = self.objective, self.dataset
        if not is_piecewise(objective.loss):
            if self.directions.preconditioner.is_full_hessian:
                return self._list_newton("the loss is smooth, and the Hessian costs few passes")
            if objective.is_smooth:
                if choices := self._list_smooth_dual():
                    self.statistics = self.statistics._replace(is_warm=True)
                    return choices + self._list_newton("dual ascent has stalled")
                return self._list_newton("the loss is smooth, and the Hessian costs many passes")
            reason = "the penalty is nonsmooth, and the Hessian of all columns costs many passes"
            return self._list_working_set(reason)
        passes = self.interior_point_passes
        reason = f"the loss is piecewise, and an interior-point step costs {passes:.2g} passes"
        if passes == math.inf:
            reason = (
                "the loss is piecewise, and the interior-point system is too large to factorise"
            )
        elif passes <= MAX_INTERIOR_POINT_PASSES or not dataset.fits_in_memory:
            return self._list_active_set(reason)
        choices = self._list_dual(reason, 5 + int(min(passes / 5, MAX_STALLED_DUAL_EPOCHS)))
        return choices + self._list_active_set("dual ascent has stalled", is_fallback=True)

    def create_last_choice(self) -> SolverChoice:
        name, reason = (
            InteriorPointSolver.get_name(self.objective),
            "it solves on all rows and columns",
        )
        return SolverChoice(name, reason, partial(InteriorPointSolver, self.objective))

    def select_by_name(self, name: str) -> list[SolverChoice]:
        reason = "it was requested"
        match name:
            case "working-set":
                return self._list_working_set(reason)
            case "interior-point":
                return [*self._list_active_set(reason), self.create_last_choice()]
            case "dual":
                return self._list_dual(reason, None)
        return self._list_newton(reason)

    def find_refusal_reason(self, name: str) -> str | None:
        objective, loss = self.objective, self.objective.loss
        loss_option = OptionName("loss", objective.options.loss)
        if name == "interior-point":
            has_terms = InteriorPointSolver.get_name(objective) == name
            return (
                None
                if has_terms
                else Message(t"it needs a piecewise loss or a nonsmooth penalty, not {loss_option}")
            )
        if name == "dual":
            reason = Message(t"it needs a piecewise loss or a squared hinge, not {loss_option}")
            return None if is_piecewise(loss) or isinstance(loss, SquaredHingeLoss) else reason
        if name == "working-set" and is_piecewise(loss):
            return Message(t"it does not support the piecewise {loss_option}")
        if is_nonsmooth(loss):
            return Message(t"it needs a smooth loss, and {loss_option} is nonsmooth")
        if objective.is_smooth != (name in ("newton", "lbfgs")):
            verb = "needs" if objective.is_smooth else "does not support"
            penalty, positive = OptionName("penalty"), OptionName("positive", True)
            return Message(t"it {verb} an L1 {penalty} or {positive}")
        if name.endswith("newton") and self.directions.preconditioner.estimate_cost() == math.inf:
            return f"the Hessian of {self.dataset.column_count} columns is too large to factorise"
        return None

    def _list_newton(self, reason: str) -> list[SolverChoice]:
        create = partial(NewtonSolver, self.objective, self.statistics, self.directions)
        return [SolverChoice(self.directions.solver_name, reason, create)]

    def _list_working_set(self, reason: str) -> list[SolverChoice]:
        create = partial(WorkingSetSolver, self.objective, self.statistics.rng)
        return [SolverChoice("working-set", reason, create)]

    def _list_dual(self, reason: str, max_stalled_iterations: int | None) -> list[SolverChoice]:
        create = partial(DualAscentSolver, self.objective, self.statistics, max_stalled_iterations)
        return [SolverChoice("dual", reason, create)]

    def _list_smooth_dual(self) -> list[SolverChoice]:
        """Return dual ascent if the L2 penalty makes it converge faster than diagonal L-BFGS."""
        objective, (count, rng, is_warm, *_) = self.objective, self.statistics
        is_diagonal = isinstance(self.directions.preconditioner, DiagonalPreconditioner)
        is_cold = not is_warm and objective.options.init == "zeros"
        if not (is_diagonal and is_cold) or StoppingCriterion(objective, count).full_precision:
            return []
        reason = "the rows are sparse, and the L2 penalty is strong enough for dual steps"
        if isinstance(objective.loss, SquaredHingeLoss) and has_small_sensitivity(objective):
            return self._list_dual(reason, MAX_STALLED_SMOOTH_EPOCHS)
        # The duals are one array of float32, where the limit allows a dozen of float64.
        can_hold_duals = self.dataset.row_count * count <= 12 * objective.max_vector_size
        if count > 1 and can_hold_duals and supports_joint_sweeps(objective, count):
            return [SolverChoice("dual", reason, partial(SoftmaxDualSolver, objective, rng))]
        return []

    def _list_active_set(self, reason: str, is_fallback: bool = False) -> list[SolverChoice]:
        """Return the solvers that spare the interior-point method most rows, if there are many."""
        objective, name = self.objective, "interior-point"
        is_applicable = is_piecewise(objective.loss) and uses_active_set(self.dataset)
        if not (is_applicable and self.interior_point_passes < math.inf):
            return []
        statistics = self.statistics._replace(is_warm=self.statistics.is_warm or is_fallback)
        create = partial(SmoothedNewtonSolver, objective, statistics, self.directions)
        return [
            SolverChoice(name, f"{reason}; smoothing runs first", create),
            SolverChoice(
                name,
                "it solves on the rows nearest a breakpoint",
                partial(ActiveSetSolver, objective),
            ),
        ]

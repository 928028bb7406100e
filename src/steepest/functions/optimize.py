"""`minimize`, `maximize` and `gradient`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from steepest.errors import OptionError, StopReason
from steepest.functions.batches import (
    BoldDriverBatchSolver,
    ConstantRateBatchSolver,
    Data,
    convert_data,
)
from steepest.functions.derivatives import DifferentiableFunction
from steepest.functions.descent import X0, DescentSolver
from steepest.functions.first_order import BoldDriverSolver, ConstantRateSolver
from steepest.functions.function import ScalarFunction, UserFunction, check_callable
from steepest.functions.quasi_newton import ProjectedLBFGS, minimize_others
from steepest.optimize.loop import Callback, run_solver
from steepest.options.functions import DEFAULT_BATCH_EPOCHS, MinimizeOptions

LIMIT_REASONS = StopReason.MAX_ITER, StopReason.FIXED_EPOCHS  # SciPy's status 1


def minimize(
    f: UserFunction,
    x0: ArrayLike,
    *,
    jac: UserFunction | bool | None = None,
    args: object = (),
    data: object = None,
    batch_size: int | str | None = None,
    shuffle: bool = True,
    random_state: int | None = 0,
    bounds: object = None,
    optimizer: str | None = None,
    momentum: float | None = None,
    beta2: float | None = None,
    learning_rate: float | str = "auto",
    max_iter: int | None = None,
    tol: float | None = MinimizeOptions.tol,
    callback: Callback | None = None,
) -> OptimizeResult:
    """Find a local minimum of a function by descent from `x0`.

    Parameters
    ----------
    f : function
        `f(x, *args)` returns a number. `x` has the shape of `x0`.
    x0 : number or array
        The initial point. It is projected onto the bounds.
    jac : function or True, optional
        `jac(x, *args)` returns the gradient; True means that `f` returns (value, gradient).
        Without it, autograd differentiates `f` if it can, and central differences do if not.
    args : tuple
    data : tuple of arrays with equal numbers of rows, optional
        `f` and `jac` are then called as `f(x, *batch, *args)`, and return a mean over the rows.
    batch_size : int or "full", optional
        The rows of `data` in each update, by default all.
    shuffle : bool
        Shuffle the rows in each epoch.
    random_state : int or None
        The seed of the shuffling.
    bounds : (low, high), a list of such pairs, or scipy.optimize.Bounds
        None in a pair means no limit.
    optimizer : str, optional
        "lbfgs", "sgd", "momentum", "nesterov", "adagrad", "rmsprop" or "adam". The default is
        "lbfgs", or "sgd" if a learning rate or a batch size is given.
    momentum : float, optional
        The coefficient of "momentum" and "nesterov", and the first of "adam", by default 0.9.
    beta2 : float, optional
        The decay of the mean squared gradient, by default 0.999 for "adam" and 0.9 for "rmsprop".
    learning_rate : float or "auto"
        A number gives the textbook algorithm at that constant rate.
    max_iter : int, optional
        The maximum number of steps, by default 10,000; with mini-batches, of epochs (100).
    tol : float or None
        Test for a minimum when `abs(gradient) * maximum(abs(x), 1) <= tol` for every variable.
        The test requires a relative accuracy of `tol ** 0.75` in `x`.
        None with a constant rate takes exactly `max_iter` steps.
    callback : function, optional
        Called with an `Epoch` after each step. Returning True stops the run.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `x`, `fun`, `jac`, `success`, `status`, `message`, `nit`, `nfev` and `njev` as in SciPy;
        `stop_reason`; `history`; `bounds`; `method`; and `derivatives`, which is "jac",
        "autograd" or "central differences". After a failure, `message` has a remedy.

    Examples
    --------
    >>> minimize(lambda p: (p[0] - 3) ** 2 + (p[1] + 1) ** 2, [0, 0]).x.round(6)
    array([ 3., -1.])
    """
    return _optimize_function(1, **locals())


def maximize(
    f: UserFunction,
    x0: ArrayLike,
    *,
    jac: UserFunction | bool | None = None,
    args: object = (),
    data: object = None,
    batch_size: int | str | None = None,
    shuffle: bool = True,
    random_state: int | None = 0,
    bounds: object = None,
    optimizer: str | None = None,
    momentum: float | None = None,
    beta2: float | None = None,
    learning_rate: float | str = "auto",
    max_iter: int | None = None,
    tol: float | None = MinimizeOptions.tol,
    callback: Callback | None = None,
) -> OptimizeResult:
    """Find a local maximum by gradient ascent. The arguments are those of `minimize`.

    Values and gradients, in the result and its history, are those of `f` itself.

    Examples
    --------
    >>> round(maximize(lambda x: 5 - (x - 2) ** 2, 0).fun, 6)
    5.0
    """
    return _optimize_function(-1, **locals())


def gradient(f: UserFunction) -> UserFunction:
    """Return a function for the gradient of `f(x, *args)` with respect to `x`, in its shape.

    It uses autograd where that agrees with a finite difference, and central differences elsewhere.

    Examples
    --------
    >>> gradient(lambda x: x**3)(2.0)
    12.0
    """
    check_callable(f)

    def compute_gradient(x: Any, *args: object) -> np.ndarray | float:
        with np.errstate(all="ignore"):
            function = ScalarFunction(f, x, args, point_name="x")
            partials = DifferentiableFunction(function).compute_start_gradient()
        return partials.reshape(np.shape(x)) if np.ndim(x) else float(partials[0])

    return compute_gradient


def _optimize_function(
    sign: int,
    f: UserFunction,
    x0: ArrayLike,
    jac: Any,
    args: object,
    data: object,
    bounds: object,
    max_iter: int | None,
    **kwargs: Any,
) -> OptimizeResult:
    options, arrays = MinimizeOptions(**kwargs), convert_data(data)
    if not arrays and (options.batch_size or not options.shuffle or options.random_state):
        raise ValueError("batch_size, shuffle and random_state apply to the rows of data=(x, y).")
    size = options.batch_size
    has_batches = size not in (None, "full") and int(size or 0) < arrays[0].shape[0]
    if max_iter is not None or has_batches:
        options = replace(options, max_iter=DEFAULT_BATCH_EPOCHS if max_iter is None else max_iter)
    args = *arrays, *(args if isinstance(args, tuple) else (args,))
    if jac is True:
        f, jac = _split_value_and_gradient(f)
    with np.errstate(all="ignore"):
        function = ScalarFunction(f, x0, args, bounds, sign)
        objective = DifferentiableFunction(function, None if jac is False else jac)
        if not objective.start.is_finite:
            raise OptionError(t"The gradient is not finite at {X0}. Choose another point.")
        solver = _select_solver(objective, options, arrays, has_batches)
        solver.minimize_others = partial(minimize_others, objective)
        run = run_solver(solver, options.max_iter, options.callback, export_params=np.array)
    shape, termination = function.shape or (1,), run.termination
    return OptimizeResult(  # type: ignore[call-arg]  # the stubs omit the constructor
        x=run.params.reshape(shape),
        fun=sign * solver.point.value,
        jac=sign * solver.point.gradient.reshape(shape),
        success=termination.converged,
        status=0 if termination.converged else 1 if termination.reason in LIMIT_REASONS else 2,
        stop_reason=termination.reason,
        message=termination.message,
        nit=len(run.history) - 1,
        nfev=function.call_count,
        njev=objective.gradient_count,
        bounds=np.column_stack([function.box.low, function.box.high]),
        method=solver.name,
        derivatives=objective.source,
        history=run.history,
    )


def _select_solver(
    objective: DifferentiableFunction, options: MinimizeOptions, data: Data, has_batches: bool
) -> DescentSolver:
    inputs = objective, options, data
    if options.learning_rate != "auto":
        return ConstantRateBatchSolver(*inputs) if has_batches else ConstantRateSolver(*inputs)
    if options.optimizer == "lbfgs" or not (options.optimizer or options.batch_size):
        return ProjectedLBFGS(objective, options.tol)
    return BoldDriverBatchSolver(*inputs) if has_batches else BoldDriverSolver(*inputs)


def _split_value_and_gradient(f: UserFunction) -> tuple[UserFunction, UserFunction]:
    """Split a function that returns (value, gradient) in two, which share a call at each point."""
    cache: dict[object, Any] = {}

    def get_pair(x: np.ndarray, *args: object) -> Any:
        if (key := (x.tobytes(), *map(id, args))) not in cache:
            result = f(x, *args)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise ValueError("With jac=True, f must return (value, gradient).")
            cache.clear()
            cache[key] = result, args  # a reference to each argument keeps its id unique
        return cache[key][0]

    return lambda *args: get_pair(*args)[0], lambda *args: get_pair(*args)[1]

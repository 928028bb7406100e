"""An integer `n_init`: the comparison of whole k-means fits from different seedings."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from steepest.datasets.dataset import Dataset
from steepest.datasets.matrix import MatrixLike
from steepest.kernels.rows import Array
from steepest.kmeans.minibatch import MiniBatchSolver
from steepest.kmeans.solver import KMeansSolver
from steepest.optimize.loop import Callback, SolverResult
from steepest.options.kmeans import KMeansOptions

type ClusterSolver = KMeansSolver | MiniBatchSolver
type SolverRunner = Callable[[ClusterSolver, Callback | None], SolverResult]


def run_best_fit(
    dataset: Dataset, options: KMeansOptions, run: SolverRunner, callback: Callback | None
) -> tuple[ClusterSolver, SolverResult]:
    """Return the fit of lowest inertia. `callback` sees only that fit, which is repeated for it."""
    solver_class = MiniBatchSolver if options.solver == "minibatch" else KMeansSolver
    if isinstance(fit_count := options.n_init, str) or fit_count == 1:
        return (solver := solver_class(dataset, options)), run(solver, callback)
    options = replace(options, n_init=1, compute_labels=True)  # estimates are not comparable
    factories = (
        partial(solver_class, dataset, _memoize_init(options), i) for i in range(fit_count)
    )
    fits = ((solver := create(), run(solver, None), create) for create in factories)
    solver, result, create_solver = min(fits, key=lambda fit: fit[1].objective)
    if callback:
        result = run(solver := create_solver(), callback)
    return solver, result


def _memoize_init(options: KMeansOptions) -> KMeansOptions:
    """Make a fit repeatable, although the user's `init` function may be random."""
    if not callable(init := options.init):
        return options
    results: list[Array] = []

    def get_initial_centers(sample: MatrixLike) -> Array:
        if not results:
            results.append(init(sample))
        return results[0]

    return replace(options, init=get_initial_centers)

"""Linear models: the time to reach the same objective."""

from functools import partial
from typing import NamedTuple

from scipy import sparse

from benchmarks.comparison import DEFAULT_GOAL, compare_time_to_objective
from benchmarks.linear_peers import select_peers
from benchmarks.objectives import (
    CLASSIFICATION_LOSSES,
    NONSMOOTH_LOSSES,
    QUANTILE,
    compute_objective,
)
from benchmarks.timing import time_call
from steepest import SGDClassifier, SGDRegressor

TOLERANCES = [10 ** (-k / 2) for k in range(17)]


class LinearProblem(NamedTuple):
    X: object
    y: object
    loss: str
    alpha: float = 1e-4
    l1_ratio: float = 0

    @property
    def sum_alpha(self):
        """The equivalent `alpha` for a library that sums the losses instead of averaging them."""
        return self.alpha * self.X.shape[0]

    def fit(self, **parameters):
        estimator_class = SGDClassifier if self.loss in CLASSIFICATION_LOSSES else SGDRegressor
        if self.loss == "quantile":
            parameters |= {"quantile": QUANTILE}
        if self.l1_ratio:
            parameters |= {"penalty": "elasticnet", "l1_ratio": self.l1_ratio}
        model = estimator_class(self.loss, alpha=self.alpha, random_state=0, **parameters)
        return model.fit(self.X, self.y)

    def compute_objective(self, model):
        return compute_objective(self.X, self.y, model, self.loss, self.alpha, self.l1_ratio)


def benchmark_linear_fit(make_data, *objective_parameters, goal=DEFAULT_GOAL, round_count=3):
    """`objective_parameters` are the loss and, optionally, `alpha` and `l1_ratio`."""
    problem = LinearProblem(*make_data(), *objective_parameters)
    yield problem.fit
    if peers := select_peers(problem):
        peer_jobs = {peer: map(create_job, TOLERANCES) for peer, create_job in peers.items()}
        optimum = problem.compute_objective(time_call(partial(problem.fit, tol=1e-6), 0)[1])
        rtol = 1e-3 if problem.loss in NONSMOOTH_LOSSES else 1e-4
        yield compare_time_to_objective(
            problem.fit, peer_jobs, problem.compute_objective, optimum, rtol, goal, round_count
        )


def list_problems(data):
    """Return each case's name, goal, data factory and objective parameters."""

    def make_documents():
        X, y = data.make_documents(250_000, 60_000)
        return sparse.csr_matrix(X), y

    classification = partial(partial, data.make_classification)
    regression = partial(data.make_regression, 400_000, 90, raw=True)
    poisson = partial(data.make_poisson_regression, 400_000, 60, raw=True)
    return [
        ("Logistic, 400k x 90, raw", 8, classification(400_000, 90, raw=True), "log_loss"),
        ("Logistic, 400k x 90, scaled", 5, classification(400_000, 90), "log_loss"),
        ("Least squares, 400k x 90, raw", 5, regression, "squared_error"),
        ("Lasso, 400k x 90, raw", 5, regression, "squared_error", 0.01, 1),
        (
            "Softmax, 120k x 60, 10 classes",
            5,
            classification(120_000, 60, class_count=10),
            "log_loss",
        ),
        ("Hinge, 200k x 50, scaled", 5, classification(200_000, 50), "hinge"),
        ("Poisson, 400k x 60, raw", 5, poisson, "poisson"),
        ("Sparse logistic, 250k x 60k", 2, make_documents, "log_loss", 1e-6),
        ("Sparse hinge, 250k x 60k", 2, make_documents, "hinge", 1e-5),
    ]


def list_cases(data):
    for name, goal, *arguments in list_problems(data):
        yield name, partial(benchmark_linear_fit, *arguments, goal=goal, round_count=5)

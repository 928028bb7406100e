"""Textbook SGD and its variants, with the same hyperparameters and epochs in each library."""

from functools import partial

import numpy as np
from sklearn import linear_model, neural_network

import steepest
from benchmarks.comparison import DEFAULT_GOAL, compare_equal_work
from benchmarks.linear_peers import build_linear_model
from benchmarks.objectives import format_log_losses
from benchmarks.timing import time_call

LEARNING_RATE = 0.003
ROW_AND_EPOCH_COUNTS = {1: (20_000, 2), 32: (100_000, 3), 1024: (300_000, 5), "full": (300_000, 20)}
# Each maps the gradient, both moment estimates and the step number to (direction, m, v).
UPDATE_RULES = {
    "sgd": lambda g, m, v, t: (g, m, v),
    "momentum": lambda g, m, v, t: (m := 0.9 * m + g, m, v),
    "nesterov": lambda g, m, v, t: (g + 0.9 * (m := 0.9 * m + g), m, v),
    "adagrad": lambda g, m, v, t: (g / (np.sqrt(v := v + g * g) + 1e-8), m, v),
    "rmsprop": lambda g, m, v, t: (g / (np.sqrt(v := 0.9 * v + 0.1 * g * g) + 1e-8), m, v),
    "adam": lambda g, m, v, t: (
        (m := 0.9 * m + 0.1 * g)
        / (1 - 0.9**t)
        / (np.sqrt((v := 0.999 * v + 0.001 * g * g) / (1 - 0.999**t)) + 1e-8),
        m,
        v,
    ),
}


def compare_fits(X, y, job, peer_jobs, goal=DEFAULT_GOAL):
    """The note gives Steepest's objective and the first peer's."""
    models = [time_call(fit, 0)[1] for fit in (job, next(iter(peer_jobs.values())))]
    return compare_equal_work(job, peer_jobs, goal).prepend_notes(format_log_losses(X, y, *models))


def benchmark_one_row_sgd(make_data, goal, **overrides):
    X, y = make_data()
    parameters = {"learning_rate": "optimal", "max_iter": 5, "tol": None, "random_state": 0}
    job, peer_job = (
        partial(library.SGDClassifier("log_loss", **parameters | overrides).fit, X, y)
        for library in (steepest, linear_model)
    )
    yield job
    yield compare_fits(X, y, job, {"scikit-learn": peer_job}, goal)


def fit_with_numpy(X, y, update_rule, batch_size, epoch_count):
    X, rng = np.column_stack([X, np.ones(len(y))]), np.random.default_rng(0)
    weights, l2 = np.zeros(X.shape[1]), np.append(np.full(X.shape[1] - 1, 1e-4), 0)
    m = v = step = 0
    for _ in range(epoch_count):
        order = rng.permutation(len(y)) if batch_size < len(y) else None
        for start in range(0, len(y), batch_size):
            indices = slice(None) if order is None else order[start : start + batch_size]
            batch, step = X[indices], step + 1
            derivatives = 1 / (1 + np.exp(-(batch @ weights))) - y[indices]
            direction, m, v = update_rule(
                derivatives @ batch / len(batch) + l2 * weights, m, v, step
            )
            weights -= LEARNING_RATE * direction
    return build_linear_model(weights)


def benchmark_optimizer(data, optimizer, batch_size):
    row_count, epoch_count = ROW_AND_EPOCH_COUNTS[batch_size]
    X, y = data.make_classification(row_count, 40)
    model = steepest.SGDClassifier("log_loss", optimizer=optimizer, batch_size=batch_size, tol=None)
    model.set_params(
        learning_rate="constant", eta0=LEARNING_RATE, max_iter=epoch_count, random_state=0
    )
    yield (job := partial(model.fit, X, y))
    batch_size = len(y) if batch_size == "full" else batch_size
    peer_jobs = {
        "a NumPy loop": partial(
            fit_with_numpy, X, y, UPDATE_RULES[optimizer], batch_size, epoch_count
        )
    }
    if optimizer == "adam" and batch_size != 1:
        network = neural_network.MLPClassifier(
            (), batch_size=batch_size, learning_rate_init=LEARNING_RATE, max_iter=epoch_count
        )
        peer_jobs["scikit-learn MLP"] = partial(network.fit, X, y)
    yield compare_fits(X, y, job, peer_jobs)


def list_cases(data):
    dense, sparse = (
        partial(partial, data.make_classification),
        partial(partial, data.make_documents),
    )
    for label, goal, make_data, overrides in [
        ("1M x 20", 6, dense(1_000_000, 20), {}),
        ("400k x 90", 6, dense(400_000, 90), {"learning_rate": "invscaling", "eta0": 0.05}),
        ("sparse 250k x 60k", 4, sparse(250_000, 60_000), {}),
        ("sparse 50k x 1M", 2, sparse(50_000, 2**20), {}),
        ("100 x 5", 2, dense(100, 5), {}),
        ("100k x 40, 10 classes", 2, dense(100_000, 40, class_count=10), {"n_jobs": -1}),
        ("200k x 40, L1", 2, dense(200_000, 40), {"penalty": "l1"}),
        ("200k x 40, averaged", 2, dense(200_000, 40), {"average": True}),
    ]:
        case = partial(benchmark_one_row_sgd, make_data, goal, **overrides)
        yield f"One-row SGD, 5 epochs, {label}", case
    for optimizer in UPDATE_RULES:
        for batch_size in (32, 1024, "full") if optimizer == "sgd" else (1, 32, 1024):
            case = partial(benchmark_optimizer, data, optimizer, batch_size)
            yield f"`{optimizer}`, batch size {batch_size}", case

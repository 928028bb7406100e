"""Choosing the penalty: the time to the same held-out loss, or to the same path."""

import atexit
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error

from benchmarks import path_peers, peers
from benchmarks.comparison import Comparison, compare_equal_work, compare_time_to_objective
from benchmarks.environments import PATH_PEER_PYTHON
from benchmarks.timing import time_call, time_interleaved
from benchmarks.worker import RemoteJob, Worker, WorkerError
from steepest import SGDClassifier, SGDRegressor, fit_table

LOSS_RTOL, OBJECTIVE_RTOL = 2e-3, 1e-4


def compute_test_loss(model, X, y):
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X))
    return mean_squared_error(y, model.predict(X))


def benchmark_selection(make_data, shape, model, peer_models, goal):
    """A fifth as many rows again are the test set."""
    X, y = make_data(shape[0] * 6 // 5, shape[1])
    count = len(y) * 5 // 6
    job = partial(model.fit, X[:count], y[:count])
    yield job
    jobs = {name: partial(peer.fit, X[:count], y[:count]) for name, peer in peer_models.items()}
    comparison = compare_equal_work(job, jobs, goal, round_count=2)
    loss, *losses = (
        compute_test_loss(m, X[count:], y[count:]) for m in (model, *peer_models.values())
    )
    if loss > (1 + LOSS_RTOL) * min(losses):
        raise AssertionError(f"Steepest's held-out {loss=} is not within {LOSS_RTOL} of {losses}.")
    yield comparison.prepend_notes(f"held-out loss {loss / min(losses) - 1:+.2%}")


def make_wide_regression(data):
    """Return centred, autocorrelated columns, of which 30 have an effect."""
    rng, shape = np.random.default_rng(data.seed), (data.scale_size(500), data.scale_size(20_000))
    X = np.ascontiguousarray(signal.lfilter([1], [1, -0.7], rng.standard_normal(shape)))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    scores = X[:, rng.choice(shape[1], 30, replace=False)] @ rng.standard_normal(30)
    y = scores + scores.std() / 2 * rng.standard_normal(len(X))
    return X, y - y.mean()


def benchmark_lasso_path(data):
    X, y = make_wide_regression(data)
    job = partial(SGDRegressor(penalty="l1").compute_path, X, y, 100)
    yield job
    alphas = (path := job()).alphas

    def compute_objectives(result):
        coefs = np.asarray(result.coefs)
        return np.mean((coefs @ X.T - y) ** 2, axis=1) / 2 + alphas * np.abs(coefs).sum(axis=1)

    try:
        atexit.register((worker := Worker(PATH_PEER_PYTHON)).close)
        worker.submit_state(path_peers.load_arrays, X.tolist(), y.tolist(), alphas.tolist())
        worker.receive_result()
    except OSError, WorkerError:
        peers.unavailable_peers.update(["adelie", "celer"])
        return
    builders = {
        "adelie": (path_peers.build_adelie_job, 10.0 ** -np.arange(6, 13)),
        "celer": (path_peers.build_celer_job, 10.0 ** -np.arange(3, 9)),
    }
    jobs = {
        name: [RemoteJob(worker, partial(build, t), path_peers.export_path) for t in tols.tolist()]
        for name, (build, tols) in builders.items()
    }
    optima = compute_objectives(path)  # which are certified
    yield compare_time_to_objective(
        job,
        jobs,
        lambda result: max(compute_objectives(result) / optima),
        1,
        OBJECTIVE_RTOL,
        1.5,
        3,
    )


def benchmark_table_default(make_data, level_count):
    X, y = make_data()
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    if level_count:
        codes = np.random.default_rng(0).zipf(1.5, len(y)) % level_count
        table["town"] = pd.Categorical.from_codes(codes, [f"t{i}" for i in range(level_count)])
    jobs = partial(fit_table, table, "y"), partial(fit_table, table, "y", alpha=1e-4)
    yield jobs[0]
    for job in jobs:
        time_call(job, 0)
    seconds, fixed_seconds = time_interleaved(*jobs, round_count=3)
    yield Comparison(seconds, "one fit with a fixed alpha", fixed_seconds, 0.33)


def list_cases(data):
    regression = partial(benchmark_selection, data.make_regression, (100_000, 100))
    ridge_peers = {"RidgeCV": RidgeCV(np.logspace(-2, 5, 15))}
    yield "Ridge, 100k x 100", partial(regression, SGDRegressor(alpha="auto"), ridge_peers, 10)
    lasso = SGDRegressor(penalty="l1", alpha="auto", random_state=0)
    yield "Lasso, 100k x 100", partial(regression, lasso, {"LassoCV": LassoCV(n_jobs=-1)}, 5)
    logistic = SGDClassifier("log_loss", alpha="auto", random_state=0)
    options = {"scoring": "neg_log_loss", "l1_ratios": (0,), "use_legacy_attributes": False}
    logistic_peers = {"LogisticRegressionCV": LogisticRegressionCV(n_jobs=-1, **options)}
    arguments = data.make_classification, (20_000, 300), logistic, logistic_peers, 5
    yield "Logistic, 20k x 300", partial(benchmark_selection, *arguments)
    yield "Lasso path, 500 x 20k, 100 alphas", partial(benchmark_lasso_path, data)
    for name, make_data, level_count in (
        ("two classes", partial(data.make_classification, 500_000, 20), 0),
        ("five classes", partial(data.make_classification, 200_000, 20, class_count=5), 0),
        ("regression with 100 levels", partial(data.make_regression, 500_000, 20), 100),
    ):
        yield (
            f"Default `fit_table`, {name}",
            partial(benchmark_table_default, make_data, level_count),
        )

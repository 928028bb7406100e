"""Linear models on other shapes, memory layouts, penalties and losses."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.groups.linear import benchmark_linear_fit
from benchmarks.objectives import CLASSIFICATION_LOSSES, REGRESSION_LOSSES

SHAPES_AND_ALPHAS = {
    "100 x 5": ((100, 5), 1e-4),
    "10k x 10": ((10_000, 10), 1e-4),
    "5M x 5": ((5_000_000, 5), 1e-4),
    "20k x 500": ((20_000, 500), 1e-4),
    "5k x 5k": ((5000, 5000), 1e-2),
    "200 x 50k": ((200, 50_000), 1e-2),
}
LAYOUTS = {
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
    "data frame": pd.DataFrame,
}
DEFAULT_SHAPE = 150_000, 40


def create_case(data, loss, *penalty, shape=DEFAULT_SHAPE, convert=np.asarray, **options):
    """The columns are standardised, which favours the peers."""
    make_dataset = {
        "poisson": data.make_poisson_regression,
        "tweedie": data.make_poisson_regression,
        "gamma": data.make_gamma_regression,
        **dict.fromkeys(CLASSIFICATION_LOSSES, data.make_classification),
    }.get(loss, data.make_regression)

    def make_data():
        X, y = make_dataset(*shape, **options)
        return convert(X), y

    return partial(benchmark_linear_fit, make_data, loss, *penalty)


def list_cases(data):
    case = partial(create_case, data)
    for name, loss in ("Least squares", "squared_error"), ("Logistic", "log_loss"):
        for label, (shape, alpha) in SHAPES_AND_ALPHAS.items():
            yield f"{name}, {label}", case(loss, alpha, shape=shape)
        for label, convert in LAYOUTS.items():
            yield f"{name}, {label}", case(loss, convert=convert)
        yield f"{name}, heavy tails", case(loss, tail_df=2.5)
        for alpha in 1e-8, 1:
            yield f"{name}, L2 of {alpha:g}", case(loss, alpha)
        for alpha in 1e-5, 0.03:
            yield f"{name}, L1 of {alpha:g}", case(loss, alpha, 1)
    yield "Elastic net, 2k x 5k", case("squared_error", 0.15, 0.5, shape=(2000, 5000))
    yield "Lasso, 200 x 50k", case("squared_error", 0.3, 1, shape=(200, 50_000))
    yield "Softmax, 50k x 50, 100 classes", case("log_loss", shape=(50_000, 50), class_count=100)
    yield "Hinge, 100 x 5", case("hinge", 1e-2, shape=(100, 5))
    yield "Hinge, 10k x 10", case("hinge", shape=(10_000, 10))
    yield "Hinge, 200 x 50k", case("hinge", 1e-2, shape=(200, 50_000))
    for loss in sorted(
        {*REGRESSION_LOSSES, *CLASSIFICATION_LOSSES} - {"squared_error", "log_loss"}
    ):
        yield f"`{loss}`", case(loss, 0 if loss == "quantile" else 1e-4)

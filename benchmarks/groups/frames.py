"""A Poisson model of a data frame with many categories, from the frame to the coefficients."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import peers
from benchmarks.comparison import compare_time_to_objective
from benchmarks.groups.linear import TOLERANCES
from benchmarks.linear_peers import build_linear_model
from benchmarks.objectives import compute_objective
from benchmarks.timing import format_duration, time_after_warmup
from steepest import fit_table
from steepest.tables.results import TableFit

LEVEL_COUNTS, NUMBER_COUNT = (6, 12, 22, 40, 60, 100, 300, 1000), 5
ALPHA, OBJECTIVE_RTOL = 1e-5, 1e-4


def make_claims(data, row_count):
    """Return dependent Zipf categories, whose first level is the most frequent, and numbers."""
    rng, row_count = np.random.default_rng(data.seed), data.scale_size(row_count, 100_000)
    columns, scores, codes = {}, np.full(row_count, -2.0), np.zeros(row_count, int)
    for j, count in enumerate(LEVEL_COUNTS):
        weights = 1 / np.arange(1, count + 1)
        draws = rng.choice(count, row_count, p=weights / weights.sum())
        codes = np.where(rng.random(row_count) < 0.3, codes % count, draws)
        columns[f"factor{j}"] = pd.Categorical.from_codes(codes, [f"v{i}" for i in range(count)])
        scores += rng.normal(0, 0.2, count)[codes]
    for j, values in enumerate(rng.normal(size=(NUMBER_COUNT, row_count))):
        columns[f"number{j}"], scores = (values + 3) * 10**j, scores + values / 10
    return pd.DataFrame(columns), rng.poisson(np.exp(scores)).astype(float)


def encode_frame(frame):
    """Return the terms' names and the design matrix, in glum's order."""
    terms, blocks = [], []
    for name, column in frame.items():
        if column.dtype == "category":
            terms += [f"{name}={level}" for level in column.cat.categories[1:]]
            indicators = sparse.eye_array(len(column.cat.categories), format="csr")
            blocks.append(indicators[:, 1:][column.cat.codes.to_numpy()])
        else:
            terms.append(name)
            blocks.append(sparse.csr_array(column.to_numpy()[:, None]))
    return terms, sparse.hstack(blocks, format="csr")


def create_fit_job(frame, y):
    options = {"loss": "poisson", "penalty": "l2", "alpha": ALPHA, "standardize": False}
    return partial(fit_table, frame.assign(y=y), "y", **options)


def benchmark_poisson(data, row_count, goal):
    frame, y = make_claims(data, row_count)
    yield (job := create_fit_job(frame, y))
    if not peers.is_available("glum"):
        return
    terms, X = encode_frame(frame)

    def compute_model_objective(model):
        if isinstance(model, TableFit):
            coef = dict(zip(model.terms, model.params[0], strict=False))
            rare = {name.partition("=")[0]: w for name, w in coef.items() if "(rare)" in name}
            weights = [coef.get(term, rare.get(term.partition("=")[0], 0)) for term in terms]
            model = build_linear_model(np.append(weights, model.params[0, -1]))
        return compute_objective(X, y, model, "poisson", ALPHA)

    peers.send_arrays(frame, y)
    create_job = partial(
        peers.create_remote_job, peers.build_estimator_job, "glum:GeneralizedLinearRegressor"
    )
    parameters = {"family": "poisson", "alpha": ALPHA, "l1_ratio": 0, "drop_first": True}
    peer_jobs = {"glum": (create_job(gradient_tol=tol, **parameters) for tol in TOLERANCES)}
    optimum = compute_model_objective(job(tol=1e-7))
    comparison = compare_time_to_objective(
        job, peer_jobs, compute_model_objective, optimum, OBJECTIVE_RTOL, goal
    )
    seconds = time_after_warmup(partial(fit_table, *job.args, loss="poisson"))
    yield comparison.prepend_notes(f"{format_duration(seconds)} when it also chooses the penalty")


def format_case_name(row_count):
    return f"Poisson, frame of {row_count} rows and {sum(LEVEL_COUNTS):,} levels"


def list_cases(data):
    for label, row_count, goal in ("1M", 1_000_000, 4), ("100k", 100_000, 2):
        yield format_case_name(label), partial(benchmark_poisson, data, row_count, goal)

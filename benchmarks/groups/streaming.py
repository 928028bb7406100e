"""`partial_fit` and prediction, against scikit-learn."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import cluster, linear_model
lazy from river.linear_model import LogisticRegression as RiverLogisticRegression

import steepest
from benchmarks.comparison import Comparison, compare_equal_work
from benchmarks.objectives import format_log_losses
from benchmarks.peers import is_available
from benchmarks.timing import time_interleaved


def benchmark_one_row_stream(data):
    """A job processes every row. The comparison reports the time per row."""
    X, y = data.make_classification(3000, 20)
    rows = [(X[i : i + 1], y[i : i + 1]) for i in range(len(y))]
    records = [(dict(enumerate(x.tolist())), bool(label)) for x, label in zip(X, y, strict=True)]

    def run_stream(library):
        model = library.SGDClassifier("log_loss").partial_fit(*rows[0], classes=[0, 1])
        for x, label in rows:
            model.predict(x)
            model.partial_fit(x, label)

    def run_river_stream():
        model = RiverLogisticRegression()
        for x, label in records:
            model.predict_one(x)
            model.learn_one(x, label)

    yield (job := partial(run_stream, steepest))
    jobs = [job, partial(run_stream, linear_model)] + [run_river_stream] * is_available("River")
    seconds, peer_seconds, *river_times = np.array(time_interleaved(*jobs, round_count=3)) / len(y)
    notes = tuple(f"River {time * 1e6:.1f} µs, on dicts" for time in river_times)
    yield Comparison(seconds, "scikit-learn", peer_seconds, 10, notes)


def benchmark_partial_fit(data, chunk_size, is_sparse=False):
    X, y = (
        data.make_documents(100_000, 60_000) if is_sparse else data.make_classification(300_000, 20)
    )
    chunks = [(X[i : i + chunk_size], y[i : i + chunk_size]) for i in range(0, len(y), chunk_size)]

    def fit_chunks(library):
        model = library.SGDClassifier("log_loss", random_state=0)
        for chunk in chunks:
            model.partial_fit(*chunk, classes=[0, 1])
        return model

    job, peer_job = partial(fit_chunks, steepest), partial(fit_chunks, linear_model)
    yield job
    note = format_log_losses(X, y, job(), peer_job())
    yield compare_equal_work(job, {"scikit-learn": peer_job}).prepend_notes(note)


def benchmark_kmeans_partial_fit(data):
    X = data.make_mixture(300_000, 20, 30)
    chunks = np.split(X, range(1000, len(X), 1000))

    def fit_chunks(library):
        model = library.MiniBatchKMeans(30, random_state=0)
        for chunk in chunks:
            model.partial_fit(chunk)

    yield (job := partial(fit_chunks, steepest))
    yield compare_equal_work(job, {"scikit-learn": partial(fit_chunks, cluster)})


def benchmark_prediction(data, method, class_count=2, convert=np.asarray, row_count=1_000_000):
    X, y = data.make_classification(max(row_count, 5000), 20, class_count=class_count)

    def create_job(library):
        model = library.SGDClassifier("log_loss").fit(convert(X[:5000]), y[:5000])
        return partial(getattr(model, method), convert(X[:row_count]))

    yield (job := create_job(steepest))
    yield compare_equal_work(job, {"scikit-learn": create_job(linear_model)}, round_count=5)


def benchmark_kmeans_transform(data):
    X = data.make_mixture(500_000, 32, 50)

    def create_job(library):
        return partial(library.MiniBatchKMeans(50).fit(X[:5000]).transform, X)

    yield (job := create_job(steepest))
    yield compare_equal_work(job, {"scikit-learn": create_job(cluster)})


def list_cases(data):
    to_frame = partial(pd.DataFrame, columns=[f"x{j}" for j in range(20)])
    create_chunk_case = partial(partial, benchmark_partial_fit, data)
    yield "`predict` then `partial_fit`, one row of 20", partial(benchmark_one_row_stream, data)
    yield "`partial_fit`, chunks of 100 x 20", create_chunk_case(100)
    yield "`partial_fit`, chunks of 10k x 20", create_chunk_case(10_000)
    yield "`partial_fit`, sparse chunks of 1k x 60k", create_chunk_case(1000, is_sparse=True)
    yield "k-means `partial_fit`, chunks of 1k x 20", partial(benchmark_kmeans_partial_fit, data)
    for method, label, options in [
        ("predict", "1M x 20", {}),
        ("predict", "100 x 20", {"row_count": 100}),
        ("predict", "data frame", {"convert": to_frame}),
        ("predict", "sparse", {"convert": sparse.csr_matrix}),
        ("predict", "10 classes", {"class_count": 10}),
        ("predict_proba", "1M x 20", {}),
        ("predict_proba", "10 classes", {"class_count": 10}),
    ]:
        yield f"`{method}`, {label}", partial(benchmark_prediction, data, method, **options)
    yield "k-means `transform`, 500k x 32, k=50", partial(benchmark_kmeans_transform, data)

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import compute_objective, create_estimator, make_raw_table

from steepest import MiniBatchKMeans
from steepest.estimators import partitioned_input

LAYOUTS = [("float64", "C"), ("float32", "C"), ("float64", "F"), ("int32", "C")]


@pytest.fixture(scope="module", params=LAYOUTS, ids="-".join)
def mapped(request, tmp_path_factory):
    X, y = make_raw_table("log_loss", 200_000, 60)
    path = tmp_path_factory.mktemp("mapped") / "X.npy"
    np.save(path, np.array(10 * X, request.param[0], order=request.param[1]))
    return np.load(path, "r"), y


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(partitioned_input, "MEMMAP_WORKING_BYTES", 2**25)
    monkeypatch.setattr(partitioned_input, "PARTITION_ENTRIES", 2**17)


def measure_peak_memory(function):
    function()  # compiling allocates too
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"batch_size": 32, "max_iter": 2, "tol": None}, marks=pytest.mark.slow)],
)
def test_linear_model_does_not_copy_a_memory_map(mapped, options):
    X, y = mapped
    model, copied = create_estimator("log_loss", n_jobs=2, **options), np.array(X, float)
    assert measure_peak_memory(lambda: model.fit(X, y).predict_proba(X)) < X.nbytes / 2
    assert_allclose(model.decision_function(X), copied @ model.coef_[0] + model.intercept_, 0, 1e-9)
    assert model.score(X, y) == pytest.approx(np.mean(model.predict(copied) == y))
    expected = compute_objective(create_estimator("log_loss", **options).fit(copied, y), copied, y)
    assert compute_objective(model, copied, y) == pytest.approx(
        expected, rel=0.02 if options else 1e-4
    )


def test_kmeans_does_not_copy_a_memory_map(mapped):
    X, model = mapped[0], MiniBatchKMeans(5, random_state=0, n_jobs=2)
    assert measure_peak_memory(lambda: model.fit(X)) < X.nbytes / 2
    inertia = np.sum((X - model.cluster_centers_[model.labels_].astype(float)) ** 2)
    assert model.inertia_ == pytest.approx(inertia)
    assert inertia < 1.01 * MiniBatchKMeans(5, random_state=0).fit(np.array(X)).inertia_

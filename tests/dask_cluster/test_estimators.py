"""The estimators on Dask's arrays and frames."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from oracles import compute_objective, create_estimator, make_raw_table
from scipy import sparse
from sklearn.datasets import make_blobs

from steepest import MiniBatchKMeans, load, save
from steepest.datasets.dask_executor import DaskExecutor

ROW_COUNT = 40_000


@pytest.fixture(params=["cluster", "local"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def as_irregular_arrays(X, y):
    """Sorted by the target, in blocks of unknown length, some of which are empty."""
    padded = np.insert(
        np.column_stack([X, y])[y.argsort()], [0] * 50 + [ROW_COUNT // 2] * 9000, np.nan, 0
    )
    array = da.from_array(padded, chunks=((50, *[3500] * 14), -1))
    array = array[~da.isnan(array[:, 0])]
    return array[:, :-1], array[:, -1]


def as_frame(X, y):
    names = [f"x{j}" for j in range(X.shape[1])]
    table = dd.from_pandas(pd.DataFrame(X, columns=names).assign(y=y), npartitions=6)
    return table[names], table.y


@pytest.mark.parametrize(
    ("loss", "options"),
    [("squared_error", {"penalty": "l1"}), ("log_loss", {}), ("log_loss", {"cv": 2})],
)
@pytest.mark.slow
def test_the_held_out_losses_match_a_local_fit(client, loss, options):
    X, y = make_raw_table(loss, 3000, 5)
    model = create_estimator(loss).set_params(alpha=[0.1, 0.001], **options)
    expected = model.fit(X, y).path_.cv_losses
    assert_allclose(model.fit(*as_frame(X, y)).path_.cv_losses, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        "squared_error",
        "log_loss",
        "hinge",
        pytest.param("poisson", marks=pytest.mark.slow),
        pytest.param("quantile", marks=pytest.mark.slow),
    ],
)
def test_the_objective_matches_on_irregular_blocks(scheduler, loss):
    X, y = make_raw_table(loss, ROW_COUNT, 10)
    model = create_estimator(loss).fit(*as_irregular_arrays(X, y))
    assert model.converged_
    expected = compute_objective(create_estimator(loss).fit(X, y), X, y)
    assert compute_objective(model, X, y) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_many_classes_match_a_local_fit_on_sorted_blocks(scheduler):
    X, y = make_blobs(ROW_COUNT, 16, centers=60, cluster_std=12, random_state=0)
    model = create_estimator("log_loss").fit(*as_irregular_arrays(X, y))
    expected = create_estimator("log_loss").fit(X, y)
    assert (model.solver_, model.converged_) == ("lbfgs", True)
    assert model.history_.objective[-1] == pytest.approx(expected.history_.objective[-1], rel=1e-4)
    assert model.n_iter_ <= 2 * expected.n_iter_


@pytest.mark.parametrize("loss", ["log_loss", "squared_hinge"])
def test_a_frame_with_one_class_in_each_partition(scheduler, loss):
    X, y = make_blobs([20_000, 10_000, 30], 4, cluster_std=6, shuffle=False, random_state=0)
    y, options = np.array(["a", "b", "rare"])[y], {"class_weight": "balanced"}
    model = create_estimator(loss, **options).fit(*(frames := as_frame(X, y)))
    expected = create_estimator(loss, **options).fit(X, y)
    assert model.classes_.tolist() == ["a", "b", "rare"]
    assert model.feature_names_in_.tolist() == ["x0", "x1", "x2", "x3"]
    assert model.history_.objective[-1] == pytest.approx(expected.history_.objective[-1], rel=1e-4)
    assert model.score(*frames) == pytest.approx(np.mean(model.predict(frames[0].compute()) == y))


def test_a_shuffled_frames_targets_stay_with_their_rows(scheduler):
    X, y = make_raw_table("mse", ROW_COUNT, 3)
    table = dd.from_pandas(pd.DataFrame(X, columns=[*"abc"]).assign(y=y), 5).shuffle("a")
    model = create_estimator("mse").fit(table[[*"abc"]], table.y)
    assert_allclose(model.coef_, create_estimator("mse").fit(X, y).coef_, rtol=1e-6)


def test_weights_and_offsets_may_be_chunked_differently_from_x(scheduler):
    X, y = make_raw_table("mse", ROW_COUNT, 10)
    weights, offset = np.random.default_rng(0).random((2, ROW_COUNT))
    lazy = da.from_array(X, (7000, 4)), da.from_array(y, 3001)
    model = create_estimator("mse", penalty="l1", alpha=0.1)
    model.fit(*lazy, sample_weight=weights, offset=da.from_array(offset, ROW_COUNT))
    expected = create_estimator("mse", penalty="l1", alpha=0.1).fit(
        X, y, sample_weight=weights, offset=offset
    )
    assert_allclose(model.coef_, expected.coef_, rtol=1e-4, atol=1e-9)
    assert_allclose(model.predict(lazy[0], offset=offset), model.predict(X, offset=offset))
    actual = model.score(*lazy, weights, offset=offset)
    assert actual == pytest.approx(model.score(X, y, weights, offset=offset))


@pytest.mark.parametrize("loss", ["log_loss", pytest.param("hinge", marks=pytest.mark.slow)])
def test_the_objective_matches_on_sparse_blocks(client, loss):
    rng = np.random.default_rng(0)
    X = sparse.random_array((ROW_COUNT, 8000), density=0.002, rng=rng, format="csr")
    y = X @ rng.normal(size=8000) + rng.logistic(size=ROW_COUNT) > 0
    model = create_estimator(loss).fit(
        da.from_array(sparse.csr_matrix(X), (9000, -1), asarray=False), y
    )
    expected = compute_objective(create_estimator(loss, tol=1e-6).fit(X, y), X, y)
    assert compute_objective(model, X, y) == pytest.approx(
        expected, rel=1e-3 if loss == "hinge" else 1e-4
    )


def test_kmeans_matches_the_in_memory_fit(scheduler, tmp_path):
    X, y = make_blobs(ROW_COUNT, 5, centers=20, cluster_std=2, random_state=0)
    model = MiniBatchKMeans(12, random_state=0).fit(lazy := as_irregular_arrays(X, y)[0])
    assert model.inertia_ < 1.01 * MiniBatchKMeans(12, random_state=0).fit(X).inertia_
    distances = np.linalg.norm(lazy.compute()[:, None] - model.cluster_centers_, axis=2)
    assert_array_equal(model.labels_.compute(), distances.argmin(axis=1))
    assert_allclose(model.transform(lazy).compute(), distances)
    assert -model.score(lazy) == pytest.approx(model.inertia_)
    assert model.inertia_ == pytest.approx(np.sum(distances.min(axis=1) ** 2))
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
@pytest.mark.parametrize("convert", [as_irregular_arrays, as_frame])
def test_predictions_are_lazy_and_unaffected_by_a_later_fit(scheduler, method, convert):
    def fail_on_compute(*_, **__):
        raise AssertionError("a lazy collection was computed")

    X, y = convert(*make_raw_table("log_loss", ROW_COUNT, 10))
    model = create_estimator("log_loss").fit(X, y)
    expected = getattr(model, method)(X.compute())
    with dask.config.set(scheduler=fail_on_compute):
        lazy = getattr(model, method)(X)
    model.fit(X, 1 - y)
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy.compute(), expected)


def test_full_batch_iterates_match_and_mini_batches_are_rejected(client):
    X, y = make_raw_table("mse", ROW_COUNT, 10)
    model = create_estimator("mse", batch_size="full", optimizer="momentum", max_iter=8, tol=None)
    model.set_params(eta0=0.02, standardize=True)
    expected = model.fit(X, y).history_.objective
    assert_allclose(model.fit(*as_irregular_arrays(X, y)).history_.objective, expected, rtol=1e-9)
    with pytest.raises(ValueError, match="its steps are sequential"):
        model.set_params(batch_size=32).fit(*as_irregular_arrays(X, y))
    with pytest.raises(ValueError, match="partial_fit is sequential"):
        model.partial_fit(*as_irregular_arrays(X, y))


def test_early_stopping_and_a_validation_set(client):
    X, y = make_raw_table("log_loss", ROW_COUNT, 10)
    lazy, model = as_irregular_arrays(X, y), create_estimator("log_loss", early_stopping=True)
    assert model.fit(*lazy).history_.validation_score.max() == pytest.approx(
        model.score(X, y), abs=0.02
    )
    model.fit(*lazy, X_val=lazy[0], y_val=lazy[1])
    assert model.history_.validation_score.max() == pytest.approx(model.score(X, y))


@pytest.mark.parametrize(
    "model", [create_estimator("log_loss"), create_estimator("hinge"), MiniBatchKMeans(4)]
)
def test_rows_stay_on_the_workers_with_one_task_for_each_block(client, monkeypatch, model):
    rounds, persist_tasks = [], DaskExecutor.persist_tasks
    monkeypatch.setattr(
        DaskExecutor, "persist_tasks", lambda *args: rounds.append(1) or persist_tasks(*args)
    )
    X = da.random.default_rng(0).normal(size=(600_000, 10), chunks=(100_000, -1)).persist()
    y = (X[:, 0] + da.random.default_rng(1).logistic(size=600_000, chunks=100_000) > 0).persist()
    y.sum().compute()

    def get_sent_bytes(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    before = sum(client.run(get_sent_bytes).values())
    with get_task_stream() as stream:
        model.fit(X, y)
    assert 0 < sum(client.run(get_sent_bytes).values()) - before < X.nbytes / 4
    assert len(rounds) < len(stream.data) <= 6 * len(rounds)


def test_a_worker_restart_during_a_fit_does_not_change_the_result(client):
    def restart_worker(epoch):
        if epoch.number == 1:
            holders = [address for address, keys in client.has_what().items() if keys]
            closed.append(holders[0])
            client.restart_workers(holders[:1])

    lazy, closed = as_irregular_arrays(*make_raw_table("log_loss", ROW_COUNT, 10)), []
    expected = create_estimator("log_loss").fit(*lazy)
    model = create_estimator("log_loss").fit(*lazy, callback=restart_worker)
    assert closed[0] not in client.scheduler_info()["workers"]
    assert model.n_iter_ > 1
    assert_array_equal(model.coef_, expected.coef_)


def test_invalid_input_is_reported_with_its_global_row_index(client):
    X, y = make_raw_table("mse", ROW_COUNT, 10)
    nan_factors = np.where(np.arange(ROW_COUNT) == 31_007, np.nan, 1)
    for rows, targets, reason in [
        (X * nan_factors[:, None], y, "X contains NaN in row 31007, column 0"),
        (X, y * nan_factors, "y contains NaN, in row 31007"),
        (X, y[1:], "y has 39999 rows, but X has 40000"),
        (X[:0], y[:0], "X has no rows"),
        (X[:, 0], y, "two dimensions"),
    ]:
        with pytest.raises(ValueError, match=reason):
            create_estimator("mse").fit(da.from_array(rows, 9000), da.from_array(targets, 9000))

"""The solvers reach the in-memory optimum on sorted data that is mostly spilled to disk."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import (
    CLASSIFICATION_LOSSES,
    LOSSES,
    NONSMOOTH_LOSSES,
    PENALTIES,
    compute_objective,
    create_estimator,
    make_raw_table,
)
from scipy import sparse

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_vector
from steepest.datasets.partitioned import PartitionedDataset
from steepest.datasets.partitions import Partitions
from steepest.datasets.spilling_executor import SpillingExecutor
from steepest.datasets.threads import split_range
from steepest.linear.fitting import fit_linear
from steepest.linear.problem import Problem
from steepest.linear.sgd.shuffling import iter_shuffle_buffers


@pytest.fixture
def spill_dataset():
    with SpillingExecutor(10**6) as executor:

        def create_dataset(X, *vectors):
            def create_partition(span):
                return InMemoryDataset(X[span], *(as_vector(values[span]) for values in vectors))

            return PartitionedDataset(
                Partitions.from_values(executor, split_range(X.shape[0], 13))
                .map_partitions(create_partition)
                .persist_results()
            )

        yield create_dataset


def make_sorted_table(loss, row_count=20_000, column_count=8, **shape):
    X, y = make_raw_table(loss, row_count, column_count, **shape)
    return X[np.argsort(y, kind="stable")], np.sort(y)


def fit_dataset(model, dataset, X, y, *others):
    fit = fit_linear(
        Problem.from_options(
            dataset, model._build_options(), 2 * (model.loss in CLASSIFICATION_LOSSES)
        )
    )
    params = fit.params[:, :-1], fit.params[:, -1]
    return fit, compute_objective(model, X, y, *others, params=params)


@pytest.mark.parametrize("loss", sorted(LOSSES.keys() - {"perceptron"}))
def test_every_loss_with_weights_and_offsets(spill_dataset, loss):
    X, y = make_sorted_table(loss)
    rng = np.random.default_rng(1)
    weights, offset = rng.integers(0, 4, len(y)), rng.normal(0, 0.3, len(y))
    model = create_estimator(loss).fit(X, y, sample_weight=weights, offset=offset)
    fit, value = fit_dataset(model, spill_dataset(X, y, weights, offset), X, y, weights, offset)
    assert fit.termination.converged
    assert value == pytest.approx(compute_objective(model, X, y, weights, offset), rel=1e-4)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", ["log_loss", "hinge", "squared_error"])
@pytest.mark.slow
def test_wide_sparse_rows_under_every_penalty(spill_dataset, loss, penalty):
    X, y = make_sorted_table(loss, 8000, 700, density=0.02)
    model = create_estimator(loss, **PENALTIES[penalty]).fit(X := sparse.csr_array(X), y)
    fit, value = fit_dataset(model, spill_dataset(X, y), X, y)
    assert fit.termination.converged
    assert value == pytest.approx(
        compute_objective(model, X, y), rel=1e-3 if loss in NONSMOOTH_LOSSES else 1e-4
    )


@pytest.mark.parametrize("batch_size", [1, 37, 5000, "full"])
def test_unshuffled_sgd_matches_the_in_memory_iterates(spill_dataset, batch_size):
    X, y = make_sorted_table("mse")
    model = create_estimator("mse", batch_size=batch_size, shuffle=False, max_iter=3, tol=None).fit(
        X, y
    )
    fit, _ = fit_dataset(model, spill_dataset(X, y), X, y)
    assert_allclose(fit.history.params, model.history_.params, rtol=1e-7)


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": 32, "optimizer": "adam"}])
@pytest.mark.slow
def test_shuffled_sgd_is_unaffected_by_sorted_labels(spill_dataset, options):
    X, y = make_sorted_table("log_loss")
    optimum, dataset = (
        compute_objective(create_estimator("log_loss").fit(X, y), X, y),
        spill_dataset(X, y),
    )
    model, values = create_estimator("log_loss", max_iter=2, tol=None, **options), []
    for seed in range(12):
        model.set_params(random_state=seed).fit(X, y)
        values.append((compute_objective(model, X, y), fit_dataset(model, dataset, X, y)[1]))
    in_memory, spilled = np.median(values, axis=0)
    assert spilled == pytest.approx(in_memory, rel=0.02)
    assert fit_dataset(model.set_params(shuffle=False), dataset, X, y)[1] > 1.3 * optimum


@pytest.mark.parametrize("batch_size", [1, 7, 3000])
def test_shuffle_buffers_are_unbiased_and_partition_the_rows_into_whole_batches(
    spill_dataset, batch_size
):
    indices = np.arange(30_011.0)
    dataset = spill_dataset(indices[:, None], indices)
    buffers = [buffer.y[order] for buffer, order in iter_shuffle_buffers(dataset, batch_size, [5])]
    assert len(buffers) > 5
    assert_array_equal(np.sort(np.concatenate(buffers)), indices)
    assert not any(len(buffer) % batch_size for buffer in buffers[:-1])
    assert_allclose([buffer.mean() for buffer in buffers[:-1]], indices.mean(), rtol=0.03)


def test_an_invalid_entry_is_reported_with_its_global_row_index(spill_dataset):
    X, y = make_sorted_table("mse")
    X[17_123, 4] = np.nan
    with pytest.raises(ValueError, match="NaN in row 17123, column 4"):
        fit_dataset(create_estimator("mse"), spill_dataset(X, y), X, y)

"""Held-out loss from fits on the training rows of folds, or of any other splits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset, Sums
from steepest.datasets.folds import Folds
from steepest.datasets.partitioned import PartitionedDataset
from steepest.errors import OptionError, OptionName
from steepest.formulas.losses import SquaredLoss
from steepest.kernels.rows import Array
from steepest.linear.objective import compute_column_moments
from steepest.linear.prediction import compute_scores, get_max_block_rows
from steepest.linear.problem import Problem, encode_targets
from steepest.linear.selection.held_out import (
    GROUP_COUNT,
    HeldOutEstimator,
    LossEstimate,
    sum_group_losses,
    summarize_groups,
)
from steepest.linear.selection.least_squares import GramSolver, compute_grams, get_target_center
from steepest.linear.selection.null_model import NullModel, fit_on_columns
from steepest.linear.selection.path import PathSolver
from steepest.linear.selection.screening import ScreeningSolver

type Split = tuple[Dataset, Dataset]  # all the rows, with the weights for training and for testing
type RowIndices = tuple[Array, Array]

ABSENT_CLASS_WEIGHT = 1e-4


def convert_to_folds(indices: Sequence[RowIndices], row_count: int) -> Folds | None:
    """Return folds if each row is tested once, and trained on by every other split."""
    labels, totals = np.zeros((2, row_count), np.int32)
    for index, (training, test) in enumerate(indices):
        if np.any(np.bincount(np.append(training, test), minlength=row_count) != 1):
            return None
        labels[test] = index
        totals[test] += 1
    return Folds(len(indices), partial(_slice_rows, labels)) if np.all(totals == 1) else None


def _slice_rows(values: Array, partition: InMemoryDataset) -> Array:
    return values[partition.first_row : partition.first_row + partition.row_count]


def _multiply_weights(partition: InMemoryDataset, factors: Array) -> InMemoryDataset:
    return partition.replace_vectors(weights=partition.get_row_weights() * factors)


def split_by_indices(dataset: Dataset, indices: Sequence[RowIndices]) -> list[Split]:
    def select_rows(row_indices: Array) -> Dataset:
        counts = np.bincount(row_indices, minlength=dataset.row_count).astype(np.int16)
        return dataset.map_lazily(lambda p: _multiply_weights(p, _slice_rows(counts, p)))

    return [(select_rows(training), select_rows(test)) for training, test in indices]


def split_by_folds(dataset: Dataset, folds: Folds, fold_indices: Sequence[int]) -> list[Split]:
    """The labels are stored, since computing them costs several passes."""
    dtype = np.min_scalar_type(-folds.count)
    labels = dataset.partitions.map_partitions(lambda p: folds.label_rows(p).astype(dtype))
    labels = labels.persist_results()

    def select_rows(compare: np.ufunc, index: int) -> Dataset:
        partitions = dataset.partitions.map_partitions(
            lambda p, row_labels: _multiply_weights(p, compare(row_labels, index)), labels
        )
        if isinstance(dataset, InMemoryDataset):
            return partitions.gather_results()[0]
        return PartitionedDataset(partitions, dataset.n_jobs)

    is_training = np.less if folds.is_sequential else np.not_equal
    return [(select_rows(is_training, i), select_rows(np.equal, i)) for i in fold_indices]


def _check_split_count(count: int) -> None:
    if not count:
        raise OptionError(t"No split of {OptionName('cv')} has both training and test rows.")


def _combine_splits(
    null_model: NullModel, sums: Array, params: Sequence[Array]
) -> list[LossEstimate]:
    """`sums` has the loss and the weight of each group of test rows, for each alpha."""
    optimism = 2 * null_model.params.size / null_model.problem.dataset.row_count
    return [
        LossEstimate(loss, error, optimism * loss, fitted)
        for (loss, error), fitted in zip(map(summarize_groups, sums), params, strict=True)
    ]


class CrossValidation(HeldOutEstimator):
    """Fits each split's training rows along the path, with warm starts."""

    def __init__(
        self, null_model: NullModel, splits: Sequence[Split], has_l1: bool, min_tol: float = 0.0
    ) -> None:
        self.null_model, problem = null_model, null_model.problem
        options = replace(problem.options, tol=max(problem.options.tol or 0.0, min_tol))
        splits = [split for split in splits if all(rows.total_weight for rows in split)]
        _check_split_count(len(splits))
        self.solvers: list[PathSolver] = []
        self.tests: list[Dataset] = []
        self.description = f"{len(splits)}-fold cross-validation" if splits[1:] else "a hold-out"
        for training, test in splits:
            training, test = _keep_all_classes(problem, training, test)
            fold = replace(problem, dataset=training, options=options)
            is_screened = has_l1 and ScreeningSolver.is_applicable(fold)
            self.solvers.append(
                ScreeningSolver(fold, compute_column_moments(training))
                if is_screened
                else PathSolver(fold, None)
            )
            self.tests.append(test)
        _check_split_count(sum(test.total_weight > 0 for test in self.tests))

    def estimate_losses(self, alphas: Array, l1_fraction: float) -> list[LossEstimate]:
        return self._score_fits(
            lambda solver: [point.params for point in solver.solve_alphas(alphas, l1_fraction)]
        )

    def estimate_constant_loss(self) -> float:
        no_columns = np.empty(0, int)
        return self._score_fits(lambda s: [fit_on_columns(s.problem, no_columns, 1e-3)])[0].loss

    def _score_fits(self, fit_split: Callable[[PathSolver], list[Array]]) -> list[LossEstimate]:
        problem, sums = self.null_model.problem, []
        loss, class_count = problem.loss, problem.class_count
        group_count = 1 if self.solvers[1:] else GROUP_COUNT

        def sum_partition(stacked: Array, partition: InMemoryDataset) -> Sums:
            if partition.row_count <= (size := get_max_block_rows(stacked.shape[1])):
                return [sum_block(stacked, partition)]
            rows = np.flatnonzero(partition.weights)
            blocks = (rows[start : start + size] for start in range(0, len(rows), size))
            totals = (sum_block(stacked, partition.take_rows(block)) for block in blocks)
            return [sum(totals, np.zeros((len(stacked), 2, group_count)))]

        def sum_block(stacked: Array, partition: InMemoryDataset) -> Array:
            rows, totals = np.flatnonzero(partition.weights), []
            y, weights = encode_targets(partition.y[rows], class_count), partition.weights[rows]
            columns = np.flatnonzero(stacked[..., :-1].any(axis=(0, 1)))
            if partition.is_dense and 0 < 8 * len(columns) < partition.column_count:
                partition, stacked = partition.take_columns(columns), stacked[..., [*columns, -1]]
            for params in stacked:
                scores = compute_scores(partition.X, params, partition.offset, partition.n_jobs)
                totals.append(sum_group_losses(loss, y, weights, scores[rows], group_count))
            return np.array(totals)

        for solver, test in zip(self.solvers, self.tests, strict=True):
            params = fit_split(solver)
            sums += test.sum_partitions(partial(sum_partition, np.array(params)))
        return _combine_splits(self.null_model, np.concatenate(sums, axis=2), params)


def _keep_all_classes(problem: Problem, training: Dataset, test: Dataset) -> Split:
    """Move a class that `training` lacks out of `test`, and give it a token training weight.

    Its intercept would diverge, and the arbitrary loss of its test rows would decide the penalty.
    """
    if not (class_count := problem.class_count):
        return training, test
    (totals,) = training.sum_partitions(
        lambda p: [np.bincount(p.y.astype(int), p.weights, class_count)]
    )
    if totals.all():
        return training, test
    weights = ABSENT_CLASS_WEIGHT * training.total_weight / training.row_count * (totals == 0)
    return (
        training.map_lazily(
            lambda p: p.replace_vectors(weights=p.weights + weights[p.y.astype(int)])
        ),
        test.map_lazily(lambda p: _multiply_weights(p, totals[p.y.astype(int)] > 0)),
    )


class GramCrossValidation(HeldOutEstimator):
    """Least squares, where one pass gives each fold's Gram matrix and the rest is small algebra."""

    def __init__(self, null_model: NullModel, folds: Folds) -> None:
        self.null_model, first = null_model, int(folds.is_sequential)  # whose labels start at -1
        dataset, count = null_model.objective.dataset, folds.count + first
        if null_model.problem.class_count:  # the folds are stratified by the class indices
            label_rows = folds.label_rows
            folds = replace(folds, label_rows=lambda p: label_rows(p.replace_vectors(y=p.y > 0)))
        grams = compute_grams(null_model, dataset, lambda p: folds.label_rows(p) + first, count)
        self.total_gram, self.solvers, self.tests = grams.sum(axis=0), [], []
        for index in range(first, count):
            training = (grams[:index] if first else np.delete(grams, index, 0)).sum(axis=0)
            if training[-2, -2] and grams[index, -2, -2]:
                self.solvers.append(GramSolver(null_model, training))
                self.tests.append(grams[index])
        _check_split_count(len(self.tests))
        self.description = f"{len(self.tests)}-fold cross-validation"

    def estimate_losses(self, alphas: Array, l1_fraction: float) -> list[LossEstimate]:
        return self._score_fits([s.estimate_params(alphas, l1_fraction) for s in self.solvers])

    def estimate_constant_loss(self) -> float:
        params = np.zeros((len(self.solvers), 1, self.null_model.params.size))
        params[:, 0, -1] = [solver.target_mean for solver in self.solvers]
        return self._score_fits(list(params))[0].loss

    def _score_fits(self, fits: Sequence[Array]) -> list[LossEstimate]:
        null_model, sums = self.null_model, np.empty((len(fits[0]), 2, len(fits)))
        loss = null_model.problem.loss
        assert isinstance(loss, SquaredLoss)
        for index, (raw, gram) in enumerate(zip(fits, self.tests, strict=True)):
            vectors = np.column_stack(
                [null_model.objective.scaling.params_from_raw(raw), -np.ones(len(raw))]
            )
            vectors[:, -2] -= get_target_center(null_model)
            sums[:, 0, index] = loss.factor * np.maximum(
                np.sum(vectors @ gram * vectors, axis=1), 0
            )
            sums[:, 1, index] = gram[-2, -2]
        return _combine_splits(null_model, sums, list(fits[-1][:, None]))

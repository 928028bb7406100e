"""Out-of-fold scores of a table's training rows."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.folds import Folds, create_folds
from steepest.datasets.partitions import Partitions
from steepest.evaluation.scores import ScoredBatch
from steepest.features.code_book import change_layout
from steepest.features.preparation import EncodedTable
from steepest.kernels.rows import Array
from steepest.linear.problem import ColumnPenalties
from steepest.linear.selection.group_factors import estimate_group_factors
from steepest.options.linear import LinearOptions
from steepest.tables.solving import prepare_table_problem, solve_table
lazy from steepest.tables.additive.solving import solve_additive


def create_table_folds(table: EncodedTable, options: LinearOptions) -> Folds:
    class_count = len(table.target.classes)
    count = cast(int | None, options.cv)  # a table takes no splitter
    return create_folds(table.dataset, count, options.seed, class_count, options.is_sequential)


def score_out_of_fold(
    table: EncodedTable,
    options: LinearOptions,
    columns: ColumnPenalties | None,
    groups: Array | None,
    folds: Folds,
    start: Array | None,
) -> Partitions[ScoredBatch]:
    """Score each fold's rows with a model that is fitted, from `start`, to its training rows.

    The penalties of `groups` of terms were adapted to all rows, so each fold estimates its own.
    """
    partitions, inputs = table.dataset.partitions, []
    for index in range(folds.count):
        training = replace(table, dataset=folds.select_training_rows(table.dataset, index))
        if table.code_book:  # each fold chooses its own interactions and penalties
            additive = solve_additive(training, replace(options, cv=None), None)
            assert additive
            fit, _, layout, *_ = additive
            partitions = change_layout(table.dataset, layout).partitions
        else:
            if columns and groups is not None:
                columns = columns._replace(l2_factor=np.where(groups < 0, columns.l2_factor, 1))
                problem = prepare_table_problem(training, options, columns)
                columns = estimate_group_factors(problem, groups)
            fit, _ = solve_table(training, replace(options, cv=None), columns, start, None)
        task = partial(_score_fold, folds, index, fit.params, bool(table.target.classes))
        inputs += partitions.map_partitions(task).persist_results().inputs
    batches: Partitions[ScoredBatch] = Partitions(partitions.executor, inputs)
    sizes = batches.map_partitions(lambda batch: len(batch.y)).gather_results()
    return batches.select_partitions(np.flatnonzero(sizes))


def score_partition(params: Array, has_classes: bool, partition: InMemoryDataset) -> ScoredBatch:
    y, weights = (
        partition.y.astype(int) if has_classes else partition.y,
        partition.get_row_weights(),
    )
    return ScoredBatch.from_rows(
        partition.X, partition.offset, y, weights, params, partition.n_jobs
    )


def _score_fold(
    folds: Folds, index: int, params: Array, has_classes: bool, partition: InMemoryDataset
) -> ScoredBatch:
    rows = partition.take_rows(np.flatnonzero(folds.label_rows(partition) == index))
    return score_partition(params, has_classes, rows)

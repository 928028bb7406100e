"""The scores of evaluated rows, in blocks, so that no rows x classes matrix is stored."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from steepest.datasets.matrix import MatrixLike
from steepest.datasets.partitions import Partitions, SumAccumulator
from steepest.kernels.rows import Array
from steepest.linear.prediction import compute_scores, get_max_block_rows

MAX_SAMPLE_ROWS = 20_000


class ScoredRows(NamedTuple):
    """Targets, scores and weights. The class index -1 marks a label unseen in training."""

    y: Array
    scores: Array
    weights: Array


class ScoredBatch(NamedTuple):
    """Scored rows. With `params`, `values` is their design matrix, and is scored on request."""

    y: Array
    values: MatrixLike
    weights: Array
    params: Array | None = None

    @classmethod
    def from_rows(
        cls,
        X: MatrixLike,
        offset: Array | None,
        y: Array,
        weights: Array,
        params: Array,
        n_jobs: int | None,
    ) -> Self:
        if len(y) > get_max_block_rows(len(params)):  # several outputs, and so no offset
            return cls(y, X, weights, params)
        scores = compute_scores(X, params, offset, n_jobs) if len(y) else np.empty((0, len(params)))
        return cls(y, scores, weights)

    def count_blocks(self) -> int:
        return 1 if self.params is None else -(-len(self.y) // get_max_block_rows(len(self.params)))

    def score_block(self, index: int = 0) -> ScoredRows:
        if self.params is None:
            return ScoredRows(self.y, np.asarray(self.values), self.weights)
        size = get_max_block_rows(len(self.params))
        span = slice(index * size, (index + 1) * size)
        scores = compute_scores(self.values[span], self.params, None, 1)
        return ScoredRows(self.y[span], scores, self.weights[span])


def split_blocks(batches: Partitions[ScoredBatch], output_count: int) -> Partitions[ScoredRows]:
    if output_count == 1:
        return batches.map_partitions(ScoredBatch.score_block)
    counts = batches.map_partitions(ScoredBatch.count_blocks).gather_results()
    repeated = batches.select_partitions([*[index] * count for index, count in enumerate(counts)])
    return repeated.map_partitions(ScoredBatch.score_block, [*range(count) for count in counts])


def sum_blocks(
    blocks: Partitions[ScoredRows], task: Callable[[ScoredRows], list[Any]]
) -> list[Any]:
    totals = SumAccumulator()
    blocks.map_partitions(task).for_each(totals.add_terms)
    return totals


def sample_scores(blocks: Partitions[ScoredRows], row_count: int, output_count: int) -> ScoredRows:
    """Return all the rows, or a seeded random sample that fits in one block."""
    fraction = min(MAX_SAMPLE_ROWS, get_max_block_rows(output_count)) / row_count

    def sample_block(block: ScoredRows, index: int) -> list[Array]:
        row_mask = np.random.default_rng(index).random(len(block.y)) < fraction
        return [values[row_mask] for values in block]

    samples = blocks.map_partitions(sample_block, range(len(blocks))).gather_results()
    return ScoredRows(*map(np.concatenate, zip(*samples, strict=True)))

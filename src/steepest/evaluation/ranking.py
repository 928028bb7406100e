"""Exact ROC and precision-recall statistics, in bounded memory."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from steepest.datasets.partitions import Partitions
from steepest.evaluation.scores import ScoredRows, sum_blocks
from steepest.kernels.rows import Array

RANKING_BYTES_PER_ROW = 150


class OperatingPoints(NamedTuple):
    """The outcomes of classifying rows as positive from each of `thresholds` up.

    The thresholds are the distinct scores of some positive rows, whose weights are `weights`.
    """

    output: int
    thresholds: Array
    weights: Array
    true_positives: Array
    false_positives: Array
    tied_negatives: Array
    positive_total: float
    negative_total: float

    @property
    def precision(self) -> Array:
        return np.asarray(self.true_positives / (self.true_positives + self.false_positives))

    @property
    def recall(self) -> Array:
        return np.asarray(self.true_positives / self.positive_total)

    @property
    def f1(self) -> Array:
        predicted = self.true_positives + self.false_positives
        return np.asarray(2 * self.true_positives / (predicted + self.positive_total))


def compute_areas(blocks: Partitions[ScoredRows], output_count: int) -> Array:
    """Return each output's ROC area and average precision, or NaN where they are undefined."""
    areas = np.full((2, output_count), np.nan)
    for points in iter_operating_points(blocks, output_count):
        if points.negative_total:
            discordant = (
                points.false_positives - points.tied_negatives / 2
            ) / points.negative_total
            terms = np.array([1 - discordant, points.precision]) @ points.weights
            totals = np.nan_to_num(areas[:, points.output])
            areas[:, points.output] = totals + terms / points.positive_total
    return areas


def iter_operating_points(
    blocks: Partitions[ScoredRows], output_count: int
) -> Iterator[OperatingPoints]:
    """Yield points that cover each positive row once. A row's `y` is its positive output, if any.

    Each pass ranks all rows among the positive rows of as many blocks as fit in memory.
    """
    sizes = blocks.map_partitions(lambda block: len(block.y)).gather_results()
    groups = np.cumsum(sizes) * RANKING_BYTES_PER_ROW // blocks.executor.max_resident_bytes
    for group in np.unique(groups):
        selected = blocks.select_partitions(np.flatnonzero(groups == group))
        outputs, scores, weights = np.hstack(sum_blocks(selected, _list_positives)[0])
        order = outputs.argsort(kind="stable")
        members = np.split(order, outputs[order].searchsorted(np.arange(1, output_count)))
        distinct = [np.unique(scores[rows], return_inverse=True) for rows in members]
        histograms = _build_histograms(blocks, [thresholds for thresholds, _ in distinct])
        for output, (thresholds, ranks) in enumerate(distinct):
            if len(thresholds):
                positive, negative = histograms[output][:, ::-1].cumsum(axis=1)[:, ::-1]
                yield OperatingPoints(
                    output,
                    thresholds,
                    np.bincount(ranks, weights[members[output]]),
                    positive[1::2],
                    negative[1::2],
                    histograms[output][1, 1::2],
                    positive[0],
                    negative[0],
                )


def _list_positives(block: ScoredRows) -> list[list[Array]]:
    y, scores, weights = block
    rows = np.flatnonzero((y >= 0) & (weights > 0))
    return [[np.array([y[rows], scores[rows, y[rows]], weights[rows]])]]


def _build_histograms(blocks: Partitions[ScoredRows], thresholds: list[Array]) -> list[Array]:
    """Return the positive and negative weights below, at and between each output's thresholds."""
    histograms = [np.zeros((2, 2 * len(values) + 1)) for values in thresholds]

    def add_counts(counts: list[tuple[Array, Array]]) -> None:
        for histogram, (bins, weights) in zip(histograms, counts, strict=True):
            histogram[:, bins] += weights

    blocks.map_partitions(partial(_count_bins, thresholds)).for_each(add_counts)
    return histograms


def _count_bins(thresholds: list[Array], block: ScoredRows) -> list[tuple[Array, Array]]:
    counts = []
    for output, values in enumerate(thresholds):
        order = block.scores[:, output].argsort()
        scores, is_positive = block.scores[order, output], block.y[order] == output
        bins = values.searchsorted(scores, "left") + values.searchsorted(scores, "right")
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        weights = block.weights[order] * np.array([is_positive, ~is_positive])
        counts.append((bins[starts], np.add.reduceat(weights, starts, axis=1)))
    return counts

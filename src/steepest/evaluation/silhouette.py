"""Rousseeuw's silhouette (1987) on a sample of the rows, for comparing numbers of clusters."""

import numpy as np

from steepest.datasets.dataset import Dataset
from steepest.datasets.matrix import MatrixLike, wrap_matrix
from steepest.kernels.rows import Array
from steepest.kmeans.assignment import assign_labels, subtract_median

MAX_SILHOUETTE_ROWS = 2000


class SilhouetteScorer:
    """Scores clusterings on one sample, whose pairwise distances are computed once.

    Every row of `dataset` must have a positive weight.
    """

    def __init__(self, dataset: Dataset, metric: str, seed: int) -> None:
        size = min(dataset.row_count, MAX_SILHOUETTE_ROWS)
        indices = np.random.default_rng(seed).choice(dataset.row_count, size, replace=False)
        self.sample, self.metric = dataset.take_rows(np.sort(indices)), metric
        self.distances = _compute_pairwise_distances(self.sample.X, metric)

    def score_centers(self, centers: Array) -> float | None:
        """Return the weighted mean silhouette, or `None` if the sample has only one cluster."""
        weights = self.sample.get_row_weights()
        labels = assign_labels(self.sample.X, centers, self.metric, self.sample.n_jobs)
        clusters, labels = np.unique(labels, return_inverse=True)
        if len(clusters) < 2:
            return None
        assigned = np.arange(len(labels)), labels
        membership = (labels[:, None] == np.arange(len(clusters))) * weights[:, None]
        distance_sums, sizes = self.distances @ membership, membership.sum(axis=0)
        is_singleton = np.bincount(labels)[labels] == 1
        within = distance_sums[assigned] / np.where(is_singleton, 1.0, sizes[labels] - weights)
        distance_sums[assigned] = np.inf
        between = (distance_sums / sizes).min(axis=1)
        widths = (between - within) / np.maximum(np.maximum(between, within), np.finfo(float).tiny)
        return float(np.average(widths * ~is_singleton, weights=weights))


def _compute_pairwise_distances(X: MatrixLike, metric: str) -> Array:
    if metric != "cosine":
        X = subtract_median(X)  # avoids cancellation in the Gram matrix
    gram = wrap_matrix(X).compute_row_products()
    squared_norms = gram.diagonal().copy()
    if metric == "cosine":
        norms = np.sqrt(np.where(squared_norms > 0, squared_norms, 1.0))
        distances: Array = 1 - gram / norms / norms[:, None]
    else:
        distances = np.sqrt(np.maximum(squared_norms + squared_norms[:, None] - 2 * gram, 0))
    np.fill_diagonal(distances, 0)
    return distances

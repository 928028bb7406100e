"""Neighbouring clusters, and the increase in inertia from merging two."""

import math

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.threads import map_ordered, split_range
from steepest.kernels.rows import Array
from steepest.kmeans.assignment import estimate_median

GRAPH_BLOCK_CENTERS = 128


def find_cheapest_merges(means: Array, weights: Array) -> tuple[Array, Array]:
    """Return each cluster's heavier partner of least merge cost (Ward, 1963), and that cost."""
    shifted = means - means[weights.argmax()]
    norms, inverses = np.vecdot(shifted, shifted), 1 / (weights + 1e-300)
    partners, min_costs = np.empty(len(means), np.int64), np.empty(len(means))
    for span in split_range(len(means), 1 + len(means) ** 2 // 2**16):
        costs = shifted[span] @ shifted.T
        costs *= -2
        costs += norms[span, None] + norms
        costs /= inverses[span, None] + inverses
        np.fill_diagonal(costs[:, span], np.inf)
        np.putmask(costs, (weights < weights[span, None]) | (weights == 0), np.inf)
        partners[span], min_costs[span] = costs.argmin(axis=1), costs.min(axis=1)
    return partners, min_costs


def find_neighbors(centers: Array, degree: int, batch: InMemoryDataset) -> Array:
    """Return the indices of each centre's `degree` nearest, in order, starting with its own."""
    count, shifted = len(centers), centers - estimate_median(centers)
    shifted /= max(shifted.max(), -shifted.min()) or 1.0
    shifted = shifted.astype(batch.dtype if count <= 2**14 else float, copy=False)
    half_norms, neighbors = np.vecdot(shifted, shifted) / 2, np.empty((count, degree), np.int32)
    # Partitioning is much faster than `argpartition`, so a distance's last bits hold the index.
    indices, mask = np.arange(count, dtype=f"i{shifted.itemsize}"), 2 ** count.bit_length() - 1

    def write_block(span: slice) -> None:
        distances = shifted[span] @ shifted.T
        np.subtract(half_norms, distances, out=distances)
        distances += half_norms[span, None]
        keys = distances.view(indices.dtype)
        keys &= np.iinfo(keys.dtype).max - mask
        np.fill_diagonal(keys[:, span], ~mask)
        keys |= indices
        keys.partition(degree - 1, axis=1)
        neighbors[span] = np.sort(keys[:, :degree], axis=1) & mask

    spans = split_range(count, math.ceil(count / GRAPH_BLOCK_CENTERS))
    map_ordered(write_block, spans, id, batch.n_jobs)
    return neighbors


def find_neighbor_merges(means: Array, weights: Array, neighbors: Array) -> tuple[Array, Array]:
    """As `find_cheapest_merges`, but the partner is the nearest heavier one among `neighbors`."""
    others = neighbors[:, 1:]
    is_eligible = (weights[others] >= weights[:, None]) & (weights[others] > 0)
    partners = others[np.arange(len(others)), is_eligible.argmax(axis=1)]
    differences, inverses = means[partners] - means, 1 / (weights + 1e-300)
    costs = np.vecdot(differences, differences) / (inverses + inverses[partners])
    return partners, np.where(is_eligible.any(axis=1) | (weights == 0), costs, np.inf)

"""Local search that merges two clusters to free a centre for a better position."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import InMemoryDataset, Sums
from steepest.datasets.matrix import as_vector
from steepest.kernels.kmeans import accumulate_half_spaces, find_argmax_rows
from steepest.kernels.kmeans_neighbors import SPLIT_ITERATIONS
from steepest.kernels.rows import Array
from steepest.kernels.vectors import copy_padded
from steepest.kmeans.assignment import LloydState
from steepest.kmeans.sampling import sample_indices
from steepest.kmeans.seeding import GreedyKMeansPlusPlus, take_dense_rows

type BatchState = LloydState[InMemoryDataset]

SAMPLED_ROWS_PER_CENTER = 8
CENTERS_PER_CANDIDATE = 5


def _find_cluster_argmax(state: BatchState, keys: Array) -> Array:
    indices = np.zeros(len(state.weights), np.int64)
    find_argmax_rows(state.labels, keys, np.full(len(indices), -1.0), indices)
    return indices


def relocate_centers(state: BatchState, centers: Array, empty: Array) -> int:
    """Move `centers[empty]` to the rows of highest inertia, and return how many moved."""
    inertias = state.compute_row_inertias()
    indices = _find_cluster_argmax(state, inertias)[state.weights > 0]
    indices = indices[np.argsort(-inertias[indices], kind="stable")[: len(empty)]]
    new, old = take_dense_rows(state.batch, indices), centers[state.labels[indices]]
    new = new[np.abs(new - old).max(axis=1) > 1e-13 * np.abs(old).max(axis=1)]
    centers[empty[: len(new)]] = new
    return len(new)


class SwapCandidates(NamedTuple):
    """Positions for a new centre, and the decrease in inertia that each would give."""

    gains: Array
    get_center: Callable[[int], Array]
    get_remainder: Callable[[int], Array] | None = None  # if candidate i splits cluster i


def choose_hyperplanes(state: BatchState, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return each cluster's first cut, `(x - mean) . normal = offset`, toward a distant row."""
    batch, means, inertias = state.batch, state.means, state.compute_row_inertias()
    indices = _find_cluster_argmax(state, inertias / rng.exponential(size=batch.row_count))
    normals = copy_padded(take_dense_rows(batch, indices) - means)
    # It passes through the mean, or halfway to a row that is an outlier.
    variances = np.bincount(state.labels, inertias, len(means)) / state.weights
    return normals, state.distances[indices] * (state.distances[indices] > 16 * variances) / 2


def build_split_candidates(state: BatchState, shifts: Array, odds: Array) -> SwapCandidates:
    """The means of a cluster's two parts are mean + shift and mean - odds * shift."""
    means, gains = state.means, odds * state.weights * np.vecdot(shifts, shifts)
    return SwapCandidates(
        gains, lambda i: means[i] + shifts[i], lambda i: means[i] - odds[i] * shifts[i]
    )


def propose_splits(state: BatchState, rng: np.random.Generator) -> SwapCandidates:
    """Run 2-means within all clusters at once."""
    batch, means, (normals, offsets) = state.batch, state.means, choose_hyperplanes(state, rng)
    thresholds = np.vecdot(normals[:, : batch.column_count], means) + offsets

    def sum_half_spaces(partition: InMemoryDataset, span: slice) -> Sums:
        block = partition.get_block(span)
        weights, sums = np.zeros(len(means)), np.zeros(normals.shape)
        accumulate_half_spaces(block, state.labels[span], normals, thresholds, weights, sums)
        return [weights, sums]

    for _ in range(SPLIT_ITERATIONS):
        weights, normals = batch.sum_ranges(sum_half_spaces, 2, normals.size)
        remainder = state.weights - weights
        is_split = (weights > 0) & (remainder > 1e-9 * state.weights)
        odds = np.where(is_split, weights / remainder, 0.0)
        shifts = normals[:, : batch.column_count]
        shifts *= np.where(is_split, 1 / weights, 0.0)[:, None]
        shifts -= means
        thresholds = np.vecdot(shifts, means) + (1 - odds) / 2 * np.vecdot(shifts, shifts)
    return build_split_candidates(state, shifts, odds)


def sample_candidate_centers(state: BatchState, rng: np.random.Generator) -> SwapCandidates:
    """Propose rows as centres by greedy k-means++.

    In high dimensions one cluster absorbs all groups without a centre, and a split frees only one.
    """
    batch, count = state.batch, len(state.centers)
    size = min(batch.row_count, max(2000, SAMPLED_ROWS_PER_CENTER * count))
    indices = sample_indices(state.compute_row_inertias(), size, rng)
    X, distances = batch.matrix.take_rows(indices, batch.n_jobs), state.distances[indices]
    sample = InMemoryDataset(X, weights=as_vector(1 / distances), n_jobs=batch.n_jobs)
    seeder = GreedyKMeansPlusPlus(sample, rng)
    min_distances = (distances / seeder.scale**2).astype(np.float32)
    chosen, gains = seeder.choose_rows(1 + count // CENTERS_PER_CANDIDATE, count, min_distances)
    centers = take_dense_rows(sample, chosen)
    # A sampled row always saves its own distance, a bias of 1 / size.
    return SwapCandidates((gains - 1 / size) * state.inertia, lambda i: centers[i])


def apply_swaps(
    state: BatchState,
    candidates: SwapCandidates,
    merges: tuple[Array, Array],
    min_gain_ratio: float,
    skip_count: int,
) -> Array | None:
    """Pair the cheapest merges after `skip_count` with the best candidates. Return any new centres.

    A gain must exceed the merge cost. The first need only exceed `min_gain_ratio` times the cost,
    because later Lloyd steps also adjust the neighbouring centres.
    """
    (partners, costs), means, weights = merges, state.means, state.weights
    centers, used, absorbing = None, set[int](), set[int]()
    ranking = iter(np.argsort(-candidates.gains, kind="stable").tolist())
    gains, get_center, get_remainder = candidates
    for freed in np.argsort(costs, kind="stable")[skip_count:].tolist():
        partner = int(partners[freed])
        if freed in used or freed in absorbing or partner in used:
            continue
        # A much heavier partner barely moves, so it can absorb further clusters.
        used |= {freed} if weights[partner] > 5 * weights[freed] else {freed, partner}
        absorbing.add(partner)
        eligible = (i for i in ranking if not (get_remainder and (i in used or i in absorbing)))
        min_gain = (min_gain_ratio if centers is None else 1) * costs[freed]
        if (best := next(eligible, None)) is None or not gains[best] > min_gain:
            break
        centers = means.copy() if centers is None else centers
        fraction = weights[freed] / (weights[freed] + weights[partner] or 1.0)
        centers[partner] += fraction * (means[freed] - centers[partner])
        centers[freed] = get_center(best)
        if get_remainder:
            centers[best] = get_remainder(best)
            used.add(best)
    return centers

"""Two-level seeding for many centres: sqrt(k) groups of rows, which are seeded in parallel."""

import math
from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.matrix import as_vector
from steepest.datasets.threads import map_ordered
from steepest.kernels.kmeans import CENTER_GROUP_SIZE
from steepest.kernels.rows import Array
from steepest.kernels.vectors import allocate_padded
from steepest.kmeans.assignment import AssignmentResult, LloydState, assign_rows
from steepest.kmeans.reassignment import ClusteredRows, summarize_clusters
from steepest.kmeans.sampling import BatchSampler, sample_indices
from steepest.kmeans.seeding import GreedyKMeansPlusPlus, choose_greedy_seeds
from steepest.kmeans.swaps import BatchState
from steepest.options.kmeans import KMeansOptions

MIN_CLUSTERS = 256
MIN_STEP_COST = 2**30  # multiplications; on a smaller batch, exhaustive steps are fast enough
MIN_ROWS_PER_CENTER, BATCH_ROWS_PER_CENTER = 8, 192
MAX_SAMPLE_FRACTION = 1 / 3  # of the rows in memory: a larger batch is all rows, without a copy
SAMPLED_ROWS_PER_GROUP, GROUP_LLOYD_STEPS = 64, 4
SAMPLED_ROWS_PER_SEED = 12
SEED_SURPLUS = 1.5  # a group proposes this multiple of its proportion of the seeds


def _choose_batch_size(dataset: Dataset, options: KMeansOptions) -> int:
    """Return the rows for two-level seeding and local search, or 0 if they do not apply."""
    count = options.n_clusters
    is_default = options.init == "k-means++" and not (options.init_size or options.batch_size)
    if not (is_default and dataset.is_dense and count >= MIN_CLUSTERS):
        return 0
    size = min(BATCH_ROWS_PER_CENTER * count, dataset.row_count)
    if size * count * (dataset.column_count + 8) < MIN_STEP_COST:
        return 0
    if dataset.fits_in_memory and size > MAX_SAMPLE_FRACTION * dataset.row_count:
        size = dataset.row_count
    size = int(min(size, dataset.max_resident_rows))
    return size if size >= MIN_ROWS_PER_CENTER * count else 0


class _Proposal(NamedTuple):
    rows: Array  # indices in the batch, in the order of greedy selection
    gains: Array  # decreasing, from infinity for the first


def seed_by_groups(sampler: BatchSampler, options: KMeansOptions) -> BatchState | None:
    """Return greedy k-means++ seeds for a batch, with each row assigned to one in its own group.

    Return None if the local search does not apply.
    """
    if not (batch_size := _choose_batch_size(sampler.dataset, options)):
        return None
    count, group_count, rng = options.n_clusters, math.isqrt(options.n_clusters), sampler.rng
    sample = sampler.draw_batch(SAMPLED_ROWS_PER_GROUP * group_count)
    centers = choose_greedy_seeds(sample, group_count, rng)
    for _ in range(GROUP_LLOYD_STEPS):
        centers = LloydState(sample, centers, sampler.is_cosine).optimal_centers
    batch = sampler.draw_batch(batch_size, is_exact=True)
    groups, limit = assign_rows(batch, centers), float(np.finfo(batch.dtype).max) ** 0.75
    # The local search squares differences in the batch's dtype, without scaling them.
    max_square = max(groups.distances.max(), np.ptp(centers, axis=0).max() ** 2)
    if not (max_square < limit and groups.inertia > batch.total_weight / limit):
        return None
    grouped = ClusteredRows(batch, groups.labels, groups.distances, group_count)
    proposals = _propose_seeds(grouped, groups, count, rng)
    # The seeds of highest gain are those that greedy selection across all groups would choose.
    gains = np.concatenate([proposal.gains for proposal in proposals])
    chosen = np.sort(np.argsort(-gains, kind="stable")[:count])
    rows = np.concatenate([proposal.rows for proposal in proposals])[chosen]
    edges = np.searchsorted(chosen, np.cumsum([0, *(len(p.rows) for p in proposals)]))

    def assign_groups(seeds: Array) -> AssignmentResult:
        seeds, sums = seeds.astype(batch.dtype), allocate_padded(*seeds.shape)

        def assign_group(group: int) -> None:
            indices = np.arange(edges[group], edges[group + 1], dtype=np.int32)
            candidates = np.resize(indices, (1, len(indices) + -len(indices) % CENTER_GROUP_SIZE))
            discounts = np.zeros(candidates.shape)
            grouped.search_candidates(np.array([group]), candidates, discounts, seeds, sums)

        map_ordered(assign_group, np.flatnonzero(np.diff(edges)).tolist(), id, batch.n_jobs)
        return summarize_clusters(batch, grouped.labels, grouped.distances, sums)

    seeds = np.asarray(batch.matrix.take_rows(rows), float)
    return LloydState(batch, seeds, sampler.is_cosine, assign=assign_groups)


def _propose_seeds(
    grouped: ClusteredRows, groups: AssignmentResult, count: int, rng: np.random.Generator
) -> list[_Proposal]:
    """Run greedy k-means++ on an importance sample of each group."""
    batch, order, starts = grouped.batch, grouped.order, grouped.starts
    importances = 1 + batch.total_weight / groups.inertia * groups.distances  # as in `BatchSampler`
    probabilities = (importances * batch.get_row_weights())[order]
    draws = sample_indices(probabilities, SAMPLED_ROWS_PER_SEED * count, rng)
    draws = np.sort(np.append(draws, starts[:-1][np.diff(starts) > 0]))  # every row needs a seed
    samples = np.split(order[draws], np.searchsorted(draws, starts[1:-1]))

    def propose_group(item: tuple[Array, np.random.Generator]) -> _Proposal:
        rows, group_rng = item
        if len(rows) < 2:
            return _Proposal(rows, np.full(len(rows), np.inf))
        weights = as_vector(1 / importances[rows])
        sample = InMemoryDataset(batch.matrix.take_rows(rows), weights=weights, n_jobs=1)
        seeder = GreedyKMeansPlusPlus(sample, group_rng)
        seed_count = min(len(rows), 4 + int(SEED_SURPLUS * count * len(rows) / len(draws)))
        chosen, gains = seeder.choose_seeds(seed_count)
        return _Proposal(rows[chosen], np.minimum.accumulate(gains))

    proposals: list[_Proposal] = []
    items = list(zip(samples, rng.spawn(len(samples)), strict=True))
    map_ordered(propose_group, items, proposals.append, batch.n_jobs)
    return proposals

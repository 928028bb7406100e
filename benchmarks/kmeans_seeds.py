"""Measure how much the default clustering of each table depends on the seed.

python -m benchmarks.kmeans_seeds FILE...
"""

import sys
from pathlib import Path

import numpy as np

from steepest import cluster_table

SEED_COUNT, CLUSTER_COUNTS, MAX_SPREAD = 8, range(2, 11), 0.01


def describe_table(path):
    results = [cluster_table(path, CLUSTER_COUNTS, seed=seed) for seed in range(SEED_COUNT)]
    inertias = np.array([[choice.inertia for choice in result.choices] for result in results])
    spreads = inertias.max(axis=0) / inertias.min(axis=0) - 1
    failures = [k for k, spread in zip(CLUSTER_COUNTS, spreads, strict=True) if spread > MAX_SPREAD]
    return (
        f"largest spread of inertia {spreads.max():.2%}, above {MAX_SPREAD:.0%} at k={failures},"
        f" chosen k {sorted({result.k for result in results})}"
    )


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        print(f"{path.name}: {describe_table(path)}", flush=True)

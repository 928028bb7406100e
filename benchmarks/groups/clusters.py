"""k-means with thousands of centres on embeddings, against the libraries that index vectors."""

from functools import partial

from benchmarks import peers
from benchmarks.groups.kmeans import benchmark_kmeans_fit, fit_faiss

GOAL = 1.5
SHAPES = {  # rows, columns and clusters
    "k-means, embeddings 100k x 768, k=1024": (100_000, 768, 1024),
    "k-means, embeddings 500k x 128, k=4096": (500_000, 128, 4096),
}


def create_peer_jobs(X, cluster_count):
    """SuperKMeans's quantisers are omitted, because on these sizes they take longer."""
    jobs = {}
    peers.send_arrays(X)
    if peers.is_available("SuperKMeans"):
        for mode, is_hierarchical in {"hierarchical": True, "flat": False}.items():
            jobs[f"SuperKMeans {mode}"] = peers.create_remote_job(
                peers.build_superkmeans_job, cluster_count, hierarchical=is_hierarchical
            )
    if peers.is_available("faiss"):
        jobs["faiss"] = partial(fit_faiss, X, cluster_count)
    return jobs


def make_vectors(data, row_count, column_count, cluster_count):
    return data.make_embeddings(row_count, column_count, 2 * cluster_count)[0]


def list_cases(data):
    for name, shape in SHAPES.items():
        make_data, count = partial(make_vectors, data, *shape), data.scale_size(shape[2])
        yield name, partial(benchmark_kmeans_fit, make_data, count, GOAL, create_peer_jobs)

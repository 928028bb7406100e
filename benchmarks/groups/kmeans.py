"""k-means: the time to fit and label every row, with each library's defaults."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import sparse
from sklearn import cluster, datasets
lazy import faiss

from benchmarks import peers
from benchmarks.comparison import DEFAULT_GOAL, Comparison
from benchmarks.objectives import compute_inertia
from benchmarks.timing import format_duration, time_call, time_first_call, time_interleaved
from steepest import MiniBatchKMeans

MAX_INERTIA_RATIO = 1.005  # to the best peer's; a case above it is marked


def fit_estimator(estimator_class, X, cluster_count):
    return estimator_class(cluster_count, random_state=0).fit(X)


def fit_faiss(X, cluster_count):
    # `min_points_per_centroid` only controls a warning, which faiss would print on every call.
    model = faiss.Kmeans(X.shape[1], cluster_count, seed=0, min_points_per_centroid=1)
    model.train(X)
    return SimpleNamespace(cluster_centers_=model.centroids, labels_=model.assign(X)[1])


def create_peer_jobs(X, cluster_count):
    jobs = {"scikit-learn": partial(fit_estimator, cluster.MiniBatchKMeans, X, cluster_count)}
    if sparse.issparse(X):
        return jobs
    peers.send_arrays(X)
    if peers.is_available("intelex"):
        jobs["intelex KMeans"] = peers.create_remote_job(
            peers.build_estimator_job,
            "sklearnex.cluster:KMeans",
            n_clusters=cluster_count,
            random_state=0,
        )
    if X.dtype == np.float32 and peers.is_available("faiss"):
        jobs["faiss"] = partial(fit_faiss, X, cluster_count)
    if X.dtype == np.float32 and peers.is_available("SuperKMeans"):
        jobs["SuperKMeans"] = peers.create_remote_job(peers.build_superkmeans_job, cluster_count)
    return jobs


def benchmark_kmeans_fit(make_data, cluster_count, goal=DEFAULT_GOAL, create_jobs=create_peer_jobs):
    X = make_data()
    yield (job := partial(fit_estimator, MiniBatchKMeans, X, cluster_count))
    inertia = compute_inertia(X, time_call(job)[1])
    peer_jobs, peer_times, inertia_ratios = create_jobs(X, cluster_count), {}, {}
    for peer, peer_job in peer_jobs.items():
        peer_times[peer], model = time_first_call(peer_job)
        inertia_ratios[peer] = compute_inertia(X, model) / inertia
    candidates = [peer for peer in peer_jobs if peer_times[peer] < 3 * min(peer_times.values())]
    seconds, *times = time_interleaved(job, *map(peer_jobs.get, candidates))
    peer_times |= zip(candidates, times, strict=True)
    fastest_peer = min(candidates, key=peer_times.get)
    note = "inertia relative to Steepest's: " + ", ".join(
        f"{peer} {ratio - 1:+.1%} in {format_duration(peer_times[peer])}"
        for peer, ratio in inertia_ratios.items()
    )
    is_worse = MAX_INERTIA_RATIO * min(inertia_ratios.values()) < 1
    notes = ("a peer's inertia is lower", note) if is_worse else (note,)
    yield Comparison(seconds, fastest_peer, peer_times[fastest_peer], goal, notes)


def benchmark_predict(data):
    X = data.make_mixture(1_000_000, 32, 100)
    model = fit_estimator(MiniBatchKMeans, X, 100)
    yield (job := partial(model.predict, X))
    if peers.is_available("faiss"):
        peer_job = partial(faiss.knn, X, model.cluster_centers_, 1)
        note = f"{np.mean(job() == peer_job()[1][:, 0]):.3%} of the labels agree"
        seconds, peer_seconds = time_interleaved(job, peer_job)
        yield Comparison(seconds, "faiss exact search", peer_seconds, 3, (note,))


def list_cases(data):
    def create_mixture_case(row_count, column_count, cluster_count, goal=DEFAULT_GOAL, dtype=None):
        cluster_count = data.scale_size(cluster_count)

        def make_data():
            return np.asarray(data.make_mixture(row_count, column_count, cluster_count), dtype)

        return partial(benchmark_kmeans_fit, make_data, cluster_count, goal)

    def load_pixels():
        pixels = datasets.load_sample_image("china.jpg").reshape(-1, 3)
        return pixels[: data.scale_size(len(pixels))].astype(np.float32)

    def make_text():
        return sparse.csr_matrix(data.make_topics(50_000, 30_000, 40))

    for label, case in {
        "1M x 3, k=64": create_mixture_case(1_000_000, 3, 64, goal=3),
        "1M x 32, k=100": create_mixture_case(1_000_000, 32, 100),
        "200k x 128, k=1000": create_mixture_case(200_000, 128, 1000),
        "5M x 5, k=10": create_mixture_case(5_000_000, 5, 10),
        "10k x 10, k=10": create_mixture_case(10_000, 10, 10),
        "100 x 5, k=3": create_mixture_case(100, 5, 3),
        "5k x 5k, k=10": create_mixture_case(5000, 5000, 10),
        "float64 300k x 20, k=30": create_mixture_case(300_000, 20, 30, dtype=float),
        "a photo's 273k pixels, k=64": partial(benchmark_kmeans_fit, load_pixels, 64),
        "sparse text 50k x 30k, k=20": partial(benchmark_kmeans_fit, make_text, 20),
    }.items():
        yield f"k-means, {label}", case
    yield "k-means `predict`, 1M x 32, k=100", partial(benchmark_predict, data)

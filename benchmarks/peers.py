"""Which peers are available, and jobs for those in the subprocess. This module must run on 3.12."""

import atexit
from copy import deepcopy
from functools import cache, partial
from importlib import import_module
from importlib.metadata import distributions
from pkgutil import resolve_name
from platform import python_version
from types import SimpleNamespace

from benchmarks.environments import PEER_PYTHON, log_message
from benchmarks.worker import RemoteJob, Worker, WorkerError

LOCAL_PEER_MODULES = {
    "dask-ml": ["dask_ml.cluster", "dask_ml.linear_model", "dask_ml.wrappers"],
    "faiss": ["faiss"],
    "River": ["river.linear_model"],
    "statsmodels": ["statsmodels.regression.quantile_regression"],
}
SUBPROCESS_PEER_MODULES = {
    "glum": ["glum"],
    "intelex": ["sklearnex.cluster", "sklearnex.linear_model"],
    "Snap ML": ["snapml"],
    "SuperKMeans": ["superkmeans"],
    "Vowpal Wabbit": ["vowpalwabbit"],
}
unavailable_peers = set()  # those that the current case requested; the runner reports and clears it


@cache
def get_peer_worker():
    worker = Worker(PEER_PYTHON)
    atexit.register(worker.close)
    return worker


def _import_modules(names):
    for name in names:
        import_module(name)


@cache
def _import_peer(peer):
    try:
        if peer in LOCAL_PEER_MODULES:
            _import_modules(LOCAL_PEER_MODULES[peer])
        else:
            get_peer_worker().call_function(_import_modules, SUBPROCESS_PEER_MODULES[peer])
    except (ImportError, OSError, WorkerError) as error:
        log_message(f"WARNING: {peer} is unavailable: {str(error).splitlines()[-1]}")
        return False
    return True


def is_available(peer):
    """Import `peer` now, so that no job is timed importing it, and record a failure."""
    if not (succeeded := _import_peer(peer)):
        unavailable_peers.add(peer)
    return succeeded


def format_versions(names):
    """Return the versions of this interpreter and of the installed distributions among `names`."""
    versions = {item.name.lower().replace("_", "-"): item.version for item in distributions()}
    installed = (f"{name} {versions[name]}" for name in names if name in versions)
    return ", ".join([f"Python {python_version()}", *installed])


def send_arrays(*arrays):
    """Make `arrays` the input of subsequent remote jobs."""
    if PEER_PYTHON.exists():
        # Unpickled arrays are views of a byte buffer. Copies get NumPy's alignment and huge pages.
        get_peer_worker().submit_state(deepcopy, arrays)
        get_peer_worker().receive_result()


def create_remote_job(builder, *arguments, **parameters):
    """Return a job for `builder(*arguments, arrays, **parameters)`, built in the subprocess."""
    return RemoteJob(get_peer_worker(), partial(builder, *arguments, **parameters), _export_model)


def _export_model(model):
    """Copy the fitted attributes, because the main process cannot unpickle a peer's class."""
    names = "coef_", "intercept_", "cluster_centers_", "labels_"
    return SimpleNamespace(**{name: getattr(model, name) for name in names if hasattr(model, name)})


def build_estimator_job(class_name, arrays, **parameters):
    estimator_class = resolve_name(class_name)
    return lambda: estimator_class(**parameters).fit(*arrays)


def build_superkmeans_job(cluster_count, arrays, **parameters):
    (X,), model_class = arrays, resolve_name("superkmeans:SuperKMeans")

    def fit():
        model = model_class(cluster_count, X.shape[1], **parameters)
        centers = model.train(X)
        labels = model.assign_training_points(X, centers)
        return SimpleNamespace(cluster_centers_=centers, labels_=labels)

    return fit


def run_onnx_session(path, inputs):
    return import_module("onnxruntime").InferenceSession(path).run(None, inputs)

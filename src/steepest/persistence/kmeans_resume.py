"""The resume section of `MiniBatchKMeans`."""

from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from steepest.datasets.matrix import wrap_matrix
from steepest.estimators.kmeans import MiniBatchKMeans
from steepest.kmeans.stream import KMeansStream
from steepest.linear.records import ArraySpec, Count, Record, check_field
from steepest.persistence.estimators import FloatCenters
from steepest.persistence.resume_records import (
    HistoryRecord,
    ResumeRecord,
    export_history,
    restore_history,
)
from steepest.persistence.validation import decode_record

KMEANS_ATTRIBUTES = "labels", "inertia", "n_iter", "n_steps"


class BufferedRowsRecord(Record):
    rows: Annotated[np.ndarray, ArraySpec("rows columns", "float64 or float32")]
    weights: Annotated[np.ndarray, ArraySpec("rows")]
    is_sparse: bool


class KMeansStreamRecord(Record):
    centers: FloatCenters | None
    cluster_weights: Annotated[np.ndarray, ArraySpec("clusters")] | None
    history: HistoryRecord
    rows_since_reassignment: Count
    buffered_rows: BufferedRowsRecord | None


class KMeansResumeRecord(ResumeRecord):
    labels: Annotated[np.ndarray, ArraySpec("labels", "int32 or int64")] | None
    inertia: float | None
    n_iter: Count | None
    n_steps: Count | None
    stream: KMeansStreamRecord | None


def export_kmeans_state(model: MiniBatchKMeans) -> KMeansResumeRecord:
    labels, inertia, n_iter, n_steps = (vars(model).get(f"{n}_") for n in KMEANS_ATTRIBUTES)
    labels = labels if isinstance(labels, np.ndarray) else None  # omit a lazy Dask array
    stream = _export_stream(model._stream) if model._stream else None
    return KMeansResumeRecord(labels, inertia, n_iter, n_steps, stream)


def restore_kmeans_state(model: MiniBatchKMeans, section: object) -> None:
    sizes = {"columns": model.n_features_in_}
    record: KMeansResumeRecord = decode_record(section, KMeansResumeRecord, "training", **sizes)
    for name in KMEANS_ATTRIBUTES:
        if (value := getattr(record, name)) is not None:
            setattr(model, f"{name}_", value)
    if not (state := record.stream):
        return
    centers, history = state.centers, restore_history(state.history)
    model._stream = stream = KMeansStream(centers, state.cluster_weights, history)
    stream.rows_since_reassignment = state.rows_since_reassignment
    if buffered := state.buffered_rows:
        rows = csr_array(buffered.rows) if buffered.is_sparse else buffered.rows
        stream.buffered_rows = rows, buffered.weights
    if centers is not None:
        has_weights = state.cluster_weights is not None and len(centers)
        check_field(has_weights, "cluster_weights", "a non-empty array")
        vectors = state.history.params, state.history.gradient
        is_valid = all(vector is None or vector.shape[1] == centers.size for vector in vectors)
        check_field(is_valid, "history.params", f"of {centers.size} columns")
        model.history_ = history


def _export_stream(stream: KMeansStream) -> KMeansStreamRecord:
    buffered = None
    if stream.buffered_rows:
        matrix, weights = wrap_matrix(stream.buffered_rows[0]), stream.buffered_rows[1]
        buffered = BufferedRowsRecord(matrix.to_dense(), weights, not matrix.is_dense)
    # Seeds and relocated centres are training rows, and the gradients determine earlier centres.
    history = export_history(stream.history, with_vectors=False)
    row_count = stream.rows_since_reassignment
    return KMeansStreamRecord(stream.centers, stream.cluster_weights, history, row_count, buffered)

"""The parts of the resume section that every estimator has: its version and its history."""

from typing import Annotated

import numpy as np

from steepest.linear import records
from steepest.linear.records import ArraySpec, Record
from steepest.optimize.history import Epoch, History
from steepest.persistence.resume_migrations import RESUME_VERSION

HISTORY_SCALARS = "objective", "gradient_norm", "step_size", "seconds", "gap", "validation_score"
HISTORY_VECTORS = "params", "gradient"

type Series = Annotated[np.ndarray, ArraySpec("entries", is_finite=False)]
type VectorSeries = Annotated[np.ndarray, ArraySpec("entries model_size", is_finite=False)]


class HistoryRecord(Record):
    epoch: Annotated[np.ndarray, ArraySpec("entries", "int64")]
    stride: records.PositiveCount
    objective: Series
    gradient_norm: Series
    step_size: Series
    seconds: Series
    gap: Series
    validation_score: Series
    params: VectorSeries | None = None
    gradient: VectorSeries | None = None


class ResumeRecord(Record, kw_only=True):
    version: int = RESUME_VERSION


def export_history(history: History, with_vectors: bool = True) -> HistoryRecord:
    epochs, arrays = [history[index] for index in range(len(history))], {}
    for name in HISTORY_SCALARS + (HISTORY_VECTORS if with_vectors else ()):
        values = [getattr(epoch, name) for epoch in epochs]
        if name in HISTORY_SCALARS or (values and all(value is not None for value in values)):
            arrays[name] = np.array(values, np.float64)
    return HistoryRecord(np.array(history.epoch, np.int64), history.stride, **arrays)


def restore_history(record: HistoryRecord) -> History:
    history = History()
    for index, number in enumerate(record.epoch.tolist()):
        fields = {name: getattr(record, name).item(index) for name in HISTORY_SCALARS}
        for name in HISTORY_VECTORS:
            fields[name] = None if (array := getattr(record, name)) is None else array[index]
        history.append_epoch(Epoch(number, **fields))
    history.stride = record.stride
    return history

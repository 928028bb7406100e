"""Typed records for model files, and the records that the linear solvers export their state to.

An incompatible change to a solver's record needs a new version in `persistence.migrations`.
"""

import sys
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct


class ArraySpec(NamedTuple):
    """The annotation of an array field, which is checked on loading: kernels trust every shape."""

    shape: str  # space-separated dimension names; each name has one size in a record
    dtypes: str = "float64"
    is_finite: bool = True


type Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
type PositiveCount = Annotated[int, Meta(ge=1, le=2**63 - 1)]
type Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
type ColumnVector = Annotated[np.ndarray, ArraySpec("columns")]
type ColumnMatrix = Annotated[np.ndarray, ArraySpec("columns columns")]
type Buffer = Annotated[np.ndarray, ArraySpec("outputs params", is_finite=False)]
# The options that determine the meaning of a solver's state. A change discards the state.
type SGDOptionsKey = tuple[str | None, bool | int, bool, bool]
type OnlineOptionsKey = tuple[bool, bool, bool, Annotated[float, Meta(ge=0, le=sys.float_info.max)]]


class Record(Struct, eq=False):
    """A part of a model file. Unknown fields are ignored, and a new field must have a default."""


class DamagedFileError(ValueError):
    def __init__(self, detail: str) -> None:
        super().__init__(f"the model file is damaged: {detail}.")


def check_field(is_valid: object, field: str, expected: str) -> None:
    if not is_valid:
        raise DamagedFileError(f"{field} should be {expected}")


class MomentsRecord(Record):
    weight: Finite
    mean: ColumnVector
    variance: ColumnVector
    is_fully_stored: Annotated[np.ndarray, ArraySpec("columns", "bool")]


class ScalingRecord(Record):
    shift: ColumnVector
    scale: ColumnVector
    active_mask: Annotated[np.ndarray, ArraySpec("params", "bool")]


class BuffersRecord(Record):
    """`OptimizerBuffers` without padding. An unallocated buffer is `None`."""

    weights: Annotated[np.ndarray, ArraySpec("outputs params")]
    weight_sum: Buffer | None
    gradient: Buffer | None
    first_moment: Buffer | None
    second_moment: Buffer | None
    applied_l1: Buffer | None
    last_visit: Buffer | None


class SGDVariables(Record, kw_only=True):
    """The fields that `SGDState` and its record share."""

    options_key: SGDOptionsKey
    seed: Count
    max_squares: ColumnVector  # each centred column's largest squared value
    step_count: Count = 0
    epoch_count: Count = 0
    averaged_step_count: Count = 0
    increase_count: Count = 0  # consecutive epochs that increased the objective
    total_l1: float = 0.0  # the cumulative L1 penalty
    base_rate: float = 0.0  # `eta0`, or the rate that was derived from the data
    rate_factor: float = 1.0  # the product of the schedule's reductions
    last_rate: float = 0.0
    problem_fingerprint: tuple[float, ...] = ()  # detects a warm start on a different problem


class SGDRecord(SGDVariables):
    buffers: BuffersRecord
    plateau: tuple[Count, float, Count]  # the fields of `PlateauDetector`
    scaling: ScalingRecord | None


class WarmStartRecord(Record):
    row_count: Count
    total_weight: Finite
    moments: MomentsRecord | None
    sgd_state: SGDRecord | None
    recent_means: tuple[float, float] | None
    max_null_loss: float
    is_legacy: bool = False


class WhiteningRecord(Record):
    basis: ColumnMatrix
    inverse_basis: ColumnMatrix
    scatter: ColumnMatrix
    recent_scatter: ColumnMatrix
    scatter_weight: Annotated[float, Meta(ge=0, le=sys.float_info.max)]
    window_range: Annotated[np.ndarray, ArraySpec("extremes columns")] | None


class LowRankRecord(Record):
    deviation: ColumnVector
    projection: Annotated[np.ndarray, ArraySpec("components columns")]
    probes: Annotated[np.ndarray, ArraySpec("probes columns")]
    sketch: Annotated[np.ndarray, ArraySpec("probes columns", is_finite=False)]
    sums: Annotated[np.ndarray, ArraySpec("columns", is_finite=False)]
    square_sums: Annotated[np.ndarray, ArraySpec("columns", is_finite=False)]


class OnlineRecord(Record):
    """An `OnlineSolver`'s state. `kernels.online` defines the first axis of the unpadded arrays."""

    options_key: OnlineOptionsKey
    row_count: Count
    next_rescale_row: Count
    shift: ColumnVector
    layers: Annotated[np.ndarray, ArraySpec("layers outputs coordinates", is_finite=False)]
    statistics: Annotated[np.ndarray, ArraySpec("statistics coordinates", is_finite=False)]
    totals: list[float]
    seed: Count
    window_count: Count
    l2_factor: Annotated[float, Meta(ge=0, le=1)]
    is_legacy: bool
    is_centering: bool = False  # for `DiagonalSolver`
    whitening: WhiteningRecord | None = None  # for `WhitenedSolver`
    low_rank: LowRankRecord | None = None  # for `LowRankSolver`


class StreamRecord(Record):
    online: OnlineRecord | None

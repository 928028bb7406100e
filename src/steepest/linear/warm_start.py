"""The solver state from which a warm start or `partial_fit` resumes."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import astuple

from steepest.datasets.column_subset import ColumnSubset
from steepest.linear.records import MomentsRecord, WarmStartRecord, check_field
from steepest.linear.scaling import ColumnMoments
from steepest.linear.sgd.state import SGDState
from steepest.options.linear import LinearOptions


@dataclass
class WarmStartState:
    row_count: int = 0
    total_weight: float = 0.0  # before the weights are normalised
    moments: ColumnMoments | None = None
    sgd_state: SGDState | None = None
    subset: ColumnSubset | None = None  # the columns that `moments` and `sgd_state` cover
    recent_means: tuple[float, float] | None = None  # of a stream's loss and squared derivative
    max_null_loss: float = 0.0  # the largest mean loss of the zero model on any chunk
    is_legacy: bool = False  # from a version 1 file, which resumes with that release's steps

    def expand_columns(self) -> None:
        """Map the state from the columns of `subset` back to all columns."""
        if subset := self.subset:
            if self.moments:
                weight, *vectors = self.moments
                expanded = (subset.expand_params(vector, False) for vector in vectors)
                self.moments = ColumnMoments(weight, *expanded)
            if self.sgd_state:
                indices, column_count = subset
                self.sgd_state.remap_columns(np.arange(len(indices)), indices, column_count)
            self.subset = None

    def get_sgd_state(self, options: LinearOptions) -> SGDState | None:
        """Return the SGD state on all columns, if it is compatible with `options`."""
        if not (self.sgd_state and self.sgd_state.options_key == SGDState.get_options_key(options)):
            return None
        self.expand_columns()
        return self.sgd_state

    def export_state(self) -> WarmStartRecord:
        state = deepcopy(self)
        state.expand_columns()
        moments = MomentsRecord(*state.moments) if state.moments else None
        sgd_state = state.sgd_state.export_state() if state.sgd_state else None
        others = state.recent_means, state.max_null_loss, state.is_legacy
        return WarmStartRecord(state.row_count, state.total_weight, moments, sgd_state, *others)

    @classmethod
    def restore_state(cls, record: WarmStartRecord) -> Self:
        check_field(record.row_count or not record.moments, "row_count", "above 0 with moments")
        moments = ColumnMoments(*astuple(record.moments)) if record.moments else None
        sgd_state = SGDState.restore_state(record.sgd_state) if record.sgd_state else None
        others = record.recent_means, record.max_null_loss, record.is_legacy
        return cls(record.row_count, record.total_weight, moments, sgd_state, None, *others)

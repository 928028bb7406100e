"""A table model's coefficients, grouped by effect, for summaries and plots."""

from typing import NamedTuple

import numpy as np

from steepest.features.definitions import NumericFeature, SparseFeature
from steepest.features.effects import Effect
from steepest.kernels.rows import Array
from steepest.tables.model import TableModel
from steepest.tables.results import TableFit


class FittedEffect(NamedTuple):
    effect: Effect
    span: slice  # of its terms among the model's
    values: Array  # the coefficients, of shape (outputs, terms)
    errors: Array | None  # their standard errors or posterior deviations
    means: Array | None  # of the terms, over the training rows; so are `deviations`
    deviations: Array | None

    def compute_importance(self) -> float:
        """Return the deviation of the effect's part of the scores. Words count as uncorrelated."""
        assert self.means is not None
        assert self.deviations is not None
        values = self.values
        values = (
            values - values.mean(axis=0) if len(values) > 1 else values
        )  # a common shift decides nothing
        if isinstance(self.effect, NumericFeature | SparseFeature):
            variances = np.sum((values * self.deviations) ** 2, axis=1)
        else:  # the terms are a row's weights on mutually exclusive levels, or on nearby nodes
            variances = values**2 @ self.means - (values @ self.means) ** 2
        return float(np.sqrt(max(variances.mean(), 0)))


def list_fitted_effects(model: TableModel) -> list[FittedEffect]:
    errors = model.inference.errors[None] if model.inference else model.term_errors
    means, deviations, _ = model.term_statistics if isinstance(model, TableFit) else (None,) * 3
    effects, stop = [], 0
    for effect in model.encoding.effects:
        span = slice(stop, stop := stop + effect.term_count)
        arrays = (
            None if array is None else array[..., span] for array in (errors, means, deviations)
        )
        effects.append(FittedEffect(effect, span, model.params[:, span], *arrays))
    return effects

"""Scaling of selected terms, since the solvers standardise either all columns or none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from steepest.datasets.dataset import Dataset
from steepest.features.definitions import Feature, SparseFeature
from steepest.features.effects import Effect
from steepest.kernels.rows import Array
from steepest.optimize.history import Epoch, History
from steepest.optimize.loop import Callback


def scale_dataset(dataset: Dataset, scale: Array) -> Dataset:
    return dataset.map_and_persist(lambda p: p.replace_matrix(p.matrix.divide_columns(scale)))


def build_term_mask[T: Effect](features: Sequence[T], predicate: Callable[[T], bool]) -> Array:
    """Return which terms belong to a feature that satisfies `predicate`."""
    return np.repeat(list(map(predicate, features)), [feature.term_count for feature in features])


def is_text_feature(feature: Feature) -> bool:
    return isinstance(feature, SparseFeature) and feature.words is not None


@dataclass(frozen=True)
class HistoryScaling:
    """Converts iterates on scaled terms to the file's units, by multiplying them by `factor`."""

    factor: Array

    def scale_epoch(self, epoch: Epoch) -> Epoch:
        if epoch.params is None:
            return epoch
        gradient = None if epoch.gradient is None else epoch.gradient / self.factor
        return epoch._replace(params=epoch.params * self.factor, gradient=gradient)

    def scale_history(self, history: History) -> History:
        scaled = History()
        for epoch in history:
            scaled.append_epoch(self.scale_epoch(epoch))
        if (updates := history.updates) is not None:
            scaled.updates = updates.map_updates(
                updates.initial_params * self.factor,
                lambda u: u._replace(
                    params=u.params * self.factor, gradient=u.gradient / self.factor
                ),
            )
        return scaled

    def wrap_callback(self, callback: Callback | None) -> Callback | None:
        return (lambda epoch: callback(self.scale_epoch(epoch))) if callback else None

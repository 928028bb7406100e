"""Splines and interactions: effects whose coefficients are their values at the nodes of a grid.

An axis maps a column to positions among its nodes. A position of 2.25 gives node 2 the weight 0.75
and node 3 the weight 0.25, so an effect is a linear or bilinear interpolation of its coefficients.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from steepest.features.definitions import (
    MISSING_LEVEL,
    UNSEEN_INDEX,
    CategoricalFeature,
    Entries,
    Feature,
    NumericFeature,
    SparseFeature,
    add_missing_level,
    build_csr,
)
from steepest.readers.categorical import CategoricalColumn
from steepest.readers.columns import DATE
from steepest.readers.dates import format_date

OTHER_LEVEL = "(other)"
DAYS_PER_YEAR = 365.2425
HOUR, WEEKDAY, SEASON = CYCLES = "hour", "weekday", "season"
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0

type Axis = Spline | LevelAxis
type Effect = Feature | Spline | Interaction


def compute_cycle_values(days: np.ndarray, cycle: str | None) -> np.ndarray:
    """Convert days since 1970 to the hour of the day, the weekday, or the day of the mean year."""
    if cycle == HOUR:
        return np.asarray(days % 1 * 24)
    if cycle == WEEKDAY:
        return np.asarray((np.floor(days) + EPOCH_WEEKDAY) % 7)
    return days % DAYS_PER_YEAR if cycle == SEASON else days


@dataclass(frozen=True)
class Spline:
    """A piecewise-linear function of a number, or of a date's `cycle`, constant beyond its knots.

    The knots are in the column's units; `feature.origin` does not apply. With `has_missing_term`,
    a missing value has the last node. Otherwise it is imputed with `feature.mean`.
    """

    feature: NumericFeature
    knots: tuple[float, ...]
    has_missing_term: bool = False
    cycle: str | None = None

    @property
    def name(self) -> str:
        return self.feature.name + f" ({self.cycle})" * bool(self.cycle)

    @property
    def term_count(self) -> int:
        return len(self.knots) + self.has_missing_term

    @property
    def interval_count(self) -> int:
        return len(self.knots) - 1

    @property
    def is_date(self) -> bool:
        """Whether the knots are days since 1970."""
        return self.feature.value_format.kind == DATE and not self.cycle

    @property
    def terms(self) -> list[str]:
        labels = [format_date(knot) if self.is_date else f"{knot:.15g}" for knot in self.knots]
        if len(set(labels)) < len(labels):
            labels = list(map(repr, self.knots))
        missing = [f"{self.name}={MISSING_LEVEL}"] * self.has_missing_term
        return [*(f"{self.name}@{label}" for label in labels), *missing]

    def compute_positions(self, columns: Mapping[str, Any]) -> np.ndarray:
        values = columns[self.feature.name].values
        missing_mask = np.isnan(values)
        values = compute_cycle_values(
            np.where(missing_mask, self.feature.mean or 0, values), self.cycle
        )
        positions: np.ndarray = np.interp(values, self.knots, np.arange(len(self.knots)))
        if self.has_missing_term:
            positions[missing_mask] = len(self.knots)
        return positions


@dataclass(frozen=True)
class LevelAxis:
    """A node for each of `levels`, and a last one for the feature's other levels if it has any."""

    feature: CategoricalFeature
    levels: tuple[str, ...]
    interval_count = 0

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def term_count(self) -> int:
        has_others = self.feature.has_rare_term or len(self.levels) < len(self.feature.known_levels)
        return len(self.levels) + has_others

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={level}" for level in (*self.levels, OTHER_LEVEL)[: self.term_count]]

    @cached_property
    def node_indices(self) -> dict[str | None, int]:
        """The node of each of the feature's levels. The key `None` stands for an unseen level."""
        feature, listed = self.feature, {level: index for index, level in enumerate(self.levels)}
        nodes: dict[str | None, int]
        nodes = {level: listed.get(level, len(listed)) for level in feature.known_levels}
        return nodes | {None: len(listed) if feature.has_rare_term else nodes[feature.baseline]}

    def compute_positions(self, columns: Mapping[str, Any]) -> np.ndarray:
        column: CategoricalColumn = add_missing_level(columns[self.name])
        feature, terms = self.feature, self.feature.find_terms(column.levels)
        terms[terms == UNSEEN_INDEX] = len(feature.levels)
        levels = *feature.levels, None, feature.baseline  # the baseline's term index is -1
        nodes = np.array([self.node_indices[level] for level in levels], float)
        return np.asarray(nodes[terms][column.codes])


@dataclass(frozen=True)
class Interaction:
    """A term for each pair of nodes: term `i * second.term_count + j` has the nodes i and j."""

    first: Axis
    second: Axis

    @property
    def name(self) -> str:
        return f"{self.first.name}:{self.second.name}"

    @property
    def term_count(self) -> int:
        return self.first.term_count * self.second.term_count

    @property
    def terms(self) -> list[str]:
        return [f"{a}:{b}" for a, b in product(self.first.terms, self.second.terms)]


def list_effects(
    features: Sequence[Feature], splines: Sequence[Spline], interactions: Sequence[Interaction] = ()
) -> tuple[Effect, ...]:
    """Replace each feature by its splines, if any. The sparse features come last."""
    by_name: dict[str, list[Effect]] = {}
    for spline in splines:
        by_name.setdefault(spline.feature.name, []).append(spline)
    effects = [*by_name.get(feature.name, [feature]) for feature in features]
    effects += interactions
    return tuple(sorted(effects, key=lambda effect: isinstance(effect, SparseFeature)))


def list_axes(effect: Spline | LevelAxis | Interaction) -> tuple[Axis, ...]:
    return (effect.first, effect.second) if isinstance(effect, Interaction) else (effect,)


def encode_positions(axes: Sequence[Axis], positions: Sequence[np.ndarray]) -> list[Entries]:
    """Return the index and the weight of each corner of the rows' cells in the grid of `axes`."""
    entries: list[tuple[Any, Any]] = [(0, 1.0)]
    for axis, position in zip(axes, positions, strict=True):
        if axis.interval_count:
            left = np.minimum(position.astype(np.int32), axis.term_count - 2)
            corners = [(left, 1 - (fraction := position - left)), (left + 1, fraction)]
        else:
            corners = [(position.astype(np.int32), np.ones(len(position)))]
        entries = [(i * axis.term_count + j, u * v) for i, u in entries for j, v in corners]
    return entries


def build_effect_matrix(effects: Sequence[Effect], columns: Mapping[str, Any]) -> csr_array:
    """Encode the parsed `columns` as the terms of `effects`, whose sparse features are last."""
    blocks, width, entries = [], 0, list[Entries]()
    for effect in effects:
        if isinstance(effect, SparseFeature):
            blocks.append(effect.encode_matrix(columns[effect.name]))
            continue
        if isinstance(effect, Spline | Interaction):
            axes = list_axes(effect)
            corners = encode_positions(axes, [axis.compute_positions(columns) for axis in axes])
            entries += [(width + nodes, weights) for nodes, weights in corners]
        else:
            entries.append(effect.encode_entries(columns[effect.name], width))
        width += effect.term_count
    matrix = build_csr(entries, width)
    return hstack([matrix, *blocks], format="csr") if blocks else matrix

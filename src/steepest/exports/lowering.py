"""Lowering of a model's encoding and parameters to an expression graph."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from steepest.exports.graph import (
    Dot,
    Graph,
    Level,
    Node,
    Number,
    Search,
    Select,
    SparseSum,
    apply_operator,
    create_constant,
    look_up_row,
    reduce_vector,
    stack_scalars,
)
from steepest.exports.levels import LevelMatcher
from steepest.exports.links import lower_decision, lower_probabilities
from steepest.exports.sources import ExportSource
from steepest.features.column_parser import parse_markers
from steepest.features.definitions import CategoricalFeature, NumericFeature, SparseFeature
from steepest.features.effects import (
    DAYS_PER_YEAR,
    EPOCH_WEEKDAY,
    HOUR,
    WEEKDAY,
    Axis,
    Interaction,
    LevelAxis,
    Spline,
    list_axes,
)
from steepest.kernels.rows import Array
from steepest.readers.categorical import MISSING_TEXT, LevelIndex, find_level_indices
from steepest.readers.columns import NUMBER
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.model import TableModel

UNIT_NORM_TOLERANCE = 1e-5  # above the rounding of float32 centres

type Input = Number | Level | SparseSum


def lower_model(source: ExportSource) -> Graph:
    model, builder = source.model, _ScoreBuilder(source)
    scores, probabilities, distance = builder.lower_scores(), None, None
    labels, class_names = list[Any](), list[str]()
    if isinstance(model, ClusterModel):
        prediction: Node = reduce_vector("argmax", scores)
        if not any(isinstance(feature, SparseFeature) for feature in model.features):
            distance = _lower_distance(model, builder, scores, prediction)
    else:
        probabilities = lower_probabilities(model, scores) if model.has_probabilities else None
        prediction = lower_decision(model, scores, probabilities)
        if model.classes:
            labels, class_names, indices = _align_classes(source, model)
            if indices != list(range(len(labels))):
                prediction = look_up_row(indices, prediction)
                probabilities = probabilities and _permute_classes(probabilities, indices, labels)
    names = model.encoding.original_names
    return Graph(
        *(builder.list_inputs(), scores, prediction, probabilities, distance, labels, class_names),
        missing_markers=frozenset(MISSING_TEXT + model.encoding.missing),
        list_widths={names.get(k, k): width for k, width in model.encoding.vector_widths.items()},
        is_estimator=source.matrix_columns is not None,
        by_position=model.encoding.by_position,
        is_clustering=isinstance(model, ClusterModel),
    )


def _align_classes(source: ExportSource, model: TableModel) -> tuple[list[Any], list[str], Any]:
    """Return the labels, their names, and the index among them of each of the model's classes."""
    labels, indices = source.labels or model.get_labels().tolist(), [*range(len(model.classes))]
    names = list(map(str, labels))
    if source.labels and not source.matrix_columns:  # a `TableClassifier` has its own order
        indices = find_level_indices(pa.array(model.classes), names).tolist()
    for index, name in zip(indices, model.classes, strict=True):
        names[index] = name
    return labels, names, indices


def _permute_classes(probabilities: Node, indices: list[int], labels: list[Any]) -> Node:
    """A class whose rows all had zero weight is not in the model, and has the probability 0."""
    elements = {index: Select(i, arguments=(probabilities,)) for i, index in enumerate(indices)}
    return stack_scalars([elements.get(i) or create_constant(0.0) for i in range(len(labels))])


def _linearize_distances(model: ClusterModel) -> Array:
    """Return parameters whose highest score is at the nearest centre.

    With c' = c - o, |x - c|² = |x - o|² - 2 (x·c' - o·c' - |c'|² / 2). Taking the median centre as
    o avoids cancellation far from the origin.
    """
    centers = model.scaled_centres
    if model.metric == "cosine":
        if (is_invalid := abs(np.vecdot(centers, centers) - 1) > UNIT_NORM_TOLERANCE).any():
            raise ValueError(
                f"The centre of cluster {is_invalid.argmax()} is not of unit length, as an export"
                " with the cosine metric requires."
            )
        return np.column_stack([centers / model.scale, np.zeros(len(centers))])
    shifted = centers - (origin := np.median(centers, axis=0))
    return np.column_stack([shifted / model.scale, -np.vecdot(shifted, origin + shifted / 2)])


def _lower_distance(
    model: ClusterModel, builder: _ScoreBuilder, scores: Node, cluster: Node
) -> Node:
    if model.metric != "cosine":
        return apply_operator(
            "sqrt", builder.lower_squares(model.scaled_centres, model.scale, cluster)
        )
    # Half the squared distance from the row, which has unit length unless it is zero.
    origin = np.zeros((1, len(model.scale)))
    norm = apply_operator("sqrt", builder.lower_squares(origin, model.scale, create_constant(0)))
    divisor = apply_operator("maximum", norm, np.finfo(float).tiny.item())
    cosine = apply_operator("divide", reduce_vector("max", scores), divisor)
    center_squares = look_up_row(np.vecdot(model.scaled_centres, model.scaled_centres), cluster)
    squares = apply_operator("add", center_squares, apply_operator("greater", norm, 0.0))
    distance = apply_operator("subtract", apply_operator("divide", squares, 2.0), cosine)
    return apply_operator("maximum", distance, 0.0)


class _ScoreBuilder:
    """Lowers each effect to its part of the scores. Effects share the nodes of their columns."""

    def __init__(self, source: ExportSource) -> None:
        self.model, self.encoding = (model := source.model), model.encoding
        params = _linearize_distances(model) if isinstance(model, ClusterModel) else model.params
        self.intercepts, self.inputs = params[:, -1], dict[str, Input]()
        self.tables = {effect: params[:, span].T for effect, span in self.encoding.effect_spans}
        self.sources: dict[str, tuple[str, int | None]] = {
            f"{name}[{element}]": (name, element)
            for name, width in self.encoding.vector_widths.items()
            for element in range(width)
        }
        for feature, column in zip(model.features, source.matrix_columns or (), strict=False):
            self.sources[feature.name] = column, None
        self.lower_number, self.lower_level = cache(self._lower_number), cache(self._lower_level)
        self.lower_axis = cache(self._lower_axis)

    def list_inputs(self) -> list[Input]:
        names = [feature.name for feature in self.encoding.features]
        return [self.inputs[name] for name in dict.fromkeys([*names, *self.inputs])]

    def lower_scores(self) -> Node:
        parts: list[Node] = [create_constant(self.intercepts)]
        slopes = {k: table for k, table in self.tables.items() if isinstance(k, NumericFeature)}
        if slopes:
            terms = stack_scalars(list(map(self._lower_term, slopes)))
            matrix = np.vstack(list(slopes.values()))
            parts.append(Dot(matrix, arguments=(terms,), width=len(self.intercepts)))
        for effect, table in self.tables.items():
            if isinstance(effect, CategoricalFeature):
                index, levels = self.lower_level(effect)
                parts.append(look_up_row(list(map(self._map_levels(effect).get, levels)), index))
            elif isinstance(effect, SparseFeature):
                column = self._get_source(effect.name)[0]
                self.inputs[effect.name] = SparseSum(column, effect, table, width=table.shape[1])
                parts.append(self.inputs[effect.name])
            elif isinstance(effect, Spline | Interaction):
                parts += self._lower_grid(list_axes(effect), table)
        if isinstance(model := self.model, TableModel):
            if model.offset is not None:
                parts.append(self.lower_number(NumericFeature(model.offset, None)))
            if model.exposure is not None:
                exposure = self.lower_number(NumericFeature(model.exposure, None))
                parts.append(apply_operator("log", exposure))
        return apply_operator("add", *parts)

    def lower_squares(self, centers: Array, scale: Array, row: Node) -> Node:
        """Return the squared distance of the terms, divided by `scale`, from a row of `centers`."""
        parts: list[Node] = []
        for effect, span in self.encoding.effect_spans:
            block, units = centers[:, span], 1 / scale[span]
            if isinstance(effect, NumericFeature):
                term = apply_operator("divide", self._lower_term(effect), scale[span].item())
                difference = apply_operator("subtract", term, look_up_row(block, row))
                parts.append(apply_operator("multiply", difference, difference))
            elif isinstance(effect, CategoricalFeature):
                (index, levels), terms = self.lower_level(effect), _map_terms(effect)
                squares = np.vecdot(block, block)[:, None]
                table = np.hstack([squares - block**2 + (block - units) ** 2, squares]).clip(0)
                cell = apply_operator("add", apply_operator("multiply", row, len(levels)), index)
                parts.append(look_up_row(table[:, [terms[x] for x in levels]].ravel(), cell))
        return apply_operator("add", *parts)

    def _get_source(self, name: str) -> tuple[str, int | None]:
        """Return the column that a feature is read from, and its element if that is a list."""
        column, element = self.sources.get(name, (name, None))
        return self.encoding.original_names.get(column, column), element

    def _lower_number(self, feature: NumericFeature) -> Node:
        (column, element), encoding = self._get_source(feature.name), self.encoding
        number = Number(column, feature.value_format, feature.mean is None, element)
        self.inputs[feature.name], kind = number, feature.value_format.kind
        value: Node = number
        if encoding.missing and (kind == NUMBER or not encoding.has_version_1_values):
            markers = parse_markers(encoding.missing, encoding.decimal, kind, "")
            for marker in np.unique(markers[~np.isnan(markers)]):
                value = apply_operator("mask", value, marker)
        return value

    def _lower_imputed(self, feature: NumericFeature) -> Node:
        value = self.lower_number(feature)
        return value if feature.mean is None else apply_operator("impute", value, feature.mean)

    def _lower_term(self, feature: NumericFeature) -> Node:
        value = self._lower_imputed(feature)
        return apply_operator("subtract", value, feature.origin) if feature.origin else value

    def _map_levels(self, feature: CategoricalFeature) -> dict[str | None, tuple[float, ...]]:
        """Return each level's coefficients."""
        rows = [*map(tuple, self.tables[feature].tolist()), (0.0,) * len(self.intercepts)]
        return {level: rows[term] for level, term in _map_terms(feature).items()}

    def _lower_level(self, feature: CategoricalFeature) -> tuple[Node, list[str | None]]:
        """Return an index, and the level of each index. Levels that score as unseen have none."""
        axes = (*list_axes(pair) for pair in self.encoding.interactions)
        maps: list[dict[str | None, Any]] = [
            (_map_terms if isinstance(self.model, ClusterModel) else self._map_levels)(feature)
        ]
        maps += [a.node_indices for a in axes if isinstance(a, LevelAxis) and a.feature == feature]
        known = feature.known_levels
        levels = [None, *(level for level in known if any(m[level] != m[None] for m in maps))]
        indices = {level: index for index, level in enumerate(levels)}
        matcher = LevelMatcher(
            LevelIndex(known), [indices.get(x, 0) for x in known], self.encoding.missing
        )
        self.inputs[feature.name] = Level(self._get_source(feature.name)[0], matcher)
        return self.inputs[feature.name], levels

    def _lower_axis(self, axis: Axis) -> tuple[Node, Node | None]:
        """Return the index of the node at or below a value, and the fraction towards the next."""
        if isinstance(axis, LevelAxis):
            level_index, levels = self.lower_level(axis.feature)
            return look_up_row([axis.node_indices[level] for level in levels], level_index), None
        value, knots = _lower_cycle(self._lower_imputed(axis.feature), axis.cycle), axis.knots
        index: Node = Search(np.array(knots[1:], float), arguments=(value,))
        distance = apply_operator("subtract", value, look_up_row(np.array(knots, float), index))
        if axis.has_missing_term:
            is_missing = apply_operator("is_missing", self.lower_number(axis.feature))
            missing_index = apply_operator("multiply", is_missing, len(knots))
            index = apply_operator("maximum", index, missing_index)
        rates = np.pad(1 / np.diff(knots), (0, 1 + axis.has_missing_term))
        distance = apply_operator("maximum", distance, 0.0)
        return index, apply_operator("multiply", distance, look_up_row(rates, index))

    def _lower_grid(self, axes: tuple[Axis, ...], table: Array) -> Iterator[Node]:
        """Interpolate by forward differences: v + f Δv, for each axis that has a fraction f."""
        (cell, *indices), fractions = zip(*map(self.lower_axis, axes), strict=True)
        for axis, index in zip(axes[1:], indices, strict=True):
            cell = apply_operator("add", apply_operator("multiply", cell, axis.term_count), index)
        for factors in product(*([None, f] if f else [None] for f in fractions)):
            grid = table.reshape(*(axis.term_count for axis in axes), -1)
            for dimension in (i for i, factor in enumerate(factors) if factor):
                grid = np.diff(grid, axis=dimension, append=grid.take([-1], dimension))
            part: Node = look_up_row(grid.reshape(table.shape), cell)
            for factor in filter(None, factors):
                part = apply_operator("multiply", part, factor)
            yield part


def _map_terms(feature: CategoricalFeature) -> dict[str | None, int]:
    """Return each level's term index, or -1 for none. The key `None` stands for an unseen level."""
    terms = feature.find_terms(pa.array(feature.known_levels, pa.string())).tolist()
    unseen = len(feature.levels) if feature.has_rare_term else -1
    return {None: unseen, **dict(zip(feature.known_levels, terms, strict=True))}


def _lower_cycle(days: Node, cycle: str | None) -> Node:
    """The graph of `compute_cycle_values`."""
    if cycle == HOUR:
        return apply_operator("multiply", _lower_remainder(days, 1.0), 24.0)
    if cycle == WEEKDAY:
        shifted = apply_operator("add", apply_operator("floor", days), float(EPOCH_WEEKDAY))
        return _lower_remainder(shifted, 7.0)
    return _lower_remainder(days, DAYS_PER_YEAR) if cycle else days


def _lower_remainder(value: Node, period: float) -> Node:
    count = apply_operator("floor", apply_operator("divide", value, period))
    return apply_operator("subtract", value, apply_operator("multiply", count, period))

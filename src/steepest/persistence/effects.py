"""The records of a table model's splines and interactions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from steepest.features.definitions import CategoricalFeature, Feature, NumericFeature
from steepest.features.effects import CYCLES, Axis, Interaction, LevelAxis, Spline
from steepest.features.encoder import Encoding
from steepest.linear.records import Finite, Record, check_field


class SplineRecord(Record, tag_field="kind", tag="spline"):
    column: str
    knots: list[Finite]
    has_missing_term: bool = False
    cycle: str | None = None


class LevelAxisRecord(Record, tag_field="kind", tag="levels"):
    column: str
    levels: tuple[str, ...]


type AxisRecord = SplineRecord | LevelAxisRecord


class InteractionRecord(Record):
    first: AxisRecord
    second: AxisRecord


def export_effects(encoding: Encoding) -> tuple[list[SplineRecord], list[InteractionRecord]]:
    pairs = (
        (_export_axis(pair.first), _export_axis(pair.second)) for pair in encoding.interactions
    )
    return list(map(_export_spline, encoding.splines)), [InteractionRecord(*p) for p in pairs]


def restore_effects(
    features: Sequence[Feature], splines: list[SplineRecord], pairs: list[InteractionRecord]
) -> tuple[tuple[Spline, ...], tuple[Interaction, ...]]:
    by_name = {feature.name: feature for feature in features}
    return tuple(_restore_spline(record, by_name) for record in splines), tuple(
        Interaction(_restore_axis(pair.first, by_name), _restore_axis(pair.second, by_name))
        for pair in pairs
    )


def _export_spline(spline: Spline) -> SplineRecord:
    name, knots = spline.feature.name, list(spline.knots)
    return SplineRecord(name, knots, spline.has_missing_term, spline.cycle)


def _export_axis(axis: Axis) -> AxisRecord:
    if isinstance(axis, Spline):
        return _export_spline(axis)
    return LevelAxisRecord(axis.name, axis.levels)


def _restore_spline(record: SplineRecord, features: Mapping[str, Feature]) -> Spline:
    feature, knots = features.get(record.column), tuple(record.knots)
    check_field(isinstance(feature, NumericFeature), "a spline's column", "a numeric feature")
    assert isinstance(feature, NumericFeature)
    is_increasing = len(knots) > 1 and all(a < b for a, b in pairwise(knots))
    check_field(is_increasing, "knots", "two or more increasing numbers")
    check_field(record.cycle in (None, *CYCLES), "cycle", f"null or one of {', '.join(CYCLES)}")
    return Spline(feature, knots, record.has_missing_term, record.cycle)


def _restore_axis(record: AxisRecord, features: Mapping[str, Feature]) -> Axis:
    if isinstance(record, SplineRecord):
        return _restore_spline(record, features)
    feature, levels = features.get(record.column), record.levels
    has_baseline = isinstance(feature, CategoricalFeature) and feature.baseline is not None
    check_field(has_baseline, "an interaction's column", "a category with a baseline")
    assert isinstance(feature, CategoricalFeature)
    are_known = len(set(levels) & set(feature.known_levels)) == len(levels)
    check_field(are_known, "an interaction's levels", "distinct levels of its column")
    return LevelAxis(feature, levels)

"""The target column: inference of the task and the classes, and encoding of the values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from steepest.datasets.partitions import Partitions
from steepest.features.column_statistics import ColumnStatistics
from steepest.features.loading import ParsedTable
from steepest.features.parsed_chunks import ParsedChunk
from steepest.features.type_inference import ColumnTypes
from steepest.formatting import format_names, quote_text
from steepest.options.tables import CLASSIFICATION, REGRESSION
from steepest.readers.categorical import (
    MISSING_TEXT,
    CategoricalColumn,
    find_level_indices,
    match_pattern,
    match_values,
)
from steepest.readers.columns import DATE

MAX_CLASSES = 1000
MAX_CLASS_CODE = 26


@dataclass(frozen=True)
class Target:
    name: str
    classes: tuple[str, ...] = ()
    is_numeric: bool = True

    @property
    def task(self) -> str:
        return CLASSIFICATION if self.classes else REGRESSION

    def encode_values(self, chunk: ParsedChunk) -> np.ndarray:
        if isinstance(column := chunk.get_column(self.name), CategoricalColumn):
            return column.map_levels(find_level_indices(column.levels, self.classes), -1)
        values = chunk.get_numbers(self.name)
        if len(self.classes) == 2:
            return values > float(self.classes[0])
        return np.array(self.classes, float).searchsorted(values) if self.classes else values


def format_label(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")


def infer_target(
    name: str, statistics: ColumnStatistics, types: ColumnTypes, task: str | None
) -> Target:
    """If `task` is `None`, text or exactly two values imply classification."""
    if name in types.labels:
        sketch = statistics.sketch_column(name)
        levels = types.normalize_case(name, sketch.to_labels()[0]).levels.to_pylist()
        if task == REGRESSION:
            raise ValueError(
                f"regression needs numbers, but {name!r} has text such as {quote_text(levels[0])}."
            )
        _check_classes(name, len(levels) * sketch.sampling_factor, statistics.row_count, levels[0])
        return Target(name, tuple(sorted(levels)), is_numeric=False)
    if types.formats[name].kind == DATE:
        raise ValueError(f"the target {name!r} holds dates. Predict a number of days instead.")
    _, low, high, _ = statistics.summaries[name]
    if task == REGRESSION and low < high:
        return Target(name)
    classes, class_count = np.unique([low, high]), 1 + (low < high)
    if not statistics.all_satisfy(name, lambda y: (y == low) | (y == high)):
        if task is None:
            return Target(name)
        sketch = statistics.sketch_column(name)
        classes = np.unique(sketch.get_counts().values.cast(pa.float64()).to_numpy())
        class_count = len(classes) * sketch.sampling_factor
    _check_classes(name, class_count, statistics.row_count, format_label(low))
    return Target(name, tuple(map(format_label, classes)))


def mask_missing_classes(
    table: ParsedTable, name: str, types: ColumnTypes, is_declared: bool
) -> None:
    """Make markers such as NA missing in a text target. `--categorical` keeps them among words."""
    levels = types.labels[name].get_counts().values
    marker_mask = match_values(levels, MISSING_TEXT)
    has_words = match_pattern(levels.filter(~marker_mask), r".*\pL.*").any()
    if not marker_mask.any() or (is_declared and has_words):
        return

    def mask_markers(chunk: ParsedChunk) -> dict[str, CategoricalColumn]:
        labels = chunk.get_labels(name)
        return {name: labels.drop_levels(match_values(labels.levels, MISSING_TEXT))}

    table.replace_columns(mask_markers)
    markers = format_names(levels.filter(marker_mask).to_pylist())
    advice = f"; --categorical {name!r} keeps such classes" if has_words else ""
    table.schema.notes.append(f"Took {markers} in {name!r} as missing{advice}.")


def describe_integer_target(target: Target, statistics: ColumnStatistics) -> Iterator[str]:
    """Yield a note if a regression's target is a few small integers, which may be class codes."""
    if target.classes:
        return
    _, low, high, _ = statistics.summaries[target.name]
    are_few = max(-low, high) <= MAX_CLASS_CODE and 2 * (high - low + 1) <= statistics.row_count
    if (
        are_few
        and low % 1 == high % 1 == 0
        and statistics.all_satisfy(target.name, lambda y: y == np.round(y))
    ):
        yield (
            f"{target.name!r} has only the integers from {low:g} to {high:g}. If they are classes,"
            " give --task classification."
        )


def _check_classes(name: str, class_count: int, row_count: int, example: str) -> None:
    if class_count == 1:
        raise ValueError(
            f"the target {name!r} has only one value, {quote_text(example)}, so there is nothing to"
            " learn."
        )
    if class_count > min(MAX_CLASSES, max(5, row_count / 2)):
        raise ValueError(
            f"the target {name!r} has {min(class_count, row_count):,} different values in"
            f" {row_count:,} rows, such as {quote_text(example)}: too many to be classes. Check"
            " --target and --task."
        )


def describe_unlabelled_totals(target: Target, chunks: Partitions[ParsedChunk]) -> Iterator[str]:
    """Yield a note if the last target is the sum of the others. That is no proof, so it is kept."""
    if target.classes:
        return

    def summarize_chunk(chunk: ParsedChunk) -> tuple[int, float, np.ndarray]:
        values = chunk.get_numbers(target.name)
        return len(values), values.sum(), values[-1:].copy()

    counts, sums, tails = zip(*chunks.map_partitions(summarize_chunk).gather_results(), strict=True)
    last = np.concatenate(tails)[-1]
    if sum(counts) > 6 and abs(2 * last - sum(sums)) < 1e-6 * abs(last):
        yield (
            f"The last {target.name!r} is the sum of all the others. If that row holds totals,"
            " remove it from the file."
        )

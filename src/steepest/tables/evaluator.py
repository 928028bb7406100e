"""Evaluation of a table's model on test rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from steepest.datasets.matrix import MatrixLike
from steepest.datasets.partitions import Partitions
from steepest.evaluation.metrics import Metrics, Scorer
from steepest.evaluation.scores import ScoredBatch, ScoredRows, sample_scores, split_blocks
from steepest.features.column_parser import ColumnParser, parse_required_numbers
from steepest.features.encoder import Encoder, Encoding
from steepest.features.offsets import compute_offsets, find_exposed_rows
from steepest.features.target import format_label
from steepest.formatting import format_count, format_names
from steepest.kernels.rows import Array
from steepest.readers.categorical import CategoricalColumn, find_level_indices
from steepest.readers.chunk import TableChunk
from steepest.readers.columns import NumericColumn, ValueFormat, has_value
from steepest.readers.names import match_names, prefix_errors


@dataclass(frozen=True)
class Evaluation:
    """A model's results on test rows.

    Attributes
    ----------
    rows, skipped_rows : int
        The number of rows evaluated, and of rows skipped for having no target.
    metrics : dict
        Such as "r2" and "rmse", or "accuracy", "recall" and "auc". An undefined metric is `None`.
    confusion : dict
        For a classifier: actual class, to predicted class, to a row count.
    unseen_labels : dict
        The row count of each label that training never saw. These rows count as errors.
    notes : list of str
    positive_class : str or None
        The class that precision and recall refer to; `None` for their mean over the classes.
    sample : ScoredRows
        The targets, scores and weights of up to about 20,000 rows, for a report.
    """

    rows: int
    skipped_rows: int
    metrics: Metrics
    confusion: dict[str, dict[str, int]] = field(repr=False)
    unseen_labels: dict[str, int]
    notes: list[str]
    positive_class: str | None = field(repr=False)
    sample: ScoredRows = field(repr=False, compare=False)

    @classmethod
    def from_scores(
        cls, scorer: Scorer, classes: tuple[str, ...], batches: Partitions[ScoredBatch]
    ) -> Self:
        """Compute the metrics of rows that have been scored."""
        row_count = sum(batches.map_partitions(lambda batch: len(batch.y)).gather_results())
        blocks = split_blocks(batches, scorer.output_count)
        metrics, confusion = scorer.compute_metrics(blocks), {}
        if classes:
            metrics |= scorer.compute_ranking_metrics(blocks)
            counts = scorer.compute_confusion(blocks).tolist()
            rows = (dict(zip(classes, row, strict=True)) for row in counts)
            confusion = dict(zip(classes, rows, strict=True))
        positive_class = None if scorer.positive_index is None else classes[scorer.positive_index]
        sample = sample_scores(blocks, row_count, scorer.output_count)
        return cls(row_count, 0, metrics, confusion, {}, [], positive_class, sample)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `steepest evaluate --json` prints."""
        names = "rows", "skipped_rows", "metrics", "confusion", "unseen_labels"
        return {name: getattr(self, name) for name in names[: 5 if self.confusion else 3]}


class TargetSpec(NamedTuple):
    """The columns that a model is evaluated against. `classes` is empty for a regression."""

    name: str
    classes: tuple[str, ...]
    is_numeric: bool
    weight: str | None
    offset: str | None
    exposure: str | None


class EncodedBatch(NamedTuple):
    X: MatrixLike
    offset: Array | None
    y: Array
    weights: Array
    threads: int | None

    def score_params(self, params: Array) -> ScoredBatch:
        return ScoredBatch.from_rows(
            self.X, self.offset, self.y, self.weights, params, self.threads
        )


def encode_inputs(
    chunk: TableChunk, encoder: Encoder, offset: str | None, exposure: str | None
) -> tuple[MatrixLike, Array]:
    """Return the design matrix and the offsets. Encoding may overwrite the chunk's numbers."""
    offsets = read_offsets(chunk, encoder, offset, exposure)
    return encoder.encode_chunk(chunk), offsets


def read_offsets(
    chunk: TableChunk, encoder: Encoder, offset: str | None, exposure: str | None
) -> Array:
    offset = offset and encoder.find_columns(chunk, [offset], "offset column")[offset]
    exposure = exposure and encoder.find_columns(chunk, [exposure], "exposure column")[exposure]
    return compute_offsets(chunk, offset, exposure)


class Evaluator:
    """Encodes test rows, and computes an `Evaluation` from their scores.

    Encoding needs no coefficients, so an invalid test file is rejected before the fit.
    """

    def __init__(self, encoding: Encoding, target: TargetSpec) -> None:
        self.encoding, self.target, self.encoder = encoding, target, Encoder(encoding, target.name)
        self.notes: list[str] = []
        self.unseen_labels: Counter[str] = Counter()
        self.row_count = self.skipped_count = self.zero_weight_count = 0

    def encode_chunks(self, chunks: Iterable[TableChunk]) -> Iterator[EncodedBatch]:
        sources = set()
        for chunk in chunks:
            sources.add(chunk.source)
            with prefix_errors(chunk.source):
                if not chunk.is_totals and (batch := self._encode_chunk(chunk)):
                    yield batch
        with prefix_errors("" if len(sources) > 1 else sources.pop()):
            self._check_counts()

    def encode_partitions(self, chunks: Partitions[TableChunk]) -> Partitions[EncodedBatch]:
        """Encode the chunks on their executor, and fetch only their counts."""
        results = chunks.map_partitions(
            partial(_encode_partition, self.encoding, self.target)
        ).persist_results()
        partition_counts = results.map_partitions(itemgetter(1)).gather_results()
        for row_count, unseen_labels, unseen_counts in partition_counts:
            self.row_count += row_count
            self.unseen_labels += unseen_labels
            self.encoder.merge_unseen_counts(unseen_counts)
        self._check_counts()
        non_empty = (index for index, counts in enumerate(partition_counts) if counts[0])
        return results.select_partitions(non_empty).map_partitions(itemgetter(0))

    def evaluate_scores(self, scorer: Scorer, batches: Partitions[ScoredBatch]) -> Evaluation:
        notes = [
            *self.notes,
            *self.encoder.get_warnings(),
            *self.encoder.get_imputation_notes(),
            *self._describe_rows(),
        ]
        return replace(
            Evaluation.from_scores(scorer, self.target.classes, batches),
            skipped_rows=self.skipped_count,
            unseen_labels=dict(self.unseen_labels.most_common()),
            notes=list(dict.fromkeys(notes)),
        )

    def _encode_chunk(self, chunk: TableChunk) -> EncodedBatch | None:
        name = self.encoder.find_columns(chunk, [self.target.name], "target column")[
            self.target.name
        ]
        labelled = chunk.filter_rows(has_value(self._parse_target(chunk, name)))
        self.skipped_count += chunk.row_count - labelled.row_count
        chunk, weights = self._drop_zero_weights(self._drop_unexposed_rows(labelled, name))
        if not chunk.row_count:
            return None
        self.row_count += chunk.row_count
        target = self._parse_target(chunk, name)
        y = (
            target.values.copy()
            if isinstance(target, NumericColumn)
            else self._encode_labels(target)
        )
        return EncodedBatch(
            *encode_inputs(chunk, self.encoder, self.target.offset, self.target.exposure),
            y,
            weights,
            chunk.options.threads,
        )

    def _parse_target(self, chunk: TableChunk, name: str) -> NumericColumn | CategoricalColumn:
        parser = ColumnParser(chunk, name, ValueFormat())
        if not self.target.classes:
            return parser.parse_numbers()
        is_numeric, classes = self.target.is_numeric, self.target.classes
        column = parser.parse_values() if is_numeric else parser.parse_labels(classes)
        if isinstance(column, CategoricalColumn):
            return column
        distinct, codes = np.unique(column.values, return_inverse=True)
        levels = pa.array(map(format_label, distinct), pa.large_string())
        return CategoricalColumn(levels, codes).drop_levels(np.isnan(distinct))

    def _encode_labels(self, labels: CategoricalColumn) -> Array:
        indices = find_level_indices(labels.levels, self.target.classes)
        unseen = labels.levels.filter(indices < 0).to_pylist()
        self.unseen_labels.update(
            dict(zip(unseen, labels.count_levels()[indices < 0].tolist(), strict=True))
        )
        return indices.take(labels.codes)

    def _drop_unexposed_rows(self, chunk: TableChunk, target_name: str) -> TableChunk:
        if (name := self.target.exposure) is None:
            return chunk
        column_name = self.encoder.find_columns(chunk, [name], "exposure column")[name]
        y = ColumnParser(chunk, target_name, ValueFormat()).parse_numbers().values
        if not (row_mask := find_exposed_rows(chunk, column_name, y)).all():
            self.notes.append(f"Left out the rows whose {name!r} is zero.")
        return chunk.filter_rows(row_mask)

    def _drop_zero_weights(self, chunk: TableChunk) -> tuple[TableChunk, Array]:
        name = self.target.weight
        if name is not None and (matches := match_names(name, chunk.names)):
            weights = parse_required_numbers(chunk, matches[0], 0)
            self.zero_weight_count += int(np.sum(weights == 0))
            return chunk.filter_rows(weights > 0), weights[weights > 0]
        if name is not None:
            self.notes.append(f"With no column {name!r}, every row has the same weight.")
        return chunk, np.ones(chunk.row_count)

    def _check_counts(self) -> None:
        target = self.target
        if self.zero_weight_count and not self.row_count:
            raise ValueError(f"every weight in {target.weight!r} is zero.")
        if not self.row_count:
            raise ValueError(f"no row has a value for the target {target.name!r}.")
        if self.unseen_labels.total() == self.row_count:
            raise ValueError(
                f"training never saw any of the labels in {target.name!r}:"
                f" {format_names(sorted(self.unseen_labels))}. The model's classes are"
                f" {format_names(target.classes)}."
            )

    def _describe_rows(self) -> Iterator[str]:
        if self.zero_weight_count:
            count = format_count(self.zero_weight_count, "row")
            yield f"Left out {count} whose {self.target.weight!r} is zero."
        if self.unseen_labels:
            labels = [label for label, _ in self.unseen_labels.most_common()]
            yield (
                "Training never saw the label of"
                f" {format_count(self.unseen_labels.total(), 'row')}:"
                f" {format_names(labels, 6)}. These count as errors in the accuracy, and are"
                " excluded"
                " from the other metrics."
            )


def _encode_partition(
    encoding: Encoding, target: TargetSpec, chunk: TableChunk
) -> tuple[EncodedBatch | None, tuple[Any, ...]]:
    evaluator = Evaluator(encoding, target)
    batch = evaluator._encode_chunk(chunk)
    return batch, (
        evaluator.row_count,
        evaluator.unseen_labels,
        evaluator.encoder.get_unseen_counts(),
    )

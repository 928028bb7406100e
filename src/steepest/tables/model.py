"""The models that predict from tables. They hold what a model file holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from steepest.datasets.matrix import MatrixLike
from steepest.datasets.partitions import Partitions
from steepest.errors import warn_caller
from steepest.evaluation.inference import Inference
from steepest.evaluation.metrics import Scorer
from steepest.features.definitions import CategoricalFeature, Feature
from steepest.features.encoder import Encoder, Encoding
from steepest.features.loading import ColumnRoles
from steepest.features.records import RecordReader
from steepest.formatting import escape_control_characters, format_number
from steepest.kernels.rows import Array
from steepest.linear.prediction import (
    apply_inverse_link,
    compute_probabilities,
    compute_scores,
    get_max_block_rows,
)
from steepest.options.reading import ReadOptions
from steepest.options.tables import CLASSIFICATION, REGRESSION
from steepest.readers.chunk import TableChunk
from steepest.readers.names import list_parameter_names, prefix_errors
from steepest.readers.sources import Source, TableSource, open_source
from steepest.tables.coefficients import describe_missing_errors, format_grid, tabulate_inference
from steepest.tables.contributions import PartLayout, name_contributions
from steepest.tables.evaluator import (
    EncodedBatch,
    Evaluation,
    Evaluator,
    TargetSpec,
    encode_inputs,
    read_offsets,
)

PREDICTION, DISTANCE = "prediction", "distance"
PROBABILITY_PREFIX = "probability_"
INFERENCE_KEYS = "standard_errors", "confidence_intervals", "p_values"

type OutputColumns = dict[str, Array]


@dataclass(frozen=True, eq=False)
class EncodedModel:
    """The base class of models whose input is an encoded table."""

    encoding: Encoding = field(repr=False)
    training_record: dict[str, Any] | None = field(default=None, repr=False, kw_only=True)

    @property
    def features(self) -> tuple[Feature, ...]:
        """The encoding of each column that the model uses."""
        return self.encoding.features

    @property
    def terms(self) -> list[str]:
        """The names of the model's inputs, in the order of its parameters."""
        return self.encoding.terms

    def predict(self, source: Source, **options: Any) -> Array:
        """Return a prediction for each row of a file or data frame, matching columns by name.

        `options` are those of `fit_table` that describe a file. Unseen levels, imputed values and
        values far outside a column's training range give warnings.
        """
        return self._collect_rows(source, options, self._compute_predictions)

    def derive_read_options(self, options: ReadOptions, *text_columns: str) -> ReadOptions:
        """Extend `options` with the training file's format, levels and classes."""
        levels = self.encoding.levels | {name.lower() for name in getattr(self, "classes", ())}
        roles = [name for role in ColumnRoles._fields if (name := getattr(self, role, None))]
        options = self.encoding.derive_read_options(options, *text_columns, role_names=roles)
        return replace(options, levels=levels)

    def compute_outputs(self, chunk: TableChunk, encoder: Encoder) -> OutputColumns:
        """Return the columns that `steepest predict` adds to a chunk."""
        raise NotImplementedError

    def map_chunks[T](
        self, source: TableSource, notes: list[str], task: Callable[[TableChunk], T]
    ) -> Iterator[tuple[TableChunk, T | None]]:
        """Yield chunks whose scores fit in memory, each with `task`'s result. Totals have none."""
        max_row_count = get_max_block_rows(len(getattr(self, "classes", ())))
        for chunk in source.iter_chunks(notes):
            for block in chunk.split_rows(max_row_count):
                with prefix_errors(block.source):
                    result = None if block.is_totals else task(block)
                yield block, result

    @cached_property
    def _record_reader(self) -> RecordReader | None:
        if self.encoding.by_position or self.encoding.vector_widths:
            return None
        names = [name for role in ("offset", "exposure") if (name := getattr(self, role, None))]
        return RecordReader(self.encoding, self.derive_read_options(ReadOptions()), names)

    def _compute_predictions(self, chunk: TableChunk, encoder: Encoder) -> Array:
        return self.compute_outputs(chunk, encoder)[PREDICTION]

    def _collect_rows(
        self, source: Source, options: dict[str, Any], task: Callable[[TableChunk, Encoder], Array]
    ) -> Array:
        encoder, notes = Encoder(self.encoding), list[str]()
        results: list[Array | None]
        if not options and self._record_reader and (rows := self._record_reader.read_chunk(source)):
            results = [task(rows, encoder)]
        else:
            with open_source(source, self.derive_read_options(ReadOptions(**options))) as table:
                chunks = self.map_chunks(table, notes, lambda chunk: task(chunk, encoder))
                results = [result for _, result in chunks]
        if any(result is None for result in results):
            warn_caller("The totals rows at the end of a file have no prediction.")
        skipped = (note for note in dict.fromkeys(notes) if note.startswith("Skipped"))
        for message in *skipped, *encoder.get_warnings(), *encoder.get_imputation_notes():
            warn_caller(message)
        return np.concatenate([result for result in results if result is not None])


@dataclass(frozen=True, eq=False)
class TableModel(EncodedModel):
    """A linear model of one column of a table.

    Attributes
    ----------
    target, task : str
        The column's name, and "regression" or "classification".
    classes : tuple of str
        Empty for a regression. They are sorted, except that the positive class of two is second.
    positive_class : str or None
        The class that precision and recall refer to; `None` for their mean over the classes.
    threshold : float or None
        The probability, or else the score, from which the positive class is predicted, if set.
    terms : list of str
        The model's inputs: a column's name, "column=level", "column:word" or a LIBSVM index.
        A spline has "column@knot", and an interaction two such names joined by a colon.
    params : ndarray of shape (outputs, terms + 1)
        The coefficients, then the intercept, in the file's units.
    term_errors : ndarray of shape (outputs, terms), or None
        With penalties chosen for each effect: the coefficients' posterior deviations, for bands.
    mean_parts : ndarray of shape (outputs, effects + 1), or None
        The training rows' mean part of the scores, for each effect and then for the offset.
    weight, offset, exposure : str or None
        The columns that had these roles in training.
    training_record : dict or None
        For a loaded model: the library version, options, convergence, row count and metrics.
    """

    target: str
    classes: tuple[str, ...]
    params: Array = field(repr=False)
    loss: str
    numeric_target: bool = field(repr=False)
    one_versus_rest: bool = field(repr=False)
    weight: str | None = field(repr=False)
    offset: str | None = field(repr=False)
    exposure: str | None = field(default=None, repr=False, kw_only=True)
    inference: Inference | None = field(default=None, repr=False, kw_only=True)
    term_errors: Array | None = field(default=None, repr=False, kw_only=True)
    loss_parameter: float | None = field(default=None, repr=False, kw_only=True)
    positive_class: str | None = field(default=None, repr=False, kw_only=True)
    threshold: float | None = field(default=None, repr=False, kw_only=True)
    mean_parts: Array | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.classes) == 2:
            object.__setattr__(self, "positive_class", self.classes[1])

    @property
    def task(self) -> str:
        """Either "regression" or "classification"."""
        return CLASSIFICATION if self.classes else REGRESSION

    @property
    def coefficients(self) -> dict[str, Any]:
        """Term to value or, for more than two classes, class to such a map."""
        rows = [dict(zip(self.terms, row, strict=True)) for row in self.params[:, :-1].tolist()]
        return self._index_by_class(rows)

    @property
    def intercept(self) -> float | dict[str, float]:
        """A number or, for more than two classes, class to number."""
        return self._index_by_class(list(map(float, self.params[:, -1])))

    @property
    def baselines(self) -> dict[str, str]:
        """The reference level of each categorical column."""
        features = (feature for feature in self.features if isinstance(feature, CategoricalFeature))
        return {
            feature.name: feature.baseline for feature in features if feature.baseline is not None
        }

    @property
    def parameter_names(self) -> list[str]:
        """The names of the columns of `history.params` and `history.gradient`."""
        return list_parameter_names(self.terms, self.classes)

    @property
    def has_probabilities(self) -> bool:
        """Whether `predict_proba` is available."""
        return self.scorer.has_probabilities

    @property
    def scorer(self) -> Scorer:
        """Computes metrics from this model's scores."""
        index = None if self.positive_class is None else self.classes.index(self.positive_class)
        settings = self.one_versus_rest, self.loss_parameter, index, self.threshold
        return Scorer(self.loss, len(self.classes), *settings)

    @property
    def has_offset(self) -> bool:
        """Whether a row's score has a known part: its offset, or the log of its exposure."""
        return self.offset is not None or self.exposure is not None

    @property
    def standard_errors(self) -> dict[str, float | None] | None:
        """If requested, each parameter's standard error, or `None` where it has no valid one."""
        return self.inference and self._name_estimates(self.inference.errors)

    @property
    def p_values(self) -> dict[str, float | None] | None:
        """The two-sided p-value of each of `standard_errors`, for a coefficient of zero."""
        return self.inference and self._name_estimates(
            self.inference.compute_p_values(self.params[0])
        )

    @property
    def confidence_intervals(self) -> dict[str, list[float] | None] | None:
        """The 95% interval of each of `standard_errors`."""
        return self.inference and self._name_estimates(
            self.inference.compute_intervals(self.params[0])
        )

    def format_summary(self) -> str:
        """Return the coefficients as a text table, with what their standard errors imply."""
        names = list_parameter_names(self.terms)
        if not self.inference:
            header = ["Term", *(self.classes if len(self.params) > 1 else ["Coefficient"])]
            rows = (
                [name, *map(format_number, x)] for name, x in zip(names, self.params.T, strict=True)
            )
            return format_grid([header, *rows])
        subject = f"{self.target} = {self.positive_class}" if self.classes else self.target
        title = f"{subject}: {self.loss}, with {self.inference.kind} standard errors"
        grid = tabulate_inference(names, self.params[0], self.inference, self.loss)
        notes = describe_missing_errors(names, self.inference)
        return "\n".join([escape_control_characters(title), format_grid(grid), *notes])

    def predict_proba(self, source: Source, **options: Any) -> Array:
        """Return each row's probability of each of `classes`. See `predict` for the arguments."""
        if not self.has_probabilities:
            raise ValueError(f"A {self.task} with loss {self.loss!r} gives no probabilities.")
        scores = self.compute_scores(source, **options)
        return compute_probabilities(
            self.loss, scores, self.one_versus_rest, options.get("threads")
        )

    def compute_scores(self, source: Source, **options: Any) -> Array:
        """Return the linear scores, with a column for each row of `params`. See `predict`."""
        return self._collect_rows(source, options, self._score_chunk)

    def compute_contributions(self, source: Source, **options: Any) -> dict[str, Array]:
        """Map each column, interaction and "intercept" to its part of each row's score.

        The parts add up to `compute_scores`. Each has the shape (rows,) or, with more than two
        classes, (rows, classes). See `predict` for the arguments.
        """
        layout = PartLayout(self.encoding)
        roles = [pair for pair in [(self.offset, None), (None, self.exposure)] if any(pair)]

        def tabulate_chunk(chunk: TableChunk, encoder: Encoder) -> Array:
            offsets = [read_offsets(chunk, encoder, *pair) for pair in roles]
            return layout.tabulate_parts(encoder.encode_chunk(chunk), self.params, offsets)

        names = [*layout.names, *filter(None, [self.offset, self.exposure])]
        return name_contributions(names, self._collect_rows(source, options, tabulate_chunk))

    def drop_fit_results(self) -> TableModel:
        """Return only what predicts, for further training."""
        outdated = "inference", "mean_parts", "term_errors", "training_record"
        return TableModel(
            **{f.name: getattr(self, f.name) for f in fields(TableModel) if f.name not in outdated}
        )

    def evaluate(self, source: Source, target: str | None = None, **options: Any) -> Evaluation:
        """Compute metrics on rows that have the target column. `target` gives it another name."""
        evaluator, read_options = self.create_evaluator(ReadOptions(**options), target)
        with open_source(source, read_options) as table_source:
            batches = evaluator.encode_chunks(table_source.iter_chunks(evaluator.notes))
            executor = table_source.executor
            handles = executor.persist_tasks(
                EncodedBatch.score_params, ((batch, self.params) for batch in batches)
            )
            scores = Partitions.from_values(executor, handles)
            return evaluator.evaluate_scores(self.scorer, scores)

    def create_evaluator(
        self, options: ReadOptions, target: str | None = None
    ) -> tuple[Evaluator, ReadOptions]:
        """Return an evaluator for this model, and the options to read its test rows with."""
        if not (name := target or self.target):
            raise ValueError("an estimator does not know its target's name. Give --target.")
        spec = TargetSpec(
            name, self.classes, self.numeric_target, self.weight, self.offset, self.exposure
        )
        text_columns = () if self.numeric_target else (name,)
        return Evaluator(self.encoding, spec), self.derive_read_options(options, *text_columns)

    def compute_outputs(self, chunk: TableChunk, encoder: Encoder) -> OutputColumns:
        """Return the prediction, and any probabilities."""
        return self.convert_to_outputs(self._score_chunk(chunk, encoder), chunk.options.threads)

    def convert_to_outputs(self, scores: Array, threads: int | None) -> OutputColumns:
        """Return the prediction, and any probabilities, for rows that have these `scores`."""
        outputs = {PREDICTION: self._convert_scores(scores)}
        if self.has_probabilities:
            columns = compute_probabilities(self.loss, scores, self.one_versus_rest, threads).T
            outputs |= {
                PROBABILITY_PREFIX + c: p for c, p in zip(self.classes, columns, strict=True)
            }
        return outputs

    def _compute_predictions(self, chunk: TableChunk, encoder: Encoder) -> Array:
        return self._convert_scores(self._score_chunk(chunk, encoder))

    def _score_chunk(self, chunk: TableChunk, encoder: Encoder) -> Array:
        X, offset = encode_inputs(chunk, encoder, self.offset, self.exposure)
        return self.score_matrix(X, offset, chunk.options.threads)

    def score_matrix(self, X: MatrixLike, offset: Array, threads: int | None) -> Array:
        """Return the scores of encoded rows."""
        if not X.shape[0]:
            return np.empty((0, len(self.params)))
        return compute_scores(X, self.params, offset, threads)

    def _convert_scores(self, scores: Array) -> Array:
        if self.classes:
            return np.asarray(self.get_labels()[self.scorer.predict_indices(scores)])
        with np.errstate(over="ignore"):
            return apply_inverse_link(self.loss, scores)

    def get_labels(self) -> Array:
        """Return `classes` with the type that `predict` gives them."""
        if self.classes == ("false", "true") and not self.encoding.has_version_1_values:
            return np.array([False, True])
        if not self.numeric_target:
            return np.array(self.classes, object)
        is_integer = all(label.lstrip("-").isdecimal() for label in self.classes)
        return np.asarray(pa.array(self.classes).cast("int64" if is_integer else "float64"))

    def _name_estimates(self, values: Array) -> dict[str, Any]:
        pairs = zip(self.parameter_names, values, strict=True)
        return {name: None if np.isnan(value).any() else value.tolist() for name, value in pairs}

    def _index_by_class[T](self, values: list[T]) -> T | dict[str, T]:
        return values[0] if len(values) == 1 else dict(zip(self.classes, values, strict=True))

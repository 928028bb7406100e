"""The summary of a result, built once and rendered to the terminal, JSON or HTML."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from steepest.errors import DivergenceError, StopReason
from steepest.formatting import format_count, format_names, format_number
from steepest.optimize.history import History
from steepest.reports.quality import iter_evaluation_facts, iter_quality_facts
from steepest.reports.tables import MAX_TABLE_ROWS, Table, append_withheld_note, format_omitted
lazy from steepest.features.definitions import CategoricalFeature, NumericFeature, SparseFeature
lazy from steepest.functions.formula_problem import FormulaRun
lazy from steepest.options.linear import LinearOptions
lazy from steepest.options.losses import LOSS_REGISTRY
lazy from steepest.reports.cluster_tables import iter_center_tables
lazy from steepest.reports.effect_table import tabulate_effects
lazy from steepest.tables.additive.curvature import find_curved_columns
lazy from steepest.tables.cluster_model import ClusterModel
lazy from steepest.tables.clustering import TableClusters
lazy from steepest.tables.coefficients import tabulate_inference
lazy from steepest.tables.evaluator import Evaluation
lazy from steepest.tables.model import TableModel
lazy from steepest.tables.results import TableDivergenceError, TableFit
lazy from steepest.tables.scaling import build_term_mask

MAX_EQUATION_TERMS = 4
MAX_SPARSE_TERMS = 20
MAX_CONFUSION_CLASSES = 30
MAX_IMPUTED_COLUMNS = 6

type Result = TableFit | TableDivergenceError | TableClusters | Evaluation | FormulaRun
type Fact = tuple[str, str]  # label and text


class Labels(NamedTuple):
    """The nouns that label a history."""

    iteration: str
    objective: str
    parameter: str
    parameter_name: str


MODEL_LABELS = Labels("epoch", "loss", "weight", "term")
FUNCTION_LABELS = Labels("step", "value", "point", "variable")


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The formatted content of a result. Its text is not escaped for any output format."""

    to_dict: Callable[[], dict[str, Any]] = dict  # the JSON data, computed on request
    equations: Sequence[Sequence[str]] = ()  # each split where its line may wrap
    tables: Sequence[Table] = ()  # the terminal omits these if there are equations
    facts: Sequence[Fact]
    confusion: Table | None = None
    history: History = field(default_factory=History)
    parameter_names: Sequence[str] = ()  # the columns of `history.params`, if they are displayed
    labels: Labels = MODEL_LABELS
    # Only the HTML report displays the remaining fields.
    title: str = ""
    headline: str = ""
    converged: bool = False
    status: str = ""
    details: Sequence[Fact] = ()


@runtime_checkable
class _TableResult(Protocol):
    """Distinguishes the table results from a `FormulaRun`, since importing either is slow."""

    @property
    def notes(self) -> list[str]: ...


def build_summary(result: Result, withheld_terms: frozenset[int] = frozenset()) -> Summary:
    """Summarise `result`, without the coefficients whose indices are in `withheld_terms`."""
    if isinstance(result, DivergenceError):
        return _summarize_divergence(result)
    if not isinstance(result, _TableResult):
        return _summarize_formula_run(result)
    if isinstance(result, Evaluation):
        facts = [("Rows", _format_row_counts(result)), *iter_evaluation_facts(result)]
        confusion = _tabulate_confusion(result, "Rows")
        return Summary(to_dict=result.to_dict, facts=facts, confusion=confusion)
    if isinstance(result, ClusterModel):
        return _summarize_clusters(result)
    return _summarize_fit(result, withheld_terms)


def format_assignments(values: Mapping[str, float]) -> list[list[str]]:
    """Return one equation `name = value` per item, aligned on the equals sign."""
    width = max(map(len, values))
    return [[f"{name:<{width}} = {value + 0:.7g}"] for name, value in values.items()]


def _summarize_fit(fit: TableFit, withheld_terms: frozenset[int]) -> Summary:
    is_short = len(fit.params) == 1 and len(fit.terms) <= MAX_EQUATION_TERMS
    is_short = is_short and fit.encoding.is_linear and not (fit.inference or withheld_terms)
    is_sparse = any(isinstance(feature, SparseFeature) for feature in fit.features)
    equation = _format_equation(fit) if is_short and not is_sparse else []
    effect_tables = [] if fit.encoding.is_linear else [tabulate_effects(fit, format_response(fit))]
    # A fit's warning already states that it did not converge.
    status = fit.warning or _format_status(fit.converged, fit.stop_reason, fit.message)
    if fit.stop_reason is StopReason.FIXED_EPOCHS and not fit.converged:
        status = "Did not converge: the requested epochs ended before the optimum was reached."
    return Summary(
        to_dict=fit.to_dict,
        equations=[equation] if equation else [],
        tables=[*effect_tables, tabulate_coefficients(fit, withheld_terms)],
        facts=list(_iter_fit_facts(fit)),
        confusion=_tabulate_confusion(fit.test, "Test rows") if fit.test else None,
        history=fit.history,
        parameter_names=fit.parameter_names if fit.history.keeps_params else (),
        title=f"{fit.task.capitalize()} of {fit.target}",
        headline=" ".join(equation),
        converged=fit.converged,
        status=status,
        details=[*_iter_schedule_facts(fit), *(("Note", note) for note in fit.notes)],
    )


def _summarize_divergence(error: TableDivergenceError) -> Summary:
    return Summary(
        facts=[("Model", f"{error.options.loss}, {_format_penalty(error.options)}")],
        history=error.history,
        parameter_names=error.parameter_names,
        title=f"{'Classification' if error.classes else 'Regression'} of {error.target}",
        status=str(error),
        details=list(_iter_schedule_facts(error)),
    )


def _summarize_clusters(result: TableClusters) -> Summary:
    scale = "standardised" if result.standardized else "unscaled"
    status = _format_status(result.converged, result.stop_reason, result.message)
    is_small = result.centres.size <= MAX_TABLE_ROWS
    return Summary(
        to_dict=result.to_dict,
        tables=list(_iter_cluster_tables(result)),
        facts=[
            ("Model", f"k-means, {result.metric} distance on {scale} columns"),
            ("Rows", f"{result.rows:,} used"),
            *_iter_column_facts(result),
            ("Fit", f"inertia {result.inertia:.6g}, silhouette {_format_score(result.silhouette)}"),
            ("Solver", result.message),
        ],
        history=result.history,
        parameter_names=[f"{k}: {t}" for k in range(result.k) if is_small for t in result.terms],
        labels=MODEL_LABELS._replace(parameter="centre"),
        title=f"{format_count(result.k, 'cluster')} of {format_count(result.rows, 'row')}",
        converged=result.converged,
        status=f"{status} {result.warning}" if result.warning else status,
        details=[("Epochs", f"{len(result.history) - 1:,}"), *(("Note", n) for n in result.notes)],
    )


def _summarize_formula_run(run: FormulaRun) -> Summary:
    result = run.result
    variables = list(zip(run.names, result.x.flat, result.jac.flat, strict=True))
    rows = [[name, *map(format_number, values)] for name, *values in variables[:MAX_TABLE_ROWS]]
    footnote = format_omitted(len(variables) - len(rows), "more variable")
    value, point = f"{result.fun + 0:.10g}", ", ".join(f"{name} = {x}" for name, x, _ in rows)
    initial_value = result.history[0].objective + 0
    steps = f"{format_count(result.nit, 'step')} of {result.method}"
    return Summary(
        to_dict=run.to_dict,
        equations=format_assignments({name: x for name, x, _ in variables}),
        tables=[Table("Final point", ["Variable", "Value", "Gradient"], rows, footnote)],
        facts=[
            ("Value", value),
            ("Method", f"{steps}, with derivatives by {result.derivatives}"),
            ("Outcome", result.message),
        ],
        history=result.history,
        parameter_names=run.names,
        labels=FUNCTION_LABELS,
        title=run.title,
        headline=f"{value} at {point}" if len(rows) <= 6 else "",
        converged=result.success,
        status=_format_status(result.success, result.stop_reason, result.message),
        details=[("Initial value", f"{initial_value:.10g}"), ("Calls", f"{result.nfev:,}")],
    )


def _iter_fit_facts(fit: TableFit) -> Iterator[Fact]:
    if fit.baselines:
        yield "Baseline", ", ".join(f"{name}={level}" for name, level in fit.baselines.items())
    task = fit.task + (f" into {len(fit.classes)} classes" if fit.classes else "")
    roles = {"weights": fit.weight, "offset": fit.offset, "exposure": fit.exposure}
    sources = (f"{role} from {name}" for role, name in roles.items() if name)
    is_chosen = fit.term_errors is not None
    penalty = "a penalty chosen for each effect" if is_chosen else _format_penalty(fit.options)
    directions = (
        f"{'in' if s > 0 else 'de'}creasing in {n}" for n, s in fit.monotonic_signs.items()
    )
    yield "Model", ", ".join([task, fit.options.loss, penalty, *sources, *directions])
    if choice := fit.penalty_choice:
        strength = f"{choice.alpha:.3g}" if choice.penalty else "none"
        losses = f"loss {choice.loss:.4g}, against {choice.constant_loss:.4g} for a constant"
        yield "Penalty", f"{strength}, chosen by {choice.method}: {losses}"
    yield "Rows", _format_row_counts(fit)
    yield from _iter_column_facts(fit)
    yield from iter_quality_facts(fit)
    yield "Solver", f"{fit.method}. {fit.message}"
    if fit.encoding.is_linear and fit.converged and not (fit.options.uses_sgd or fit.inference):
        arguments = fit.encoding, fit.params, fit.sample, fit.options, len(fit.classes)
        if names := find_curved_columns(*arguments):
            yield "Hint", f"The residuals curve with {format_names(names, 3)}: try --splines."


def _iter_schedule_facts(fit: TableFit | TableDivergenceError) -> Iterator[Fact]:
    yield "Epochs", f"{len(fit.history) - 1:,}"
    if fit.options.eta0:
        scale = "standardised" if fit.options.standardize else "unscaled"
        yield "Learning rate", f"{fit.options.eta0:g}, on {scale} columns"


def _iter_column_facts(result: TableFit | TableClusters) -> Iterator[Fact]:
    numeric_count = sum(isinstance(feature, NumericFeature) for feature in result.features)
    sparse = [feature for feature in result.features if isinstance(feature, SparseFeature)]
    counts = [f"{numeric_count:,} numeric"] if numeric_count else []
    if levels := [f.term_count for f in result.features if isinstance(f, CategoricalFeature)]:
        counts.append(f"{len(levels):,} categorical ({format_count(sum(levels), 'term')})")
    if words := [feature.term_count for feature in sparse if feature.words]:
        counts.append(f"{len(words):,} text ({format_count(sum(words), 'word')})")
    counts += [f"{feature.term_count:,} sparse" for feature in sparse if not feature.words]
    yield "Columns", ", ".join(counts)
    if imputed := result.filled:
        names = sorted(imputed, key=lambda name: -imputed[name])
        counts = [f"{imputed[name]:,} in {name}" for name in names[:MAX_IMPUTED_COLUMNS]]
        columns = ", ".join(counts + ["..."] * (len(names) > len(counts)))
        yield "Missing", f"{sum(imputed.values()):,} filled with the column's mean: {columns}"


def tabulate_coefficients(
    fit: TableModel, withheld_terms: frozenset[int] = frozenset(), lists_nodes: bool = False
) -> Table:
    """List the first dense terms, and the largest words or LIBSVM indices."""
    effects = fit.encoding.effects
    dense_count = sum(f.term_count for f in effects if not isinstance(f, SparseFeature))
    is_linear = build_term_mask(
        effects, lambda f: isinstance(f, NumericFeature | CategoricalFeature)
    )
    magnitudes = np.abs(fit.params[:, dense_count:-1]).max(axis=0)
    largest = dense_count + np.argsort(-magnitudes, kind="stable")[:MAX_SPARSE_TERMS]
    is_linear[:dense_count] |= lists_nodes  # those of splines and interactions
    indices, terms = [*np.flatnonzero(is_linear)[:MAX_TABLE_ROWS], *largest], fit.terms
    named_indices = [
        *((terms[j], j) for j in indices if j not in withheld_terms),
        ("intercept", -1),
    ]
    noun = "more term" if len(indices) >= MAX_TABLE_ROWS else "smaller term"
    footnote = format_omitted(len(terms) - dense_count + int(is_linear.sum()) - len(indices), noun)
    footnote = append_withheld_note(footnote, len(withheld_terms), "term")
    if fit.inference:
        header, *rows = tabulate_inference(
            fit.parameter_names, fit.params[0], fit.inference, fit.loss
        )
        title = (
            f"Coefficients for {format_response(fit)}, with {fit.inference.kind} standard errors"
        )
        rows = [rows[j] for _, j in named_indices]
        return Table(title, header, rows, footnote)
    return Table(
        f"Coefficients for {format_response(fit)}",
        ["Term", *(fit.classes if len(fit.classes) > 2 else ["Coefficient"])],
        [[name, *map(format_number, fit.params[:, j])] for name, j in named_indices],
        footnote,
    )


def _tabulate_confusion(evaluation: Evaluation, subject: str) -> Table | None:
    if len(counts := evaluation.confusion) > MAX_CONFUSION_CLASSES:
        return Table("", [], [], "--json gives the confusion table.")
    title = f"{subject} by actual class (down) and predicted class (across)"
    rows = [[label, *(f"{count:,}" for count in row.values())] for label, row in counts.items()]
    return Table(title, ["Actual", *counts], rows) if counts else None


def _iter_cluster_tables(result: TableClusters) -> Iterator[Table]:
    if len(result.choices) > 1:
        rows = [
            [f"{k}{' (best)' * (k == result.k)}", f"{inertia:.6g}", _format_score(silhouette)]
            for k, inertia, silhouette in result.choices
        ]
        yield Table("Numbers of clusters tried", ["k", "Inertia", "Silhouette"], rows)
    yield from iter_center_tables(result)


def _format_equation(fit: TableFit) -> list[str]:
    factors = [*(f" * [{term}]" if "=" in term else f" * {term}" for term in fit.terms), ""]
    first, *summands = (
        f"{'-' if value < 0 else '+'} {format_number(abs(value))}{factor}"
        for value, factor in zip(fit.params[0], factors, strict=True)
    )
    first = f"{format_response(fit)} = {first.replace(' ', '', 1).removeprefix('+')}"
    known_terms = filter(None, (fit.offset, fit.exposure and f"log({fit.exposure})"))
    return [first, *summands, *(f"+ {term}" for term in known_terms)]


def format_response(fit: TableModel) -> str:
    """Name the quantity that the linear predictor estimates."""
    loss, target = fit.loss, fit.target
    if len(fit.classes) == 2:
        return f"{'log odds' if loss == 'log_loss' else 'score'}({target} = {fit.classes[1]})"
    if fit.classes:
        return f"each class of {target}"
    return f"log({target})" if LOSS_REGISTRY[loss].has_log_link else target


def _format_status(converged: bool, stop_reason: StopReason, message: str) -> str:
    """Prefix `message` with the outcome, unless the message of `stop_reason` states it."""
    if stop_reason in (StopReason.CONVERGED, StopReason.DIVERGED):
        return message
    return f"{'Converged' if converged else 'Did not converge'}. {message}"


def _format_penalty(options: LinearOptions) -> str:
    scale = " on standardised columns" * options.standardize
    ratio = f" with L1 ratio {options.l1_fraction:g}" * (options.penalty == "elasticnet")
    penalty = f"{options.penalty} penalty {options.alpha:g}{ratio}{scale}"
    return penalty if options.penalty else "no penalty"


def _format_row_counts(result: TableFit | Evaluation) -> str:
    skipped = f", {result.skipped_rows:,} skipped for having no target"
    return f"{result.rows:,} used{skipped if result.skipped_rows else ''}"


def _format_score(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"

"""The default penalty of a table's fit, and the statement of how it was chosen."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from steepest.errors import OptionError, OptionName, StopReason
from steepest.features.definitions import CategoricalFeature
from steepest.features.preparation import EncodedTable
from steepest.formulas.losses import build_loss, is_quadratic
from steepest.kernels.rows import Array
from steepest.linear.fitting import LinearFit
from steepest.linear.problem import ColumnPenalties
from steepest.linear.selection.group_factors import estimate_group_factors
from steepest.linear.selection.held_out import LossEstimate
from steepest.linear.selection.leave_one_out import LeaveOneOut
from steepest.linear.selection.selector import Candidate, PenaltySelector
from steepest.optimize.loop import Callback
from steepest.options.linear import LinearOptions
from steepest.options.tables import REGRESSION, TableFitOptions
from steepest.readers.names import find_name
from steepest.tables.scaling import build_term_mask, is_text_feature
from steepest.tables.solving import prepare_table_problem, solve_table

MIN_PENALTY_GAIN = 0.005  # of the held-out loss; with less, a regression is left unpenalised
EXACT_FIT_RATIO = 1e-9  # of a constant model's loss; a smaller gain is rounding
MIN_SELECTION_ROWS = 3
MIN_OVERFIT = 0.01  # the fraction of the held-out loss that is in excess of the training loss


class PenaltyChoice(NamedTuple):
    """The chosen penalty with its estimated held-out loss, and that of a constant model."""

    penalty: str | None
    alpha: float
    l1_ratio: float
    method: str
    loss: float
    standard_error: float
    constant_loss: float

    def to_dict(self) -> dict[str, Any]:
        values = self._asdict().items()
        return {k: None if isinstance(v, float) and not np.isfinite(v) else v for k, v in values}


class TableSolution(NamedTuple):
    fit: LinearFit
    options: LinearOptions  # with the penalty that was used
    columns: ColumnPenalties | None
    choice: PenaltyChoice | None = None
    notes: tuple[str, ...] = ()
    groups: Array | None = None  # of the terms, if `columns` were adapted to the rows by group


def resolve_table_options(table: EncodedTable, table_options: TableFitOptions) -> LinearOptions:
    """Complete the user's options with the defaults, which depend on the table."""
    features, dataset, task = table.encoding.features, table.dataset, table.target.task
    has_text = any(map(is_text_feature, features))
    options = table_options.resolve_defaults(task, has_text)
    if not table_options.has_default_penalty or dataset.row_count < MIN_SELECTION_ROWS:
        return options
    is_numeric = not has_text and not any(isinstance(f, CategoricalFeature) for f in features)
    is_least_squares = task == REGRESSION and is_quadratic(build_loss(options))
    is_tall = dataset.row_count >= 2 * dataset.column_count
    if is_least_squares and is_numeric and is_tall and not table_options.unpenalized:
        return options
    return table_options.override_linear(alpha="auto").resolve_defaults(task)


def build_column_penalties(
    table: EncodedTable, options: LinearOptions, table_options: TableFitOptions
) -> ColumnPenalties | None:
    """Standardising a rare word or level would almost remove its penalty."""
    features = table.encoding.features
    names = [feature.name for feature in features]
    exempt_names = {find_name(name, names, "--unpenalized") for name in table_options.unpenalized}
    factor = 1.0 - build_term_mask(features, lambda feature: feature.name in exempt_names)
    if not factor.any() and exempt_names:
        raise OptionError(
            t"{OptionName('unpenalized')} names every column. Use {OptionName('penalty', 'none')}."
        )
    is_unscaled = build_term_mask(features, is_text_feature)
    standardize_levels = table_options.standardize_levels
    if not (options.alpha_candidates is None if standardize_levels is None else standardize_levels):
        is_unscaled |= build_term_mask(features, lambda f: isinstance(f, CategoricalFeature))
    if exempt_names or (options.standardize and is_unscaled.any()):
        return ColumnPenalties(factor, factor, ~is_unscaled)
    return None


def _group_levels(table: EncodedTable, selector: PenaltySelector, best: Candidate) -> Array | None:
    """Return each term's category index or -1, if a penalty for each category is worth its cost."""
    columns, features = selector.null_model.problem.penalty.columns, table.encoding.features
    is_searched = not selector.alphas and isinstance(selector.estimator, LeaveOneOut)
    is_overfitted = best.estimate.max_gain > MIN_OVERFIT * best.estimate.loss
    if not (
        columns and table.target.classes and is_searched and is_overfitted and selector.is_cheap
    ):
        return None
    mask = build_term_mask(features, lambda feature: isinstance(feature, CategoricalFeature))
    mask &= ~columns.is_standardizable & (columns.l2_factor > 0)
    indices = np.repeat(range(len(features)), [feature.term_count for feature in features])
    return np.where(mask, indices, -1) if len(set(indices[mask])) > 1 else None


def choose_penalty_and_solve(
    table: EncodedTable,
    options: LinearOptions,
    table_options: TableFitOptions,
    start: Array | None,
    callback: Callback | None,
) -> TableSolution:
    """Fit all rows, with the best held-out penalty if `options` has candidates."""
    columns = build_column_penalties(table, options, table_options)

    def solve_with(options: LinearOptions, warm_start: Array | None = None) -> TableSolution:
        is_cold = start is not None or callback or options.init != "zeros" or options.early_stopping
        fit, alpha = solve_table(
            table, options, columns, start if is_cold else warm_start, callback
        )
        return TableSolution(fit, replace(options, alpha=alpha, has_default_alpha=False), columns)

    if not options.selects_penalty:
        return solve_with(options)
    selector = PenaltySelector(prepare_table_problem(table, options, columns), is_table=True)
    method, constant_loss = selector.estimator.description, selector.estimate_constant_loss()
    row_count, parameter_count = table.dataset.row_count, table.dataset.column_count + 1
    is_optional = table_options.has_default_penalty and table.target.task == REGRESSION
    # Overfitting costs about parameter_count / row_count of the loss, which bounds any gain.
    is_negligible = is_optional and 2 * parameter_count <= MIN_PENALTY_GAIN * row_count
    best, notes = None if is_negligible else selector.select_penalty(), list[str]()

    def is_clearly_worse(estimate: LossEstimate) -> bool:
        min_gain = MIN_PENALTY_GAIN * estimate.loss + EXACT_FIT_RATIO * constant_loss
        return best is not None and estimate.loss - best.estimate.loss > min_gain

    # If the weakest candidate overfits, so does a fit with no penalty.
    is_overfitted = best is not None and is_clearly_worse(selector.candidates[-1].estimate)
    if is_optional and row_count > parameter_count and not is_overfitted:
        estimate = selector.estimate_unpenalized_loss()
        if not is_clearly_worse(estimate):
            unpenalized = replace(table_options, unpenalized=(), standardize_levels=None)
            solution = solve_with(
                unpenalized.override_linear(penalty="none").resolve_defaults(REGRESSION),
                selector.get_start(Candidate(0.0, 0.0, estimate)),
            )
            if solution.fit.termination.reason is not StopReason.UNBOUNDED:
                choice = PenaltyChoice(None, 0.0, 0.0, method, *estimate[:2], constant_loss)
                return solution._replace(choice=choice)
            notes.append(f"The penalty is needed. Without it: {solution.fit.termination.message}")
    best = best or selector.select_penalty()
    estimate = best.estimate  # a later one would be optimistic, since the factors saw every row
    if (groups := _group_levels(table, selector, best)) is not None:
        columns = estimate_group_factors(
            selector.null_model.problem.fix_penalty(best.alpha, 0), groups
        )
        selector = PenaltySelector(prepare_table_problem(table, options, columns), is_table=True)
        best = selector.select_penalty()
    alpha, fraction, _ = best
    choice = PenaltyChoice(options.penalty, alpha, fraction, method, *estimate[:2], constant_loss)
    solution = solve_with(options.fix_penalty(alpha, fraction), selector.get_start(best))
    return solution._replace(choice=choice, notes=tuple(notes), groups=groups)

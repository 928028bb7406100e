"""Fit a linear model to files or a data frame."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from steepest.datasets.partitions import Partitions
from steepest.errors import DivergenceError, OptionError, OptionName, ResultWarning, warn_caller
from steepest.evaluation.inference import (
    MAX_TERMS,
    UNCONVERGED,
    Inference,
    estimate_standard_errors,
)
from steepest.evaluation.scores import split_blocks
from steepest.evaluation.threshold import choose_threshold
from steepest.features.code_book import change_layout
from steepest.features.loading import ColumnRoles
from steepest.features.preparation import EncodedTable, PreparationOptions, prepare_table
from steepest.linear.fitting import LinearFit
from steepest.linear.problem import check_offset_outputs, check_target_range, count_outputs
from steepest.optimize.loop import Callback
from steepest.options.linear import LinearOptions
from steepest.options.reading import ReadOptions
from steepest.options.schema import check_keywords
from steepest.options.tables import REGRESSION, TableFitOptions, parse_threshold_goal
from steepest.readers.categorical import find_level_indices
from steepest.readers.names import find_name, match_all_names
from steepest.readers.sources import Source, TableSource, open_source
from steepest.tables.coefficients import describe_missing_errors
from steepest.tables.contributions import compute_mean_parts
from steepest.tables.cross_validation import create_table_folds, score_out_of_fold, score_partition
from steepest.tables.diagnostics import list_fit_notes
from steepest.tables.evaluator import EncodedBatch, Evaluation, Evaluator
from steepest.tables.model import TableModel
from steepest.tables.penalty_choice import (
    TableSolution,
    choose_penalty_and_solve,
    resolve_table_options,
)
from steepest.tables.results import TableDivergenceError, TableFit
from steepest.tables.sample import compute_term_statistics, take_sample
from steepest.tables.solving import build_start
lazy from steepest.tables.additive.solving import solve_additive


def fit_table(
    source: Source,
    target: str | None = None,
    *,
    weight: str | None = None,
    offset: str | None = None,
    test: Source | None = None,
    cross_validate: bool = False,
    callback: Callback | None = None,
    **options: object,
) -> TableFit:
    """Fit a linear model of the column `target` on the other columns of a table.

    Text or two values in the target mean classification: logistic or softmax. Otherwise the fit
    is least squares. The penalty is chosen by held-out loss, and a regression that gains little
    from one gets none.

    Parameters
    ----------
    source : path, pattern, list of those, or a pandas, Polars or Arrow table
        CSV, TSV, JSON, LIBSVM or ARFF (compressed or not), Parquet or xlsx; "-" is standard input.
    target : str
        The column to predict. Rows without a value in it are skipped. LIBSVM files need none.
    weight, offset : str, optional
        A column of row weights, and one that is added to each row's score, such as a log exposure.
    test : optional
        A second source to evaluate the model on. `holdout=0.2` holds out rows of the first instead.
    cross_validate : bool, default=False
        Cross-validate an automatic fit that has no test rows, as `--report` does. `cv` always does.
    callback : callable, optional
        Called with each `Epoch`. A true result stops the fit.
    **options
        The other options of `steepest fit`, with underscores for hyphens. `ignore`, `categorical`,
        `text` and `missing` take one value or a list. `penalty="none"` means no penalty.

    Returns
    -------
    TableFit

    Raises
    ------
    ValueError
        For an invalid file or option. The message names the line, column or option.
    DivergenceError
        When `learning_rate` is too high.
    OSError
        When a file cannot be opened.
    """
    with LinearOptions.name_errors_by_flag(), ExitStack() as scope:
        check_keywords("fit_table", options, ReadOptions, TableFitOptions, LinearOptions)
        read_options = ReadOptions(**ReadOptions.select_keywords(options))
        table_options = TableFitOptions.from_keywords(options)
        if test is not None and table_options.holdout is not None:
            raise OptionError(t"give {OptionName('test')} or {OptionName('holdout')}, not both.")
        split_columns = table_options.time_column, table_options.group_column
        roles = ColumnRoles(target, weight, offset, *split_columns, table_options.exposure)
        # A column that splits the rows must be read, even if it is ignored as a predictor.
        read_names = match_all_names(filter(None, split_columns), read_options.ignore)
        ignored = tuple(name for name in read_options.ignore if name not in read_names)
        table_source = scope.enter_context(
            open_source(source, replace(read_options, ignore=ignored))
        )
        preparation = _configure_preparation(roles, table_options, bool(read_names))
        table = prepare_table(table_source, preparation)
        linear_options = resolve_table_options(table, table_options)
        table, model = _create_unfitted_model(table, linear_options, table_options)
        encode_test_rows = partial(
            _encode_test_rows, table, test, table_source, read_options, scope
        )
        # Errors in the test rows are reported before the fit, unless it chooses their terms.
        test_rows = None if table_options.interactions else encode_test_rows(model)
        has_test_rows = test is not None or table.held_out is not None
        cross_validate &= not (has_test_rows or linear_options.uses_sgd)
        fit = _fit_model(model, table, linear_options, table_options, cross_validate, callback)
        evaluator, test_batches = test_rows or encode_test_rows(fit)
        if test_batches:
            scores = test_batches.map_partitions(
                partial(EncodedBatch.score_params, params=fit.params)
            )
            evaluation = evaluator.evaluate_scores(fit.scorer, scores)
            notes = [*fit.notes, *(f"In the test rows: {note}" for note in evaluation.notes)]
            fit = replace(fit, test=evaluation, notes=notes)
    if fit.warning:
        warn_caller(fit.warning, ResultWarning)
    return fit


def _encode_test_rows(
    table: EncodedTable,
    test: Source | None,
    table_source: TableSource,
    read_options: ReadOptions,
    scope: ExitStack,
    model: TableModel,
) -> tuple[Evaluator, Partitions[EncodedBatch] | None]:
    """`test` is read in this process, within the training rows' memory limit."""
    evaluator, test_options = model.create_evaluator(read_options)
    if test is None:
        return evaluator, evaluator.encode_partitions(table.held_out) if table.held_out else None
    test_source = scope.enter_context(open_source(test, replace(test_options, scheduler=None)))
    executor = (table_source if table_source.executor.is_local else test_source).executor
    chunks = test_source.iter_chunks(evaluator.notes)
    batches = ((batch,) for batch in evaluator.encode_chunks(chunks))
    handles = executor.persist_tasks(lambda batch: batch, batches)
    return evaluator, Partitions.from_values(executor, handles)


def _configure_preparation(
    roles: ColumnRoles, table_options: TableFitOptions, ignores_time: bool
) -> PreparationOptions:
    options = table_options.resolve_defaults(table_options.implied_task or REGRESSION)
    return PreparationOptions(
        roles,
        task=table_options.implied_task,
        holdout=table_options.holdout,
        seed=options.seed,
        keeps_constants=not options.fit_intercept,
        ignores_time=ignores_time,
        effects=table_options,
        check_target=lambda y, locate_row: check_target_range(y, options, locate_row),
    )


def _create_unfitted_model(
    table: EncodedTable, options: LinearOptions, table_options: TableFitOptions
) -> tuple[EncodedTable, TableModel]:
    """Return the table too, because two classes are swapped if the first is the positive one."""
    target, roles, threshold = table.target, table.roles, table_options.threshold
    if roles.offset is not None:
        check_offset_outputs(count_outputs(len(target.classes)))
    if threshold is not None and len(target.classes) > 2:
        raise OptionError(
            t"{OptionName('threshold')} needs two classes, but {target.name!r} has"
            t" {len(target.classes)}."
        )
    if table_options.standard_errors:
        _check_inference(table, options)
    label = table_options.positive_class
    positive_class = None if label is None else _find_class(label, target.classes)
    if len(target.classes) == 2 and positive_class == target.classes[0]:
        target = replace(target, classes=target.classes[::-1])
        dataset = table.dataset.map_lazily(lambda p: p.replace_vectors(y=1 - p.y))
        table = replace(table, target=target, dataset=dataset)
    return table, TableModel(
        *(table.encoding, target.name, target.classes, np.empty((0, 0)), options.loss),
        *(target.is_numeric, options.multi_class == "ovr", roles.weight, roles.offset),
        exposure=roles.exposure,
        loss_parameter=options.loss_parameter,
        positive_class=positive_class,
        threshold=None if isinstance(threshold, str | None) else float(threshold),
    )


def _check_inference(table: EncodedTable, options: LinearOptions) -> None:
    option, class_count = OptionName("standard_errors"), len(table.target.classes)
    if class_count > 2 or (class_count and options.loss != "log_loss"):
        raise OptionError(t"For classification, {option} needs two classes and the log loss.")
    if (count := table.dataset.column_count) > MAX_TERMS:
        raise OptionError(t"{option} takes up to {MAX_TERMS:,} terms, and the model has {count:,}.")


def _estimate_errors(
    table: EncodedTable, options: LinearOptions, fit: LinearFit, kind: str
) -> Inference:
    unbounded_terms = fit.termination.unbounded_columns
    if fit.termination.converged or unbounded_terms:
        return estimate_standard_errors(table.dataset, options, fit.params, kind, unbounded_terms)
    reasons = dict.fromkeys(range(fit.params.size), UNCONVERGED)
    return Inference(kind, np.full(fit.params.size, np.nan), reasons, None)


def _find_class(label: object, classes: tuple[str, ...]) -> str:
    """Match as a cell would, so that 1.0 is the class 1."""
    (index,) = find_level_indices(pa.array([str(label)]), classes)
    return (
        classes[index]
        if index >= 0
        else find_name(str(label), classes, "--positive-class", "class")
    )


def _fit_model(
    model: TableModel,
    table: EncodedTable,
    options: LinearOptions,
    table_options: TableFitOptions,
    cross_validate: bool,
    callback: Callback | None,
) -> TableFit:
    start, goal = (
        build_start(table_options.start, table),
        parse_threshold_goal(table_options.threshold),
    )
    folds = create_table_folds(table, options) if options.cv or goal else None
    if cross_validate and not folds:
        with suppress(OptionError):  # too few rows
            folds = create_table_folds(table, options)
    target_type, fold_options = int if table.target.classes else float, options
    try:
        additive = table.code_book and solve_additive(
            table, options, callback, options.selects_penalty
        )
        if additive:
            fit, encoding, layout, alpha, errors = additive
            table = replace(table, encoding=encoding, dataset=change_layout(table.dataset, layout))
            model = replace(model, encoding=encoding, term_errors=errors)
            solution = TableSolution(fit, options.fix_penalty(alpha, options.l1_ratio or 0), None)
        else:
            solution = choose_penalty_and_solve(table, options, table_options, start, callback)
    except DivergenceError as error:
        labelled = TableDivergenceError(error.message, error.eta0, error.history)
        labelled.target, labelled.terms, labelled.classes = model.target, model.terms, model.classes
        labelled.options, labelled.sample = options, take_sample(table.dataset, target_type)
        raise labelled from None
    fit, options, columns, choice, choice_notes, groups = solution
    sample = take_sample(table.dataset, target_type)
    model, termination, cross_validation = replace(model, params=fit.params), fit.termination, None
    if kind := table_options.standard_errors:
        model = replace(model, inference=_estimate_errors(table, options, fit, kind))
    if folds:
        # Only a fit that reaches its optimum forgets a start that has seen the held-out rows.
        is_start_forgotten = termination.converged and options.penalty and not options.uses_sgd
        scores = score_out_of_fold(
            table if additive else replace(table, code_book=None),
            fold_options if additive else options,
            columns,
            groups,
            folds,
            fit.params if is_start_forgotten else start,
        )
        if goal:
            threshold = choose_threshold(model.scorer, split_blocks(scores, 1), goal)
            model = replace(model, threshold=threshold)
        cross_validation = Evaluation.from_scores(model.scorer, model.classes, scores)
    scores = table.dataset.partitions.map_partitions(
        partial(score_partition, fit.params, bool(model.classes))
    )
    is_split = folds or choice or table_options.holdout or options.early_stopping
    if not is_split and (name := table.roles.time_column or table.roles.group_column):
        choice_notes += (f"No rows were held out, so {name!r} split none. Add --holdout or --cv.",)
    inference = model.inference
    error_notes = describe_missing_errors(model.parameter_names, inference) if inference else []
    statistics = compute_term_statistics(
        table, sample, options, fit.warm_start_state, cross_validate
    )
    mean_parts = compute_mean_parts(
        table.encoding, fit.params, table.dataset, statistics.means, model.has_offset
    )
    return TableFit(
        **vars(replace(model, mean_parts=mean_parts)),
        options=options,
        rows=table.dataset.row_count,
        skipped_rows=table.skipped_rows,
        filled=table.imputed_counts,
        objective=fit.objective,
        metrics=model.scorer.compute_metrics(split_blocks(scores, len(fit.params))),
        test=None,
        cross_validation=cross_validation,
        penalty_choice=choice,
        holdout=table_options.holdout,
        fold_count=folds.count if folds else None,
        time_column=table.roles.time_column,
        group_column=table.roles.group_column,
        monotonic_signs=table.code_book.request.signs if table.code_book else {},
        converged=bool(termination.converged),
        stop_reason=termination.reason,
        method=fit.solver_name,
        message=options.format_with_flags(termination.message),
        warning=termination.warning and options.format_with_flags(termination.warning),
        history=fit.history,
        notes=[*table.notes, *list_fit_notes(table, options, sample), *choice_notes, *error_notes],
        sample=sample,
        term_statistics=statistics,
        warm_start_state=fit.warm_start_state,
    )

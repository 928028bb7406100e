"""The fit of a table with splines, interactions or constraints, through `fit_linear`.

Each column of an effect's basis is divided by the root of its penalty, so that the solvers see an
ordinary ridge problem. A linear map then turns their parameters into the coefficients of the terms.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from steepest.datasets.codes import CodedArray, CodeLayout
from steepest.datasets.dataset import Dataset
from steepest.datasets.threads import limit_blas_threads
from steepest.errors import DivergenceError, OptionError, OptionName
from steepest.features.code_book import CodeBook, change_layout
from steepest.features.definitions import SparseFeature
from steepest.features.effects import Interaction
from steepest.features.encoder import Encoding
from steepest.features.preparation import EncodedTable
from steepest.kernels.rows import Array
from steepest.linear.fitting import LinearFit, fit_linear
from steepest.linear.problem import ElasticNet, Problem
from steepest.linear.warm_start import WarmStartState
from steepest.optimize.history import Epoch, History
from steepest.optimize.loop import Callback
from steepest.options.linear import LinearOptions
from steepest.tables.additive.bases import BasisOptions
from steepest.tables.additive.sample import CodeSample
from steepest.tables.additive.selection import Selection, select_effects
from steepest.tables.additive.term_maps import TermMap, build_term_maps, join_term_maps
from steepest.tables.additive.working_loss import WorkingLoss
from steepest.tables.solving import prepare_table_problem

MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS, MIN_SAMPLE_ROWS = 2**16, 2**22, 2**12
MAX_EXPANDED_ENTRIES = 2**24  # fewer are expanded once, and not in every pass


class AdditiveFit(NamedTuple):
    fit: LinearFit  # whose parameters are the coefficients of `encoding.terms`
    encoding: Encoding
    layout: CodeLayout  # of those terms
    alpha: float
    term_errors: Array | None  # the posterior deviation of each coefficient, for each output


def solve_additive(
    table: EncodedTable,
    options: LinearOptions,
    callback: Callback | None,
    allows_linear: bool = False,
) -> AdditiveFit | None:
    """Unless `options` fixes the penalty, each effect's is chosen from the data.

    With `allows_linear`, the result is `None` if no spline, interaction or constraint remains.
    """
    is_adaptive = options.penalty == "l2" and (options.has_default_alpha or options.selects_penalty)
    problem = prepare_table_problem(
        table, options.fix_penalty(1, 0) if is_adaptive else options, None
    )
    book, options, dataset = table.code_book, problem.options, problem.dataset
    assert book
    if problem.class_count > 2 and book.request.signs:
        name, sign = next(iter(book.request.signs.items()))
        raise OptionError(
            t"{OptionName('increasing' if sign > 0 else 'decreasing')} cannot constrain {name!r},"
            t" because {table.target.name!r} has more than two classes."
        )
    basis_options = BasisOptions(
        is_adaptive, options.fit_intercept, options.standardize or is_adaptive
    )
    with limit_blas_threads(), np.errstate(all="ignore"):
        selection = _select_on_sample(book, problem, basis_options)
        bases = selection.bases
        has_pairs = any(isinstance(basis.effect, Interaction) for basis in bases)
        if allows_linear and not (has_pairs or book.splines or book.request.signs):
            return None
        maps = build_term_maps(book, bases, selection.node_means)
        sizes = [len(basis.kinds) for basis in bases]
        scale, start, errors = np.ones(sum(sizes) + 1), None, None
        # The sparse features come last, after the interactions.
        order = sorted(range(len(bases)), key=lambda i: isinstance(bases[i].effect, SparseFeature))
        bases, maps = [bases[i] for i in order], [maps[i] for i in order]
        spans = np.split(np.arange(len(scale)), np.cumsum(sizes))
        columns = np.concatenate([spans[i] for i in (*order, -1)])
        if is_adaptive:
            factor, penalty_factor = selection.model.loss.conversion
            scale[:-1] = (penalty_factor * np.concatenate(selection.list_strengths())) ** -0.5
            errors = factor * _refine_selection(selection, maps, dataset.row_count)
            if not options.uses_sgd:
                start = (factor * selection.expand_coefficients() / scale)[:, columns]
            options = options.fix_penalty(1 / dataset.row_count, 0)
    del selection
    term_map = sparse.csr_array(join_term_maps(maps, sum(sizes)) * scale)[:, columns]
    effects, matrix = [b.effect for b in bases], sparse.block_diag([b.matrix for b in bases], "csr")
    layout = book.build_layout(effects, sparse.csr_array(matrix * scale[columns[:-1]]))
    is_bounded = np.concatenate([*(basis.is_bounded for basis in bases), [False]])
    lower_bound = np.where(is_bounded, 0, -math.inf)
    problem = replace(
        problem,
        dataset=_expand_if_small(change_layout(dataset, layout)),
        validation=problem.validation and change_layout(problem.validation, layout),
        penalty=ElasticNet(*options.penalty_strengths, standardize=False),
        constraints=problem.constraints._replace(lower_bound=lower_bound),
        options=replace(options, standardize=False),
        term_names=[*[basis.effect.name] * len(basis.kinds) for basis in bases],
    )
    fit = _fit_terms(
        problem,
        start if start is None else np.maximum(start, lower_bound),
        term_map,
        callback,
    )
    pairs = tuple(effect for effect in effects if isinstance(effect, Interaction))
    encoding = replace(table.encoding, interactions=pairs)
    return AdditiveFit(fit, encoding, book.build_term_layout(effects), options.alpha, errors)


def _select_on_sample(book: CodeBook, problem: Problem, options: BasisOptions) -> Selection:
    dataset, width = problem.dataset, max(len(book.axes), problem.class_count)
    count = int(np.clip(MAX_SAMPLE_CELLS // width, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
    rng = np.random.default_rng(problem.options.seed)
    rows = (
        dataset.materialize_rows()
        if dataset.row_count <= count
        else dataset.sample_rows(count, rng)
    )
    loss, codes = WorkingLoss(problem.loss, rows, problem.class_count), rows.matrix.stored
    assert isinstance(codes, CodedArray)
    return select_effects(CodeSample(book, codes, loss.weights, options), loss)


def _refine_selection(selection: Selection, maps: list[TermMap], row_count: int) -> Array:
    """Refine the working model's coefficients, and return the deviation of each term's.

    It is NaN for a term that depends on a column that the working model omits.
    """
    model, indices, errors = selection.model, selection.locate_columns(), []
    if (row_factor := row_count / model.nodes.shape[0]) == 1 == len(model.coef):
        model.refine_coefficients()
    for output in range(len(model.coef)):
        root = model.compute_root(output, row_factor)
        for terms, _, columns in maps:
            is_kept = indices[columns] >= 0
            known, part = (
                terms if is_kept.all() else terms[:, is_kept],
                root[:, indices[columns[is_kept]]],
            )
            is_complete = np.diff(known.indptr) == np.diff(terms.indptr)
            errors.append(np.full(len(is_complete), np.nan))
            errors[-1][is_complete] = np.linalg.norm(known[is_complete].toarray() @ part.T, axis=1)
    return np.asarray(np.concatenate(errors).reshape(len(model.coef), -1) * model.dispersion**0.5)


def _expand_if_small(dataset: Dataset) -> Dataset:
    if dataset.entry_count > MAX_EXPANDED_ENTRIES or not dataset.fits_in_memory:
        return dataset
    rows = dataset.materialize_rows()
    return rows.replace_matrix(rows.X)


def _fit_terms(
    problem: Problem, start: Array | None, term_map: sparse.csr_array, callback: Callback | None
) -> LinearFit:
    """The history has no parameters, because a gradient in the basis has no value for a term."""

    def strip_history(history: History) -> History:
        stripped = History()
        for epoch in history:
            stripped.append_epoch(epoch._replace(params=None, gradient=None))
        return stripped

    def convert_params(params: Array) -> Array:
        converted = np.ascontiguousarray(params.reshape(-1, term_map.shape[1]) @ term_map.T)
        converted[:, -1] *= problem.constraints.fit_intercept
        return converted

    def report_epoch(epoch: Epoch) -> object:
        assert callback
        return callback(epoch._replace(params=convert_params(epoch.params).ravel(), gradient=None))

    try:
        fit = fit_linear(problem, start, callback and report_epoch)
    except DivergenceError as error:
        error.history = error.history and strip_history(error.history)
        raise
    state = WarmStartState(fit.warm_start_state.row_count, fit.warm_start_state.total_weight)
    return fit._replace(
        params=convert_params(fit.params),
        history=strip_history(fit.history),
        warm_start_state=state,
    )

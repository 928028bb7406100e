"""The verdict on a solver's result: converged, without a minimiser, or stopped short."""

import numpy as np

from steepest.errors import Message, OptionName, StopReason
from steepest.formatting import format_names
from steepest.formulas.losses import PoissonLoss, TweedieLoss
from steepest.kernels.rows import Array
from steepest.linear.duality.certificate import Candidate, Certificate, compute_uncorrected_gap
from steepest.linear.duality.separation import find_separation, has_asymptote
from steepest.linear.objective import Objective, compute_weighted_means
from steepest.linear.problem import Problem
from steepest.linear.stopping import StoppingCriterion
from steepest.optimize.loop import Termination
from steepest.options.losses import LOSS_REGISTRY

ROUNDING_ERROR = 4e-15  # of the objective, relative to its terms


def certify_candidate(
    objective: Objective,
    criterion: StoppingCriterion,
    candidate: Candidate,
    failure_reason: StopReason,
    rng: np.random.Generator,
) -> Termination:
    """Return the termination of a fit that ends at `candidate`."""
    value, (l2, l1, _) = candidate.point.objective, objective.penalty
    gap = compute_uncorrected_gap(objective, candidate)
    # The terms of a deviance cancel at a perfect fit, so `value` is then rounding error.
    is_noise = LOSS_REGISTRY[objective.options.loss].has_log_link and criterion.is_zero(value)
    zero_error = criterion.compute_max_gap(value) if is_noise else 0.0
    # With penalised coefficients only an intercept can diverge, which leaves no dual feasible.
    may_diverge = has_asymptote(objective.loss) and not (l2 + l1)[:-1].all()
    if may_diverge or not gap < criterion.tol * criterion.compute_scale(value):
        max_gap = criterion.compute_max_gap(value)
        certificate = Certificate(objective, candidate, max_gap, rng)
        gap = certificate.improve_gap(gap)
        is_suspect = gap > max_gap and objective.can_hold_scores(len(candidate.point.params))
        may_diverge |= has_asymptote(objective.loss) and (is_suspect or not gap < value)
        # A diverging row's loss is part of the gap.
        max_loss = max(min(gap, 100 * candidate.estimated_gap), 1e-10 * value)
        max_loss = max(max_loss, max_gap) if gap == value else max_loss
        is_searched = may_diverge and (certificate.is_promising or gap <= max_gap)
        if is_searched and (
            separation := find_separation(objective, candidate.point, max_loss, rng)
        ):
            if gap > max_gap:
                gap = min(gap, certificate.compute_limit_gap(*separation[1:]))
            columns = tuple(separation.columns.tolist())
            return Termination(StopReason.UNBOUNDED, False, gap + zero_error, "", None, columns)
    if criterion.accepts_gap(value, gap):
        message = "Converged: the objective has fallen to zero."
        scale = criterion.compute_scale(value)
        if 0 < criterion.tol * scale >= gap:
            magnitude = value
            if (
                isinstance(loss := objective.loss, (PoissonLoss, TweedieLoss))
                and gap < 1e-9 * value
            ):
                magnitude += compute_weighted_means(objective.dataset)[0] ** (2 - loss.power)
            gap += min(ROUNDING_ERROR * magnitude, (criterion.tol * scale - gap) / 2)
            message = f"Converged: within {gap / scale:.0e} of the optimum."
        return Termination(StopReason.CONVERGED, True, gap + zero_error, message)
    cause, advice = "at the limit on epochs", Message(t"Raise {OptionName('max_iter')}.")
    if failure_reason is StopReason.STALLED:
        cause = "because no step decreased the objective"
        remedy = Message(t"drop near-duplicates or raise {OptionName('alpha')}")
        advice = Message(t"The columns are ill-conditioned: {remedy}.")
        if objective.options.solver != "auto":
            advice = Message(t"Use {OptionName('solver', 'auto')}.")
    message = f"Stopped {cause}, up to {gap / value:.1e} of the objective above the optimum."
    warning = Message(t"The fit did not converge. {message} {advice}")
    return Termination(failure_reason, False, gap, message, warning)


def describe_separation(
    termination: Termination, problem: Problem, column_indices: Array | None
) -> Termination:
    """Name the diverging terms. The solvers saw the columns at `column_indices`, or all."""
    columns, names = list(termination.unbounded_columns), problem.term_names
    columns = columns if column_indices is None else column_indices[columns].tolist()
    if not columns:
        cause = "a class has no weighted rows" if problem.class_count else "every target is zero"
        message = f"No optimum exists: {cause}, so the intercept diverges."
        return termination._replace(message=message, warning=message)
    terms = format_names([f"column {j}" if names is None else names[j] for j in columns])
    subject = "coefficient of {} diverges" if len(columns) == 1 else "coefficients of {} diverge"
    message = f"No optimum exists: the {subject.format(terms)}."
    cause = "Some rows have targets of zero and are separable from the rest"
    if problem.class_count:
        cause = "The classes of some rows can be predicted without error"
    penalty, alpha = OptionName("penalty", "l2"), OptionName("alpha")
    warning = Message(t"{message} {cause}. Use {penalty} with {alpha} above 0.")
    return termination._replace(message=message, warning=warning, unbounded_columns=tuple(columns))

"""The HTML report's figures of a fit's quality."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from steepest.evaluation.scores import ScoredRows
from steepest.linear.prediction import apply_inverse_link, compute_probabilities
from steepest.reports.assessment import Assessment
from steepest.reports.disclosure import MIN_BINNED_ROWS, draws_rows
from steepest.reports.figures import MAX_PLOTTED_CLASSES, FigureSpec, describe_rows
from steepest.reports.plots import quality
from steepest.reports.plots.rows import select_row_layer
from steepest.reports.plots.style import PALETTE
from steepest.tables.results import TableFit


def iter_quality_figures(assessment: Assessment) -> Iterator[FigureSpec]:
    fit, rows, subject = (
        assessment.fit,
        assessment.select_known_rows(),
        assessment.describe_sample(),
    )
    is_drawable = rows.scores.size and (
        len(rows.y) >= MIN_BINNED_ROWS or (draws_rows(fit) and not fit.classes)
    )
    if not fit.classes:
        yield from _iter_regression_figures(fit, rows, subject) if is_drawable else ()
        return
    if is_drawable:
        yield from _iter_ranking_figures(fit, rows, subject)
    if is_drawable and fit.has_probabilities:
        yield _create_calibration_figure(fit, rows)
    if len(fit.classes) <= MAX_PLOTTED_CLASSES and (assessment.is_held_out or rows.scores.size):
        if (counts := assessment.confusion) is None:
            counts = np.zeros((len(fit.classes),) * 2, int)
            np.add.at(counts, (rows.y, fit.scorer.predict_indices(rows.scores)), 1)
        else:
            subject = f"the {counts.sum():,} {assessment.noun}"
        caption = f"Counts on {subject}. Correct predictions are on the diagonal."
        draw = partial(quality.plot_confusion, counts, fit.classes)
        yield FigureSpec("Confusion matrix", caption, draw)


def _iter_regression_figures(fit: TableFit, rows: ScoredRows, subject: str) -> Iterator[FigureSpec]:
    with np.errstate(over="ignore"):
        points = np.column_stack([apply_inverse_link(fit.loss, rows.scores), rows.y])
    arguments = points, fit.target, select_row_layer(not draws_rows(fit))
    draw = partial(quality.plot_predictions, *arguments)
    yield FigureSpec("Predictions", describe_rows(fit, subject), draw)
    caption = "The same rows. A trend or a curve is a pattern that the model misses."
    yield FigureSpec("Residuals", caption, partial(quality.plot_residuals, *arguments))


def _iter_ranking_figures(fit: TableFit, rows: ScoredRows, subject: str) -> Iterator[FigureSpec]:
    """Rank the positive class, or else each class, against the rest."""
    scorer, curves = fit.scorer, {}
    indices = range(len(fit.classes)) if scorer.positive_index is None else [scorer.positive_index]
    scores, predicted = scorer.prepare_ranking(rows).scores, scorer.predict_indices(rows.scores)
    for k in indices if len(indices) <= len(PALETTE) else ():
        if 0 < np.count_nonzero(rows.y == k) < len(rows.y):
            columns = scores[:, k % scores.shape[1]], rows.y == k, predicted == k, rows.weights
            curves[fit.classes[k]] = quality.RankingCurve.from_scores(*columns)
    if not curves:
        return
    threshold = (0.5 if fit.has_probabilities else 0) if fit.threshold is None else fit.threshold
    label = f"threshold {threshold:g}" if len(fit.classes) == 2 else "the model's decisions"
    name = fit.positive_class or "each class"
    for title, x, y, caption in [
        (
            "ROC curve",
            "false positive rate",
            "recall",
            f"For {name} against the rest, on {subject}.",
        ),
        (
            "Precision and recall",
            "recall",
            "precision",
            "A marker is at the model's decisions, and dashes are a random ranking.",
        ),
        (
            "Lift",
            "rows selected",
            "lift",
            f"How many times more frequent {name} is among the highest scores than in all rows.",
        ),
    ][: 3 if fit.positive_class else 2]:
        yield FigureSpec(title, caption, partial(quality.plot_curves, curves, x, y, label))


def _create_calibration_figure(fit: TableFit, rows: ScoredRows) -> FigureSpec:
    """Calibrate the positive class, or else each row's most probable class."""
    probabilities = compute_probabilities(fit.loss, rows.scores, fit.one_versus_rest, 1)
    index = fit.scorer.positive_index
    classes = probabilities.argmax(axis=1) if index is None else index
    selected = probabilities[np.arange(len(rows.y)), classes]
    name = fit.positive_class or "the predicted class"
    caption = f"Each marker is a group of rows with a similar probability of {name}."
    draw = partial(quality.plot_calibration, selected, rows.y == classes, rows.weights)
    return FigureSpec("Calibration", caption, draw)

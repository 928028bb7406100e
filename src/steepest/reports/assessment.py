"""The rows on which the HTML report judges a fit, and its metrics beside a constant model's."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr

from steepest.evaluation.metrics import Metrics
from steepest.evaluation.regression import compute_row_errors
from steepest.evaluation.scores import ScoredRows
from steepest.formatting import format_count
from steepest.reports.disclosure import MIN_BINNED_ROWS
from steepest.reports.quality import format_metric, get_metric_label
from steepest.reports.tables import Table
from steepest.tables.results import TableFit


class Assessment(NamedTuple):
    """The test rows, or else the cross-validated rows, or else the training rows."""

    fit: TableFit
    metrics: Metrics
    row_count: int
    noun: str
    sample: ScoredRows  # its scores have no columns if the fit kept no rows to score
    confusion: np.ndarray | None  # of all rows; None for the training rows

    @classmethod
    def from_fit(cls, fit: TableFit) -> Self:
        if evaluation := fit.test or fit.cross_validation:
            counts = np.array([list(row.values()) for row in evaluation.confusion.values()])
            noun = "test rows" if fit.test else "cross-validated rows"
            return cls(fit, evaluation.metrics, evaluation.rows, noun, evaluation.sample, counts)
        X, y, _, weights, offset = fit.sample
        scores = np.empty((len(y), 0))
        if X is not None:
            scores = X @ fit.params[:, :-1].T + fit.params[:, -1] + offset[:, None]
        return cls(
            fit, fit.metrics, fit.rows, "training rows", ScoredRows(y, scores, weights), None
        )

    @property
    def is_held_out(self) -> bool:
        return self.confusion is not None

    @property
    def is_sampled(self) -> bool:
        return len(self.sample.y) < self.row_count

    def select_known_rows(self) -> ScoredRows:
        """Return the sample without zero weights, or labels that training never saw."""
        y, _, weights = self.sample
        mask = (weights > 0) & ((y >= 0) | (not self.fit.classes))
        return ScoredRows(*(values[mask] for values in self.sample))

    def describe_sample(self) -> str:
        prefix = "a random sample of" if self.is_sampled else "the"
        return f"{prefix} {len(self.sample.y):,} {self.noun}"


def tabulate_quality(assessment: Assessment) -> Table:
    """List each metric beside that of the best constant prediction on the same rows."""
    baselines: Metrics = {}
    if len(assessment.select_known_rows().y) >= MIN_BINNED_ROWS:
        compute = _compute_class_baselines if assessment.fit.classes else _compute_error_baselines
        with np.errstate(all="ignore"):
            baselines = compute(assessment)
    rows = [
        [get_metric_label(name), format_metric(name, value), _format_baseline(name, baselines)]
        for name, value in assessment.metrics.items()
        if name != "baseline_accuracy"
    ]
    fit, notes = assessment.fit, ["The baseline is the best constant prediction for these rows."]
    if assessment.is_sampled:
        notes.append("Some of its metrics are estimated from a sample.")
    if fit.classes:
        subject = fit.positive_class or "the mean over the classes"
        notes.append(f"Precision, recall and F1 are for {subject}.")
    if not assessment.is_held_out:
        notes.append("Training rows overstate the quality; --holdout or --cv gives an estimate.")
    title = f"Quality on {format_count(assessment.row_count, assessment.noun.removesuffix('s'))}"
    return Table(title, ["Metric", "Model", "Baseline"], rows, " ".join(notes))


def _format_baseline(name: str, baselines: Metrics) -> str:
    value = baselines.get(name)
    return format_metric(name, value) if value is not None and np.isfinite(value) else ""


def _compute_class_baselines(assessment: Assessment) -> Metrics:
    fit, (y, _, weights) = assessment.fit, assessment.select_known_rows()
    counts = np.bincount(y, weights, len(fit.classes))
    if assessment.confusion is not None and fit.weight is None:
        counts = assessment.confusion.sum(axis=1)
    fractions, index = counts / counts.sum(), fit.scorer.positive_index
    return {
        "accuracy": assessment.metrics["baseline_accuracy"],
        "log_loss": entr(fractions).sum(),
        "brier": float(1 - fractions @ fractions) / (1 + (len(counts) == 2)),
        "auc": 0.5,
        "average_precision": fractions[counts > 0].mean() if index is None else fractions[index],
    }


def _compute_error_baselines(assessment: Assessment) -> Metrics:
    """The mean minimises the squared error and a deviance, and a quantile the other errors."""
    fit, (y, _, weights) = assessment.fit, assessment.select_known_rows()
    power = {"poisson": 1.0, "gamma": 2.0, "tweedie": fit.loss_parameter}.get(fit.loss)
    quantile = fit.loss_parameter if fit.loss == "quantile" else None
    mean = np.average(y, weights=weights)
    median, upper = np.quantile(y, [0.5, quantile or 0.5], weights=weights, method="inverted_cdf")
    baselines: Metrics = {"r2": 0.0, "rmse": np.average((y - mean) ** 2, weights=weights) ** 0.5}
    for name, constant in ("mae", median), ("deviance", mean), ("pinball_loss", upper):
        if name in (errors := compute_row_errors(y, np.full(len(y), constant), power, quantile)):
            baselines[name] = np.average(errors[name], weights=weights)
    r2, rmse = assessment.metrics["r2"], assessment.metrics["rmse"]
    if assessment.is_sampled and rmse and r2 is not None and r2 < 1 - 1e-9:
        baselines["rmse"] = rmse / (1 - r2) ** 0.5  # exact, unlike the sample's
    return baselines

"""The lines of a summary that state a model's quality, beside a constant model's."""

from collections.abc import Iterator, Sequence

from steepest.formatting import format_count
lazy from steepest.evaluation.metrics import Metrics
lazy from steepest.tables.evaluator import Evaluation
lazy from steepest.tables.results import TableFit

METRIC_LABELS = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "auc": "AUC",
    "f1": "F1",
    "brier": "Brier",
}
METRICS_WITH_UNITS = "rmse", "mae", "bias", "deviance", "pinball_loss"
MAIN_METRICS = "deviance", "pinball_loss", "coverage", "r2", "rmse", "accuracy", "log_loss", "auc"
CLASS_METRICS = "precision", "recall", "f1", "average_precision"
ABSOLUTE_LOSSES = "absolute_error", "huber", "epsilon_insensitive"


def iter_quality_facts(fit: TableFit) -> Iterator[tuple[str, str]]:
    if fit.threshold is not None:
        value = "probability" if fit.has_probabilities else "score"
        yield "Threshold", f"predicts {fit.positive_class} from a {value} of {fit.threshold} up"
    split = f"that are latest by {fit.time_column}" if fit.time_column else ""
    split = f"of unseen {fit.group_column}" if fit.group_column else split
    main_names = MAIN_METRICS if fit.loss not in ABSOLUTE_LOSSES else ("mae", *MAIN_METRICS)
    sections = [("Fit", fit.metrics, "the training rows")]
    if folds := fit.cross_validation:
        order = f"later {fit.time_column}" if fit.time_column else split.removeprefix("of ")
        rows = f"{folds.rows:,} rows in {fit.fold_count} folds" + f" of {order}" * bool(order)
        sections.append(("Held out", folds.metrics, rows))
    if test := fit.test:
        rows = f"{format_count(test.rows, 'test row')} {split * (fit.holdout is not None)}"
        sections.append(("Test", test.metrics, rows.rstrip()))
    for label, metrics, rows in sections:
        yield label, f"{format_metrics(metrics, main_names)} on {rows}"
    if fit.classes or sections[1:]:
        yield from _iter_detail_facts(sections[-1][1], fit.positive_class, main_names)


def iter_evaluation_facts(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    yield "Result", format_metrics(evaluation.metrics, MAIN_METRICS)
    yield from _iter_detail_facts(evaluation.metrics, evaluation.positive_class, MAIN_METRICS)


def _iter_detail_facts(
    metrics: Metrics, positive_class: str | None, main_names: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield lines that continue the line of `main_names`."""
    if "accuracy" not in metrics:
        yield "", format_metrics(metrics, [n for n in ("mae", "bias") if n not in main_names])
        return
    baseline = format_metric("accuracy", metrics["baseline_accuracy"])
    yield "", f"always predicting the most frequent class has accuracy {baseline}"
    subject = "mean of the classes" if positive_class is None else f"class {positive_class}"
    yield "", f"{subject}: {format_metrics(metrics, CLASS_METRICS)}"


def format_metrics(metrics: Metrics, names: Sequence[str]) -> str:
    present = (name for name in names if name in metrics)
    return ", ".join(f"{get_metric_label(n)} {format_metric(n, metrics[n])}" for n in present)


def get_metric_label(name: str) -> str:
    return METRIC_LABELS.get(name, name.replace("_", " "))


def format_metric(name: str, value: float | None) -> str:
    return (
        "undefined"
        if value is None
        else format(value, ".6g" if name in METRICS_WITH_UNITS else ".4f")
    )

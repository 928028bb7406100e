"""The result of `fit_table`, and its error for a fit that diverged."""

from dataclasses import dataclass, field
from typing import Any

from steepest.errors import DivergenceError, StopReason
from steepest.evaluation.metrics import Metrics
from steepest.linear.warm_start import WarmStartState
from steepest.optimize.history import History
from steepest.options.linear import LinearOptions
from steepest.readers.names import list_parameter_names
from steepest.tables.evaluator import Evaluation
from steepest.tables.model import INFERENCE_KEYS, TableModel
from steepest.tables.penalty_choice import PenaltyChoice
from steepest.tables.sample import RowSample, TermStatistics


class TableDivergenceError(DivergenceError):
    """A divergence that has the labels to report its history with."""

    target: str
    terms: list[str]
    classes: tuple[str, ...]
    options: LinearOptions
    sample: RowSample

    @property
    def parameter_names(self) -> list[str]:
        return list_parameter_names(self.terms, self.classes)


@dataclass(frozen=True, eq=False)
class TableFit(TableModel):
    """A `TableModel`, with the record of its fit.

    Attributes
    ----------
    rows, skipped_rows : int
        The number of rows used, and of rows skipped for having no target.
    filled : dict
        For each column, the number of missing values imputed with its mean.
    objective : float
        The mean loss plus the penalty, at these coefficients.
    metrics : dict
        Those of an `Evaluation`, except "auc" and "average_precision", on the rows used.
    test : Evaluation or None
        The results on the `test` or `holdout` rows. `test_metrics` is short for its metrics.
    cross_validation : Evaluation or None
        The results on the training rows, each predicted by the model of its fold.
    penalty_choice : PenaltyChoice or None
        The penalty and its estimated held-out loss, if it was chosen. `options` has it too.
    holdout, fold_count, time_column, group_column
        How the rows were split, or `None`.
    monotonic_signs : dict
        1 for each `increasing` column, and -1 for each `decreasing` one.
    converged, stop_reason, method, message, warning, history
        Whether the solver reached the optimum, why it stopped, its name, and its epochs.
    notes : list of str
        What was omitted, pooled or assumed while reading and encoding.
    sample, term_statistics
        Up to 5,000 of the encoded training rows, and statistics of all of them, for a report.
    """

    options: LinearOptions = field(repr=False)
    rows: int
    skipped_rows: int
    filled: dict[str, int]
    objective: float
    metrics: Metrics
    test: Evaluation | None
    cross_validation: Evaluation | None
    penalty_choice: PenaltyChoice | None
    holdout: float | None
    fold_count: int | None
    time_column: str | None
    group_column: str | None
    monotonic_signs: dict[str, int] = field(repr=False)
    converged: bool
    stop_reason: StopReason
    method: str
    message: str
    warning: str | None
    history: History = field(repr=False)
    notes: list[str]
    sample: RowSample = field(repr=False)
    term_statistics: TermStatistics = field(repr=False)
    warm_start_state: WarmStartState = field(repr=False)

    @property
    def test_metrics(self) -> Metrics | None:
        """The metrics of `test`, if there is one."""
        return self.test.metrics if self.test else None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `steepest fit --json` prints."""
        test, folds = (x.to_dict() if x else {} for x in (self.test, self.cross_validation))
        return {
            "target": self.target,
            "task": self.task,
            "loss": self.options.loss,
            **({"classes": list(self.classes)} if self.classes else {}),
            **({"positive_class": self.positive_class} if self.classes else {}),
            **({} if self.threshold is None else {"threshold": self.threshold}),
            "penalty": self.options.penalty,
            "alpha": self.options.alpha if self.options.penalty else 0.0,
            **({"penalty_choice": self.penalty_choice.to_dict()} if self.penalty_choice else {}),
            "rows": self.rows,
            "skipped_rows": self.skipped_rows,
            "filled": self.filled,
            "coefficients": self.coefficients,
            "intercept": self.intercept,
            **{name: getattr(self, name) for name in INFERENCE_KEYS if self.inference},
            **(
                {}
                if self.encoding.is_linear
                else {"effects": [e.name for e in self.encoding.effects]}
            ),
            "baselines": self.baselines,
            "objective": self.objective,
            "metrics": self.metrics,
            **{f"test_{name}": value for name, value in test.items()},
            **{
                f"cv_{name}": folds[name]
                for name in ("rows", "metrics", "confusion")
                if name in folds
            },
            "converged": self.converged,
            "method": self.method,
            "message": self.message,
            "warning": self.warning,
        }

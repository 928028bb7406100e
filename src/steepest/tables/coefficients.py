"""The table of a model's coefficients, with any standard errors, intervals and ratios."""

from collections.abc import Sequence

import numpy as np

from steepest.evaluation.inference import CONFIDENCE_LEVEL, Inference
from steepest.formatting import escape_control_characters, format_names, format_number
from steepest.kernels.rows import Array
from steepest.options.losses import LOSS_REGISTRY


def tabulate_inference(
    names: Sequence[str], params: Array, inference: Inference, loss: str
) -> list[list[str]]:
    """Return a header, and a row for each name. Exponentiating gives the odds or rate ratios."""
    intervals, level = inference.compute_intervals(params), f"{CONFIDENCE_LEVEL:.0%}"
    columns = {
        "Std. error": inference.errors,
        f"{level} low": intervals[:, 0],
        f"{level} high": intervals[:, 1],
        "p-value": inference.compute_p_values(params),
    }
    if loss == "log_loss" or LOSS_REGISTRY[loss].has_log_link:
        name = {"log_loss": "Odds ratio", "poisson": "Rate ratio"}.get(loss, "Mean ratio")
        with np.errstate(over="ignore"):
            ratios = np.exp([params + 0 * inference.errors, *intervals.T])
        columns |= dict(zip([name, "Ratio low", "Ratio high"], ratios, strict=True))
    rows = (
        [
            name,
            format_number(params[j]),
            *("-" if np.isnan(x[j]) else f"{x[j]:.4g}" for x in columns.values()),
        ]
        for j, name in enumerate(names)
    )
    return [["Term", "Coefficient", *columns], *rows]


def describe_missing_errors(names: Sequence[str], inference: Inference) -> list[str]:
    terms_by_reason: dict[str, list[str]] = {}
    for index, reason in sorted(inference.reasons.items()):
        terms_by_reason.setdefault(reason, []).append(names[index])
    return [
        f"No standard error for {format_names(terms)}: {reason}."
        for reason, terms in terms_by_reason.items()
    ]


def format_grid(grid: Sequence[Sequence[str]]) -> str:
    grid = [[escape_control_characters(cell) for cell in row] for row in grid]
    name_width, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)])
        for name, *cells in grid
    )

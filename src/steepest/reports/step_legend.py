"""The text that explains how each step of plain descent follows from the previous one."""

from collections.abc import Iterator, Sequence

import numpy as np

from steepest.optimize.step_rule import StepRule

MAX_DISPLAYED_ROWS = 4


def format_row_indices(rows: np.ndarray, max_count: int = MAX_DISPLAYED_ROWS) -> str:
    """Format a batch's row indices, counting from 1."""
    if len(rows) > 2 and (np.diff(rows) == 1).all():
        return f"{rows[0] + 1}-{rows[-1] + 1}"
    if len(rows) <= max_count:
        return ",".join(map(str, rows + 1))
    return f"{rows[0] + 1},{rows[1] + 1},...({len(rows)})"


def iter_step_facts(
    rule: StepRule, names: Sequence[str], rate: float | None, has_directions: bool = False
) -> Iterator[tuple[str, str]]:
    """Yield labels and texts. `rate` is `None` if it varies."""
    factor = "direction" if rule.direction or has_directions else "gradient"
    rate_text = "rate" if rate is None else f"{rate:.10g}"
    formula = f"new = old {'-' if rule.sign > 0 else '+'} {rate_text} * {factor}"
    yield "Update", " ".join([formula + "." * bool(rule.remarks), *rule.remarks])
    if rule.direction:
        yield "Direction", rule.direction
    if rule.scaling:
        columns = (
            f"({name} {'-' if shift > 0 else '+'} {abs(shift):.10g}) / {1 / scale:.10g}"
            if shift
            else f"{name} / {1 / scale:.10g}"
            for name, shift, scale in zip(names, *rule.scaling, strict=False)
        )
        yield "Units", f"Weights and gradients are for the scaled columns: {', '.join(columns)}"

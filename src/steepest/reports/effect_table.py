"""The summary's table of the effects of a model with splines or interactions."""

from steepest.features.definitions import CategoricalFeature, SparseFeature
from steepest.features.effects import Effect, Interaction, Spline
from steepest.formatting import format_count, format_number
from steepest.reports.tables import MAX_TABLE_ROWS, Table, format_omitted
from steepest.tables.effects import list_fitted_effects
from steepest.tables.results import TableFit


def tabulate_effects(fit: TableFit, response: str) -> Table:
    items = [(item.compute_importance(), item.effect) for item in list_fitted_effects(fit)]
    rows = [
        [effect.name, describe_effect(fit, effect), format_number(float(f"{value:.3g}"))]
        for value, effect in sorted(items, key=lambda item: -item[0])[:MAX_TABLE_ROWS]
    ]
    footnote = format_omitted(len(items) - len(rows), "smaller effect")
    return Table(f"Effects on {response}", ["Effect", "Form", "Std. deviation"], rows, footnote)


def describe_effect(fit: TableFit, effect: Effect) -> str:
    direction = {1: "increasing ", -1: "decreasing "}.get(
        fit.monotonic_signs.get(effect.name, 0), ""
    )
    match effect:
        case Spline():
            return f"{direction}spline, {len(effect.knots)} knots"
        case Interaction():
            return f"interaction, {effect.first.term_count} x {effect.second.term_count}"
        case CategoricalFeature():
            return format_count(effect.term_count + 1, "level")
        case SparseFeature():
            return format_count(effect.term_count, "word")
    return f"{direction}slope"

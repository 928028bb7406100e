"""The HTML report: one self-contained file that makes no network requests."""

import io
import os
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from steepest.extras import require_modules
from steepest.formatting import escape_control_characters
from steepest.functions.formula_problem import FormulaRun
from steepest.persistence.atomic_write import open_atomic
from steepest.reports.assessment import Assessment, tabulate_quality
from steepest.reports.disclosure import (
    aggregate_clusters,
    draws_rows,
    get_withheld_terms,
    redact_messages,
)
from steepest.reports.effects import iter_bar_charts
from steepest.reports.runs import ReportResult, TableRun, get_variable_names
from steepest.reports.summary import build_summary
from steepest.tables.clustering import TableClusters
from steepest.tables.results import TableFit

try:
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup
    from matplotlib import style
    from matplotlib.colors import to_hex
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    from steepest.reports.figures import (
        FigureSpec,
        diagnose_conditioning,
        iter_effect_figures,
        iter_figures,
    )
    from steepest.reports.layout import prevent_line_breaks, split_table
    from steepest.reports.player import build_player
    from steepest.reports.plots.animation import AnimatedLine, find_animated_lines
    from steepest.reports.plots.style import freeze_legend
    from steepest.reports.quality_figures import iter_quality_figures
except ImportError:
    require_modules("write_report", "matplotlib", "jinja2")
    raise

FIGURE_SIZE = 4.5, 3.6  # inches; small, so that its text is legible on a phone
FIGURE_PADDING = 0.08  # inches; a browser's font may be larger than the one that was measured
POINTS_PER_INCH = 72  # the unit of Matplotlib's SVG, and so of the player's overlay
# SVG text is not converted to paths, so that the browser's fonts cover every script.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "steepest"}


def write_report(
    path: str | os.PathLike[str],
    result: ReportResult | OptimizeResult,
    f: Callable[..., object] | None = None,
    *,
    names: Sequence[str] | None = None,
) -> None:
    """Write one self-contained HTML page with a run's result, plots and a player of its steps.

    `result` is what `fit_table` or `cluster_table` returned, or the `DivergenceError` that it
    raised. A result of `minimize` or `maximize` also needs its function `f`, and takes the `names`
    of its variables.
    """
    if isinstance(result, OptimizeResult) and "history" in result:
        if not callable(f):
            raise ValueError("A report on minimize or maximize needs the function: give f.")
        name = getattr(f, "__name__", "<lambda>").replace("<lambda>", "a function")
        names = get_variable_names(f, result.x.size, names)
        result = FormulaRun(f, result, names, f"Steps on {name}")
    if not isinstance(result, ReportResult):
        raise ValueError(
            "A report is of a result of fit_table, cluster_table, minimize or maximize, "
            f"not of a {type(result).__name__}."
        )
    page = _render_page(result)
    with open_atomic(path) as stream:
        stream.write(page.encode())


def _render_page(result: ReportResult) -> str:
    if isinstance(result, TableClusters):
        result = redact_messages(aggregate_clusters(result))
    elif isinstance(result, TableFit) and not draws_rows(result):
        result = redact_messages(result)
    summary = build_summary(result, withheld_terms := get_withheld_terms(result))
    player = build_player(result, summary)
    assessment = Assessment.from_fit(result) if isinstance(result, TableFit) else None
    with style.context(["default", SVG_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|.*does not support .* natively")
        figures = [_render_figure(spec, player.times) for spec in iter_figures(result)]
        # A lesson on one column already shows the same rows around its line.
        has_line = draws_rows(result) and figures[0]["spec"].title == "Fitted line"
        specs = iter_quality_figures(assessment) if assessment and not has_line else ()
        quality_figures = [_render_figure(spec, player.times) for spec in specs]
        specs = iter_effect_figures(result) if isinstance(result, TableFit) else ()
        effect_figures = [_render_figure(spec, player.times) for spec in specs]
    quality = assessment and tabulate_quality(assessment)
    tables = [(t, split_table(t)) for t in [quality, *summary.tables, summary.confusion] if t]
    layouts = [*filter(None, [player.table]), *(part for _, parts in tables for part in parts)]
    charts = iter_bar_charts(result, withheld_terms) if isinstance(result, TableFit) else ()
    environment = Environment(
        loader=PackageLoader("steepest.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["prevent_line_breaks"] = prevent_line_breaks
    return environment.get_template("page.html").render(
        summary=summary,
        diagnosis=diagnose_conditioning(result) if isinstance(result, TableRun) else "",
        quality=tables[0] if quality else None,
        quality_figures=quality_figures,
        effect_figures=effect_figures,
        is_solver_last=bool(assessment) and not draws_rows(result),
        has_warning=bool(assessment and assessment.fit.warning),
        tables=tables[bool(quality) :],
        layouts=layouts,
        charts=[chart for chart in charts if chart.bars],
        facts=[*summary.facts, *summary.details, *_iter_disclosure_facts(result)],
        figures=figures,
        size=[round(POINTS_PER_INCH * side, 2) for side in FIGURE_SIZE],
        player=player,
    )


def _iter_disclosure_facts(result: ReportResult) -> Iterator[tuple[str, str]]:
    if draws_rows(result):
        yield "Privacy", "A report on plain descent shows training rows. Forward it with care."
    elif not isinstance(result, FormulaRun):
        yield "Privacy", "This page shows no individual row."


def _escape_value(value: object) -> object:
    """Escape the control characters of any string but `Markup`, which is already safe."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_control_characters(str(value)) if is_text else value


def _render_figure(spec: FigureSpec, times: np.ndarray) -> dict[str, Any]:
    """Render the last frame, a background without the animated lines, and those lines' data."""
    layout = ConstrainedLayoutEngine(h_pad=FIGURE_PADDING, w_pad=FIGURE_PADDING)
    figure = Figure(FIGURE_SIZE, dpi=POINTS_PER_INCH, layout=layout)
    spec.draw(ax=(ax := figure.add_subplot()))
    layout.execute(figure)
    figure.set_layout_engine(None)  # with any engine, each `savefig` would draw twice
    lines = sorted(find_animated_lines(ax), key=AnimatedLine.get_zorder)
    current = [line for line in lines if line.is_current]
    left, bottom, width, height = ax.bbox.bounds
    rendered: dict[str, object] = {
        "spec": spec,
        "is_off_chart": [
            bool(current) and not any(line.is_within_limits(time) for line in current)
            for time in times
        ],
        "lines": [_serialize_line(line, times, figure.bbox.height) for line in lines],
        "viewport": np.round([left, figure.bbox.height - bottom - height, width, height], 2),
        "image": _encode_svg(figure),
    }
    freeze_legend(ax)
    for line in lines:
        line.set_visible(False)
    return rendered | {"background": lines and _encode_svg(figure)}


def _encode_svg(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()


def _serialize_line(line: AnimatedLine, times: np.ndarray, height: float) -> dict[str, object]:
    """Return the line's style and, in SVG coordinates, the points that it shows at `times`."""
    spans = np.array([line.get_span(time) for time in times])
    is_used = np.zeros(len(line.points), bool)
    for start, stop in spans:
        is_used[start:stop] = True
    points = line.get_transform().transform(line.points[is_used]) * [1, -1] + [0, height]
    return {
        "points": [f"{x:.1f} {y:.1f}" if np.isfinite(x + y) else "" for x, y in points],
        "spans": np.append(0, np.cumsum(is_used))[spans].tolist(),
        "color": to_hex(line.get_color()),
        "opacity": line.get_alpha() or 1,
        "width": line.get_linewidth() * (line.get_linestyle() != "None"),
        "dashes": "1 2.5" * (line.get_linestyle() == ":"),
        "markerSize": line.get_markersize() * (line.get_marker() == "o"),
    }

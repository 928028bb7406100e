"""Plots of a solver's `History`, and of a table model's effects.

Each function takes an optional Matplotlib `ax` and returns the Axes that it drew on. `animate`
replays those of a history.
"""

from steepest.extras import require_modules

try:
    from steepest.reports.plots.animation import animate
    from steepest.reports.plots.effects import effects
    from steepest.reports.plots.models import boundary, clusters, line
    from steepest.reports.plots.objectives import loss, tangents
    from steepest.reports.plots.paths import coefficient_path
    from steepest.reports.plots.surfaces import contours, surface
except ImportError:
    require_modules("steepest.plot", "matplotlib")
    raise

__all__ = [
    "animate",
    "boundary",
    "clusters",
    "coefficient_path",
    "contours",
    "effects",
    "line",
    "loss",
    "surface",
    "tangents",
]

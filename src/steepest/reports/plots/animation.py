"""Lines with one frame per epoch or update, and the animation that replays them.

A static plot shows each line's last frame. `animate` and the HTML player show the others. They
select frames by time, in epochs, which synchronises lines that have different numbers of frames.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path as Polyline
from mpl_toolkits.mplot3d.art3d import Line3D
lazy from matplotlib import pyplot

from steepest.options.domains import POSITIVE, Integer
from steepest.persistence.atomic_write import open_atomic
from steepest.reports.plots.style import AXIS_COLOR, freeze_legend, mark_start

MAX_DISTANCE = 1e4  # in widths of the axes; renderers fail on much more distant points


class AnimatedLine(Line2D):
    """A line whose frame k joins `points[spans[k, 0]:spans[k, 1]]`. NaN points break it.

    Frame k begins at `times[k]`, which is k by default.
    """

    is_current = False  # whether a frame shows only its own history entry, and no earlier one

    def __init__(
        self,
        ax: Axes,
        points: np.ndarray,
        spans: np.ndarray,
        times: np.ndarray | None = None,
        **style: Any,
    ) -> None:
        super().__init__([], [], **style)
        is_near = np.abs(points - ax.viewLim.p0) < MAX_DISTANCE * np.abs(ax.viewLim.size)
        self.points = np.where(is_near.all(axis=1, keepdims=True), points, np.nan)
        self.spans, self.times = spans, np.arange(len(spans)) if times is None else times
        self.set_frame(np.inf)
        ax.add_line(self)

    def get_span(self, time: float) -> tuple[int, int]:
        """A run that has ended repeats its last frame."""
        start, stop = self.spans[np.searchsorted(self.times, time, "right") - 1]
        return start, stop

    def is_within_limits(self, time: float) -> bool:
        """Return whether any part of the frame at `time` is visible."""
        assert self.axes
        points = self.get_transform().transform(self.points[slice(*self.get_span(time))])
        box = self.axes.bbox.padded(1)
        if not np.isfinite(points).all(axis=1).any():
            return False
        return bool(box.count_contains(points) or Polyline(points).intersects_bbox(box, False))

    def set_frame(self, time: float) -> None:
        self.set_data(*self.points[slice(*self.get_span(time))].T)


class AnimatedPath3D(Line3D):  # type: ignore[misc]  # mplot3d has no type information
    """A path on 3-D axes that gains `points[k]` at `times[k]`, with a marker on the last point."""

    def __init__(self, ax: Axes, points: np.ndarray, times: np.ndarray, **style: Any) -> None:
        super().__init__(*points.T, marker="o", markevery=[-1], markeredgecolor="white", **style)
        self.points, self.times = points, times
        ax.add_line(self)

    def set_frame(self, time: float) -> None:
        self.set_data_3d(*self.points[self.times <= time].T)


def find_animated_lines(ax: Axes) -> list[AnimatedLine]:
    return [line for line in ax.lines if isinstance(line, AnimatedLine)]


def draw_cumulative(ax: Axes, points: np.ndarray, **style: Any) -> AnimatedLine:
    """Draw a line that gains one point per frame."""
    stops = np.arange(len(points)) + 1
    return AnimatedLine(ax, points, np.column_stack([0 * stops, stops]), **style)


def draw_frames(ax: Axes, frames: np.ndarray, **style: Any) -> AnimatedLine:
    """Draw a line whose frame k is `frames[k]`."""
    edges = np.arange(len(frames) + 1) * frames.shape[1]
    spans = np.column_stack([edges[:-1], edges[1:]])
    line = AnimatedLine(ax, frames.reshape(-1, 2), spans, **style)
    line.is_current = True
    return line


def draw_previous_frames(ax: Axes, frames: np.ndarray, limit: int, **style: Any) -> AnimatedLine:
    """Draw at most `limit` of `frames`, each visible from its own index onward."""
    indices = subsample_frames(len(frames), limit)
    curves = np.pad(frames[indices], ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    stops = np.searchsorted(indices, np.arange(len(frames)), "right") * curves.shape[1]
    return AnimatedLine(ax, curves.reshape(-1, 2), np.column_stack([0 * stops, stops]), **style)


def draw_markers(
    ax: Axes, frames: np.ndarray, color: str, size: float = 8, times: np.ndarray | None = None
) -> None:
    style = {"marker": "o", "markersize": size, "markeredgecolor": "white", "zorder": 4}
    draw_frames(ax, frames, color=color, linestyle="none", times=times, **style)


def draw_path(ax: Axes, path: np.ndarray, color: str, times: np.ndarray) -> AnimatedLine:
    """Draw a growing path from a hollow marker to a filled one."""
    style = {"marker": "o", "markersize": 3} if len(path) <= 300 else {}
    line = draw_cumulative(ax, path, color=color, times=times, linewidth=1.4, **style)
    if not style and times[-1] < len(path) - 1:  # many noisy updates would hide the other paths
        line.set(linewidth=0.7, zorder=1.9 - 0.01 * np.log(len(path)))
    mark_start(ax, line.points[0], color, 7)
    draw_markers(ax, path[:, None], color, times=times)
    return line


def subsample_frames(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` indices, geometrically spaced since early steps are largest."""
    if count <= max_count:
        return np.arange(count)
    indices = np.round(np.geomspace(1, count, max_count)) - 1
    return np.asarray(np.maximum(indices, np.arange(max_count)), int)


class Animation(FuncAnimation):
    """An animation that plays as a notebook cell's value, and that `save("name.gif")` writes."""

    def __init__(self, figure: Figure, *args: Any, **kwargs: Any) -> None:
        super().__init__(figure, *args, **kwargs)
        self.figure = figure

    def save(self, filename: str | Path, writer: Any = None, *args: Any, **kwargs: Any) -> None:
        """Save as Matplotlib does, except that a GIF needs no ffmpeg."""
        if Path(filename).suffix.lower() != ".gif":
            return super().save(filename, writer, *args, **kwargs)
        with open_atomic(filename) as stream, TemporaryDirectory() as directory:
            temporary_path = Path(directory, "animation.gif")  # a writer cannot take a stream
            super().save(temporary_path, writer or "pillow", *args, **kwargs)
            stream.write(temporary_path.read_bytes())

    def _repr_html_(self) -> str:
        pyplot.close(self.figure)  # otherwise the notebook also displays the static figure
        return self.to_jshtml(default_mode="once")


def animate(picture: Axes | Figure, *, frames: int = 40, fps: float = 8) -> Animation:
    """Replay the steps of every plot from this module on the figure of `picture`.

    A run of more than `frames` steps is subsampled geometrically, which keeps the early ones.

    Examples
    --------
    >>> animate(contours(result, f)).save("descent.gif")  # doctest: +SKIP
    """
    Integer().check_value("frames", frames)
    POSITIVE.check_value("fps", fps)
    figure = picture.get_figure(root=True) if isinstance(picture, Axes | Figure) else None
    artists = [*ax.lines for ax in figure.axes] if figure else []
    lines = [line for line in artists if isinstance(line, AnimatedLine | AnimatedPath3D)]
    if not figure or not lines:
        raise ValueError("animate takes the Axes of a plot, as in animate(contours(result, f)).")
    times = np.unique(np.concatenate([line.times for line in lines]))
    noun = "epoch" if (times % 1).any() else "step"
    counter = figure.supxlabel(noun, color=AXIS_COLOR, size=10)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # a layout per frame is slow, and makes the axes jitter
    for ax in figure.axes:
        freeze_legend(ax)

    def show_frame(time: float) -> None:
        counter.set_text(f"{noun} {round(time, 3):g} of {times[-1]:g}")
        for line in lines:
            line.set_frame(time)

    show_frame(times[-1])
    indices = np.append(subsample_frames(len(times), frames)[:-1], -1)
    return Animation(figure, show_frame, times[indices].tolist(), interval=1000 / fps)

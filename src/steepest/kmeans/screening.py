"""Centres in 8 bits, for the exact nearest-centre search of `kernels.kmeans_screening`."""

import math
from typing import Any

import numpy as np
lazy from scipy.fft import dct

from steepest.datasets.dataset import Dataset
from steepest.datasets.matrix import EMPTY_ARRAY, as_kernel_rows, as_read_only
from steepest.datasets.threads import limit_blas_threads
from steepest.kernels import byte_products
from steepest.kernels.byte_products import PANEL_CENTERS, PANEL_ROWS, REGISTER_LANES
from steepest.kernels.kmeans_screening import (
    FLOAT32_MARGIN,
    SECTION_CENTERS,
    Quantizer,
    ScreenBuffers,
    find_nearest_screened,
    quantize_rows,
)
from steepest.kernels.rows import Array, DenseRows
from steepest.kernels.vectors import LANES, allocate_padded, copy_padded

# A smaller search does not justify quantising the centres, or compiling the kernels.
MIN_CENTERS, MIN_ROWS, MIN_MULTIPLICATIONS = 256, 256, 2**28
TILE_ROWS, PROBE_ROWS = 2 * PANEL_ROWS, 24
PROJECTED_FRACTIONS, PROJECTED_BLOCK_ROWS = (1 / 8, 1 / 4, 3 / 8), 480
NO_SHORTLISTS = np.empty((0, 0), np.int32)
HALF_MASK = np.array([1.0, 1, 0, 0, 1, 1, 0, 0])


def _allocate_floats(*shape: int) -> Array:
    """Return float32 zeros that are aligned to a cache line."""
    size = math.prod(shape)
    return allocate_padded(size // 2 + 1).view(np.float32)[:size].reshape(shape)


class CenterScreen:
    """The quantised copy of float64, padded `centers`.

    With an orthonormal `basis`, a vector is first replaced by its coordinates and the norm of its
    residual. That increases no distance, so the bounds hold with fewer columns.
    """

    def __init__(self, centers: Array, origin: Array, basis: Array | None = None) -> None:
        self.centers, self.origin, count = centers, origin.astype(float), len(centers)
        self.norms = np.zeros((count, 2))  # used only by sparse rows
        self.basis = None if basis is None else np.pad(basis, ((0, 0), (0, 1)))
        if basis is not None:
            centers = self._project_rows(centers[:, : len(origin)])
            origin = np.zeros(centers.shape[1])
        self.width, self.chunk_shape = len(origin), byte_products.choose_chunk_shape(len(origin))
        origin, centers = copy_padded(origin), centers if basis is None else copy_padded(centers)
        radius = float(
            max(np.max(centers.max(axis=0) - origin), np.max(origin - centers.min(axis=0)))
        )
        self.quantizer = Quantizer(origin, 1 / (radius or 1.0), HALF_MASK)
        padded_count = count + -count % PANEL_CENTERS
        rounded = np.full((padded_count, *self.chunk_shape), byte_products.ROW_OFFSET, np.uint8)
        terms, shifted = _allocate_floats(padded_count, 3), allocate_padded(rounded[0].size)
        rows, limits = DenseRows(as_read_only(centers)), byte_products.CENTER_LIMITS
        quantize_rows(rows, self.quantizer, limits, shifted, rounded, terms)
        rounded -= byte_products.ROW_OFFSET
        panels = byte_products.pack_panels(rounded.view(np.int8))
        self.panels = _allocate_floats(*panels.shape).view(np.int32)
        self.panels[:] = panels
        steps, norms, errors = terms.T.astype(float)
        half_squares = (1 - FLOAT32_MARGIN) * norms**2 / 2
        half_squares[count:] = np.inf
        errors = errors + FLOAT32_MARGIN * (norms + errors)
        terms = np.array([steps, half_squares, errors, norms + errors])
        self.terms = _allocate_floats(len(panels), 4, PANEL_CENTERS)
        self.terms[:] = terms.reshape(4, -1, PANEL_CENTERS).swapaxes(0, 1)

    def _project_rows(self, X: Array) -> Array:
        assert self.basis is not None
        with np.errstate(all="ignore"):  # the kernel reports rows that are not finite
            shifted = X - self.origin
            projected: Array = shifted @ self.basis  # whose last column is 0
            squares = np.vecdot(shifted, shifted) - np.vecdot(projected, projected)
            projected[:, -1] = np.sqrt(np.maximum(squares, 0))
        return as_read_only(projected)

    def write_labels(
        self,
        X: Any,
        labels: Array,
        penalties: Array = EMPTY_ARRAY,
        shortlists: Array = NO_SHORTLISTS,
    ) -> int:
        """Run `find_nearest_screened` on dense rows, and return its result."""
        section_count = math.ceil(len(self.centers) / SECTION_CENTERS)
        # The extra cache line keeps the rows of `bounds` in different cache sets.
        bounds = _allocate_floats(TILE_ROWS, section_count * SECTION_CENTERS + 16)
        bounds[:, len(self.centers) :] = np.inf
        buffers = ScreenBuffers(
            allocate_padded(math.prod(self.chunk_shape)),
            np.zeros((TILE_ROWS, *self.chunk_shape), np.uint8),
            _allocate_floats(TILE_ROWS, 3),
            bounds,
            _allocate_floats(TILE_ROWS, section_count * REGISTER_LANES),
        )
        layout = self.centers, self.norms, self.quantizer, self.panels, self.terms, buffers
        if self.basis is None:
            return find_nearest_screened(X, X, *layout, as_read_only(penalties), shortlists, labels)
        recheck_count = 0
        for start in range(0, len(labels), PROJECTED_BLOCK_ROWS):  # which stay in cache
            rows = X.values[span := slice(start, start + PROJECTED_BLOCK_ROWS)]
            inputs = DenseRows(rows), DenseRows(self._project_rows(rows)), *layout
            count = find_nearest_screened(
                *inputs, as_read_only(penalties), shortlists[span], labels[span]
            )
            if count < 0:
                return count
            recheck_count += count
        return recheck_count

    def estimate_cost(self, probes: Array) -> float:
        """Return the nanoseconds for a row like `probes`, or infinity if one is not finite."""
        labels, width = np.empty(len(probes), np.int32), len(self.origin)
        recheck_count = self.write_labels(as_kernel_rows(probes), labels) / len(probes)
        cost = _estimate_bound_cost(len(self.centers), width, self.width)
        return cost + recheck_count * (50 + width / 2) if recheck_count > 0 else math.inf


def _estimate_bound_cost(count: int, width: int, screened_width: int) -> float:
    """Return the nanoseconds for a row, without rechecks. Only the ratios of such costs matter."""
    projection = width * (1.5 + screened_width / 16) if screened_width < width else 0
    return 100 + width + projection + count * (0.35 + screened_width / 120)


def create_screen(
    centers: Array, origin: Array, dataset: Dataset, may_project: bool
) -> CenterScreen | None:
    """Return the fastest screen, or None if the floating-point search is faster."""
    count, width = len(centers), dataset.column_count
    is_large = dataset.row_count >= MIN_ROWS and count * dataset.entry_count >= MIN_MULTIPLICATIONS
    if not (byte_products.IS_SUPPORTED and is_large and count >= MIN_CENTERS):
        return None
    float_cost = count * width * dataset.dtype.itemsize / 160
    if _estimate_bound_cost(count, width, width) + width > float_cost:
        return None
    # Centres that are closer together than their rounding errors are all rechecked.
    screen, probes = CenterScreen(centers, origin), centers[:: count // PROBE_ROWS, :width]
    if (cost := screen.estimate_cost(probes.astype(dataset.dtype))) > float_cost:
        return None
    return _choose_projection(screen, cost, dataset) if may_project else screen


def _choose_projection(screen: CenterScreen, cost: float, dataset: Dataset) -> CenterScreen:
    """Try screens on the centres' leading principal components. All give the same labels."""
    count, width = len(screen.centers), dataset.column_count
    sizes = {LANES * math.ceil(fraction * width / LANES) for fraction in PROJECTED_FRACTIONS}
    sizes = {size for size in sizes if _estimate_bound_cost(count, width, size) < 0.7 * cost}
    setup_cost = width**2 * (count / 10 + 3 * width) + 50 * count * width
    if not sizes or dataset.row_count * cost < 20 * setup_cost:
        return screen
    probes = dataset.take_rows(np.linspace(0, dataset.row_count - 1, 2 * PROBE_ROWS, dtype=int))
    shifted = (screen.centers[:, :width] - screen.origin) * screen.quantizer.scale
    with limit_blas_threads():
        components = np.linalg.eigh(shifted.T @ shifted)[1][:, ::-1]
        for size in sorted(sizes, reverse=True):
            # A rotation equalises the coordinates, which share one quantisation step.
            basis = dct(components[:, : size - 1], type=4, norm="ortho")
            candidate = CenterScreen(screen.centers, screen.origin, np.asarray(basis))
            if not (candidate_cost := candidate.estimate_cost(probes.matrix.to_dense())) < cost:
                break
            screen, cost = candidate, candidate_cost
    return screen

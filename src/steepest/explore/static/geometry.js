// Vectors, ranges and polygons. A window is [left, right, bottom, top].

export const computeDot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
export const isFinitePoint = (point) => point.every(Number.isFinite);

export function multiplyByMatrix(vector, matrix) {
  if (!isFinitePoint(vector)) return vector;
  return vector.map((_, column) =>
    computeDot(
      vector,
      matrix.map((row) => row[column]),
    ),
  );
}

export function splitIntoPairs(values) {
  return Array.from({ length: values.length / 2 }, (_, i) => values.slice(2 * i, 2 * i + 2));
}

/** Return the range of the finite values, widened by `margin` of it on each side. */
export function computeLimits(values, margin = 0.08) {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return [0, 1];
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const padding = Math.max((high - low) * margin, Math.abs(high) * 1e-9) * (low < high);
  const fallback = Math.abs(high) / 2 || 1;
  return [low - (padding || fallback), high + (padding || fallback)];
}

export function computeWindow(points) {
  return [0, 1].flatMap((axis) => computeLimits(points.map((point) => point[axis])));
}

export function listCorners([left, right, bottom, top]) {
  return [
    [left, bottom],
    [right, bottom],
    [right, top],
    [left, top],
  ];
}

/** Return the part of a convex polygon where a x + b y + c >= 0 (Sutherland and Hodgman, 1974). */
export function clipPolygon(polygon, [a, b, c]) {
  return polygon.flatMap((point, index) => {
    const next = polygon[(index + 1) % polygon.length];
    const [value, nextValue] = [point, next].map(([x, y]) => a * x + b * y + c);
    const kept = value >= 0 ? [point] : [];
    if (value >= 0 === nextValue >= 0) return kept;
    const fraction = value / (value - nextValue);
    return [...kept, point.map((start, axis) => start + fraction * (next[axis] - start))];
  });
}

/** Return the part of the window that is nearer to `center` than to the other centres. */
export function computeVoronoiCell(center, centers, window) {
  return centers.reduce((polygon, other) => {
    const offset = (computeDot(other, other) - computeDot(center, center)) / 2;
    return clipPolygon(polygon, [center[0] - other[0], center[1] - other[1], offset]);
  }, listCorners(window));
}

export function findNearestIndex(points, [x, y]) {
  const distances = points.map((point) => Math.hypot(point[0] - x, point[1] - y));
  return distances.indexOf(Math.min(...distances));
}

/** Round by under a hundredth of the axis's `span`, to keep the URL and the arithmetic short. */
export function roundCoordinate(value, span) {
  const step = 10 ** Math.floor(Math.log10(span / 100));
  return Number((Math.round(value / step) * step).toPrecision(15));
}

/** Scale `window` by `factor`. Zooming in centres each axis on `point`, if that is in view. */
export function zoomWindow(window, point, factor) {
  return splitIntoPairs(window).flatMap(([low, high], axis) => {
    const isFollowing = factor < 1 && point[axis] >= low && point[axis] <= high;
    const [center, span] = [isFollowing ? point[axis] : (low + high) / 2, factor * (high - low)];
    return [center - span / 2, center + span / 2].map((limit) => roundCoordinate(limit, span));
  });
}

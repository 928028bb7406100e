// Moving the start on a plot, with the pointer or the arrow keys.

import { findNearestIndex, roundCoordinate, splitIntoPairs } from "./geometry.js";

const ARROW_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const KEY_STEP = 0.025; // of the window

/** `getTarget()` returns the current `{ chart, start, isClustering }`. */
export function connectStartInput(svg, getTarget, setStart) {
  let pointIndex = 0; // in k-means, the centre that moves
  const isEnabled = () => svg.hasAttribute("tabindex");
  const measureSpans = ({ window: [left, right, bottom, top] }) => [right - left, top - bottom];

  function movePoint(computePoint) {
    const { chart, start, isClustering } = getTarget();
    if (!isClustering || 2 * pointIndex >= start.length) pointIndex = 0;
    const spans = measureSpans(chart);
    const previous = start.slice(2 * pointIndex, 2 * pointIndex + 2);
    const point = computePoint(previous, chart).slice(0, previous.length);
    const rounded = point.map((value, axis) => roundCoordinate(value, spans[axis]));
    setStart(start.toSpliced(2 * pointIndex, rounded.length, ...rounded));
  }

  function selectAndMove(event) {
    const { chart, start, isClustering } = getTarget();
    if (isClustering) {
      const pixels = splitIntoPairs(start).map((center) => chart.toPixels(center));
      pointIndex = findNearestIndex(pixels, chart.toPixels(chart.locateEvent(event)));
    }
    movePoint(() => chart.locateEvent(event));
  }

  // A touch may begin a scroll, which cancels it, so it acts only when it ends.
  svg.addEventListener("pointerdown", (event) => {
    if (!isEnabled() || event.button !== 0 || event.pointerType === "touch") return;
    svg.setPointerCapture(event.pointerId);
    selectAndMove(event);
  });
  svg.addEventListener("pointermove", (event) => {
    const isDragging = event.pointerType !== "touch" && svg.hasPointerCapture(event.pointerId);
    if (isDragging) movePoint((_, chart) => chart.locateEvent(event));
  });
  svg.addEventListener("pointerup", (event) => {
    if (isEnabled() && event.pointerType === "touch") selectAndMove(event);
  });
  svg.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (/^[1-8]$/.test(event.key)) pointIndex = Number(event.key) - 1;
    if (!(event.key in ARROW_KEYS)) return;
    event.preventDefault();
    movePoint((point, chart) =>
      point.map(
        (x, axis) => x + KEY_STEP * ARROW_KEYS[event.key][axis] * measureSpans(chart)[axis],
      ),
    );
  });
}

/** Make `svg` take the start's input, or make it a plain image. */
export function enableStartInput(svg, isEnabled) {
  svg.role = isEnabled ? "application" : "img";
  if (isEnabled) svg.setAttribute("tabindex", 0);
  else svg.removeAttribute("tabindex");
}

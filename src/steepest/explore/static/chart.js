// An SVG chart with axes. It is drawn in CSS pixels, so its text has one size on every screen.

import { createSvgElement } from "./dom.js";
import { TEXT_COLOR, formatNumber, truncateText } from "./format.js";
import { isFinitePoint } from "./geometry.js";

const ASPECT_RATIO = 4 / 3; // as in surfaces.py
const MARGIN = { left: 66, right: 8, top: 8, bottom: 42 };
const MIN_WIDTH = 100;
const MAX_PIXEL_DISTANCE = 1e5; // browsers misdraw larger coordinates

function listLinearTicks(low, high, maxCount) {
  const power = 10 ** Math.floor(Math.log10((high - low) / maxCount));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= maxCount);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function listLogTicks(low, high, maxCount) {
  const exponents = listLinearTicks(Math.log10(low), Math.log10(high), maxCount);
  return exponents.filter(Number.isInteger).map((exponent) => 10 ** exponent);
}

const formatPixels = (pixels) => pixels.map((value) => value.toFixed(1)).join(" ");

const chartCache = new WeakMap(); // by svg element

/**
 * Return a chart that has only its axes and its background, which `drawBackground(chart)` draws
 * from `background`. Both are reused while they are unchanged: they cost more than a run's path.
 */
export function prepareChart(svg, window, axisNames, options = {}) {
  const { isLogarithmic = false, background, drawBackground } = options;
  const key = JSON.stringify([svg.clientWidth, window, axisNames, isLogarithmic]);
  let entry = chartCache.get(svg);
  if (entry?.key !== key || entry.background !== background) {
    const chart = new Chart(svg, window, axisNames, isLogarithmic);
    drawBackground?.(chart);
    entry = { key, background, chart, elementCount: chart.area.childElementCount };
    chartCache.set(svg, entry);
  }
  for (const element of [...entry.chart.area.children].slice(entry.elementCount)) element.remove();
  return entry.chart;
}

class Chart {
  /** Clear `svg`, and draw axes for `window`, which is [left, right, bottom, top]. */
  constructor(svg, window, axisNames, isLogarithmic) {
    this.svg = svg;
    this.window = window;
    this.isLogarithmic = isLogarithmic;
    this.width = Math.max(MIN_WIDTH, svg.clientWidth - MARGIN.left - MARGIN.right);
    this.height = this.width / ASPECT_RATIO;
    const frame = { x: MARGIN.left, y: MARGIN.top, width: this.width, height: this.height };
    this.area = createSvgElement("svg", { ...frame, class: "area" }); // a nested svg clips
    const border = createSvgElement("rect", { ...frame, fill: "none", stroke: "#9aa5b1" });
    svg.setAttribute("height", this.height + MARGIN.top + MARGIN.bottom);
    svg.replaceChildren(this.area, border);
    this.#drawAxes(axisNames);
  }

  #drawAxes(axisNames) {
    const [left, right, bottom, top] = this.window;
    const drawText = (text, attributes) =>
      this.svg.append(createSvgElement("text", { "text-anchor": "middle", ...attributes }, text));
    const gridStyle = { stroke: "#edf0f3" };
    for (const tick of listLinearTicks(left, right, Math.max(3, this.width / 55))) {
      this.drawLines(
        [
          [
            [tick, bottom],
            [tick, top],
          ],
        ],
        gridStyle,
      );
      const x = MARGIN.left + this.toPixels([tick, top])[0];
      const anchor = x > MARGIN.left + this.width - 12 ? { "text-anchor": "end", dx: 6 } : {};
      drawText(formatNumber(tick, 10), { x, y: MARGIN.top + this.height + 16, ...anchor });
    }
    const listTicks = this.isLogarithmic ? listLogTicks : listLinearTicks;
    for (const tick of listTicks(bottom, top, Math.max(4, this.height / 38))) {
      this.drawLines(
        [
          [
            [left, tick],
            [right, tick],
          ],
        ],
        gridStyle,
      );
      const y = MARGIN.top + this.toPixels([left, tick])[1] + 4;
      const label = formatNumber(tick, 10).replace(/000000$/, "e6");
      drawText(label, { x: MARGIN.left - 5, y, "text-anchor": "end" });
    }
    const [xName, yName] = axisNames;
    const [x, y] = [MARGIN.left + this.width / 2, MARGIN.top + this.height / 2];
    const rotation = `translate(11 ${y}) rotate(-90)`;
    const baseline = MARGIN.top + this.height + 35;
    drawText(truncateText(xName, this.width / 7), { x, y: baseline, class: "axis-name" });
    drawText(truncateText(yName, this.height / 6.5), { transform: rotation, class: "axis-name" });
  }

  toPixels([x, y]) {
    const [left, right, ...limits] = this.window;
    const [bottom, top, level] = [...limits, y].map(this.isLogarithmic ? Math.log : Number);
    const pixels = [
      (this.width * (x - left)) / (right - left),
      (this.height * (top - level)) / (top - bottom),
    ];
    const excess = Math.max(1, ...pixels.map((value) => Math.abs(value) / MAX_PIXEL_DISTANCE));
    return pixels.map((value) => value / excess);
  }

  /** Return the point under a pointer event, or the nearest one inside the axes. */
  locateEvent(event) {
    const box = this.svg.getBoundingClientRect();
    const [left, right, bottom, top] = this.window;
    const clamp = (fraction) => Math.min(1, Math.max(0, fraction));
    return [
      left + (right - left) * clamp((event.clientX - box.left - MARGIN.left) / this.width),
      top - (top - bottom) * clamp((event.clientY - box.top - MARGIN.top) / this.height),
    ];
  }

  /** Whether `point` is at least `padding` pixels inside the axes. */
  containsPoint(point, padding = 0) {
    const [x, y] = this.toPixels(point);
    return isFinitePoint(point) && Math.min(x, this.width - x, y, this.height - y) >= padding;
  }

  #toFinitePixels(point) {
    const pixels = this.toPixels(point);
    return isFinitePoint(point) && isFinitePoint(pixels) ? pixels : null;
  }

  #drawPath(data, style) {
    this.area.append(createSvgElement("path", { d: data, fill: "none", ...style }));
  }

  /** A point that is not finite breaks its line. */
  #formatLine(points) {
    const pixels = points.map((point) => this.#toFinitePixels(point));
    return pixels.map((p, i) => (p ? (pixels[i - 1] ? "L" : "M") + formatPixels(p) : "")).join("");
  }

  drawLines(lines, style) {
    this.#drawPath(lines.map((line) => this.#formatLine(line)).join(""), style);
  }

  drawPolygons(polygons, style) {
    this.drawLines(polygons, { "fill-rule": "evenodd", ...style });
  }

  /** Draw circles, or squares, as one element, which is several times faster than one each. */
  drawMarkers(points, radius, style, isSquare = false) {
    const diameter = 2 * radius;
    const formatArc = (dx) => `a${radius} ${radius} 0 0 0 ${dx} 0`;
    const outline = isSquare
      ? `m${-radius} ${-radius}h${diameter}v${diameter}h${-diameter}z`
      : `m${-radius} 0${formatArc(diameter)}${formatArc(-diameter)}`;
    const pixels = points.map((point) => this.#toFinitePixels(point)).filter(Boolean);
    this.#drawPath(pixels.map((p) => `M${formatPixels(p)}${outline}`).join(""), style);
  }

  drawCrosses(points) {
    const pixels = points.map((point) => this.#toFinitePixels(point)).filter(Boolean);
    const data = pixels.map((p) => `M${formatPixels(p)}m-5 -5l10 10m0 -10l-10 10`).join("");
    this.#drawPath(data, { stroke: "#fff", "stroke-width": 4.5 });
    this.#drawPath(data, { stroke: TEXT_COLOR, "stroke-width": 2 });
  }

  /** Draw an arrow of `length` pixels from `origin`, along `vector`. */
  drawArrow(origin, vector, length, style) {
    const [left, right, bottom, top] = this.window;
    const dx = (vector[0] * this.width) / (right - left);
    const dy = (vector[1] * this.height) / (bottom - top);
    if (!(this.containsPoint(origin) && isFinitePoint(vector) && (dx || dy))) return;
    const degrees = (Math.atan2(dy, dx) * 180) / Math.PI;
    const transform = `translate(${formatPixels(this.toPixels(origin))}) rotate(${degrees})`;
    this.#drawPath(`M0 0h${length}m-7 -4.5l7 4.5l-7 4.5`, { transform, ...style });
  }

  drawLabel(text, point, attributes = {}) {
    const [x, y] = this.#toFinitePixels(point) ?? [];
    if (x === undefined) return;
    const defaults = { x, y, dy: 4, "text-anchor": "middle", class: "annotation" };
    this.area.append(createSvgElement("text", { ...defaults, ...attributes }, text));
  }
}

/** Draw a run's iterates: solid up to `update`, and faint after it. */
export function drawProgress(chart, points, update, color) {
  const completed = points.slice(0, update + 1);
  chart.drawLines([points.slice(update)], { stroke: color, "stroke-width": 1.5, opacity: 0.4 });
  const width = points.length > 200 ? 1.25 : 2;
  chart.drawLines([completed], { stroke: color, "stroke-width": width, class: "path" });
  if (points.length <= 101) chart.drawMarkers(completed, 2.5, { fill: color });
  chart.drawMarkers([points[0]], 5.5, { fill: "#fff", stroke: color, "stroke-width": 2.5 });
  chart.drawMarkers([points[update]], 6, { fill: color, stroke: "#fff", "stroke-width": 1.5 });
}

export function drawPinnedPath(chart, points, color) {
  chart.drawLines([points], { stroke: color, "stroke-width": 1.75, class: "pinned" });
  chart.drawMarkers([points.at(-1)], 4, { fill: color, stroke: "#fff" });
}

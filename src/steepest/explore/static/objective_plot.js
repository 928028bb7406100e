// The objective as a function of the parameters, with the path of the descent.

import { drawPinnedPath, drawProgress, prepareChart } from "./chart.js";
import { describeFigure } from "./dom.js";
import { RUN_COLOR, TEXT_COLOR, formatNumber } from "./format.js";
import { computeLimits, multiplyByMatrix } from "./geometry.js";

const MIN_LABEL_DISTANCE = 48; // pixels
const GRADIENT_STYLE = { stroke: TEXT_COLOR, "stroke-width": 1.75 };

/** Draw the plot, and return its chart. */
export function drawObjectivePlot(figure, frame, surface) {
  const draw = frame.run.param_names.length === 1 ? drawCurvePlot : drawContourPlot;
  return draw(figure, frame, surface);
}

function drawCurvePlot(figure, { run, update, pins }, { curve }) {
  const { settings, trajectory } = run;
  const window = [...settings.window, ...computeCurveLimits(curve)];
  const axisNames = [run.param_names[0], run.objective_name];
  const chart = prepareChart(figure.querySelector("svg"), window, axisNames);
  const listPoints = ({ params, values }) => params.map(([x], index) => [x, values[index]]);
  const points = listPoints(trajectory);
  chart.drawLines([curve], { stroke: "#0072b2", "stroke-width": 2.5 });
  for (const pin of pins) drawPinnedPath(chart, listPoints(pin.run.trajectory), pin.color);
  const index = Math.max(update - 1, 0);
  if (trajectory.gradients[index]) {
    const [[x0, y0], [slope]] = [points[index], trajectory.gradients[index]];
    const tangent = settings.window.map((x) => [x, y0 + slope * (x - x0)]);
    chart.drawLines([tangent], { ...GRADIENT_STYLE, "stroke-dasharray": "5 5" });
  }
  drawProgress(chart, points, update, RUN_COLOR);
  const sentences = [
    describeVisibility(chart, points[update]),
    "Click or use the arrow keys to move the start.",
    "The dashed line is the tangent where this step begins; its slope is the gradient.",
  ];
  describeFigure(figure, "The function", sentences.join(" "));
  return chart;
}

function describeVisibility(chart, point) {
  return chart.containsPoint(point) ? "" : "The current point is outside the axes.";
}

/** Omit the extreme tenth of the values on each side where they dwarf the rest, as at a pole. */
function computeCurveLimits(curve) {
  const values = curve
    .map(([, y]) => y)
    .filter(Number.isFinite)
    .sort((a, b) => a - b);
  const [low, high] = [0.1, 0.9].map((fraction) => values[Math.floor(fraction * values.length)]);
  const range = high - low || Infinity;
  return computeLimits(values.filter((y) => y >= low - range && y <= high + range));
}

function drawContourPlot(figure, { run, update, pins }, surface) {
  const { settings, trajectory } = run;
  const chart = prepareChart(figure.querySelector("svg"), settings.window, listAxisNames(run), {
    background: surface,
    drawBackground: (chart) => drawContours(chart, surface),
  });
  const project = (params) => params.slice(0, 2);
  for (const pin of pins) {
    const params = pin.run.trajectory.model_params;
    const converted = run.transform
      ? params.map((p) => multiplyByMatrix(p, run.transform))
      : params;
    drawPinnedPath(chart, converted.map(project), pin.color);
  }
  const points = trajectory.params.map(project);
  drawProgress(chart, points, update, RUN_COLOR);
  if (run.optimum) chart.drawCrosses([project(run.optimum)]);
  const index = Math.max(update - 1, 0);
  const direction = trajectory.gradients[index]?.map((value) => -trajectory.sign * value);
  if (direction) chart.drawArrow(points[index], project(direction), 36, GRADIENT_STYLE);
  const [intercept, bestIntercept] = [trajectory.params[update][2], run.optimum?.[2]];
  const location = bestIntercept === undefined ? "" : `, at b = ${formatNumber(bestIntercept, 3)}`;
  const sentences = [
    describeVisibility(chart, points[update]),
    "Click or use the arrow keys to move the start. Darker is lower.",
    `The arrow points ${trajectory.sign > 0 ? "against" : "along"} this update's gradient.`,
    run.optimum ? `× is the minimum${location}.` : "",
    settings.standardize === "off" ? "The axes have different scales." : "",
  ];
  const slice = intercept === undefined ? "" : `, at b = ${formatNumber(intercept, 3)}`;
  const title = run.scatter ? `Contours of the loss${slice}` : `Contours of ${run.objective_name}`;
  describeFigure(figure, title, sentences.join(" "));
  return chart;
}

function listAxisNames({ settings, param_names: names, scatter }) {
  const suffix = settings.standardize === "on" ? ", standardised" : "";
  if (settings.view === "regression") return [`slope w${suffix}`, `intercept b${suffix}`];
  return scatter?.axis_names.map((name, axis) => `${names[axis]}: ${name}${suffix}`) ?? names;
}

function drawContours(chart, { levels, lines, bands }) {
  bands.forEach((polygons, index) => {
    const lightness = 72 + (27 * index) / Math.max(bands.length - 1, 1);
    chart.drawPolygons(polygons, { fill: `hsl(208 48% ${lightness}%)`, class: "band" });
  });
  chart.drawLines(lines.flat(), { stroke: "#4a7aa5", "stroke-width": 0.6, opacity: 0.7 });
  // Each label takes the point of its level that is nearest to the top right and clear of others.
  const labelPixels = [];
  const measureDistance = ([x, y]) => Math.hypot(x - 0.9 * chart.width, y - 0.1 * chart.height);
  const isClear = ([x, y]) =>
    labelPixels.every((other) => Math.hypot(x - other[0], 2 * (y - other[1])) > MIN_LABEL_DISTANCE);
  levels.forEach((level, index) => {
    if (index % 2 === 0) return;
    const [best] = lines[index]
      .flat()
      .filter((point) => chart.containsPoint(point, 22))
      .map((point) => ({ point, pixels: chart.toPixels(point) }))
      .filter(({ pixels }) => isClear(pixels))
      .sort((a, b) => measureDistance(a.pixels) - measureDistance(b.pixels));
    if (!best) return;
    labelPixels.push(best.pixels);
    chart.drawLabel(formatNumber(level), best.point, { class: "annotation level" });
  });
}

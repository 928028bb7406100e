// The rows, with the model at the current update and that update's batch.

import { drawPinnedPath, drawProgress, prepareChart } from "./chart.js";
import { describeFigure } from "./dom.js";
import { GROUP_COLORS, RUN_COLOR, TEXT_COLOR, formatLinearFunction } from "./format.js";
import {
  clipPolygon,
  computeVoronoiCell,
  computeWindow,
  findNearestIndex,
  isFinitePoint,
  listCorners,
  splitIntoPairs,
} from "./geometry.js";

const MODEL_STYLE = { stroke: RUN_COLOR, "stroke-width": 3, class: "model" };
const PREVIOUS_STYLE = { stroke: RUN_COLOR, "stroke-width": 1.5, "stroke-dasharray": "5 5" };
const MAX_NUMBERED_ROWS = 8;
const SHADED_PROBABILITIES = [0.5, 0.75, 0.9];
const BATCH_CAPTION = "The batch's rows are ringed.";

/** Draw the plot, and return its chart. */
export function drawDataPlot(figure, frame) {
  const { scatter, settings } = frame.run;
  const isClustering = settings.view === "k-means";
  const window = computeWindow(
    settings.view === "regression" ? addBaseline(scatter) : scatter.points,
  );
  const chart = prepareChart(figure.querySelector("svg"), window, scatter.axis_names);
  const draw = isClustering ? drawClusters : scatter.classes ? drawBoundary : drawRegression;
  describeFigure(figure, ...draw(chart, frame));
  return chart;
}

/** Add a point on y = 0, where the line starts by default, unless that is far from the rows. */
function addBaseline({ points }) {
  const [left, right, bottom, top] = computeWindow(points);
  const isNear = Math.max(bottom, -top) < (top - bottom) / 2;
  return isNear ? [...points, [(left + right) / 2, 0]] : points;
}

/** Return the row indices of the batch of `update`, which counts from 1. */
export function listBatchRows({ trajectory, scatter }, update) {
  return update ? (trajectory.rows?.[update - 1] ?? [...scatter.points.keys()]) : [];
}

const computeRadius = (points) => (points.length > 200 ? 2.25 : points.length > 20 ? 3.25 : 4.5);

function highlightBatch(chart, run, update) {
  const { points } = run.scatter;
  const rows = listBatchRows(run, update);
  const radius = computeRadius(points) + 3;
  if (!run.trajectory.rows && points.length > MAX_NUMBERED_ROWS) return;
  const style = { stroke: TEXT_COLOR, "stroke-width": 1.5, class: "batch" };
  chart.drawMarkers(
    rows.map((row) => points[row]),
    radius,
    style,
  );
  if (rows.length > MAX_NUMBERED_ROWS) return;
  const offset = { dx: -radius, dy: -radius, "text-anchor": "end" };
  for (const row of rows) chart.drawLabel(String(row + 1), points[row], offset);
}

function drawRegression(chart, { run, update, pins }) {
  const { points, axis_names: names } = run.scatter;
  const models = run.trajectory.model_params;
  const predict = (model, x) => (isFinitePoint(model) ? model[0] * x + model[1] : NaN);
  const drawModel = (model, style) => {
    const [left, right] = chart.window;
    chart.drawLines([[left, right].map((x) => [x, predict(model, x)])], style);
  };
  const previous = models[Math.max(update - 1, 0)];
  const batch = listBatchRows(run, update).map((row) => points[row]);
  const errors = batch.map(([x, y]) => [
    [x, y],
    [x, predict(previous, x)],
  ]);
  chart.drawLines(errors, { stroke: RUN_COLOR, opacity: batch.length > 100 ? 0.15 : 0.55 });
  chart.drawMarkers(points, computeRadius(points), { fill: GROUP_COLORS[0], opacity: 0.85 });
  drawLinearModels(drawModel, models, update, pins);
  highlightBatch(chart, run, update);
  const equation = `${names[1]} = ${formatLinearFunction(models[update], [names[0]])}.`;
  const legend = "The vertical lines are the batch's errors before this update (dashed).";
  const isVisible = points.some(([x]) => chart.containsPoint([x, predict(models[update], x)]));
  return ["The fitted line", `${equation} ${isVisible ? legend : "It is outside the axes."}`];
}

function drawLinearModels(drawModel, models, update, pins) {
  for (const { run, color } of pins) {
    drawModel(run.trajectory.model_params.at(-1), { stroke: color, "stroke-width": 1.75 });
  }
  if (update) drawModel(models[update - 1], PREVIOUS_STYLE);
  drawModel(models[update], MODEL_STYLE);
}

function drawBoundary(chart, { run, update, pins }) {
  const { points, classes, class_names: classNames, axis_names: names } = run.scatter;
  const models = run.trajectory.model_params;
  const model = models[update];
  const corners = listCorners(chart.window);
  const radius = computeRadius(points);
  for (const [label, sign] of [-1, 1].entries()) {
    for (const probability of SHADED_PROBABILITIES) {
      const [a, b, c] = model.map((value) => sign * value);
      const region = clipPolygon(corners, [a, b, c - Math.log(probability / (1 - probability))]);
      chart.drawPolygons([region], { fill: GROUP_COLORS[label], opacity: 0.08 });
    }
  }
  for (const label of [0, 1]) {
    const members = points.filter((_, row) => classes[row] === label);
    const style = { fill: GROUP_COLORS[label], stroke: "#fff", "stroke-width": 0.5 };
    chart.drawMarkers(members, radius, style, label === 1);
  }
  // Clipping keeps the corners on one side, and adds the two ends of the boundary.
  const drawModel = (weights, style) =>
    chart.drawLines([clipPolygon(corners, weights).filter((p) => !corners.includes(p))], style);
  drawLinearModels(drawModel, models, update, pins);
  highlightBatch(chart, run, update);
  const isCorrect = ([x, y], row) =>
    model[0] * x + model[1] * y + model[2] > 0 === classes[row] > 0;
  const sentences = [
    `Circles: ${classNames[0]}. Squares: ${classNames[1]},`,
    `predicted where ${formatLinearFunction(model, names)} > 0.`,
    "The shades change at probabilities of 75% and 90%.",
  ];
  const correctCount = points.filter(isCorrect).length;
  return [`The boundary: ${correctCount} of ${points.length} rows correct`, sentences.join(" ")];
}

function drawClusters(chart, { run, update, pins }) {
  const { points } = run.scatter;
  const listPaths = ({ params }) => {
    const iterates = params.map(splitIntoPairs);
    return iterates[0].map((_, cluster) => iterates.map((centers) => centers[cluster]));
  };
  const paths = listPaths(run.trajectory);
  const centers = paths.map((path) => path[update]);
  const labels = points.map((point) => findNearestIndex(centers, point));
  centers.forEach((center, cluster) => {
    const cell = computeVoronoiCell(center, centers, chart.window);
    chart.drawPolygons([cell], { fill: GROUP_COLORS[cluster], opacity: 0.1 });
  });
  centers.forEach((_, cluster) => {
    const members = points.filter((_, row) => labels[row] === cluster);
    chart.drawMarkers(members, computeRadius(points), {
      fill: GROUP_COLORS[cluster],
      opacity: 0.6,
    });
  });
  if (update && run.trajectory.rows) {
    const links = listBatchRows(run, update).map((row, index) => [
      points[row],
      paths[run.batch_labels[update - 1][index]][update - 1],
    ]);
    chart.drawLines(links, { stroke: TEXT_COLOR, "stroke-width": 0.75, opacity: 0.45 });
  }
  highlightBatch(chart, run, update);
  for (const pin of pins) {
    for (const path of listPaths(pin.run.trajectory)) drawPinnedPath(chart, path, pin.color);
  }
  chart.drawCrosses(splitIntoPairs(run.optimum));
  paths.forEach((path, cluster) => {
    drawProgress(chart, path, update, RUN_COLOR);
    const style = { fill: "#fff", stroke: GROUP_COLORS[cluster], "stroke-width": 3.5 };
    chart.drawMarkers([path[update]], 9, style);
    chart.drawLabel(String(cluster + 1), path[update], { "font-weight": 700 });
  });
  const sentences = [
    "Click to move the nearest start (small ring), or press its number and the arrow keys.",
    run.trajectory.rows ? BATCH_CAPTION : "",
    "× marks the automatic solver's centres.",
  ];
  return ["The clusters", sentences.join(" ")];
}

// The objective on all rows after each update, by epoch so that batch sizes can be compared.

import { drawPinnedPath, drawProgress, prepareChart } from "./chart.js";
import { describeFigure } from "./dom.js";
import { RUN_COLOR, TEXT_COLOR, formatNumber } from "./format.js";
import { computeLimits } from "./geometry.js";

const MIN_LOGARITHMIC_RATIO = 300;
const MAX_LOGARITHMIC_RATIO = 1e12;

export function drawLossPlot(figure, { run, update, pins }) {
  const trajectories = [run, ...pins.map((pin) => pin.run)].map((item) => item.trajectory);
  const listPoints = ({ epochs, values }) => epochs.map((epoch, index) => [epoch, values[index]]);
  const values = [...trajectories.flatMap((item) => item.values), run.optimal_value];
  const lastEpoch = Math.max(1, ...trajectories.map((item) => item.epochs.at(-1)));
  const { limits, isLogarithmic } = chooseScale(values.filter(Number.isFinite), run.trajectory);
  const window = [...computeLimits([0, lastEpoch], 0.04), ...limits];
  const axisNames = [run.scatter ? "epoch" : "step", run.objective_name];
  const chart = prepareChart(figure.querySelector("svg"), window, axisNames, { isLogarithmic });
  const minimum = window.slice(0, 2).map((x) => [x, run.optimal_value]);
  chart.drawLines([minimum], { stroke: TEXT_COLOR, "stroke-dasharray": "4 4" });
  for (const pin of pins) drawPinnedPath(chart, listPoints(pin.run.trajectory), pin.color);
  drawProgress(chart, listPoints(run.trajectory), update, RUN_COLOR);
  const sentences = [
    run.scatter ? "On all rows, after each update." : "After each step.",
    run.optimal_value === null ? "" : "The dashed line is the automatic solver's result.",
    isLogarithmic ? "The scale is logarithmic." : "",
  ];
  const name = run.objective_name.replace(/^(?!f\()./, (letter) => letter.toUpperCase());
  const title = `${name} = ${formatNumber(run.trajectory.values[update], 5)}`;
  describeFigure(figure, title, sentences.join(" "));
}

/** A logarithmic scale suits positive values that span decades. It omits rounding errors. */
function chooseScale(values, { values: [initial] }) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  if (min < 0 || !(max > MIN_LOGARITHMIC_RATIO * min)) {
    return { limits: computeLimits(values), isLogarithmic: false };
  }
  const low = Math.max(min, (initial || max) / MAX_LOGARITHMIC_RATIO);
  const limits = computeLimits([low, max].map(Math.log), 0.06).map(Math.exp);
  return { limits: [limits[0], Math.min(limits[1], Number.MAX_VALUE)], isLogarithmic: true };
}

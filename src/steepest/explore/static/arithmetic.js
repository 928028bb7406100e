// One update, written out so that it can be checked by hand.

import { listBatchRows } from "./data_plot.js";
import { createElement } from "./dom.js";
import { formatNumber, formatOperand, formatVector } from "./format.js";
import { splitIntoPairs } from "./geometry.js";

const MAX_LISTED_ROWS = 12;

export function writeArithmetic(section, { run, update }) {
  const isClustering = run.settings.view === "k-means";
  if (update === 0) {
    const text = "No update has been taken. Press › for the first, or Play for all.";
    section.replaceChildren(createBlock("The start", [text]));
  } else if (isClustering) {
    section.replaceChildren(describeCenterStep(run, update), describeAssignment(run, update));
  } else {
    const batch = run.details ? [describeBatch(run, update)] : [];
    section.replaceChildren(describeStep(run, update), ...batch);
  }
}

function createBlock(title, paragraphs, table) {
  const attributes = { class: "scroller", tabindex: 0, role: "group", "aria-label": title };
  return createElement(
    "div",
    {},
    createElement("h2", {}, title),
    table ? createElement("div", attributes, table) : "",
    ...paragraphs.map((text) => createElement("p", {}, text)),
  );
}

/** The first cell of each row is its header. */
function createTable(className, header, rows, footer) {
  const createRow = (cells, tag) =>
    createElement("tr", {}, ...cells.map((cell, i) => createElement(i ? tag : "th", {}, cell)));
  return createElement(
    "table",
    { class: className },
    createElement("thead", {}, createRow(header, "th")),
    createElement("tbody", {}, ...rows.map((cells) => createRow(cells, "td"))),
    footer ? createElement("tfoot", {}, createRow(footer, "td")) : "",
  );
}

function describeUpdate({ trajectory, scatter }, update) {
  const epoch = Math.ceil(trajectory.epochs[update]);
  return scatter ? `Update ${update}, in epoch ${epoch}` : `Step ${update}`;
}

function describeBatch(run, update) {
  const { details, scatter, trajectory } = run;
  const rows = listBatchRows(run, update);
  const [predictions, derivatives] = [details.predictions, details.derivatives].map(
    (values) => values[update - 1],
  );
  const names = scatter.classes ? ["x1", "x2"] : ["x"];
  const derivativeName = scatter.classes ? "(p − y)" : "2(p − y)";
  const gradientNames = [...names.map((name) => `${derivativeName} ${name}`), derivativeName];
  const header = ["Row", ...names, "y", "p", ...gradientNames];
  const body = predictions.map((prediction, index) => {
    const row = rows[index];
    const features = details.features[row];
    const target = scatter.classes?.[row] ?? scatter.points[row][1];
    const terms = [...features, 1].map((value) => (derivatives[index] ?? NaN) * value);
    const values = [...features, target, prediction, ...terms];
    return [String(row + 1), ...values.map((value) => formatNumber(value))];
  });
  if (rows.length > body.length) body.push([`${rows.length - body.length} more`]);
  const means = trajectory.gradients[update - 1].map((value) => formatNumber(value));
  const footer = ["Mean", ...Array(names.length + 2).fill(""), ...means];
  const suffix = run.settings.standardize === "on" ? ", standardised" : "";
  const columns = names.map((name, axis) => `${name} is ${scatter.axis_names[axis]}${suffix}.`);
  const model = scatter.classes
    ? `p = sigmoid(w1 x1 + w2 x2 + b) is the probability of ${scatter.class_names[1]} (y = 1).`
    : "p = w x + b is the prediction, and a row's loss is (p − y)².";
  const gradient = `The means are the gradient for ${run.param_names.join(", ")}.`;
  const title = `The gradient, from ${rows.length} ${rows.length === 1 ? "row" : "rows"}`;
  const legend = [model, ...columns, gradient].join(" ");
  return createBlock(title, [legend], createTable("rows", header, body, footer));
}

function describeStep(run, update) {
  const { params, values, gradients, rates, sign, direction: formula } = run.trajectory;
  const [before, after] = [params[update - 1], params[update]];
  const [gradient, rate] = [gradients[update - 1], rates[update - 1]];
  const operator = sign > 0 ? "−" : "+";
  const header = ["", "old", operator, "rate", "×", formula ? "direction" : "gradient", "=", "new"];
  const body = run.param_names.map((name, index) => {
    const change = before[index] - (after[index] ?? NaN);
    const direction = formula ? (sign * change) / rate : gradient[index];
    const operands = [formatNumber(before[index]), operator, formatNumber(rate), "×"];
    return [name, ...operands, formatOperand(direction), "=", formatNumber(after[index])];
  });
  const paragraphs = [
    ...(formula
      ? [`The gradient is ${formatVector(gradient, 6)}.`, `direction = ${formula}.`]
      : []),
    `${run.scatter ? "The loss on all rows" : run.objective_name} goes from` +
      ` ${formatNumber(values[update - 1])} to ${formatNumber(values[update])}.`,
  ];
  return createBlock(
    describeUpdate(run, update),
    paragraphs,
    createTable("equations", header, body),
  );
}

function describeAssignment(run, update) {
  const rows = listBatchRows(run, update);
  const centers = splitIntoPairs(run.trajectory.params[update - 1]);
  const body = rows.slice(0, MAX_LISTED_ROWS).map((row, index) => {
    const [point, cluster] = [run.scatter.points[row], run.batch_labels[update - 1][index]];
    const difference = centers[cluster].map((value, axis) => value - point[axis]);
    return [String(row + 1), formatVector(point), String(cluster + 1), formatVector(difference)];
  });
  if (rows.length > body.length) body.push([`${rows.length - body.length} more`]);
  const header = ["Row", "point", "nearest centre", "centre − point"];
  const title = `The batch of ${rows.length} ${rows.length === 1 ? "row" : "rows"}`;
  return createBlock(title, [], createTable("rows", header, body));
}

function describeCenterStep(run, update) {
  const { params, gradients, rates } = run.trajectory;
  const vectors = [params[update - 1], rates[update - 1], gradients[update - 1], params[update]];
  const [before, centerRates, gradient, after] = vectors.map(splitIntoPairs);
  const body = before.map((center, cluster) => {
    const [rate] = centerRates[cluster];
    const operands = [formatVector(center), "−", rate ? `1/${Math.round(1 / rate)}` : "0", "×"];
    const result = [formatVector(gradient[cluster]), "=", formatVector(after[cluster])];
    return [`Centre ${cluster + 1}`, ...operands, ...result];
  });
  const header = ["", "old", "−", "rate", "×", "gradient", "=", "new"];
  const legend =
    "A centre's gradient is the sum of centre − point over its rows in the batch. Its rate is one" +
    " over all the rows that it has had so far, so it moves to their mean.";
  return createBlock(describeUpdate(run, update), [legend], createTable("equations", header, body));
}

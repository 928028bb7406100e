// Pinned runs, which stay on the plots for comparison. A pin is { query, run, color }.

import { createElement, getElement } from "./dom.js";
import { PIN_COLORS, formatNumber, formatVector } from "./format.js";

export const MAX_PINS = PIN_COLORS.length;

/** Return a key that two runs share if they can be drawn on the same axes. */
export function getProblemKey({ settings }) {
  const { view, formula, data, x, y, positive_class, standardize } = settings;
  return JSON.stringify([view, formula, data, x, y, positive_class, settings.k && standardize]);
}

export function appendPin(pins, query, run) {
  const color = PIN_COLORS.find((candidate) => pins.every((pin) => pin.color !== candidate));
  return color && pins.every((pin) => pin.query !== query)
    ? [...pins, { query, run, color }]
    : pins;
}

function describeRun({ settings, trajectory }) {
  const parts = [
    settings.k && `k = ${settings.k}`,
    settings.optimizer,
    settings.learning_rate && `rate ${formatNumber(settings.learning_rate)}`,
    settings.batch_size && `batch ${settings.batch_size}`,
    settings.standardize === "on" && "standardised",
    settings.k ? `seed ${settings.seed}` : `from ${formatVector(settings.start, 3)}`,
  ];
  return `${parts.filter(Boolean).join(", ")} → ${formatNumber(trajectory.values.at(-1), 4)}`;
}

export function showPins(pins, removePin) {
  const items = pins.map((pin) => {
    const description = describeRun(pin.run);
    const button = createElement("button", { "aria-label": `Unpin ${description}` }, "✕");
    button.addEventListener("click", () => removePin(pin));
    const item = createElement("li", {}, description, button);
    item.style.borderColor = pin.color;
    return item;
  });
  getElement("#pins").replaceChildren(...items);
}

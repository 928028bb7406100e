// The form of settings and the rate slider. The server decides which settings a view has.

import { getElement } from "./dom.js";
import { FORMULA_EXAMPLES } from "./examples.js";
import { roundToDigits } from "./format.js";

const BATCH_SIZES = [1, 2, 4, 8, 10, 16, 32, 64, 128, 256];
const form = getElement("#settings");
const slider = getElement("#rate-slider");
const exampleMenu = getElement("#example");

/** `changeSetting(name, text)` receives an edit; `loadSettings(object)` replaces all settings. */
export function connectControls(choices, changeSetting, loadSettings) {
  fillMenu(
    form.elements.optimizer,
    choices.optimizers.map((name) => [name, name]),
  );
  const examples = Object.keys(FORMULA_EXAMPLES).map((title) => [title, title]);
  fillMenu(exampleMenu, [["", "Your own"], ...examples]);
  exampleMenu.options[0].disabled = true;
  exampleMenu.addEventListener("change", () =>
    loadSettings({ view: "formula", ...FORMULA_EXAMPLES[exampleMenu.value] }),
  );
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const control of [...form.elements].filter(({ name }) => name)) {
    control.addEventListener("change", () => {
      const isSwitch = control.type === "checkbox";
      changeSetting(control.name, isSwitch ? (control.checked ? "on" : "off") : control.value);
    });
  }
  slider.addEventListener("input", () => {
    const rate = String(roundToDigits(10 ** slider.valueAsNumber, 2));
    form.elements.learning_rate.value = rate;
    changeSetting("learning_rate", rate);
  });
}

/** Replace a menu's [value, label] options if they differ, which would close it if it is open. */
function fillMenu(menu, options) {
  const current = [...menu.options].map(({ value, textContent }) => [value, textContent]);
  if (JSON.stringify(current) === JSON.stringify(options)) return;
  menu.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
}

export function showSettings(run, choices) {
  const { settings } = run;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.view === settings.view ? "page" : null;
  }
  fillMenu(form.elements.data, Object.entries(choices.tables[settings.view] ?? {}));
  for (const [name, values] of Object.entries(run.choices)) {
    fillMenu(
      form.elements[name],
      values.map((value) => [value, value]),
    );
  }
  if (run.scatter) fillMenu(form.elements.batch_size, listBatchSizes(run));
  for (const control of form.elements) {
    const value = settings[control.name || control.dataset.setting];
    const isFixed = control.options?.length === 1 && control.name !== "data";
    control.closest("label, #rate").hidden = value === undefined || isFixed;
    if (value === undefined || !control.name) continue;
    if (control.type === "checkbox") control.checked = value === "on";
    else if (Array.isArray(value)) control.value = value.map((x) => roundToDigits(x, 6)).join(", ");
    else control.value = value;
  }
  const isCurrent = (title) => FORMULA_EXAMPLES[title].formula === settings.formula;
  exampleMenu.value = Object.keys(FORMULA_EXAMPLES).find(isCurrent) ?? "";
  getElement("#epochs-label").textContent = run.scatter ? "Epochs" : "Steps";
  const startNames = settings.k ? "centres" : run.param_names.join(", ");
  getElement("#start-label").textContent = `Start (${startNames})`;
  if (run.rate_range) showRate(settings.learning_rate, run.rate_range);
}

/** Show the text of settings that the server rejected, so that it can be corrected. */
export function showRejectedSettings(query) {
  for (const control of form.elements) {
    const isTyped = ["text", "number"].includes(control.type);
    if (isTyped && query.has(control.name)) control.value = query.get(control.name);
  }
}

function listBatchSizes({ scatter, settings }) {
  const rowCount = scatter.points.length;
  const sizes = [...new Set([...BATCH_SIZES, settings.batch_size])].filter((n) => n < rowCount);
  const options = sizes.sort((a, b) => a - b).map((size) => [String(size), String(size)]);
  return [...options, ["full", `All ${rowCount} rows`]];
}

/** The slider is logarithmic. It is left as it is while it agrees with the rounded rate. */
function showRate(rate, range) {
  const [min, max] = range.map((limit) => (Math.round(20 * Math.log10(limit)) / 20).toFixed(2));
  Object.assign(slider, { min, max, ariaValueText: String(rate) });
  if (roundToDigits(10 ** slider.valueAsNumber, 2) !== rate) slider.value = Math.log10(rate);
}

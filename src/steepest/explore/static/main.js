// The page's state: the URL's settings go to the server, and its run is drawn at one update.

import { writeArithmetic } from "./arithmetic.js";
import { connectControls, showRejectedSettings, showSettings } from "./controls.js";
import { drawDataPlot } from "./data_plot.js";
import { createElement, getElement } from "./dom.js";
import { zoomWindow } from "./geometry.js";
import { drawLossPlot } from "./loss_plot.js";
import { drawObjectivePlot } from "./objective_plot.js";
import { MAX_PINS, appendPin, getProblemKey, showPins } from "./pins.js";
import { Player } from "./player.js";
import { createSurfaceQuery, editQuery } from "./query.js";
import { coalesceCalls, fetchRecord } from "./requests.js";
import { connectStartInput, enableStartInput } from "./start_input.js";

const URL_DELAY_MILLISECONDS = 300; // browsers limit the rate of history.replaceState
const objectiveFigure = getElement("#objective-plot");
const dataFigure = getElement("#data-plot");

const state = {
  query: new URLSearchParams(), // the settings that the user chose
  update: Infinity, // the selected update; Infinity follows the end of each run
  pins: [],
  run: null,
  runQuery: "", // the settings of `run`, which lag `query` during a request or after an error
  surface: null,
  surfaceQuery: "",
  startChart: null, // the chart on which the start is chosen
};
const choices = await fetchRecord("choices");
const countUpdates = () => state.run.trajectory.gradients.length;
const getUpdate = (run = state.run) => Math.min(state.update, run.trajectory.gradients.length);
const isClustering = (run) => run.settings.view === "k-means";

const player = new Player((update) => {
  state.update = update < countUpdates() ? update : Infinity;
  drawFrame();
  refreshPage();
});

/** Fetch whichever of the run and its contours are out of date, and draw them. */
const refreshPage = coalesceCalls(async () => {
  const query = state.query.toString();
  scheduleUrlUpdate();
  getElement("main").ariaBusy = "true";
  try {
    await loadRun(query);
    showStatus(state.run.status);
  } catch (error) {
    // A link with an invalid setting still needs controls, so it gets those of the view's defaults.
    const view = state.query.get("view") in choices.tables ? state.query.get("view") : "formula";
    if (!state.run) await loadRun(`view=${view}`).catch(() => {});
    showRejectedSettings(state.query);
    showStatus({ kind: "failure", text: error.message }, true);
  }
  getElement("main").ariaBusy = String(query !== state.query.toString());
});

async function loadRun(query) {
  const run = query === state.runQuery ? state.run : await fetchRecord("run", query);
  const surfaceQuery = isClustering(run) ? "" : createSurfaceQuery(run, getUpdate(run));
  const hasNewSurface = surfaceQuery !== state.surfaceQuery;
  if (hasNewSurface) {
    state.surface = surfaceQuery ? await fetchRecord("surface", surfaceQuery) : null;
  }
  const isNewRun = run !== state.run;
  Object.assign(state, { run, runQuery: query, surfaceQuery });
  if (isNewRun) {
    setPins(state.pins.filter((pin) => getProblemKey(pin.run) === getProblemKey(run)));
    getElement("#notes").replaceChildren(...run.notes.map((note) => createElement("li", {}, note)));
  }
  const isRecovery = getElement("#results").classList.contains("stale");
  if ((isNewRun || isRecovery) && (query === state.query.toString() || !state.startChart)) {
    showSettings(run, choices);
  }
  if (isNewRun || hasNewSurface) drawFrame();
}

function drawFrame() {
  const { run, pins } = state;
  const frame = { run, pins, update: getUpdate() };
  objectiveFigure.hidden = isClustering(run);
  dataFigure.hidden = !run.scatter;
  enableStartInput(dataFigure.querySelector("svg"), isClustering(run));
  if (run.scatter) state.startChart = drawDataPlot(dataFigure, frame);
  if (state.surface) state.startChart = drawObjectivePlot(objectiveFigure, frame, state.surface);
  drawLossPlot(getElement("#loss-plot"), frame);
  writeArithmetic(getElement("#arithmetic"), frame);
  player.showPosition(frame.update, countUpdates());
}

function showStatus({ kind, text, suggested_rate: rate }, isError = false) {
  const [status, remedy] = [getElement("#status"), getElement("#remedy")];
  status.className = kind;
  // Rewriting equal text would make a screen reader repeat it at each update.
  if (status.firstChild.textContent !== text) status.firstChild.textContent = text;
  remedy.hidden = !(rate || isError);
  remedy.textContent = isError ? "Reset" : `Use ${rate}`;
  remedy.onclick = () =>
    isError
      ? loadSettings({ view: state.run.settings.view })
      : changeSetting("learning_rate", `${rate}`);
  getElement("#results").classList.toggle("stale", isError);
}

function changeSetting(name, text) {
  state.query = editQuery(state.query, state.run.settings, name, text);
  if (!["learning_rate", "start", "window"].includes(name)) state.update = Infinity;
  player.pausePlayback();
  refreshPage();
}

function loadSettings(settings) {
  Object.assign(state, { query: new URLSearchParams(settings), update: Infinity });
  player.pausePlayback();
  refreshPage();
}

function setPins(pins) {
  state.pins = pins;
  getElement("#pin").disabled = pins.length >= MAX_PINS;
  showPins(pins, (removed) => {
    setPins(state.pins.filter((pin) => pin !== removed));
    getElement("#pin").focus();
    drawFrame();
  });
  scheduleUrlUpdate();
}

let urlTimer;
function scheduleUrlUpdate() {
  clearTimeout(urlTimer);
  urlTimer = setTimeout(() => {
    const query = new URLSearchParams(state.query);
    if (Number.isFinite(state.update)) query.set("update", state.update);
    for (const pin of state.pins) query.append("pin", pin.query);
    history.replaceState(null, "", `?${query}`.replaceAll("%2C", ","));
  }, URL_DELAY_MILLISECONDS);
}

async function readUrl() {
  const query = new URLSearchParams(location.search);
  for (const pinQuery of query.getAll("pin").slice(0, MAX_PINS)) {
    const run = await fetchRecord("run", pinQuery).catch(() => null);
    if (run) state.pins = appendPin(state.pins, pinQuery, run);
  }
  if (/^\d+$/.test(query.get("update"))) state.update = Number(query.get("update"));
  for (const name of ["pin", "update"]) query.delete(name);
  if (!query.has("view")) query.set("view", query.has("formula") ? "formula" : choices.view);
  state.query = query;
}

function getStartTarget() {
  const { run, query, startChart: chart } = state;
  // During a request, the query has a newer start than the run.
  const requested = query.get("start")?.split(",").map(Number);
  const isValid =
    requested?.length === run.settings.start.length && requested.every(Number.isFinite);
  return {
    chart,
    start: isValid ? requested : run.settings.start,
    isClustering: isClustering(run),
  };
}

function connectPlots() {
  for (const figure of [objectiveFigure, dataFigure]) {
    connectStartInput(figure.querySelector("svg"), getStartTarget, (start) => {
      // The default window depends on the start, and must not move under the pointer.
      const { window } = state.run.settings;
      if (window) state.query.set("window", window.join());
      changeSetting("start", start.join());
    });
  }
  enableStartInput(objectiveFigure.querySelector("svg"), true);
  enableStartInput(getElement("#loss-plot svg"), false);
  for (const [selector, factor] of [
    ["#zoom-in", 0.5],
    ["#zoom-out", 2],
  ]) {
    getElement(selector).addEventListener("click", () => {
      const { settings, trajectory } = state.run;
      const window = zoomWindow(settings.window, trajectory.params[getUpdate()], factor);
      changeSetting("window", window.join());
    });
  }
  getElement("#pin").addEventListener("click", () => {
    setPins(appendPin(state.pins, state.runQuery, state.run));
    drawFrame();
  });
  addEventListener("resize", () => state.run && drawFrame());
}

await readUrl();
connectControls(choices, changeSetting, loadSettings);
connectPlots();
refreshPage();

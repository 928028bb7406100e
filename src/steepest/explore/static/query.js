// The settings that the user chose, as a query string. The server supplies the defaults.

const PROBLEM_SETTINGS = ["start", "window", "learning_rate"];
// The settings that lose their meaning when another changes.
const DEPENDENT_SETTINGS = {
  formula: PROBLEM_SETTINGS,
  goal: ["window"],
  data: [...PROBLEM_SETTINGS, "x", "y", "positive_class", "batch_size"],
  x: PROBLEM_SETTINGS,
  y: PROBLEM_SETTINGS,
  positive_class: PROBLEM_SETTINGS,
  standardize: PROBLEM_SETTINGS,
  k: ["start"],
};
const NORMALIZED_RULES = ["adagrad", "rmsprop", "adam"]; // whose rate is a step length
const MOMENTUM_RULES = ["momentum", "nesterov", "adam"];

/** Return `query` with one setting changed. Empty text restores the default. */
export function editQuery(query, settings, name, text) {
  const edited = new URLSearchParams(query);
  const obsolete = [...(DEPENDENT_SETTINGS[name] ?? [])];
  if (name === "optimizer") {
    const [wasNormalized, isNormalized] = [settings.optimizer, text].map((rule) =>
      NORMALIZED_RULES.includes(rule),
    );
    if (wasNormalized !== isNormalized) obsolete.push("learning_rate");
    if (!MOMENTUM_RULES.includes(text)) obsolete.push("momentum");
  }
  if (name === "batch_size" && text === "full" && !settings.k) obsolete.push("shuffle", "seed");
  if ((name === "x" || name === "y") && settings.y) {
    // The other axis keeps its column, unless this one takes it, which swaps the two.
    const other = name === "x" ? "y" : "x";
    edited.set(other, settings[other] === text ? settings[name] : settings[other]);
  }
  for (const key of obsolete) edited.delete(key);
  if (text.trim()) edited.set(name, text);
  else edited.delete(name);
  return edited;
}

/** Return the query for the contours of `run`, which most settings do not change. */
export function createSurfaceQuery({ settings, trajectory }, update) {
  const names = [
    "view",
    "formula",
    "goal",
    "data",
    "x",
    "y",
    "positive_class",
    "standardize",
    "window",
  ];
  const entries = names.filter((name) => name in settings).map((name) => [name, settings[name]]);
  const intercept = trajectory.params[update][2];
  if (settings.view === "classification" && Math.abs(intercept) < 1e30) {
    entries.push(["intercept", (intercept ?? 0).toPrecision(3)]);
  }
  return new URLSearchParams(entries).toString();
}

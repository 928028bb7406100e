// Numbers as text, and the colours of the plots.

// Okabe and Ito's colour-blind-safe palette, as in the report.
export const RUN_COLOR = "#d55e00";
export const TEXT_COLOR = "#1f2933";
export const PIN_COLORS = ["#7b3294", "#009e73", "#cc79a7", "#8c6d31", "#3e4c59"];
export const GROUP_COLORS = [
  "#0072b2",
  "#e69f00",
  "#009e73",
  "#cc79a7",
  "#56b4e9",
  "#7b3294",
  "#8c6d31",
  "#d55e00",
];

export const roundToDigits = (value, digits) => Number(value.toPrecision(digits));

/** The server sends null for a value that is not finite. */
export function formatNumber(value, digits = 6) {
  if (!Number.isFinite(value)) return "overflow";
  const isLargeInteger = Math.abs(value) >= 10 ** digits && Math.abs(value) < 1e7;
  const rounded = isLargeInteger ? Math.round(value) : roundToDigits(value, digits);
  const isExtreme = rounded !== 0 && (Math.abs(rounded) >= 1e7 || Math.abs(rounded) < 1e-4);
  const text = isExtreme ? rounded.toExponential().replace("e+", "e") : String(rounded);
  return text.replaceAll("-", "−");
}

export function formatOperand(value, digits) {
  return value < 0 ? `(${formatNumber(value, digits)})` : formatNumber(value, digits);
}

export function formatVector(values, digits = 5) {
  return `(${values.map((value) => formatNumber(value, digits)).join(", ")})`;
}

/** Format "2 × a − 3" from the weights [2, -3] and the names ["a"]. */
export function formatLinearFunction(weights, names) {
  const terms = weights.map((weight, index) => {
    const name = index < names.length ? ` × ${names[index]}` : "";
    if (index === 0) return formatNumber(weight, 4) + name;
    return `${weight < 0 ? "−" : "+"} ${formatNumber(weight && Math.abs(weight), 4)}${name}`;
  });
  return terms.join(" ");
}

export function truncateText(text, maxLength) {
  return text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;
}

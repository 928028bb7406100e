// The formula view's examples, as settings.

export const FORMULA_EXAMPLES = {
  "A parabola": { formula: "(x - 2)^2 + 1", start: "-1", learning_rate: "0.15", epochs: "15" },
  "Two valleys": {
    formula: "x^4 - 3x^2 + x",
    start: "2",
    learning_rate: "0.02",
    window: "-2.2,2.2",
  },
  "A bowl": { formula: "(x - 3)^2 + 3(y + 1)^2" },
  "A narrow valley": {
    formula: "x^2 + 12y^2",
    start: "-3,1.5",
    learning_rate: "0.075",
    window: "-4,4,-3,3",
  },
  "Four minima (Himmelblau)": {
    formula: "(x^2 + y - 11)^2 + (x + y^2 - 7)^2",
    start: "0,0",
    learning_rate: "0.01",
    window: "-6.4,6.4,-4.8,4.8",
  },
  "A curved valley (Rosenbrock)": {
    formula: "(1 - x)^2 + 100(y - x^2)^2",
    start: "-1.5,1.8",
    learning_rate: "0.0005",
    optimizer: "momentum",
    epochs: "300",
    window: "-2,2,-0.75,2.25",
  },
  "A saddle point": {
    formula: "x^2 - y^2 + y^4/4",
    start: "-2.5,0.01",
    learning_rate: "0.1",
    epochs: "50",
    window: "-3.2,3.2,-2.4,2.4",
  },
  "Two hills (ascent)": {
    formula: "3exp(-((x - 1.5)^2 + y^2)/2) + 2exp(-((x + 2)^2 + (y - 1)^2)/2)",
    goal: "maximize",
    start: "0,-1.8",
    learning_rate: "0.25",
    window: "-4,4,-3,3",
  },
};

"""Linear models: the problem, its objective, solver selection and the solvers."""

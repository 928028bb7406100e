"""The solvers of automatic fits."""

"""Gradient descent on least squares or on a formula, as live spreadsheet formulas."""

"""Minimisation and differentiation of Python functions and parsed formulas."""

"""Matplotlib plots of a `History`, which `steepest.plot` exports."""

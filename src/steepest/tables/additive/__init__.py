"""Fits with splines, interactions and monotonicity constraints, as ridge problems."""

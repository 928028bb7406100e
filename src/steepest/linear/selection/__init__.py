"""Regularisation paths, and the choice of the penalty by held-out loss."""

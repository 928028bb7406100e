"""Model-free optimisation: the outer loop, its history, line search and L-BFGS."""

"""The convergence certificate, and the linear algebra that it shares with the last solver."""

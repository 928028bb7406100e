"""The option schema and validated option records. Imports neither NumPy nor Numba."""

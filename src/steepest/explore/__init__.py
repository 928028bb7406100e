"""The live page: a local server that runs the solvers, and the files in `static` that draw them."""

"""Row storage in memory, on disk and on Dask, and the executors that map tasks over it."""

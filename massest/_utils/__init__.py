"""Infrastructure for all estimators: compilation, threads, memory, Dask, pickling, validation."""

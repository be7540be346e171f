"""Users' rows on the way in: types, checks, blocks, threads, Dask and devices."""

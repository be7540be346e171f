"""Users' input as checked blocks of rows, and the threads, clusters and devices that run them."""

"""`QuadraticPCA`, its decoders and its guards."""

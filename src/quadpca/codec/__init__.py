"""Code each row in a fixed number of bytes, by a centroid, codebooks, a trellis and a predictor."""

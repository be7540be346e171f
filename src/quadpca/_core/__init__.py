"""Row blocks, mergeable sums, eigenpairs, ridge and calibration. Knows no file or terminal."""

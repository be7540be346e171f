"""Spectra from a CSV file to a report and a regression.

python examples/spectra.py SPECTRA.csv FIRST..LAST TARGET    (the spectral columns, and one other)
"""

import subprocess
import sys

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from quadpca import QuadraticPCA, cross_validate, read_vectors

path, wavelengths, target = sys.argv[1:]
report = ["report", path, "--columns", wavelengths, "--snv", "-o", "report.html"]
subprocess.run([sys.executable, "-m", "quadpca", *report], check=True)

X = np.asarray(read_vectors(path, columns=wavelengths))
y = np.asarray(read_vectors(path, columns=[target]))[:, 0]
q = cross_validate(X, 8, snv=True).best_linear  # the regression is linear in the scores
pipeline = make_pipeline(QuadraticPCA(q, snv=True), StandardScaler(), RidgeCV())
print(f"{q} components predict {target} with R² = {cross_val_score(pipeline, X, y).mean():.3f}")

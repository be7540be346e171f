"""The mathematics that all models share: principal axes, ridge regression and held-out rows."""

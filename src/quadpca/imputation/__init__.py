"""What `quadpca impute` does: choose a model for a table, and fill its gaps."""

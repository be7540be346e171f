"""What is stored: the schema of a model, its file, and the atomic write."""

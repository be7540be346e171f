"""Stored codes, and search over them."""

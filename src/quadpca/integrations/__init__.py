"""Adapters that give quadpca the interfaces of other libraries."""

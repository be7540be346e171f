"""quadpca behind the interfaces of other libraries."""

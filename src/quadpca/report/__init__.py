"""What people read: `evaluate`, `check`, the plots, and the report page."""

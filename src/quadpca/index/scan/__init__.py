"""Search over stored codes."""

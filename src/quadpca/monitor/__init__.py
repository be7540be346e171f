"""`Monitor`, its statistics and its limits."""

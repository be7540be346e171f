"""Tables: give every line and column a role, then read the rows by that plan."""

"""Answers for people: evaluation, drift, plots and the report page."""

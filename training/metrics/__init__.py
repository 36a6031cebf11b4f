"""Metrics and their intervals, on plain arrays of risks, labels and weights."""

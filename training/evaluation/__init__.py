"""Judging a model: out-of-sample predictions, their metrics by subgroup, and the gate."""

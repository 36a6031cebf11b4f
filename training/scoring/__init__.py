"""Using a model: scores for a cohort, and the server that answers requests."""

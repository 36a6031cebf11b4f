"""Fitting a risk to feature rows: the linear model, the trees, and the inputs as each takes them."""

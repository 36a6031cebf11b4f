"""Estimators: how rows become a fitted model of the risk, and the parts that such a model is made of."""

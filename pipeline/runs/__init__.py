"""Runs and registered models, as they are the same on this machine and on AWS."""

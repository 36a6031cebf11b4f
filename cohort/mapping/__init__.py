"""Turning sheets into one packet for each individual, by a manifest and its template."""

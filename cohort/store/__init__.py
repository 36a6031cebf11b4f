"""Keeping mCODE packets in a database, and rendering them for their destinations."""

"""Views: the user's own SQL, which turns their tables into the shapes that Heartline reads."""

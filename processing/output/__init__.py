"""What a build writes: whole files, the tables in their formats, and the quality report."""

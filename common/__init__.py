"""What every package shares: errors, findings, the small-cell rule, safe files, progress and threads."""

"""Where records and results lie: folders, S3 and databases."""

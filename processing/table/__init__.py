"""The second way to make the feature table: from one table that has a row for each prediction already."""

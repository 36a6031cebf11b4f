"""From patient records to a feature table: the study, the readers, the stages and the analyses."""

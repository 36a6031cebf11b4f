"""The rules about a user's own table, and about the analyses of any table."""

from heartline.common.rules.register import CAUTION, NOTE, rule

CELLS_NO_NUMBERS = rule(
    "cells-no-numbers",
    NOTE,
    "Cells that are no numbers count as missing ({columns:counts}). quality.json gives the lines.",
)
CATEGORIES_NEW = rule(
    "categories-new", NOTE, "Many rows have a category that under ten patients had in training, in {columns:list}."
)
NO_PATIENT_COLUMN = rule(
    "no-patient-column",
    CAUTION,
    "No column names the patient, so each row counts as a patient, whose id is the row's number. If a patient can have "
    "several rows, give `patient` under [table], or a test will flatter the model.",
)
PATIENT_COLUMN = rule(
    "patient-column", NOTE, "The column {column} was taken to name the patient. `patient` under [table] changes this."
)
COLUMNS_UNUSED = rule(
    "columns-unused", NOTE, "These columns are no inputs: {columns:groups}. quality.json gives each column's role."
)
WORDS_AMONG_NUMBERS = rule("words-among-numbers", NOTE, "These words among numbers count as missing: {words:groups}.")

# The analyses of a table.

LEAK = rule("leak", CAUTION, "{column} may give the label away: {evidence}.")
UNLABELLED_ROWS = rule("unlabelled-rows", NOTE, "Rows without a label were left out: {rows:count}.")
DUPLICATE_ROWS = rule("duplicate-rows", NOTE, "{repeats:count} of {rows:count} rows repeat an earlier row exactly.")
RARE_CLASS = rule("rare-class", NOTE, "{share:.1%} of rows are positive, so accuracy would say little about a model.")
MOSTLY_MISSING = rule("mostly-missing", NOTE, "{column} is missing in {share:.0%} of rows.")
CONSTANT = rule("constant", NOTE, "{column} is the same in every row.")
OUTLIERS = rule("outliers", NOTE, "{column} is far outside its usual range in {rows:count} rows.")
COLLINEAR = rule("collinear", NOTE, "{column} largely repeats other columns (VIF {vif:.1f}).")

"""The rules about a user's own table, and about the analyses of any table."""

from heartline.common.rules.register import ALARM, CAUTION, NOTE, decision, rule

CELLS_NO_NUMBERS = rule(
    "cells-no-numbers",
    NOTE,
    "Cells that are no numbers count as missing ({columns:counts}). quality.json gives the lines.",
)
CATEGORIES_NEW = rule(
    "categories-new", NOTE, "Many rows have a category that under ten patients had in training, in {columns:list}."
)
CELLS_IMPOSSIBLE = rule(
    "cells-impossible",
    NOTE,
    "Placeholders and impossible values count as missing ({columns:counts}). quality.json gives the lines.",
)
CELLS_IN_OTHER_UNIT = rule(
    "cells-in-other-unit",
    NOTE,
    "Numbers in another unit than their column's count as missing ({columns:counts}). quality.json gives the lines.",
)
PLACEHOLDERS = decision("placeholders", "These numbers stand for a missing value: {values:groups}.")
UNITS_IN_CELLS = decision("units-in-cells", "Numbers are taken to be in these units: {units:groups}.")
SHEET_CHOSEN = decision("sheet", "Of the workbook's sheets, {sheet} was read. `sheet` under [table] changes this.")
OUTCOMES_UNKNOWN = rule(
    "outcomes-unknown",
    CAUTION,
    "In {rows:count} rows {column} is neither `positive` nor `negative`, and they were set aside. If those patients "
    "fared otherwise than the rest, the risks are off.",
)
NO_PATIENT_COLUMN = decision(
    "no-patient-column", "No column names the patient, so each row counts as a patient, whose id is the row's number."
)
COPIES = rule(
    "copies",
    CAUTION,
    "{copies:count} of the {patients:count} patients are copies of another, with the same data under another id or row "
    "number. Each stays on the same side of every split as its original, but counts of patients include the copies.",
)
SAME_PERSON = rule(
    "same-person",
    ALARM,
    "Rows with the same {column} seem to be of one person, though {patient} makes several patients of them. That "
    'flatters the model. Write patient = "{column}" under [table].',
)
PATIENT_COLUMN = rule(
    "patient-column", NOTE, "The column {column} was taken to name the patient. `patient` under [table] changes this."
)
COLUMNS_UNUSED = rule(
    "columns-unused", NOTE, "These columns are no inputs: {columns:groups}. quality.json gives each column's role."
)
WORDS_AMONG_NUMBERS = rule("words-among-numbers", NOTE, "These words among numbers count as missing: {words:groups}.")

# A table that a trained model is given.

UNIT_IN_CELLS_DIFFERS = rule(
    "unit-written",
    ALARM,
    "{rows:count} values of {column} are written with another unit than in training, and were set aside.",
    "Give them in {unit}.",
)
VALUES_IMPOSSIBLE = rule(
    "values-impossible",
    ALARM,
    "{rows:count} values of {column} lie absurdly far from those in training, and were set aside. Check their unit, "
    "and leave a cell empty where its value is not known.",
)
FILLED_WITH_ZEROS = rule(
    "filled-with-zeros",
    ALARM,
    "{rows:count} values of {column} are 0, which hardly any were in training. Leave a cell empty where its value is "
    "not known.",
)
CODED_ANEW = rule(
    "coded-anew",
    ALARM,
    "{rows:count} rows have a value of {column} that training did not, as if it were coded anew. They count as "
    "missing, and its other values may have changed their meaning.",
    "In training it was {values:list}.",
)

# The analyses of a table.

LEAK = rule(
    "leak",
    ALARM,
    "{column} may give the label away: {evidence}.",
    "Unless it is known when the prediction is made, leave it out with `ignore` under [table] or `exclude` under "
    "[inputs].",
)
UNLABELLED_ROWS = rule("unlabelled-rows", NOTE, "Rows without a label were left out: {rows:count}.")
DUPLICATE_ROWS = rule("duplicate-rows", NOTE, "{repeats:count} of {rows:count} rows repeat an earlier row exactly.")
RARE_CLASS = rule("rare-class", NOTE, "{share:.1%} of rows are positive, so accuracy would say little about a model.")
MOSTLY_MISSING = rule("mostly-missing", NOTE, "{column} is missing in {share:.0%} of rows.")
CONSTANT = rule("constant", NOTE, "{column} is the same in every row.")
OUTLIERS = rule("outliers", NOTE, "{column} is far outside its usual range in {rows:count} rows.")
COLLINEAR = rule("collinear", NOTE, "{column} largely repeats other columns (VIF {vif:.1f}).")

"""The rules about a user's own table, and about the analyses of any table."""

from heartline.common.rules.register import ALARM, CAUTION, NOTE, decision, rule

CELLS_NO_NUMBERS = rule(
    "cells-no-numbers",
    NOTE,
    "Cells that are no numbers count as missing ({columns:counts}). quality.json gives the lines.",
    when="Cells in a column of numbers cannot be read.",
    advice="Look at the lines that `quality.json` gives.",
)
CATEGORIES_NEW = rule(
    "categories-new",
    NOTE,
    "Many rows have a category that under ten patients had in training, in {columns:list}.",
    when="Over {quality._MANY_NEW:.0%} of a column's rows have a category that training did not learn.",
    advice="Check how the column is coded.",
)
CELLS_IMPOSSIBLE = rule(
    "cells-impossible",
    NOTE,
    "Placeholders and impossible values count as missing ({columns:counts}). quality.json gives the lines.",
    when="Cells hold a placeholder such as 999, an absurd value, or a flag's third value.",
    advice="Look at the lines that `quality.json` gives.",
)
CELLS_IN_OTHER_UNIT = rule(
    "cells-in-other-unit",
    NOTE,
    "Numbers in another unit than their column's count as missing ({columns:counts}). quality.json gives the lines.",
    when="Cells are written with another unit than their column's.",
    advice="Convert them.",
)
PLACEHOLDERS = decision(
    "placeholders",
    "These numbers stand for a missing value: {values:groups}.",
    when="A number such as 999 or -1 lies beyond a gap from its column's other values, and counts as missing.",
)
UNITS_IN_CELLS = decision(
    "units-in-cells",
    "Numbers are taken to be in these units: {units:groups}.",
    when="A column's numbers are written with a unit, which the model remembers.",
)
SHEET_CHOSEN = decision(
    "sheet",
    "Of the workbook's sheets, {sheet} was read. `sheet` under [table] changes this.",
    when="One of a workbook's sheets was chosen.",
    advice="`sheet` changes this.",
)
OUTCOMES_UNKNOWN = rule(
    "outcomes-unknown",
    CAUTION,
    "In {rows:count} rows {column} is neither `positive` nor `negative`, and they were set aside. If those patients "
    "fared otherwise than the rest, the risks are off.",
    when="In over {quality._MANY_UNKNOWN:.0%} of a table's rows the outcome is neither `positive` nor `negative`.",
    advice="If you know how long they were followed, use `days` and `event`.",
)
NO_PATIENT_COLUMN = decision(
    "no-patient-column",
    "No column names the patient, so each row counts as a patient, whose id is the row's number.",
    when="No column names the patient, so each row counts as one.",
    advice="`patient` changes this.",
)
COPIES = rule(
    "copies",
    CAUTION,
    "{copies:count} of the {patients:count} patients are copies of another, with the same data under another id or row "
    "number. Each stays on the same side of every split as its original, but counts of patients include the copies.",
    when="Patients have the same data under another id: in records, the same birth, sex and at least "
    "{table._FEWEST_TO_TELL_APART} records. Up to {table._MANY_COPIES:.0%} of the patients get a note.",
    advice="Remove the copies, or read the counts as including them.",
)
SAME_PERSON = rule(
    "same-person",
    ALARM,
    "Rows with the same {column} seem to be of one person, though {patient} makes several patients of them. That "
    'flatters the model. Write patient = "{column}" under [table].',
    subject="COLUMN",
    when="A column's repeats mark one person, of whom the study's `patient` makes several. The test needs "
    "{repeats._FEWEST_REPEATED} repeated values.",
    advice="Name that column as `patient`.",
)
PATIENT_COLUMN = rule(
    "patient-column",
    NOTE,
    "The column {column} was taken to name the patient. `patient` under [table] changes this.",
    when="The study names no `patient`, and a column was taken for it.",
    advice="Name it in the study.",
)
COLUMNS_UNUSED = rule(
    "columns-unused",
    NOTE,
    "These columns are no inputs: {columns:groups}. quality.json gives each column's role.",
    when="Columns hold ids, dates, free text, personal details or nothing.",
    advice="To use one, list it under `numbers`, `categories` or `codes`.",
)
WORDS_AMONG_NUMBERS = rule(
    "words-among-numbers",
    NOTE,
    "These words among numbers count as missing: {words:groups}.",
    when="A column of numbers has up to {roles._MOST_WORDS} different words, such as `not done`, or words in "
    "no more cells than `max_set_aside` allows.",
    advice="If they carry meaning, recode them in a view.",
)

# A table that a trained model is given.

UNIT_IN_CELLS_DIFFERS = rule(
    "unit-written",
    ALARM,
    "{rows:count} values of {column} are written with another unit than in training, and were set aside.",
    "Give them in {unit}.",
    subject="COLUMN",
    when="Over {changes._MANY:.0%} of a column's values are written with another unit than in training.",
    advice="Convert them.",
)
VALUES_IMPOSSIBLE = rule(
    "values-impossible",
    ALARM,
    "{rows:count} values of {column} lie absurdly far from those in training, and were set aside. Check their unit, "
    "and leave a cell empty where its value is not known.",
    subject="COLUMN",
    when="Over {changes._MOST:.0%} of a column's values are absurd, or are placeholders that training lacked.",
    advice="Check their unit, and leave unknown cells empty.",
)
FILLED_WITH_ZEROS = rule(
    "filled-with-zeros",
    ALARM,
    "{rows:count} values of {column} are 0, which hardly any were in training. Leave a cell empty where its value is "
    "not known.",
    subject="COLUMN",
    when="Most of a column's values are 0, where training had hardly any.",
    advice="Leave unknown cells empty.",
)
CODED_ANEW = rule(
    "coded-anew",
    ALARM,
    "{rows:count} rows have a value of {column} that training did not, as if it were coded anew. They count as "
    "missing, and its other values may have changed their meaning.",
    "In training it was {values:list}.",
    subject="COLUMN",
    when="Over {changes._MANY:.0%} of a flag's values are new, or some are and an old one is gone. For other "
    "categories, over {changes._MOST:.0%} are new.",
    advice="Code the column as it was in training.",
)

# The analyses of a table.

LEAK = rule(
    "leak",
    ALARM,
    "{column} may give the label away: {evidence}.",
    "Unless it is known when the prediction is made, leave it out with `ignore` under [table] or `exclude` under "
    "[inputs].",
    subject="COLUMN",
    when="An input's AUROC alone is over {leakage.MAX_AUC}; or its Youden's J reaches {leakage.NEAR_COPY} and it "
    "looks like a noisy copy of the label; or it looks like the time of follow-up; or it picks out patients of one "
    "class, with a corrected p under {leakage.MAX_CHANCE}.",
    advice="Leave it out with `ignore` or `exclude`. If it is known when the prediction is made, accept the alarm.",
)
UNLABELLED_ROWS = rule(
    "unlabelled-rows",
    NOTE,
    "Rows without a label were left out: {rows:count}.",
    when="In the analyses, rows have no label.",
    advice="Check that they are like the others.",
)
DUPLICATE_ROWS = rule(
    "duplicate-rows",
    NOTE,
    "{repeats:count} of {rows:count} rows repeat an earlier row exactly.",
    when="In the analyses, over {analyze.MANY_DUPLICATES:.0%} of the rows repeat an earlier one.",
    advice="Look for a join that multiplies rows.",
)
RARE_CLASS = rule(
    "rare-class",
    NOTE,
    "{share:.1%} of rows are positive, so accuracy would say little about a model.",
    when="In the analyses, a class has under {analyze.RARE_CLASS:.0%} of the rows.",
    advice="Do not go by accuracy.",
)
MOSTLY_MISSING = rule(
    "mostly-missing",
    NOTE,
    "{column} is missing in {share:.0%} of rows.",
    subject="COLUMN",
    when="In the analyses, a column is over {analyze.MOSTLY_MISSING:.0%} empty.",
    advice="Check that you expect this.",
)
CONSTANT = rule(
    "constant",
    NOTE,
    "{column} is the same in every row.",
    subject="COLUMN",
    when="In the analyses, a column has one value in every row.",
    advice="Check its source.",
)
OUTLIERS = rule(
    "outliers",
    NOTE,
    "{column} is far outside its usual range in {rows:count} rows.",
    subject="COLUMN",
    when="In the analyses, over {analyze.MANY_OUTLIERS:.0%} of a column's rows lie {summary.OUTLIER_FENCE} "
    "interquartile ranges beyond its quartiles.",
    advice="Look for mixed units.",
)
COLLINEAR = rule(
    "collinear",
    NOTE,
    "{column} largely repeats other columns (VIF {vif:.1f}).",
    subject="COLUMN",
    when="In the analyses, a column's variance inflation factor is {correlation.HIGH_VIF} or more. That is usual for "
    "`NAME` and `NAME_last`.",
    advice="Do not read its effect apart from the others'.",
)

"""The rules about a study's views."""

from heartline.common.rules.register import ALARM, CAUTION, NOTE, decision, rule

VIEWS_RAN = rule("views", NOTE, "The views read these rows: {rows_in:counts}. They gave these: {rows_out:counts}.")
VIEW_EMPTY = rule(
    "view-empty",
    CAUTION,
    "The view '{view}' gives no rows.",
    "So the rows of {lost:list} count for nothing.",
    "There are none in {empty:list}.",
    "Check its joins and its WHERE.",
)
VIEW_BLANKS = rule(
    "view-blanks",
    ALARM,
    "The view '{view}' leaves {column} empty in {share:.0%} of its rows, and in training it was mostly filled. The raw "
    "values may now be written otherwise than its SQL expects.",
)
SHEETS_UNREAD = rule("sheets-unread", NOTE, "No view reads the filled sheets with these numbers: {sheets:groups}.")
VIEWS_TESTED = decision(
    "views-tested",
    "To find leaks, the views were run again on some patients of {by_patient:list}.",
    "They were also run on the earlier rows of {by_date:list}.",
    "No column of patients was found in {untested:list}, so a leak through those would not show.",
)
VIEWS_UNTESTED = rule(
    "views-untested",
    NOTE,
    "The views could not be tested for leaks, which needs a raw column with the patients' ids as they are read. "
    "Check yourself that nothing is dated before it was known.",
)
VIEW_MIXES_PATIENTS = rule(
    "view-mixes-patients",
    ALARM,
    "The view '{view}' gives a patient other rows when it is run without some other patients.",
    "The column {column} changes.",
    "A risk would then depend on who else is in the data. Look for a mean, a rank or a LIMIT over all patients, or for "
    "a choice among rows that tie.",
)
VIEW_USES_FUTURE = rule(
    "view-uses-future",
    ALARM,
    "The view '{view}' gives other rows for a day when the raw rows of later days are taken away.",
    "The column {column} changes.",
    "So it carries the future into the past, which flatters the model. Date each row by when all of it was known.",
)

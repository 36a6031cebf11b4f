"""The rules about a model in use: its lists, and testing a new model against it."""

from heartline.common.rules.register import CAUTION, decision, rule

NO_LATER_ROWS = decision(
    "no-later-rows",
    "It was not compared with the approved version {version} on later rows.",
    "None comes after {day}, when that version's data ended.",
    "{is_undated:if}These rows have no dates.",
    when="No row is dated after the end of the approved model's data, so the two were not compared on later rows.",
)
TABLE_END_INFERRED = decision(
    "table-end-inferred",
    "To compare it with the approved model, the table's outcomes were taken to be known until {day}.",
    when="A table is compared with the approved model. It has no date of export, so the day on which its latest "
    "follow-up ended stands for that.",
)
TOO_EARLY_TO_COMPARE = rule(
    "too-early-to-compare",
    CAUTION,
    "It could not be compared with the approved version {version}, whose data ended on {day}. That takes {fewest} "
    "tested patients who have had the outcome since, and as many who have not.",
    when="Since the approved model's data ended, under {fitting.MIN_PATIENTS_PER_CLASS} tested patients have had the "
    "outcome, or have not.",
    advice="Train again on a later export.",
)
NOT_COMPARED = rule(
    "not-compared",
    CAUTION,
    "It could not be compared with the approved version {version} on later rows. {reason}",
    when="The approved model could not be tested on these records, or answers another question.",
    advice="Mend the cause that the message gives, and run again.",
)
APPROVED_NOT_SOUGHT = rule(
    "approved-not-sought",
    CAUTION,
    "This pipeline has no Choose step, so the model was not compared with any approved one.",
    when="A run was started without Heartline's launcher, from a definition that lacks the stack's function.",
    advice="With the stack's `TrainingDataUri` set, launch `heartline run --aws` once more.",
)
ROWS_NOT_COMPARED = rule(
    "rows-not-compared",
    CAUTION,
    "It can be compared with the approved version {version} only on the later rows that both their studies make.",
    "That leaves out {only_new:count} of its own.",
    "That leaves out {only_approved:count} of version {version}'s.",
    when="Some of the later rows are made by only one of the two models' studies.",
    advice="Check that both studies are for the same patients.",
)
APPROVED_MODELS_ALARM = rule(
    "approved-models-alarm",
    CAUTION,
    "For the approved version {version}, these records raise {ids:list}. A lead over it may come from that alone.",
    when="The records raise an alarm for the approved model, as when a unit has changed since its training.",
    advice="Look that alarm up before you trust the new model's lead.",
)
PREVIOUS_UNKNOWN = rule(
    "previous-unknown",
    CAUTION,
    "These records lack {patients:count} of the patients who were flagged on the previous list. If their ids were "
    "changed, as when a spreadsheet drops leading zeros, they count as newly flagged.",
    when="The records lack patients who were flagged on the previous list.",
    advice="Check that the ids are written as they were then.",
)

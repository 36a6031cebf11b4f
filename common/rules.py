"""Every rule that can leave a finding: its name, its level and its words.

A rule's name is the first part of its findings' ids, which users keep in their studies. So never rename an alarm.

A sentence is a format string over the finding's data. It is left out if one of its fields is None, False or empty.
There are more forms: `{rows:count}` for a number of patients or records, which the report rounds; `:counts` for a
mapping of such numbers; `:list` for names, `:titles` for names that may hold commas, and `:groups` for a mapping of
lists of names; and `:if` for a condition alone.
"""

from dataclasses import dataclass
from typing import Final, Literal

Level = Literal["note", "caution", "alarm"]
NOTE: Final = "note"  # Heartline decided or mended something
CAUTION: Final = "caution"  # a reader of the result must know
ALARM: Final = "alarm"  # the result is likely wrong, and Heartline cannot mend it


@dataclass(frozen=True)
class Rule:
    name: str
    level: Level
    sentences: tuple[str, ...]
    on_screen: bool


RULES: dict[str, Rule] = {}


def _rule(name: str, level: Level, *sentences: str, on_screen: bool = True) -> Rule:
    RULES[name] = Rule(name, level, sentences, on_screen)
    return RULES[name]


def _decision(name: str, *sentences: str) -> Rule:
    """A note that calls for no action, and so stays off the screen."""
    return _rule(name, NOTE, *sentences, on_screen=False)


# Feeds. Where Heartline mends a fault, or a model was trained on it, its finding has a lower level.

_ABOUT_A_FALL = (
    "{odd_readings:if}Some readings were set aside for their value or their unit, so check the unit.",
    "Outcomes are followed until {followed_until}.",
    "{suggest_data_end:if}If the records are complete for longer, set `data_end`.",
    "{trained_on:if}The model was trained on records with this change.",
)
_SINCE = "From then to {last_day} there are {seen:count} where about {expected:count} were expected."
FEED_STOPS = _rule("feed-stops", ALARM, "The {title} stop on {day}.", _SINCE, *_ABOUT_A_FALL)
FEED_THINS = _rule("feed-thins", ALARM, "The {title} thin out after {day}.", _SINCE, *_ABOUT_A_FALL)
FEED_GAP = _rule(
    "feed-gap",
    ALARM,
    "The {title} have a gap after {day} and up to {last_day}: {seen:count} where about {expected:count} were expected.",
    "{hides_outcomes:if}Patients who had the outcome then would pass for healthy.",
    *_ABOUT_A_FALL,
)
FEED_ABSENT = _rule(
    "feed-absent",
    ALARM,
    "In the year up to {last_day}, {seen:count} patients have {title}, though by the training records about "
    "{expected:count} would.",
    "The last is of {day}.",
)
UNIT_CHANGES = _rule(
    "unit-changes",
    ALARM,
    "The values of {input} change after {day}, to about {factor:.3g} times the earlier ones, as if their unit had.",
    "Absurd ones were set aside ({absurd:count}).",
)
VALUES_ABSURD = _rule(
    "values-absurd",
    ALARM,
    "Most values of {input} lie absurdly far from those in training, and were set aside ({absurd:count}). Check their "
    "unit.",
)
UNIT_DIFFERS = _rule(
    "unit-differs", ALARM, "The values of {input} are about {factor:.2g} times those in training. Check their unit."
)
COLUMN_BLANK = _rule(
    "column-blank",
    ALARM,
    "{seen:count} rows have a usable {feed}, though by training about {expected:count} would. Check the column, and "
    "how its values are spelt.",
)
NOBODY_SCORED = _rule("nobody-scored", ALARM, "No patient could be scored.")

# Reading the records.

ROWS_SET_ASIDE = _rule(
    "rows-set-aside",
    NOTE,
    "Rows of {table} were set aside ({reasons:counts}).",
    "{has_lines:if}quality.json gives the first lines.",
)
FILES_UNREAD = _rule(
    "files-unread", CAUTION, "These files were not read: {files:list}. If one is part of a table, give it that name."
)
NO_DEATHS = _rule(
    "no-death-table", CAUTION, "The {table} table is absent or empty, so every patient is taken to be alive."
)
STAY_ENDS_UNUSABLE = _rule(
    "stay-ends-unusable",
    NOTE,
    "In {table}, stays have an end that cannot be read or is before their start ({rows:count}). They count as "
    "admissions with no discharge.",
)
ROWS_IN_TEXTS = _rule(
    "rows-in-texts",
    NOTE,
    "In {table}, lines with as many fields as a row stand inside quoted texts ({rows:count}), and were read as text. "
    "If they are rows, two stray quotes enclose them.",
)
READINGS_EMPTY = _rule(
    "readings-empty",
    NOTE,
    "Most {measurement} readings have no value ({rows:count}). Check the column that holds the values.",
)
VALUES_SET_ASIDE = _rule(
    "values-set-aside",
    NOTE,
    "Values that lie absurdly far from the others of their code were set aside ({values:count}), in {codes:list}. They "
    "may be placeholders such as 9999, or in another unit.",
)
DAY_FIRST = _decision("day-first", "In {tables:list}, dates such as 03/04/2021 were read with the day first.")
DECIMAL_COMMA = _decision("decimal-comma", "In {tables:list} the comma is a decimal mark, as the values show.")

# Codes.

LIKE_THE_OUTCOME = _rule(
    "like-the-outcome",
    CAUTION,
    "These codes are described like {outcome}, but the study does not count them: {codes:list}. 'heartline codes' "
    "shows them. Add those that mean it to the outcome's `local_codes`.",
)
PRECURSORS = _rule(
    "precursors",
    CAUTION,
    "The outcome, {outcome}, nearly always follows within {days} days of a first record of {codes:list}. Such a code "
    "may be its treatment or its work-up, which is a leak that flatters the model. If so, add it to `exclude` under "
    "[inputs], or set `gap_days`.",
)
OTHER_CODE_SYSTEM = _rule(
    "other-code-system",
    NOTE,
    "Rows of {table} that have one of the study's codes under another code system were not used ({rows:count}). If "
    "they mean the same, add the code to `local_codes`.",
)
CONCEPTS_ABSENT = _rule(
    "concepts-absent", NOTE, "No row has any code of {names:list}. 'heartline codes' lists the data's codes."
)
CODES_UNMATCHED = _rule("codes-unmatched", NOTE, "These codes of the study match no row: {codes:list}.")
EXCLUSIONS_UNMATCHED = _rule(
    "exclusions-unmatched",
    NOTE,
    "These patterns of [inputs] exclude match no record: {patterns:list}.",
    "{of_records:if}'heartline codes' lists the inputs' names.",
)
HEADINGS = _decision(
    "headings", "These codes head many different records, and so name no input of their own: {codes:list}."
)
CODES_CAPPED = _rule(
    "codes-capped",
    NOTE,
    "The {kept:,} commonest codes became inputs, and {dropped:,} more were left out. `max_codes` under [inputs] "
    "raises that cap.",
)

# Dates and follow-up.

LAST_DAY = _decision(
    "last-day",
    "The data is taken to end on {day}, the last day that its records really cover. `data_end` changes this.",
)
DATA_END_LATE = _rule(
    "data-end-late",
    CAUTION,
    "The study's data_end, {data_end}, is long after the last {contact}, {last_record}. If the records stop there too, "
    "outcomes are missed and risks come out too low.",
)
HISTORY_START = _decision(
    "history-start",
    "The history is taken to start on {day}.",
    "{is_of_the_dead:if}Before then only patients who later died have records, so older ones feed no input but the "
    "listed conditions.",
    "{is_as_trained:if}No patient then has a longer one than in training.",
    "{is_first_contact:if}That is the day of the first visit, reading or procedure, or else of the first record.",
)
MIGRATIONS = _decision(
    "migrations",
    "On {days:list}, far more patients than usual had old diagnoses recorded. That is taken for a data migration, so "
    "those diagnoses count as known from their onset.",
)
DIAGNOSES_AS_CONTACTS = _decision(
    "diagnoses-as-contacts",
    "Few patients have a visit, a reading or a procedure, so a patient's history starts with their first record of "
    "any kind, such as a diagnosis.",
)
PERIODS_FROM_RECORDS = _decision(
    "periods-from-records",
    "Most periods of follow-up end on the patient's last record or a fixed time after it, so their ends are not taken "
    "for the days on which patients left.",
)
LEAVING_INFERRED = _decision(
    "leaving-inferred",
    "Where no end of follow-up is given, it was inferred from patients' silences: about {per_year:.1%} leave each "
    "year. `infer_follow_up` changes this.",
)
FOLLOW_UP_ASSUMED = _rule(
    "follow-up-assumed",
    CAUTION,
    "Follow-up is not given, so a patient who left counts as free of the outcome. If many left, the risks are too low.",
)
STAYS = _rule(
    "stays",
    NOTE,
    "Stays: {stays:count}, from visits of these classes: {classes:list}.",
    "Visits joined to an earlier one, as transfers are: {joined:count}.",
    "Stays with no discharge: {without_discharge:count}.",
    "[stays] in the study changes this.",
)

# Rows and inputs.

INDEX_ROWS_UNKNOWN = _rule("index-rows-unknown", NOTE, "{rows:count} rows of the index file are of no usable patient.")
INDEX_ROWS_LOST = _rule(
    "index-rows-lost",
    NOTE,
    "{lost:count} of {rows:count} rows of the index file fail a rule of the study ({rules:counts}).",
)
WINDOWS = _decision(
    "windows",
    "To suit the length of the histories, inputs from codes also cover the last {days:list} days.",
    "{has_none:if}Nearly all records are of their row's own day, so inputs from codes have no windows.",
    "`windows_days` under [inputs] changes this.",
)
GROWING_INPUTS_DROPPED = _decision(
    "growing-inputs-dropped",
    "Counts and extremes over a whole history ({summaries:list}) are no inputs. They grow with its length, and "
    "histories are longest on the day that risks are wanted.",
)
ROWS_SAMPLED = _decision(
    "rows-sampled", "The effects were learnt from a weighted sample of {sampled:count} of the {rows:count} rows."
)
CANNOT_TRAIN = _rule("cannot-train", NOTE, "'heartline run' would stop here. {reason}")

# A user's own table.

CELLS_NO_NUMBERS = _rule(
    "cells-no-numbers",
    NOTE,
    "Cells that are no numbers count as missing ({columns:counts}). quality.json gives the lines.",
)
CATEGORIES_NEW = _rule(
    "categories-new", NOTE, "Many rows have a category that under ten patients had in training, in {columns:list}."
)
NO_PATIENT_COLUMN = _rule(
    "no-patient-column",
    CAUTION,
    "No column names the patient, so each row counts as a patient, whose id is the row's number. If a patient can have "
    "several rows, give `patient` under [table], or a test will flatter the model.",
)
PATIENT_COLUMN = _rule(
    "patient-column", NOTE, "The column {column} was taken to name the patient. `patient` under [table] changes this."
)
COLUMNS_UNUSED = _rule(
    "columns-unused", NOTE, "These columns are no inputs: {columns:groups}. quality.json gives each column's role."
)
WORDS_AMONG_NUMBERS = _rule("words-among-numbers", NOTE, "These words among numbers count as missing: {words:groups}.")

# The analyses of a table.

LEAK = _rule("leak", CAUTION, "{column} may give the label away: {evidence}.")
UNLABELLED_ROWS = _rule("unlabelled-rows", NOTE, "Rows without a label were left out: {rows:count}.")
DUPLICATE_ROWS = _rule("duplicate-rows", NOTE, "{repeats:count} of {rows:count} rows repeat an earlier row exactly.")
RARE_CLASS = _rule("rare-class", NOTE, "{share:.1%} of rows are positive, so accuracy would say little about a model.")
MOSTLY_MISSING = _rule("mostly-missing", NOTE, "{column} is missing in {share:.0%} of rows.")
CONSTANT = _rule("constant", NOTE, "{column} is the same in every row.")
OUTLIERS = _rule("outliers", NOTE, "{column} is far outside its usual range in {rows:count} rows.")
COLLINEAR = _rule("collinear", NOTE, "{column} largely repeats other columns (VIF {vif:.1f}).")

# A model, and its test.

SURVIVORS_ONLY = _rule(
    "survivors-only",
    CAUTION,
    "The training records hold no deaths, so the risk is that of patients who survive. If those who died were left "
    "out, it can be far from the risk of everyone.",
)
SHORTER_HORIZON = _rule(
    "shorter-horizon",
    CAUTION,
    "Too few patients can be followed for the whole horizon, so every figure is for the risk within {days:,} days. The "
    "risk for the rest of the horizon is not tested.",
)
TRAINING_PATIENTS = _rule(
    "training-patients",
    CAUTION,
    "By their ids, these records include patients that the model was trained on, so the figures flatter it.",
    "On the test split alone, which it never saw, AUROC is {unseen_auc}.",
)
FEW_OUTCOMES = _rule(
    "few-outcomes",
    CAUTION,
    "Few of the tested patients had the outcome, so every figure is uncertain. Go by the intervals.",
)
MAY_OVERFIT = _rule(
    "may-overfit",
    CAUTION,
    "The model may be overfitted. Riley's sample-size criteria ask for about {needed:count} training patients with the "
    "outcome, and it had fewer.",
)
CODED_ONCE = _rule(
    "coded-once",
    CAUTION,
    "About {share:.0%} of the patients with the outcome have it coded once and never again, though they were seen. If "
    "those are rule-out codes, the risks are too high: see `confirm_within_days`.",
)
RISKS_TOO_LOW = _rule("subgroup-too-low", CAUTION, "Its risks are too low for {which}: {groups:titles}.")
RISKS_TOO_HIGH = _rule("subgroup-too-high", CAUTION, "Its risks are too high for {which}: {groups:titles}.")
RANKS_POORLY = _rule("subgroup-ranking", CAUTION, "It hardly tells patients apart within {which}: {groups:titles}.")
FINDS_FEWER = _rule("subgroup-sensitivity", CAUTION, "It finds far fewer of the outcomes in {which}: {groups:titles}.")
FLAGS_EVERYONE = _rule("subgroup-specificity", CAUTION, "It flags nearly everyone in {which}: {groups:titles}.")
LEVEL_UNCERTAIN = _rule("level-uncertain", CAUTION, "So few patients had the outcome that the new level is uncertain.")

# A model on other records.

CODES_UNRECORDED = _rule(
    "codes-unrecorded",
    CAUTION,
    "None of these patients has any record of {codes:titles}, which the model uses. If the records code that in "
    "another way, the risks are wrong.",
)
INPUTS_DRIFT = _rule(
    "inputs-drift", CAUTION, "These inputs are distributed very differently than in training: {inputs:titles}."
)
RISKS_DRIFT = _rule("risks-drift", CAUTION, "The risks are distributed very differently than in training.")
RECORDS_END_EARLIER = _rule(
    "records-end-earlier",
    CAUTION,
    "The records end on {day}. They may lack deaths, diagnoses and readings since then.",
)
NO_PROFILE = _rule(
    "no-profile",
    CAUTION,
    "This model has no profile of its training records. If those began on a set day, records from before it can give "
    "another risk here than in a whole export. Train the model again.",
)

# Scores that were issued earlier.

SCORES_LEFT_OUT = _rule(
    "scores-left-out",
    CAUTION,
    "{lost:count} of the {scores:count} scores are left out: their patients are not in the records, or were not "
    "eligible or followed on that day. quality.json counts them by rule, under `flow`.",
)
SCORES_CENSORED = _rule(
    "scores-censored",
    NOTE,
    "{scores:count} scores cannot be followed for {horizon}, since the records end or the patient left. Those who left "
    "are made up for by weights.",
)
HORIZON_NOT_PASSED = _rule(
    "horizon-not-passed",
    CAUTION,
    "The risks' horizon has not passed yet, so every figure is for its first {days:,} days. Each risk was scaled down "
    "to those days by assuming a constant hazard. AUROC does not depend on that, but calibration does.",
)
ISSUED_AFTER_INDEX = _rule(
    "issued-after-index",
    CAUTION,
    "The lists were made after their patients' index dates, and left out those who had the outcome in between. Each "
    "risk was scaled down to the days that remained by assuming a constant hazard. If the hazard falls with time, as "
    "after a discharge, the risks look too high.",
)

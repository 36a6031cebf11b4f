"""The rules about reading dated records, and making rows and inputs from them."""

from heartline.common.rules.register import ALARM, CAUTION, NOTE, decision, rule

# Reading the records.

ROWS_SET_ASIDE = rule(
    "rows-set-aside",
    NOTE,
    "Rows of {table} were set aside ({reasons:counts}).",
    "{has_lines:if}quality.json gives the first lines.",
    subject="TABLE",
    when="A table has faulty rows, but too few to stop the build.",
    advice="Look at the lines that `quality.json` gives.",
)
FILES_UNREAD = rule(
    "files-unread",
    CAUTION,
    "These files were not read: {files:list}. If one is part of a table, give it that name.",
    when="A file looks like records, but has no table's name.",
    advice="If it is part of a table, give it that name.",
)
NO_DEATHS = rule(
    "no-death-table",
    CAUTION,
    "The {table} table is absent or empty, so every patient is taken to be alive.",
    when="The format's table of deaths is absent or empty.",
    advice="Add it.",
)
STAY_ENDS_UNUSABLE = rule(
    "stay-ends-unusable",
    NOTE,
    "In {table}, stays have an end that cannot be read or is before their start ({rows:count}). They count as "
    "admissions with no discharge.",
    subject="TABLE",
    when="A stay's end cannot be read, or is before its start.",
    advice="Correct those ends.",
)
ROWS_IN_TEXTS = rule(
    "rows-in-texts",
    NOTE,
    "In {table}, lines with as many fields as a row stand inside quoted texts ({rows:count}), and were read as text. "
    "If they are rows, two stray quotes enclose them.",
    subject="TABLE",
    when="A quoted text holds lines that look like rows.",
    advice="Look for two stray quotes.",
)
READINGS_EMPTY = rule(
    "readings-empty",
    NOTE,
    "Most {measurement} readings have no value ({rows:count}). Check the column that holds the values.",
    subject="MEASUREMENT",
    when="Most readings of a listed measurement have no value.",
    advice="Check which column holds the values.",
)
VALUES_SET_ASIDE = rule(
    "values-set-aside",
    NOTE,
    "Values that lie absurdly far from the others of their code were set aside ({values:count}), in {codes:list}. They "
    "may be placeholders such as 9999, or in another unit.",
    when="Values lie beyond a {absurd_values._GAP}-fold gap above their code's others, or are placeholders such as "
    "9999. The gap must be wider under {absurd_values._FEW_VALUES} values or with a long tail.",
    advice="If they are in another unit, say so in the records.",
)
VALUES_UNUSED = rule(
    "values-unused",
    CAUTION,
    "Many values of these inputs went unused, since their unit cannot be converted to the input's own: "
    "{inputs:counts}. 'heartline codes' shows their units. Correct those, or list the test as a measurement with "
    "`factors`.",
    when="At least {value_findings.MANY_UNUSED:.0%} of an input's values have a unit that cannot be converted.",
    advice="Correct the unit, or list the test as a measurement with `factors`.",
)
VALUES_UNCLEAR = rule(
    "values-unclear",
    ALARM,
    "Values of {code} that went unused, since the table does not show whether the mark in one such as 1,234 is "
    "decimal or for thousands: {unclear:count} of {values:count}. Write its numbers with one decimal mark, and none "
    "for thousands.",
    when="More than `max_set_aside` of an input's values could have a decimal mark or one for thousands. Fewer get "
    "a note. That is so if the table shows both marks, or if 1.234 would be a decimal among the input's hundreds.",
    advice="Write the table's numbers with one decimal mark, and none for thousands.",
    subject="INPUT",
)
VALUES_IN_WORDS = rule(
    "values-in-words",
    CAUTION,
    "These inputs have numbers, but many of their values are text, and went unused: {inputs:counts}. If those are "
    "numbers with a unit or a remark, keep only the number in the cell.",
    when="At least {value_findings.MANY_UNUSED:.0%} of an input's values are numbers, and as many are text.",
    advice="Take the number out of the text, as a view can.",
)
VALUES_TURN_TO_WORDS = rule(
    "values-turn-to-words",
    ALARM,
    "Of the values of {code}, {share:.0%} are text and give no number, against {usual:.0%} in training. If they are "
    "numbers with a unit or a remark, keep only the number in the cell.",
    subject="INPUT",
    when="An input had numbers in training, and the share of text has since grown by "
    "{value_findings.MANY_UNUSED:.0%} of its values.",
    advice="Write the values as they were in training.",
)
RECORDS_SUPPRESSED = rule(
    "records-suppressed",
    CAUTION,
    "The FHIR server says that it withheld some records, as for consent or a client's rights ({messages:count} times). "
    "They count as never made.",
    when="A FHIR server says that it withheld records.",
    advice="Ask whether they bear on the outcome or the inputs.",
)
DAY_FIRST = decision(
    "day-first",
    "In {tables:list}, dates such as 03/04/2021 were read with the day first.",
    when="A column's dates were read with the day first.",
    advice="`date_order` changes this.",
)
DECIMAL_COMMA = decision(
    "decimal-comma",
    "In {tables:list} the comma is a decimal mark, as the values show.",
    when="All but {conventions.STRAY_MARK:.1%} of the decimal marks in a table's numbers are commas.",
)

# Codes.

LIKE_THE_OUTCOME = rule(
    "like-the-outcome",
    CAUTION,
    "These codes are described like {outcome}, but the study does not count them: {codes:list}. 'heartline codes' "
    "shows all but the rarest. Add those that mean it to the outcome's `local_codes`.",
    when="An unlisted code's description has all the words of the outcome's name.",
    advice="Add those that mean it to the outcome's `local_codes`.",
)
MAY_HAVE_THE_OUTCOME = rule(
    "may-have-the-outcome",
    CAUTION,
    "A patient may have had the outcome already. These are described like it, but the model does not count them: "
    "{codes:list}. If they mean it, send them with a standard code.",
    when="A request to the server has an unlisted code that is described like the outcome.",
    advice="If it means the outcome, send a standard code.",
)
DIAGNOSES_UNCODED = rule(
    "diagnoses-uncoded",
    CAUTION,
    "Diagnoses with no code feed no input ({rows:count}). To count one, add its words to a condition's `local_codes`.",
    when="Diagnoses have text and no code.",
    advice="To count one, add its words to a condition's `local_codes`.",
)
OUTCOME_UNCODED = rule(
    "outcome-uncoded",
    ALARM,
    "Diagnoses with no code, whose text reads like the outcome, were not counted as it ({rows:count}).",
    when="A diagnosis has no code, and its text reads like the outcome. This stops the build.",
    advice='Add its words to the outcome\'s `local_codes`, as in `"*heart failure*"`. Usual denials and family '
    "histories are skipped. If the rest are not the outcome, accept the alarm.",
)
NO_KNOWN_CODE = rule(
    "no-known-code",
    CAUTION,
    "None of these records has a code that the model knows, so a risk rests on little more than age and sex. Check "
    "their codes and code systems.",
    when="A request has records, and none with a code that the model knows.",
    advice="Check their codes and code systems.",
)
PRECURSORS = rule(
    "precursors",
    CAUTION,
    "The outcome, {outcome}, nearly always follows within {days} days of a first record of {codes:list}. Such a code "
    "may be its treatment or its work-up, which is a leak that flatters the model. If so, add it to `exclude` under "
    "[inputs], or set `gap_days`.",
    when="The outcome follows within {precursors.WITHIN_DAYS} days of a code's first record, in at least "
    "{small_counts.MIN_PATIENTS} patients and {precursors._NEARLY_ALWAYS:.0%} of those who have it.",
    advice="If it is the outcome's treatment or work-up, `exclude` it or set `gap_days`.",
)
OTHER_CODE_SYSTEM = rule(
    "other-code-system",
    NOTE,
    "Rows of {table} that have one of the study's codes under another code system were not used ({rows:count}). If "
    "they mean the same, add the code to `local_codes`.",
    subject="TABLE",
    when="Rows have a listed code under another code system.",
    advice="If they mean the same, add it to `local_codes`.",
)
CONCEPTS_ABSENT = rule(
    "concepts-absent",
    NOTE,
    "No row has any code of {names:list}. 'heartline codes' lists the data's codes.",
    when="No row has any code of the outcome, a condition or a measurement.",
    advice="Look for your own codes with `heartline codes`.",
)
CODES_UNMATCHED = rule(
    "codes-unmatched",
    NOTE,
    "These codes of the study match no row: {codes:list}.",
    when="A code that you listed matches no row.",
    advice="Check its spelling.",
)
EXCLUSIONS_UNMATCHED = rule(
    "exclusions-unmatched",
    NOTE,
    "These patterns of [inputs] exclude match no record: {patterns:list}.",
    "{of_records:if}'heartline codes' lists the inputs' names.",
    when="A pattern of `exclude` matches nothing.",
    advice="Take the name from `heartline codes`.",
)
HEADINGS = decision(
    "headings",
    "These codes head many different records, and so name no input of their own: {codes:list}.",
    when='A code is that of "vital signs", or shares its records with codes of {naming._FAMILIES_OF_A_HEADING} '
    "families or with {naming._CODES_OF_A_HEADING} others, as a panel's does. It names no input.",
)
CODES_CAPPED = rule(
    "codes-capped",
    NOTE,
    "The {kept:,} commonest codes became inputs, and {dropped:,} more were left out. `max_codes` under [inputs] "
    "raises that cap.",
    when="More codes qualify as inputs than `max_codes` allows.",
    advice="Raise it if rare codes matter.",
)

# Dates and follow-up.

LAST_DAY = decision(
    "last-day",
    "The data is taken to end on {day}, the last day that its records really cover. `data_end` changes this.",
    when="The data's end was taken from the records. A few records over {coverage.STRAY_GAP_DAYS} days later are set "
    "aside as stray dates.",
    advice="`data_end` changes this.",
)
DATA_END_LATE = rule(
    "data-end-late",
    CAUTION,
    "The study's data_end, {data_end}, is long after the last {contact}, {last_record}. If the records stop there too, "
    "outcomes are missed and risks come out too low.",
    when="`data_end` is over {coverage.STRAY_GAP_DAYS} days after the last record.",
    advice="Remove it, unless outcomes were recorded until then.",
)
HISTORY_START = decision(
    "history-start",
    "The history is taken to start on {day}.",
    "{is_of_the_dead:if}Before then only patients who later died have records, so older ones feed no input but the "
    "listed conditions.",
    "{is_as_trained:if}No patient then has a longer one than in training.",
    "{is_first_contact:if}That is the day of the first visit, reading or procedure, or else of the first record.",
    when="The history's start was taken from the records.",
    advice="`history_years` changes this.",
)
MIGRATIONS = decision(
    "migrations",
    "On {days:list}, far more patients than usual had old diagnoses recorded. That is taken for a data migration, so "
    "those diagnoses count as known from their onset.",
    when="On one day, diagnoses over {known_times._BACKDATED_DAYS} days old were recorded for far more patients than "
    "usual. They count from their onset.",
)
TIMES_OF_DAY = decision(
    "times-of-day",
    "These columns have times of day, so 00:00:00 in them is midnight, and not a date with no time: {columns:list}.",
    when="At most {midnights._MOST_MIDNIGHTS:.0%} of a column's times are 00:00:00, or "
    "{midnights._MOST_MIDNIGHT_VISITS:.0%} for the starts of visits, so that time means midnight. "
    "A code that is mostly dated so shows that it does not.",
)
DIAGNOSES_HELD_BACK = rule(
    "diagnoses-held-back",
    NOTE,
    "Diagnoses with a time of day before a prediction are held back from it until the discharge, or until they were "
    "recorded ({diagnoses:count}), since a stay is coded at its end. One that is marked as the reason for admission "
    "counts from its own time.",
    when="Diagnoses are timed before a prediction, but were not known by then.",
    advice="Mark those that were the reason for admission.",
)
STAYS_NOT_YET_KNOWN = rule(
    "stays-not-yet-known",
    NOTE,
    "Visits that proved to be stays only by their length, and later than {hours:g} hours after their start, have no "
    "row ({stays:count}). To predict for every visit of such a class, name it in `classes` under [stays].",
    when="Visits proved to be stays only after `after_hours` had passed.",
    advice="To predict for all such visits, name their class under `[stays]`.",
)
DIAGNOSES_AS_CONTACTS = decision(
    "diagnoses-as-contacts",
    "Few patients have a visit, a reading or a procedure, so a patient's history starts with their first record of "
    "any kind, such as a diagnosis.",
    when="Most patients have no visit, reading or procedure, so any record counts as a contact.",
)
PERIODS_FROM_RECORDS = decision(
    "periods-from-records",
    "Most periods of follow-up end on the patient's last record, a fixed time after it, or with its month, quarter "
    "or year, so their ends are not taken for the days on which patients left.",
    when="Most periods of follow-up end on the last record or a fixed time of up to {follow_up._LONGEST_GRACE_DAYS} "
    "days after it, or nearly all with its month, quarter or year. Their ends are inferred instead.",
)
LEAVING_INFERRED = decision(
    "leaving-inferred",
    "Where no end of follow-up is given, it was inferred from patients' silences: about {per_year:.1%} leave each "
    "year. `infer_follow_up` changes this.",
    when="Patients without a period of follow-up were censored by their silences.",
    advice="`infer_follow_up` changes this.",
)
NO_ROUTINE_CARE = decision(
    "no-routine-care",
    "Patients whose only contacts lie around a stay, an emergency visit or an index event are taken to be followed to "
    "the data's end ({patients:count}). Their silence may only mean that they are well.",
    when="All of a patient's contacts lie from {episodes.WORK_UP_DAYS} days before to {episodes.AFTERCARE_DAYS} days "
    "after a stay, an emergency visit or an index event. They are followed to the data's end.",
)
LEAVING_IMPLAUSIBLE = rule(
    "leaving-implausible",
    NOTE,
    "By their silences, {per_year:.0%} of patients would leave each year. Contacts that stop so soon are not routine "
    "care, so nobody is taken to have left. If patients do leave that fast, give FOLLOW_UP_END.",
    when="By their silences, over {follow_up.MOST_LEAVING_PER_YEAR:.0%} of the patients would leave each year, so "
    "nobody is taken to have left.",
    advice="If they do leave that fast, give `FOLLOW_UP_END`.",
)
LEAVING_MOVES_RATE = rule(
    "leaving-moves-rate",
    CAUTION,
    "The outcome's rate within {horizon} is {inferred:.1%} if silent patients have left, as was inferred, and "
    "{assumed:.1%} if all were followed. The risks and every figure rest on the first. If the records show the outcome "
    "wherever a patient goes, set `infer_follow_up = false`.",
    when="Inferring who left moves the outcome's rate by over {findings.NOTABLE_CHANGE:.0%} of itself.",
    advice="If outcomes are recorded wherever a patient goes, set `infer_follow_up = false`.",
)
OUTCOMES_DISCARDED = rule(
    "outcomes-discarded",
    ALARM,
    "{discarded:count} of {recorded:count} recorded outcomes lie after their patient's follow-up ended, and do not "
    "count. If that end is only the last contact, the risks are too low. To keep them, set FOLLOW_UP_END, or the "
    "period's end, to the day until which outcomes were looked up.",
    when="At least {findings.FEWEST_IN_DOUBT} outcomes, and {findings.MANY_IN_DOUBT:.0%} of all, lie after their "
    "patient's follow-up ended. Fewer get a note.",
    advice="End each period on the day until which outcomes were looked up, and not on the last contact.",
)
DEATHS_UNDATED = rule(
    "deaths-undated",
    ALARM,
    "Deaths with no date: {undated:count}. Each is put on the day of its patient's last record, which is too early "
    "for anyone who died later. Give the dates if you can.",
    when="Death is the outcome, and at least {findings.FEWEST_IN_DOUBT} deaths, and {findings.MANY_IN_DOUBT:.0%} of "
    "all, have no date. With another outcome this is a caution, and fewer get a note.",
    advice="Export the dates of death. Without them, deaths after the horizon can count as outcomes within it.",
)
DEATHS_SET_ASIDE = rule(
    "deaths-set-aside",
    ALARM,
    "Patients who were set aside because their date of death cannot be read: {lost:count}. Without them, the cohort "
    "has too few deaths, and the measures of the model do not show that.",
    when="As `deaths-undated`, for dates that cannot be read.",
    advice="Correct the dates, or write `undated` in their place.",
)
DEATHS_DISPROVED = rule(
    "deaths-disproved",
    ALARM,
    "Patients who have records over {days} days after their date of death: {patients:count}. They are taken to be "
    "dead. If that date is a placeholder for the living, empty the cells.",
    when="As `deaths-undated`, for deaths that records follow by over {events.DISPROVING_DAYS} days. It applies to "
    "scoring too.",
    advice="Look for a date of death that many patients share, or for two people under one id.",
)
DEATHS_IN_DOUBT = rule(
    "deaths-in-doubt",
    ALARM,
    "Patients whose date of death is a placeholder, such as 1900-01-01: {placeholders:count}. They are taken to be "
    "alive, though others of the living have an empty cell or another placeholder. If they have died, write "
    "'undated' in its place. If not, empty the cells.",
    when="As `deaths-undated`, for all placeholders if at least {findings.FEWEST_IN_DOUBT} patients, or as many, have "
    "an empty cell, and otherwise for all but the commonest. It applies to scoring too.",
    advice="Ask what the source means by that date. If they are alive, empty the cells.",
)
FOLLOW_UP_ASSUMED = rule(
    "follow-up-assumed",
    CAUTION,
    "Follow-up is not given, so a patient who left counts as free of the outcome. If many left, the risks are too low.",
    when="Follow-up is neither given nor inferred.",
    advice="Give it, unless outcomes come from a register.",
)
STAYS = rule(
    "stays",
    NOTE,
    "Stays: {stays:count}, from visits of these classes: {classes:list}.",
    "Visits joined to an earlier one, as transfers are: {joined:count}.",
    "Stays with no discharge: {without_discharge:count}.",
    "[stays] in the study changes this.",
    when="The study asks about stays. It says which classes of visit counted.",
    advice="Check them, and correct them under `[stays]`.",
)

# Rows and inputs.

INDEX_ROWS_UNKNOWN = rule(
    "index-rows-unknown",
    NOTE,
    "{rows:count} rows of the index file are of no usable patient.",
    when="Rows of the index file name no usable patient.",
    advice="Check the ids.",
)
INDEX_ROWS_LOST = rule(
    "index-rows-lost",
    NOTE,
    "{lost:count} of {rows:count} rows of the index file fail a rule of the study ({rules:counts}).",
    when="Rows of the index file fail a rule of the study.",
    advice="To keep them, lower `min_history_days` or `min_age`.",
)
WINDOWS = decision(
    "windows",
    "To suit the length of the histories, inputs from codes also cover the last {days:list} days.",
    "{has_none:if}Nearly all records are of their row's own day, so inputs from codes have no windows.",
    "`windows_days` under [inputs] changes this.",
    when="The windows were chosen for a length that covers {vocabulary._SHARE_OF_HISTORIES:.0%} of the histories.",
    advice="`windows_days` changes this.",
)
GROWING_INPUTS_DROPPED = decision(
    "growing-inputs-dropped",
    "Counts and extremes over a whole history ({summaries:list}) are no inputs. They grow with its length, and "
    "histories are longest on the day that risks are wanted.",
    when="Histories are longer than {sample.EPISODE_DAYS} days or grow over time, so their counts and extremes are no "
    "inputs.",
)
ROWS_SAMPLED = decision(
    "rows-sampled",
    "The effects were learnt from a weighted sample of {sampled:count} of the {rows:count} rows.",
    when="The inputs' effects were fitted to a sample of the rows.",
)
CANNOT_TRAIN = rule(
    "cannot-train",
    NOTE,
    "'heartline run' would stop here. {reason}",
    when="`heartline features` made a table with under {flow.MIN_OUTCOMES} patients who have the outcome, or with no "
    "row that reaches {flow.NEARLY:.0%} of the horizon.",
    advice="Add records, or change the question.",
)

"""The rules about feeds. Where Heartline mends a fault, or a model was trained on it, its finding is less grave."""

from heartline.common.rules.register import ALARM, rule

_ABOUT_A_FALL = (
    "{odd_readings:if}Some readings were set aside for their value or their unit, so check the unit.",
    "Outcomes are followed until {followed_until}.",
    "{suggest_data_end:if}If the records are complete for longer, set `data_end`.",
    "{trained_on:if}The model was trained on records with this change.",
)
_SINCE = "From then to {last_day} there are {seen:count} where about {expected:count} were expected."
FEED_STOPS = rule("feed-stops", ALARM, "The {title} stop on {day}.", _SINCE, *_ABOUT_A_FALL)
FEED_THINS = rule("feed-thins", ALARM, "The {title} thin out after {day}.", _SINCE, *_ABOUT_A_FALL)
FEED_GAP = rule(
    "feed-gap",
    ALARM,
    "The {title} have a gap after {day} and up to {last_day}: {seen:count} where about {expected:count} were expected.",
    "{hides_outcomes:if}Patients who had the outcome then would pass for healthy.",
    *_ABOUT_A_FALL,
)
FEED_ABSENT = rule(
    "feed-absent",
    ALARM,
    "The {title} are all but absent in the year up to {last_day}: {seen:count} where, by the training records, about "
    "{expected:count} patients would have one.",
    "The last is of {day}.",
)
UNIT_CHANGES = rule(
    "unit-changes",
    ALARM,
    "The values of {input} move to about {factor:.3g} times the earlier ones after {day}, as after a change of unit.",
    "Absurd ones were set aside ({absurd:count}).",
)
VALUES_ABSURD = rule(
    "values-absurd",
    ALARM,
    "Most values of {input} lie absurdly far from those in training, and were set aside ({absurd:count}). Check their "
    "unit.",
)
UNIT_DIFFERS = rule(
    "unit-differs", ALARM, "The values of {input} are about {factor:.2g} times those in training. Check their unit."
)
COLUMN_BLANK = rule(
    "column-blank",
    ALARM,
    "{seen:count} rows have a usable {feed}, though by training about {expected:count} would. Check the column, and "
    "how its values are spelt.",
)
NOBODY_SCORED = rule("nobody-scored", ALARM, "No patient could be scored.")

"""The rules about feeds. Where Heartline mends a fault, or a model was trained on it, its finding is less grave."""

from heartline.common.rules.register import ALARM, CAUTION, NOTE, rule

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
FEED_SCARCE = rule(
    "feed-scarce",
    ALARM,
    "The {title} reach {share:.0%} of the patients seen in the last year, where in training they reached {usual:.0%}. "
    "Check that the table is whole.",
)
FEED_MISSING = rule(
    "feed-missing",
    ALARM,
    "The {title} are missing for a group of patients: of {patients:count}, {seen:count} have any, where about "
    "{expected:count} would.",
    "They lie together, from {start:.0%} to {end:.0%} of the way through the order of {order}, as when a file is cut "
    "off or a page is lost.",
    "{hides_outcomes:if}Those who had the outcome would pass for healthy.",
)
FEED_STARTS = rule(
    "feed-starts",
    ALARM,
    "The {title} start only after {day}, later than the other records. The two years before have {seen:count} where "
    "about {expected:count} were expected.",
    "{hides_outcomes:if}Patients who had the outcome earlier may pass for healthy.",
)
UNIT_CHANGES = rule(
    "unit-changes",
    ALARM,
    "The values of {input} move to about {factor:.3g} times the earlier ones after {day}, as after a change of unit.",
)
UNIT_APART = rule(
    "unit-apart",
    ALARM,
    "The values of {input} are about {factor:.3g} times {compared_with}. Check their unit.",
    "{is_kept:if}They were kept, since they may be the right ones.",
)
VALUES_RESCALED = rule(
    "values-rescaled",
    CAUTION,
    "Values of {inputs:titles} that seem to be in another unit were set aside ({values:count}).",
    "{can_keep:if}If they are right as they are, accepting their alarm keeps them.",
)
VALUES_ABSURD = rule(
    "values-absurd",
    ALARM,
    "Most values of {input} lie absurdly far from those in training, and were set aside ({absurd:count}). Check their "
    "unit.",
)
UNIT_DIFFERS = rule(
    "unit-differs",
    ALARM,
    "The values of {input} are about {factor:.2g} times those in training. Check their unit.",
)
COLUMN_BLANK = rule(
    "column-blank",
    ALARM,
    "{seen:count} rows have a usable {feed}, though by training about {expected:count} would. Check the column, and "
    "how its values are spelt.",
)
NOBODY_SCORED = rule("nobody-scored", ALARM, "No patient could be scored.")
ACCEPT_UNMATCHED = rule(
    "accept-unmatched", NOTE, "These accepted ids match no alarm: {ids:list}. Check their spelling."
)

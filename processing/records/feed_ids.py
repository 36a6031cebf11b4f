"""The ids of the findings about feeds. They must be the same in next month's export, since users accept them."""

from datetime import date, timedelta

from heartline.common import rules
from heartline.common.findings import id_of
from heartline.common.rules import Rule
from heartline.processing.records.arrivals import VALUES, Feed
from heartline.processing.records.change_points import ONE_THINNING_DAYS

_DOUBT_DAYS = 15


def subject(feed: Feed) -> str:
    """A feed as ids name it, such as `reading`, `reading@north` or `loinc/2160-0:values`."""
    name = f"{feed.name}:{VALUES}" if feed.part == VALUES else feed.name
    return f"{name}@{feed.site}" if feed.site else name


def dated_ids(rule: Rule, feed: Feed, first_day: date) -> list[str]:
    """The id of a change, and then those that it may have had in an earlier export, where its day was less sure.

    Each has the month in which the change began, so that accepting it hides no later one.
    """
    doubt = ONE_THINNING_DAYS // 2 if rule is rules.FEED_THINS else _DOUBT_DAYS
    months = [f"{first_day + timedelta(days):%Y-%m}" for days in (0, *range(-doubt, doubt + 1, _DOUBT_DAYS))]
    # A gap was a stop until the feed came back.
    earlier_rules = (rule, rules.FEED_STOPS) if rule is rules.FEED_GAP else (rule,)
    return [id_of(each, subject(feed), month) for each in earlier_rules for month in months]

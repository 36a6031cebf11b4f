"""Finding leaky codes: those that the outcome nearly always follows within days, such as its own treatment.

Such a code shows that the outcome was known before it was recorded. A model that uses it looks better than it is.
"""

from collections import Counter

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table

WITHIN_DAYS = 14
_NEARLY_ALWAYS = 0.8
Followed = Counter[tuple[str, bool]]  # patients, by code and by whether the outcome soon followed its first record


def count_followed(shard: Shard, firsts: Table, outcome_times: Table, can_recur: bool) -> Followed:
    """Count the patients by code, and by whether the outcome soon followed their first record of it.

    A first record after the outcome counts only if the outcome `can_recur`, as an admission can. A record on the day of
    an admission is part of that admission, and is not counted.
    """
    found = shard.run(
        f"""WITH outcomes AS (SELECT patient, list(known) AS times FROM outcome_times WHERE counts GROUP BY ALL)
        SELECT code, coalesce(days <= {WITHIN_DAYS}, false), count(*) FROM (
            SELECT *, list_min(list_filter(times, lambda time: time > known))::DATE - known::DATE AS days
            FROM firsts LEFT JOIN outcomes USING (patient))
        WHERE coalesce(if($can_recur, days > 0, list_min(times) > known), true) GROUP BY ALL""",
        firsts=firsts,
        outcome_times=outcome_times,
        can_recur=can_recur,
    )
    return Counter({(code, is_followed): count for code, is_followed, count in found})


def find_precursors(followed: Followed) -> list[str]:
    """The codes' names, those of the most patients first."""
    soon = Counter({code: count for (code, is_followed), count in followed.items() if is_followed})
    return [
        code
        for code, count in sorted(soon.items(), key=lambda item: (-item[1], item[0]))
        if count >= max(MIN_PATIENTS, _NEARLY_ALWAYS * (count + followed[code, False]))
    ]

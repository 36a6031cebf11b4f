"""What the ends of follow-up do to the outcomes: how many they discard, and how far inferred ones move the rate."""

import numpy as np

from heartline.processing.engine.counts import Counts
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.features.index import horizon_end
from heartline.processing.features.outcomes import outcomes
from heartline.processing.study import Study

INFERRED, ASSUMED = "leaving inferred", "everyone followed"


def count_discarded_outcomes(shard: Shard, facts: Table, spells: Table, study: Study) -> None:
    """Count the outcomes within a row's horizon, and those of them that lie outside every spell of follow-up."""
    [(recorded, discarded)] = shard.run(
        f"""SELECT count(*), count(*) FILTER (NOT is_followed) FROM (
            SELECT patient, day, bool_or((day < first_day OR day > last_day) IS NOT true) AS is_followed
            FROM (SELECT DISTINCT patient, next_outcome AS day FROM facts
                    WHERE next_outcome <= least({horizon_end(study)}, outcomes_end))
                JOIN spells USING (patient) GROUP BY patient, day)""",
        facts=facts,
        spells=spells,
    )
    shard.counts.add("outcomes", "recorded", count=recorded)
    shard.counts.add("outcomes", "discarded", count=discarded)


def count_endings(shard: Shard, facts: Table, study: Study) -> None:
    """Count the rows by how and when they ended, once with leaving inferred, and once as if nobody had left unseen."""
    last_day = f"outcomes_end - {study.outcome.confirm_within_days or 0}"
    followed = shard.view(
        f"SELECT * REPLACE (if(is_given, followed_to, {last_day}) AS followed_to) FROM facts", facts=facts
    )
    for assumption, rows in ((INFERRED, facts), (ASSUMED, followed)):
        for event, days, count in shard.run(
            "SELECT event, days, count(*) FROM ended WHERE days > 0 OR event = 'outcome' AND days = 0 GROUP BY ALL",
            ended=outcomes(shard, rows, study),
        ):
            shard.counts.add("endings", assumption, event, days, count=count)


def outcome_rate(counts: Counts, assumption: str) -> float:
    """The cumulative incidence at the horizon (Aalen and Johansen, 1978), from `count_endings`."""
    endings = counts.under("endings", assumption)
    ended, outcome, death = np.zeros((3, 1 + max((days for _, days in endings), default=0)))
    for (event, days), count in endings.items():
        ended[days] += count
        outcome[days] += count * (event == "outcome")
        death[days] += count * (event == "death")
    at_risk = ended[::-1].cumsum()[::-1].clip(1)
    event_free = np.r_[1, np.cumprod(1 - (outcome + death) / at_risk)[:-1]]
    return float(event_free @ (outcome / at_risk))

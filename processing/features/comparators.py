"""The built-in scores, from records: Charlson's and Elixhauser's indexes of comorbidity, and LACE."""

from heartline.processing.columns import COMPARATOR, KEYS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.features.row_facts import RowFacts
from heartline.processing.records.known_times import KNOWN_TO_INPUTS
from heartline.processing.study.comorbidities import groups_of, points

# Each row's groups so far. They are null if the records have no diagnosis of any group, as where none is in ICD.
_HAVING = f"""WITH first AS (
        SELECT patient, name, min({KNOWN_TO_INPUTS}) AS known
        FROM events JOIN (SELECT type_id, delay_days, unnest(concepts) AS name FROM types) USING (type_id)
        WHERE list_contains($groups::VARCHAR[], name) GROUP BY ALL)
    SELECT rows.patient, cutoff, if((SELECT bool_or(list_has_any(concepts, $groups::VARCHAR[])) FROM types),
        coalesce(list(name ORDER BY name) FILTER (name IS NOT NULL), []), NULL) AS groups
    FROM rows LEFT JOIN first ON rows.patient = first.patient AND known <= cutoff GROUP BY rows.patient, cutoff"""
# LACE (van Walraven et al., CMAJ 2010) for the latest discharge so far. An admission is acute if an emergency visit
# led into it, and that visit is not among the earlier ones. Records with no emergency visit cannot tell either.
_LACE = """WITH emergencies AS (
        SELECT DISTINCT patient, time::DATE AS first, coalesce(until, time)::DATE AS last
        FROM events JOIN types USING (type_id) WHERE visit_class = 'emergency'),
    discharges AS (
        SELECT stays.patient, known_at(discharged) AS known, discharged::DATE - first_day AS nights,
            count(*) FILTER (last >= first_day) > 0 AS is_acute, count(*) FILTER (last < first_day) AS earlier
        FROM stays LEFT JOIN emergencies
            ON stays.patient = emergencies.patient AND first BETWEEN first_day - INTERVAL 6 MONTH AND first_day
        WHERE admitted IS NOT NULL AND discharged IS NOT NULL GROUP BY ALL)
    SELECT scored.patient, cutoff, if((SELECT bool_or(visit_class = 'emergency') FROM types),
        CASE WHEN nights <= 3 THEN nights WHEN nights <= 6 THEN 4 WHEN nights <= 13 THEN 5 WHEN nights > 13 THEN 7 END
            + if(is_acute, 3, 0) + if(points >= 4, 5, points) + least(earlier, 4), NULL) AS points
    FROM scored ASOF LEFT JOIN discharges ON scored.patient = discharges.patient AND cutoff >= known"""


def with_scores(shard: Shard, table: Table, facts: RowFacts) -> Table:
    """The `table` with a column for each comparator that is a built-in score. `exclude` hides nothing from those."""
    keys = ", ".join(key for key in KEYS if key in shard.columns(facts.inputs))
    for name, comparator in facts.study.comparators.items():
        if comparator.score:
            table = shard.make(
                f"""SELECT given.*, points::DOUBLE AS {COMPARATOR}{name} FROM given LEFT JOIN (
                    SELECT *, cutoff AS index_time FROM rows JOIN scored USING (patient, cutoff)) USING ({keys})""",
                given=table,
                rows=facts.rows,
                scored=_score(shard, comparator.score, facts),
            )
    return table


def _score(shard: Shard, score: str, facts: RowFacts) -> Table:
    records = facts.records
    having = shard.make(
        _HAVING, rows=facts.rows, events=facts.events, types=records.types, groups=list(groups_of([score]))
    )
    combinations = shard.run("SELECT DISTINCT groups FROM found WHERE groups IS NOT NULL", found=having)
    totals = [(groups, points(score, groups)) for (groups,) in combinations]
    scored = shard.make(
        "SELECT patient, cutoff, points FROM found LEFT JOIN totals USING (groups)",
        found=having,
        totals=shard.make_from({"groups": "VARCHAR[]", "points": "INTEGER"}, totals),
    )
    if score != "lace":
        return scored
    return shard.make(_LACE, scored=scored, events=records.events, types=records.types, stays=records.stays)

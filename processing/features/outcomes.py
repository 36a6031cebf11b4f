"""The outcomes stage: whether the outcome, death or censoring came first after each index date, and when."""

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.features.index import horizon_end
from heartline.processing.records.ingest import Records
from heartline.processing.records.stays import belongs_to_stay
from heartline.processing.study import Study
from heartline.processing.study.sections import Outcome

# The `confirm_within_days` by which `quality.json` counts confirmed diagnoses, if the study sets none.
USUAL_CONFIRMATION_DAYS = 365
_CODED = f"""WITH coded AS (
        SELECT patient, visit, time FROM events JOIN types USING (type_id) WHERE 'outcome' IN concepts),
    within AS (
        SELECT patient, time, admitted FROM coded JOIN stays USING (patient) WHERE {belongs_to_stay("time::DATE")})"""
# The outcome's code may be a visit's reason, or a record of the stay.
_HAS_CODE = """list_has_any(type_ids, (SELECT list(type_id) FROM types WHERE 'outcome' IN concepts))
    OR (patient, admitted) IN (SELECT (patient, admitted) FROM within)"""


def diagnoses(shard: Shard, records: Records, confirm_within_days: int) -> Table:
    """Each record of the outcome: `patient`, `known`, and `is_confirmed` by a stay or by a repeat in that time."""
    return shard.make(
        f"""{_CODED},
        days AS (
            SELECT patient, time::DATE AS day, min(known_at(time)) AS known,
                bool_or((patient, time) IN (SELECT (patient, time) FROM within)) AS is_inpatient
            FROM coded GROUP BY patient, day)
        SELECT patient, known,
            is_inpatient OR coalesce(lead(day) OVER (PARTITION BY patient ORDER BY day) - day <= $days, false)
                AS is_confirmed
        FROM days""",
        events=records.events,
        types=records.types,
        stays=records.stays,
        days=confirm_within_days,
    )


def outcome_times(shard: Shard, records: Records, study: Study) -> Table:
    """`patient`, `known` and `counts`: the moments of the outcome. An unconfirmed diagnosis does not count."""
    first, *others = (_times_of(shard, records, study.outcome, event) for event in study.outcome.events)
    for other in others:
        first = shard.make("FROM first UNION ALL FROM other", first=first, other=other)
    return first


def _times_of(shard: Shard, records: Records, outcome: Outcome, event: str) -> Table:
    if event == "death":
        return shard.make(
            "SELECT patient, end_of(death) AS known, true AS counts FROM patients WHERE is_possible(death)",
            patients=records.patients,
        )
    if event == "admission":
        return shard.make(
            f"""{_CODED} SELECT patient, known_at(admitted) AS known, true AS counts FROM stays
            WHERE admitted IS NOT NULL AND ({_HAS_CODE if outcome.has_codes else "true"})""",
            **vars(records),
        )
    return shard.make(
        "SELECT patient, known, is_confirmed OR $needs_no_confirming AS counts FROM found",
        found=diagnoses(shard, records, outcome.confirm_within_days or 0),
        needs_no_confirming=not outcome.confirm_within_days,
    )


def ever_has_outcome(shard: Shard, records: Records, times: Table, study: Study) -> Table:
    """The patients with any `outcome_times`. Where predictions follow a stay, the first stay is no readmission."""
    return shard.make(
        """SELECT DISTINCT patient FROM (
            FROM times WHERE counts
            EXCEPT ALL SELECT patient, known_at(first(admitted ORDER BY first_day)), true FROM stays
            WHERE $is_readmission GROUP BY patient)""",
        times=times,
        stays=records.stays,
        is_readmission=study.index.kind.needs_stays and "admission" in study.outcome.events,
    )


def outcomes(shard: Shard, facts: Table, study: Study) -> Table:
    """Each row's `days`, `event` and `label`, from the facts that `eligibility.judge` gathered.

    `label` is null if the patient left first, or if the horizon passes the end of the outcome's feed. It is null there
    even with the outcome, because keeping only the rows that had it would make the mean of `label` too high.
    """
    return shard.make(
        f"""WITH timed AS (
            SELECT *, {horizon_end(study)} AS horizon_end, least(horizon_end, next_outcome, death) AS known_on,
                given_label IS NOT NULL AS has_label,
                horizon_end <= outcomes_end - $confirm OR has_label AS has_whole_horizon
            FROM facts)
        SELECT patient, cutoff, has_whole_horizon,
            (if(has_label, horizon_end, least(known_on, followed_to)) - index_date)::INT AS days,
            CASE WHEN has_label THEN if(given_label, 'outcome', 'none')
                WHEN known_on > followed_to THEN 'left'
                WHEN known_on = next_outcome THEN 'outcome'
                WHEN known_on = death THEN 'death'
                ELSE 'none' END AS event,
            CASE WHEN has_whole_horizon AND event <> 'left' THEN (event = 'outcome')::INT END AS label
        FROM timed""",
        facts=facts,
        confirm=study.outcome.confirm_within_days or 0,
    )


def count_deaths(shard: Shard, records: Records) -> None:
    [(deaths,)] = shard.run("SELECT count(*) FROM patients WHERE is_possible(death)", patients=records.patients)
    shard.counts.add("deaths", count=deaths)


def count_outcome_quality(shard: Shard, records: Records, study: Study) -> None:
    """Count the signs that the outcome's codes are sometimes only a suspicion."""
    if study.outcome.event != "diagnosis":
        return
    days = study.outcome.confirm_within_days or USUAL_CONFIRMATION_DAYS
    [numbers] = shard.run(
        """SELECT count(*), count(*) FILTER (days = 1 AND NOT is_confirmed AND last_seen > first_day),
            count(*) FILTER (is_confirmed)
        FROM (SELECT patient, count(*) AS days, min(known)::DATE AS first_day, bool_or(is_confirmed) AS is_confirmed
                FROM diagnoses GROUP BY patient)
            JOIN (SELECT DISTINCT patient, last_seen FROM spells) USING (patient)""",
        diagnoses=diagnoses(shard, records, days),
        spells=records.spells,
    )
    for name, count in zip(("patients", "coded_once_though_seen_again", "confirmed"), numbers, strict=True):
        shard.counts.add("outcome quality", name, count=count)

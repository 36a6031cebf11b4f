"""The outcomes stage: what happened first after each row's index date, and after how many days."""

from datetime import date

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.features.index import horizon_end
from heartline.processing.records.ingest import Records
from heartline.processing.study import Study

# What `quality.json` tries as `confirm_within_days` for a study that has none.
USUAL_CONFIRMATION_DAYS = 365
# A record belongs to the stay whose id it has, or without an id to the stay that it falls in.
# In MEDS a stay's end is often a record of its own, which is then the next one among the admissions and discharges.
_CODED = """WITH stays AS (
        SELECT patient, visit, time, 'outcome' IN concepts AS has_code,
            coalesce(until, lead(if(is_discharge, time, NULL)) OVER timeline, time)::DATE AS last_day
        FROM events JOIN meanings USING (meaning) WHERE is_stay OR is_discharge
        WINDOW timeline AS (PARTITION BY patient ORDER BY time, events.origin) QUALIFY is_stay),
    coded AS (SELECT patient, visit, time FROM events JOIN meanings USING (meaning) WHERE 'outcome' IN concepts),
    within AS (
        SELECT patient, coded.time, stays.time AS admitted FROM coded JOIN stays USING (patient)
        WHERE coalesce(coded.visit = stays.visit, coded.time::DATE BETWEEN stays.time::DATE AND last_day))"""


def diagnoses(shard: Shard, events: Table, meanings: Table, confirm_within_days: int) -> Table:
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
        events=events,
        meanings=meanings,
        days=confirm_within_days,
    )


def outcome_times(shard: Shard, records: Records, study: Study) -> Table:
    """`patient`, `known` and `counts`: the moments of the outcome. An unconfirmed diagnosis does not count."""
    outcome, given = study.outcome, {"events": records.events, "meanings": records.meanings}
    if outcome.event == "death":
        return shard.make(
            "SELECT patient, end_of(death) AS known, true AS counts FROM patients WHERE is_possible(death)",
            patients=records.patients,
        )
    if outcome.event == "admission":
        with_code = "WHERE has_code OR (patient, time) IN (SELECT (patient, admitted) FROM within)" * outcome.has_codes
        return shard.make(
            f"{_CODED} SELECT DISTINCT patient, known_at(time) AS known, true AS counts FROM stays {with_code}", **given
        )
    return shard.make(
        "SELECT patient, known, is_confirmed OR $needs_no_confirming AS counts FROM found",
        found=diagnoses(shard, records.events, records.meanings, outcome.confirm_within_days or 0),
        needs_no_confirming=not outcome.confirm_within_days,
    )


def ever_has_outcome(shard: Shard, records: Records, study: Study) -> Table:
    return shard.make("SELECT DISTINCT patient FROM times WHERE counts", times=outcome_times(shard, records, study))


def outcomes(shard: Shard, facts: Table, study: Study, data_end: date) -> Table:
    """Each row's `days`, `event` and `label`, from the facts that `eligibility.judge` gathered.

    `label` is null if the patient left first, or if the horizon passes the data's end. It is null there even with the
    outcome, because keeping only the rows that had it would make the mean of `label` too high.
    """
    return shard.make(
        f"""WITH timed AS (
            SELECT *, {horizon_end(study)} AS horizon_end, least(horizon_end, next_outcome, death) AS known_on,
                given_label IS NOT NULL AS has_label, horizon_end <= $last_certain OR has_label AS has_whole_horizon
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
        last_certain=date.fromordinal(data_end.toordinal() - (study.outcome.confirm_within_days or 0)),
    )


def count_outcome_quality(shard: Shard, records: Records, study: Study) -> None:
    """Count the signs that the outcome's codes are sometimes only a suspicion, and the deaths."""
    [(deaths,)] = shard.run("SELECT count(*) FROM patients WHERE is_possible(death)", patients=records.patients)
    shard.counts.add("deaths", count=deaths)
    if study.outcome.event != "diagnosis":
        return
    days = study.outcome.confirm_within_days or USUAL_CONFIRMATION_DAYS
    [numbers] = shard.run(
        """SELECT count(*), count(*) FILTER (days = 1 AND NOT is_confirmed AND last_seen > first_day),
            count(*) FILTER (is_confirmed)
        FROM (SELECT patient, count(*) AS days, min(known)::DATE AS first_day, bool_or(is_confirmed) AS is_confirmed
                FROM diagnoses GROUP BY patient)
            JOIN (SELECT DISTINCT patient, last_seen FROM spells) USING (patient)""",
        diagnoses=diagnoses(shard, records.events, records.meanings, days),
        spells=records.spells,
    )
    for name, count in zip(("patients", "coded_once_though_seen_again", "confirmed"), numbers, strict=True):
        shard.counts.add("outcome quality", name, count=count)

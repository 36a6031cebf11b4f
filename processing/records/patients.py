"""Checking the patients' rows, and merging them into one row for each patient with their death and follow-up."""

from dataclasses import dataclass

from heartline.processing.engine.counts import EXAMPLES
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.extract import TRAITS, UNDATED
from heartline.processing.records import demographics
from heartline.processing.records.loading import RawTables
from heartline.processing.records.reasons import (
    CONFLICTING_BIRTH,
    NO_PATIENT,
    REPEATED,
    UNDATED_DEATH,
    UNKNOWN_PATIENT,
    UNREADABLE_DATE,
    UNREADABLE_DEATH,
    count_placeholders,
    count_rows,
)

_PAPERWORK_DAYS = 60  # records may follow a real death by this many days


@dataclass(frozen=True)
class People:
    patients: Table  # patient, patient_id, origin, birth, earliest_birth, death, undated_death, and the TRAITS
    periods: Table  # patient, first_day, last_day: as given, so either may be null
    used: Table  # source, patient: one row for each input row that went into these
    unreadable: Table  # patient_id, fault: those who have no usable row


def check_patients(shard: Shard, raw: RawTables, types: Table, day_first: list[str]) -> People:
    people = _typed_people(shard, raw.people, day_first)
    known = shard.make(
        """SELECT patient, arg_min(patient_id, origin) AS patient_id, min(origin) AS origin, min(birth) AS birth,
            min(earliest_birth) AS earliest_birth
        FROM people WHERE fault IS NULL GROUP BY patient""",
        people=people,
    )
    details = _typed_details(shard, raw, known, day_first)
    rows = shard.make(
        """SELECT people.* REPLACE (coalesce(fault, if(people.origin <> known.origin, $repeated, NULL)) AS fault),
            fault IS NULL AS is_usable
        FROM people LEFT JOIN known USING (patient)
        UNION ALL BY NAME SELECT *, fault IS NULL AS is_usable FROM details""",
        people=people,
        known=known,
        details=details,
        repeated=REPEATED,
    )
    usable = _standardised(shard, shard.make("FROM rows WHERE is_usable", rows=rows))
    usable = _without_disproved_deaths(shard, usable, raw.events, types, day_first)
    _count(shard, rows, usable)
    agreed = [f"CASE WHEN min({trait}) = max({trait}) THEN min({trait}) END AS {trait}" for trait in TRAITS]
    patients = shard.make(
        f"""FROM known JOIN (
            SELECT patient, min(death) AS death, coalesce(bool_or(undated_death), false) AS undated_death,
                {", ".join(agreed)}
            FROM usable GROUP BY patient) USING (patient)""",
        known=known,
        usable=usable,
    )
    periods = shard.make(
        """SELECT patient, follow_start AS first_day, follow_end AS last_day FROM usable
        WHERE coalesce(follow_start, follow_end) IS NOT NULL""",
        usable=usable,
    )
    unreadable = shard.make(
        """SELECT min(patient_id) AS patient_id, min(fault) AS fault FROM people ANTI JOIN known USING (patient)
        WHERE patient_id IS NOT NULL GROUP BY patient""",
        people=people,
        known=known,
    )
    used = shard.make("SELECT source, patient FROM rows WHERE fault IS NULL", rows=rows)
    return People(patients, periods, used, unreadable)


def _with_days(table: str, *roles: str) -> str:
    """SQL for the table with each of these date columns parsed as `ROLE_day`, and with empty dates as null."""
    # The queries are nested because DuckDB plans a macro's argument again wherever the macro uses it.
    texts = f"SELECT * REPLACE ({', '.join(f'given({role}) AS {role}' for role in roles)}) FROM {table}"
    words = f"SELECT *, {', '.join(f'date_words({role}) AS {role}_words' for role in roles)} FROM ({texts})"
    days = [
        f"""if({role} LIKE '____-__-__', try_cast({role} AS DATE),
            first_day({role}_words, list_contains($day_first::VARCHAR[], source || '.{role}'))) AS {role}_day"""
        for role in roles
    ]
    # 1970-01-01 is a plausible birthday, but as a day of death it is Unix's way to write an empty date.
    empty = {role: f"is_day_zero({role}_day)" for role in roles}
    if "death" in empty:
        empty["death"] += " OR death_day = '1970-01-01'"
    real = [f"if({empty[role]}, NULL, {role}{end}) AS {role}{end}" for role in roles for end in ("", "_day")]
    return f"(SELECT * REPLACE ({', '.join(real)}) FROM (SELECT *, {', '.join(days)} FROM ({words})))"


def _typed_people(shard: Shard, people: Table, day_first: list[str]) -> Table:
    people = shard.view(r"SELECT *, regexp_extract(death, '\d{4}') AS death_year FROM people", people=people)
    return shard.make(
        f"""WITH dated AS (
            SELECT *, date_precision(birth) AS birth_precision, date_precision(death) AS death_precision,
                birth_day AS born, last_possible_day(death_day, death_precision) AS died,
                follow_start_day AS first_day, follow_end_day AS last_day
            FROM {_with_days("people", "birth", "death", "follow_start", "follow_end")})
        SELECT origin, source, patient, patient_id, {", ".join(TRAITS)},
            birth_precision <> 'day' OR death_precision <> 'day' AS is_partial,
            -- The middle of a partial birth date is never more than half its span off.
            CASE birth_precision WHEN 'year' THEN make_date(year(born), 7, 1) WHEN 'month' THEN born + 14
                ELSE born END AS birth,
            born AS earliest_birth, died AS death, dated.death = $undated AS undated_death,
            if(dated.death IS NULL, nullif(death_year, ''), NULL) AS placeholder_year,
            first_day AS follow_start, last_day AS follow_end,
            CASE WHEN dated.fault IS NOT NULL THEN dated.fault
                WHEN patient IS NULL THEN '{NO_PATIENT}'
                WHEN dated.birth IS NULL THEN 'no birth date'
                WHEN NOT is_possible(born) THEN 'birth date cannot be read'
                WHEN dated.death <> $undated AND died IS NULL THEN '{UNREADABLE_DEATH}'
                WHEN died < born THEN 'death before birth'
                WHEN (dated.follow_start IS NOT NULL AND first_day IS NULL)
                    OR (dated.follow_end IS NOT NULL AND last_day IS NULL) THEN 'follow-up date cannot be read'
                WHEN last_day < first_day THEN 'follow-up ends before it starts' END AS fault
        FROM dated""",
        people=people,
        day_first=day_first,
        undated=UNDATED,
    )


def _typed_details(shard: Shard, raw: RawTables, known: Table, day_first: list[str]) -> Table:
    """Deaths, periods and traits, where they are rows of their own, as in OMOP and MEDS."""
    facts = ", ".join(("death", "undated_death", "follow_start", "follow_end", *TRAITS))
    has_rows = any(shard.size(table) for table in (raw.deaths, raw.periods, raw.traits))
    make = shard.make if has_rows else shard.make_empty
    return make(
        f"""WITH dated AS (
            SELECT origin, source, patient, fault, deaths.death = $undated AS undated_death,
                last_possible_day(death_day, date_precision(deaths.death)) AS death,
                death_day IS NULL AND deaths.death IS DISTINCT FROM $undated AS is_unreadable,
                if(is_unreadable, 'none', NULL) AS placeholder_year
            FROM {_with_days("deaths", "death")} deaths
            UNION ALL BY NAME
            SELECT origin, source, patient, fault, follow_start_day AS follow_start, follow_end_day AS follow_end,
                (follow_start_day IS NULL AND (periods.follow_start IS NOT NULL OR follow_end_day IS NULL))
                    OR (follow_end_day IS NULL AND periods.follow_end IS NOT NULL) AS is_unreadable
            FROM {_with_days("periods", "follow_start", "follow_end")} periods
            UNION ALL BY NAME FROM traits)
        SELECT dated.origin, source, patient, {facts}, placeholder_year,
            CASE WHEN dated.fault IS NOT NULL THEN dated.fault
                WHEN known.patient IS NULL THEN $unknown
                WHEN is_unreadable THEN $unreadable
                WHEN death < earliest_birth THEN 'death before birth'
                WHEN follow_end < follow_start THEN 'follow-up ends before it starts'
                WHEN row_number() OVER (PARTITION BY patient, {facts} ORDER BY dated.origin) > 1 THEN $repeated
            END AS fault
        FROM dated LEFT JOIN known USING (patient)""",
        deaths=raw.deaths,
        periods=raw.periods,
        traits=raw.traits,
        known=known,
        day_first=day_first,
        undated=UNDATED,
        unknown=UNKNOWN_PATIENT,
        unreadable=UNREADABLE_DATE,
        repeated=REPEATED,
    )


def _without_disproved_deaths(shard: Shard, rows: Table, events: Table, types: Table, day_first: list[str]) -> Table:
    """Where a patient has several dates of death, drop each earlier one that later records disprove."""
    several = shard.make(
        "SELECT patient, max(death) AS last_death FROM rows GROUP BY patient HAVING min(death) < max(death)", rows=rows
    )
    if not shard.size(several):
        return rows
    disproved = shard.make(
        f"""SELECT source, origin, patient, death FROM rows JOIN (
            SELECT patient, last_death,
                max(coalesce(moment, moment(time, list_contains($day_first::VARCHAR[], source || '.time'))))::DATE
                    AS last_seen
            FROM events JOIN several USING (patient) JOIN types USING (coding)
            WHERE fault IS NULL GROUP BY ALL) USING (patient)
        WHERE death < last_death AND death + {_PAPERWORK_DAYS} < last_seen""",
        rows=rows,
        several=several,
        events=events,
        types=types,
        day_first=day_first,
    )
    for source, count in shard.run("SELECT source, count(*) FROM disproved GROUP BY source", disproved=disproved):
        shard.counts.add("noted", source, "one of several deaths, dropped because records follow it", count=count)
    return shard.make(
        """SELECT * REPLACE (CASE WHEN (patient, death) IN (SELECT (patient, death) FROM disproved) THEN NULL
            ELSE death END AS death) FROM rows""",
        rows=rows,
        disproved=disproved,
    )


def _standardised(shard: Shard, rows: Table) -> Table:
    """The rows with one spelling for each trait, and `unclear`, the traits that were not understood."""
    written = shard.run(
        f"SELECT DISTINCT trait, text FROM (UNPIVOT rows ON {', '.join(TRAITS)} INTO NAME trait VALUE text)", rows=rows
    )
    words = shard.make_from(
        {"trait": "VARCHAR", "text": "VARCHAR", "standard": "VARCHAR", "is_understood": "BOOLEAN"},
        [(trait, text, *demographics.standard(trait, text)) for trait, text in written],
    )
    joins = [
        f"LEFT JOIN words w{n} ON w{n}.trait = '{name}' AND w{n}.text = rows.{name}" for n, name in enumerate(TRAITS)
    ]
    return shard.make(
        f"""SELECT rows.* REPLACE ({", ".join(f"w{n}.standard AS {name}" for n, name in enumerate(TRAITS))}),
            [{", ".join(f"if(NOT w{n}.is_understood, w{n}.trait, NULL)" for n in range(len(TRAITS)))}] AS unclear
        FROM rows {" ".join(joins)}""",
        rows=rows,
        words=words,
    )


def _count(shard: Shard, rows: Table, usable: Table) -> None:
    counts = shard.counts
    for source, fault, count, origins in shard.run(
        f"SELECT source, fault, count(*), min(origin, {EXAMPLES}) FROM rows GROUP BY ALL", rows=rows
    ):
        count_rows(counts, source, None, fault, count, origins)
    # A death that is a row of its own is set aside if it has no real date, which also leaves its patient alive.
    for source, year, count in shard.run(
        """SELECT source, placeholder_year, count(*) FROM rows
        WHERE placeholder_year IS NOT NULL AND (is_usable OR fault = $unreadable) GROUP BY ALL""",
        rows=rows,
        unreadable=UNREADABLE_DATE,
    ):
        count_placeholders(counts, source, year, count)
    for source, people, count, origins, partial, marital, dead in shard.run(
        f"""SELECT source, count(*) FILTER (birth IS NOT NULL), count(*) FILTER ('sex' IN unclear),
            min(origin, {EXAMPLES}) FILTER ('sex' IN unclear),
            count(*) FILTER (is_partial), count(*) FILTER ('marital' IN unclear),
            count(*) FILTER (is_possible(death) OR undated_death)
        FROM usable GROUP BY ALL""",
        usable=usable,
    ):
        counts.add("people", source, count=people)
        counts.add("dead", source, count=dead)
        counts.add("unclear sex", source, count=count, origins=origins or ())
        counts.add("noted", source, "partial date, completed", count=partial)
        counts.add("noted", source, "marital status not understood, left unknown", count=marital)
    for source, deaths, differ, undated, conflicts, origins in shard.run(
        f"""SELECT source, count(*) FILTER (deaths_differ), count(*) FILTER (rows_differ),
            count(*) FILTER (undated_death),
            count(*) FILTER (births_differ), min(origins) FILTER (births_differ)
        FROM (SELECT arg_min(source, origin) AS source, bool_or(undated_death) AS undated_death,
                min(birth) <> max(birth) AS births_differ,
                list_sort([arg_min(origin, birth), arg_max(origin, birth)]) AS origins,
                {" OR ".join(f"min({name}) <> max({name})" for name in TRAITS)} AS rows_differ,
                min(death) <> max(death) AS deaths_differ
            FROM usable GROUP BY patient)
        GROUP BY ALL""",
        usable=usable,
    ):
        counts.add("noted", source, "patient with several deaths, earliest kept", count=deaths)
        counts.add("noted", source, "patient whose rows disagree on a trait, such as race, left unknown", count=differ)
        counts.add("noted", source, UNDATED_DEATH, count=undated)
        counts.add(CONFLICTING_BIRTH, origins and origins[0], count=conflicts, origins=origins or ())

"""The kinds of index date, which say when a study makes its predictions. A new kind is an entry in `INDEX_KINDS`.

Each kind's SQL gives `patient` and `day`, and `cutoff` too if it `is_timed`. It may use the tables of `Records`, and
the parameters that `features.index.index_rows` passes, such as `$last`: the data's end, or the scoring date.
"""

from dataclasses import dataclass
from typing import Any, Literal

INDEX = "+index"  # the name under which `[index] codes` match; no condition can have it
Contact = Literal["record", "reading"]


@dataclass(frozen=True)
class IndexKind:
    dates: str  # in the report's words
    patients: str  # who has a row, as a step of the flow. It may hold {first_day} and {after_history}
    training_sql: str | None  # None if the dates come from the study's file
    scoring_sql: str  # a patient's latest day is the one that is scored
    occasion: str | None = None  # what a prediction follows, if that is an event
    contact: Contact = "record"  # what shows that a patient was seen
    is_regular: bool = False  # the rows lie at fixed intervals
    can_precede_history: bool = True  # a row may fall before the history's start, where it would lack inputs
    is_timed: bool = False  # a row has a time of day, and knows nothing after it
    needs_visits: bool = False
    needs_stays: bool = False
    needs_codes: bool = False

    @property
    def needs_file(self) -> bool:
        return self.training_sql is None

    @property
    def follows_an_event(self) -> bool:
        """Whether the days since an index date may matter to the hazard, as they do after a discharge."""
        return bool(self.occasion) or self.needs_file


_EVENTS = "FROM events JOIN types USING (type_id)"
_EVERYONE_TODAY = "SELECT patient, $last::DATE AS day FROM patients"
_QUARTERS_WITH_A_READING = "SELECT patient, quarter_end(day) AS day FROM days WHERE has_reading"
# Each patient's span of follow-up. Rows are made only within it, or shifted dates would give decades of them.
_FOLLOWED = """SELECT patient,
        greatest(if($history > 0, entry + $history, coalesce(first_day, first_record)), $first) AS first,
        least($last, death, if(is_given, last_day, (last_seen + to_years($years))::DATE)) AS last
    FROM spells JOIN patients USING (patient)
    WHERE if($history > 0, entry, coalesce(first_day, first_record, if(is_given, $first, NULL))) IS NOT NULL"""


def _hours_after(start: str) -> str:
    """SQL for a row's cutoff. A start with no time of day gives the end of the day on which the study's hours pass."""
    moment = f"as_written({start}) + to_seconds($after_hours * 3600)"
    return f"if({start} = {start}::DATE, end_of({moment}), {moment})"


# An emergency visit is a stay only from its second midnight, so an earlier row would exist by hindsight. The hours then
# count from the admission as an inpatient. Without one, the cutoff is null.
ADMISSION_CUTOFFS = f"""SELECT patient, discharged,
        CASE WHEN $by_hindsight THEN {_hours_after("admitted")}
            WHEN certain <= {_hours_after("began")} THEN {_hours_after("began")}
            ELSE {_hours_after("inpatient_from")} END AS cutoff
    FROM stays WHERE admitted IS NOT NULL"""


def _by_calendar(dates: str, months_apart: int) -> IndexKind:
    def days(nth_day: str) -> str:
        return f"""SELECT patient, day FROM (
            SELECT patient, first, last, unnest(list_transform(
                range(greatest(0, date_diff('month', first, last) // {months_apart} + 2)), lambda n: {nth_day}))::DATE
                AS day
            FROM ({_FOLLOWED})) WHERE day BETWEEN first AND last"""

    back_from_today = days(f"$last - to_months(n * {months_apart})")
    return IndexKind(
        dates=dates,
        patients="Followed to a quarter's end{after_history}",
        training_sql=days(f"last_day(quarter_end(first) + to_months(n * {months_apart}))"),
        scoring_sql=f"{back_from_today} UNION ALL {_EVERYONE_TODAY}",
        is_regular=True,
        can_precede_history=False,
    )


def _by_event(dates: str, patients: str, occasion: str, sql: str, **traits: Any) -> IndexKind:
    return IndexKind(
        dates=dates,
        patients=patients,
        training_sql=sql,
        scoring_sql=f"FROM ({sql}) WHERE day <= $last",
        occasion=occasion,
        **traits,
    )


INDEX_KINDS = {
    "years": _by_calendar("one quarter's end a year", months_apart=12),
    "quarters": _by_calendar("each quarter's end", months_apart=3),
    "measured_quarters": IndexKind(
        dates="the end of each quarter with a reading",
        patients="With a usable reading from {first_day} on",
        training_sql=_QUARTERS_WITH_A_READING,
        # The latest quarter is seen from the scoring date.
        scoring_sql=f"""FROM ({_QUARTERS_WITH_A_READING}) QUALIFY day < max(day) OVER (PARTITION BY patient)
            UNION ALL {_EVERYONE_TODAY}""",
        contact="reading",
        can_precede_history=False,
    ),
    "visits": _by_event(
        dates="the day of each visit",
        patients="With a visit",
        occasion="a visit",
        sql=f"SELECT patient, time::DATE AS day {_EVENTS} WHERE domain = 'visit' AND NOT is_discharge",
        needs_visits=True,
    ),
    "discharges": _by_event(
        dates="the day of each discharge",
        patients="With a discharge from an inpatient stay",
        occasion="a discharge",
        sql="SELECT patient, discharged::DATE AS day FROM stays WHERE discharged IS NOT NULL",
        needs_stays=True,
    ),
    "admissions": _by_event(
        dates="the start of each stay, or the study's hours after it",
        patients="In hospital at the study's time after an admission",
        occasion="an admission",
        sql=f"""SELECT patient, cutoff::DATE AS day, cutoff FROM ({ADMISSION_CUTOFFS})
            WHERE cutoff IS NOT NULL AND ($after_hours = 0 OR coalesce(known_at(discharged) > cutoff, true))""",
        is_timed=True,
        needs_stays=True,
    ),
    "events": _by_event(
        dates="each day with one of the index codes",
        patients="With one of the index codes",
        occasion="an index event",
        sql=f"SELECT patient, time::DATE AS day {_EVENTS} WHERE '{INDEX}' IN concepts",
        needs_codes=True,
    ),
    "table": IndexKind(
        dates="each date in the index file",
        patients="In the index file",
        training_sql=None,
        scoring_sql=_EVERYONE_TODAY,
    ),
}

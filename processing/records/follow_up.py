"""Working out each patient's spells of follow-up: the times in which their outcome would have been recorded.

They come from the periods that the records give. Where there are none, or where the periods were only derived from the
records' own dates, the end is estimated from the patient's routine contacts by the model in `dropout.py`. A patient
who has none is taken to be followed to the data's end.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.records.coverage import CONTACTS, Coverage
from heartline.processing.records.days import MEASUREMENT, has_kind
from heartline.processing.records.dropout import DRAWS, QUARTER_DAYS, Pattern, infer_leaving
from heartline.processing.study import Study

_LONGEST_GRACE_DAYS = 731  # the most that an ETL job is taken to add to the last record, to make a period's end
# People do not move away this fast. Contacts that stop so soon are those of an illness that has passed.
MOST_LEAVING_PER_YEAR = 0.5
# Real enrolment also ends with a month or a year, but some of its patients have no record in that last one.
_NEARLY_ALL, _FEWEST_ROUNDED = 0.98, 50
# Living patients, by the days from their last record to their period's end, by whether that gap is informative, and by
# whether the period ends with that record's month, quarter or year. The last is None if it lasts to the data's end.
PeriodEnds = Counter[tuple[int, bool, bool | None]]


@dataclass(frozen=True)
class Attendance:
    """Patients counted by their pattern of visits. The counts add up across shards."""

    patients: Counter[str]  # "any", "with contact", "with period", "episodes only", "episodes only, with period"
    patterns: Counter[Pattern]  # of those with no given period
    given_patterns: Counter[Pattern]

    def __add__(self, other: "Attendance") -> "Attendance":
        return Attendance(
            self.patients + other.patients, self.patterns + other.patterns, self.given_patterns + other.given_patterns
        )


@dataclass(frozen=True)
class FollowUp:
    """How follow-up was decided for the whole cohort."""

    is_given: bool  # whether the records give a period for anyone
    ends_on_records: bool  # the given periods were made from the records, so their ends are not when patients left
    diagnoses_are_contacts: bool  # as in claims, which have little else
    leaving_per_year: float | None = None  # if it was inferred
    days_to_leaving: dict[Pattern, list[int]] = field(default_factory=dict)  # see `infer_leaving`
    without_routine_care: int = 0  # the patients whose leaving was to be inferred, and cannot be
    implausible_leaving: float | None = None  # a yearly share that the contacts gave, and that was not believed


def contacts(
    shard: Shard, patients: Table, days: Table, episodes: Table, ends: Table, coverage: Coverage, study: Study
) -> Table:
    """For each patient with a record: `first_record`, `first_contact`, `last_seen`, and the parts of a `Pattern`.

    A patient with no routine contact has no pattern.
    A silence counts only up to the `records_end` that `ends` gives, since no later visit would show. A contact counts
    only from the history's start, since older records may have been kept only for those who later died.
    """
    is_contact = has_kind(MEASUREMENT) if study.contact == "reading" else has_kind(*CONTACTS)
    return shard.make(
        f"""WITH spans AS (
            SELECT patient, min(day) AS first_record, min(day) FILTER ({is_contact} AND day >= $start) AS first_contact,
                max(day) AS last_record, least(max(greatest(day, until)), $end) AS last_seen
            FROM days WHERE day <= $end GROUP BY patient),
        -- Quarters are counted back from the last record, and stop at the first contact, since diagnoses are backdated.
        unwell AS (
            SELECT DISTINCT patient, unnest(range(
                greatest(last_seen - last_day, 0) // {QUARTER_DAYS}, (last_seen - first_day) // {QUARTER_DAYS} + 1))
                AS quarter
            FROM episodes JOIN spans USING (patient)),
        routine AS (
            SELECT patient, max(quarter) AS present, count(DISTINCT quarter) - 1 AS seen
            FROM (SELECT patient, (last_seen - day) // {QUARTER_DAYS} AS quarter FROM days JOIN spans USING (patient)
                    WHERE day BETWEEN coalesce(first_contact, first_record) AND last_record)
                ANTI JOIN unwell USING (patient, quarter) GROUP BY patient),
        visits AS (
            SELECT patient, present, present - count(*) FILTER (quarter < present) AS quarters, seen
            FROM routine LEFT JOIN unwell USING (patient) GROUP BY patient, present, seen)
        SELECT spans.*, present, quarters, seen,
            greatest(least(death, records_end) - last_seen, 0) // {QUARTER_DAYS} AS silent,
            coalesce(death <= $end, false) AS has_died
        FROM spans JOIN patients USING (patient) JOIN ends USING (patient) LEFT JOIN visits USING (patient)""",
        episodes=episodes,
        patients=patients,
        ends=ends,
        days=days,
        start=coverage.start or date.min,
        end=coverage.end,
    )


def count_period_ends(shard: Shard, patients: Table, periods: Table, days: Table, end: date) -> PeriodEnds:
    found = shard.run(
        f"""SELECT if(last_day = last_record, 0, last_day - least(last_seen, $end)),
            last_day < $end AND last_record - first_record > {QUARTER_DAYS},
            CASE WHEN last_day < $end THEN list_contains(flatten(list_transform([last_record, last_seen], lambda seen:
                [last_day(seen), quarter_end(seen), make_date(year(seen), 12, 31)])), last_day) END,
            count(*)
        FROM (SELECT patient, max(last_day) AS last_day FROM periods GROUP BY ALL) JOIN patients USING (patient) JOIN (
            SELECT patient, min(day) AS first_record, max(day) AS last_record, max(greatest(day, until)) AS last_seen
            FROM days WHERE day <= $end GROUP BY ALL) USING (patient)
        WHERE last_day IS NOT NULL AND coalesce(death > $end, true) GROUP BY ALL""",
        patients=patients,
        periods=periods,
        days=days,
        end=end,
    )
    return Counter({(days, is_informative, is_rounded): count for days, is_informative, is_rounded, count in found})


def periods_end_on_records(ends: PeriodEnds) -> bool:
    """Whether the periods were made from the records: most end on the last record or a fixed time after it, or nearly
    all with its month, quarter or year.

    A fixed time is informative only where the period ends before the data does, and the patient was seen over some
    months: after a single stay it may be a cohort's real follow-up. Calendar months differ by up to three days.
    """
    gaps, informative, rounded = Counter[int](), Counter[int](), Counter[bool | None]()
    for (days, is_informative, is_rounded), count in ends.items():
        gaps[days] += count
        informative[days] += count * is_informative
        rounded[is_rounded] += count
    if 2 * gaps[0] > gaps.total():
        return True
    if rounded[True] >= max(_FEWEST_ROUNDED, _NEARLY_ALL * (rounded[True] + rounded[False])):
        return True
    alike = max(sum(informative[days + more] for more in range(4)) for days in range(_LONGEST_GRACE_DAYS))
    return alike >= MIN_PATIENTS and 2 * alike > informative.total()


def count_attendance(shard: Shard, contacts: Table, periods: Table) -> Attendance:
    found = Attendance(Counter(), Counter(), Counter())
    for *pattern, has_contact, is_given, count in shard.run(
        """SELECT present, quarters, seen, silent, has_died, first_contact IS NOT NULL,
            patient IN (SELECT patient FROM periods), count(*)
        FROM contacts GROUP BY ALL""",
        contacts=contacts,
        periods=periods,
    ):
        if pattern[0] is None:
            found.patients["episodes only, with period" if is_given else "episodes only"] += count
        else:
            (found.given_patterns if is_given else found.patterns)[tuple(pattern)] += count
        found.patients["any"] += count
        if has_contact:
            found.patients["with contact"] += count
    found.patients["with period"] = shard.size(periods)
    return found


def decide_follow_up(attendance: Attendance, study: Study, ends_on_records: bool, few_contacts: bool) -> FollowUp:
    """Decide how to read follow-up. `few_contacts` is true if a model's training records had few contacts."""
    patients = attendance.patients
    few_contacts |= 2 * patients["with contact"] < patients["any"] and study.contact == "record"
    decided = FollowUp(bool(patients["with period"]), ends_on_records, few_contacts)
    if not study.infer_follow_up:
        return decided
    patterns, others = attendance.patterns, patients["episodes only"]
    if ends_on_records:
        patterns, others = patterns + attendance.given_patterns, others + patients["episodes only, with period"]
    if not patterns:
        return replace(decided, without_routine_care=others)
    leaving, days = infer_leaving(patterns)
    if leaving > MOST_LEAVING_PER_YEAR:
        return replace(decided, without_routine_care=others, implausible_leaving=leaving)
    return replace(decided, without_routine_care=others, leaving_per_year=leaving, days_to_leaving=days)


def spells(
    shard: Shard, patients: Table, periods: Table, contacts: Table, ends: Table, follow_up: FollowUp, end: date
) -> Table:
    """Each unbroken stretch of a patient's follow-up.

    `entry` starts the patient's history. `first_day` is null where no start is given, and `last_day` where the spell
    lasts to the data's end. `is_given` says whether the data states the end, which otherwise is no fact to select by.
    After `outcomes_end` the records would not show an outcome.
    """
    leaving = shard.make_from(
        dict.fromkeys(("present", "quarters", "seen", "silent"), "BIGINT")
        | {"has_died": "BOOLEAN", "draws": "VARCHAR"},
        [(*pattern, str(days)) for pattern, days in follow_up.days_to_leaving.items()],
    )
    return shard.make(
        """WITH bounded AS (
            SELECT patient, coalesce(first_day, DATE '0001-01-01') AS first_day,
                coalesce(last_day, DATE '9999-12-31') AS last_day FROM periods),
        marked AS (
            SELECT *, coalesce(first_day - 1 > max(last_day) OVER (PARTITION BY patient ORDER BY first_day, last_day
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true) AS opens
            FROM bounded),
        joined AS (
            SELECT patient, nullif(min(first_day), DATE '0001-01-01') AS given_start, max(last_day) AS given_end,
                given_end = max(given_end) OVER (PARTITION BY patient) AS is_latest
            FROM (SELECT *, sum(opens::INT) OVER (PARTITION BY patient ORDER BY first_day, last_day) AS n FROM marked)
            GROUP BY patient, n),
        judged AS (
            SELECT *, given_end IS NOT NULL AND NOT ($ends_on_records AND is_latest AND given_end < $end) AS is_given,
                CASE WHEN NOT is_given
                        THEN last_seen + (draws::INT[])[(md5_number_lower(patient_id) % $draws)::INT + 1]
                    -- A period that stops at the last record hides a later death.
                    WHEN is_latest AND given_end IN (last_record, last_seen) AND has_died
                        THEN greatest(death, given_end)
                    ELSE given_end END AS final_day
            FROM patients LEFT JOIN joined USING (patient) LEFT JOIN contacts USING (patient)
                LEFT JOIN leaving USING (present, quarters, seen, silent, has_died))
        SELECT patient, given_start AS first_day, CASE WHEN final_day < $end THEN final_day END AS last_day, is_given,
            coalesce(given_start, if($diagnoses_are_contacts, first_record, first_contact)) AS entry,
            first_record, last_seen, outcomes_end
        FROM judged JOIN ends USING (patient)""",
        patients=patients,
        periods=periods,
        contacts=contacts,
        leaving=leaving,
        ends=ends,
        draws=DRAWS,
        end=end,
        ends_on_records=follow_up.ends_on_records,
        diagnoses_are_contacts=follow_up.diagnoses_are_contacts,
    )

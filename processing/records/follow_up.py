"""For how long each patient was followed: as given, or inferred from how often patients are seen.

The inference has each patient seen in a quarter with a chance of their own, and leaving at a rate that all share. Both
are fitted to everyone's visits. A long silence of someone who came often then means that they left, and the same
silence of someone who came rarely does not.

Each silent patient is given one draw from the days on which they may have left. The average day would get the total
follow-up right, but would move it away from the data's last years, whose incidence would then look too high.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.records.coverage import CONTACTS, Coverage
from heartline.processing.records.days import MEASUREMENT, has_kind
from heartline.processing.small_counts import MIN_PATIENTS
from heartline.processing.study import Study

QUARTER_DAYS = 91
_CHANCES = np.array([0.01, 0.02, 0.04, 0.07, 0.11, 0.16, 0.22, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95])  # of being seen
_LONGEST_GRACE_DAYS = 731  # that a rule adds to the last record, to make a period's end
_DRAWS = 32  # evenly spaced quantiles, of which a hash of the patient's id picks one
Pattern = tuple[int, int, int, bool]  # quarters up to the last record; those with a record; silent ones since; has died
PeriodEnds = Counter[tuple[int, bool]]  # the living, by days from their last record to their period's end; is telling


@dataclass(frozen=True)
class Attendance:
    """Counts of patients, which add up across shards."""

    patients: Counter[str]  # "any", "with contact", "with period"
    patterns: Counter[Pattern]  # of those with no given period
    given_patterns: Counter[Pattern]

    def __add__(self, other: "Attendance") -> "Attendance":
        return Attendance(
            self.patients + other.patients, self.patterns + other.patterns, self.given_patterns + other.given_patterns
        )


@dataclass(frozen=True)
class FollowUp:
    is_given: bool  # for anyone
    ends_on_records: bool  # the given periods were made from the records, so their ends are not when patients left
    diagnoses_are_contacts: bool  # as in claims, which have little else
    leaving_per_year: float | None  # where it was inferred
    days_to_leaving: dict[Pattern, list[int]]  # from the last record, by draw. Later draws did not leave


def contacts(shard: Shard, patients: Table, days: Table, ends: Table, coverage: Coverage, study: Study) -> Table:
    """For each patient with a record: `first_record`, `first_contact`, `last_seen`, and the parts of a `Pattern`.

    A silence counts only up to the `records_end` that `ends` gives, since after it no visit would show. A contact
    counts only from the history's start, since whose older records were kept may depend on what befell them later.
    """
    is_contact = has_kind(MEASUREMENT) if study.contact == "reading" else has_kind(*CONTACTS)
    return shard.make(
        f"""WITH spans AS (
            SELECT patient, min(day) AS first_record, min(day) FILTER ({is_contact} AND day >= $start) AS first_contact,
                max(day) AS last_record, least(max(greatest(day, until)), $end) AS last_seen
            FROM days WHERE day <= $end GROUP BY patient),
        -- Quarters are counted back from the last record, and stop at the first contact, since diagnoses are backdated.
        visits AS (
            SELECT patient, max((last_seen - day) // {QUARTER_DAYS}) AS quarters,
                count(DISTINCT (last_seen - day) // {QUARTER_DAYS}) - 1 AS seen
            FROM days JOIN spans USING (patient)
            WHERE day BETWEEN coalesce(first_contact, first_record) AND last_record GROUP BY patient)
        SELECT spans.*, quarters, seen, greatest(least(death, records_end) - last_seen, 0) // {QUARTER_DAYS} AS silent,
            coalesce(death <= $end, false) AS has_died
        FROM spans JOIN visits USING (patient) JOIN patients USING (patient) JOIN ends USING (patient)""",
        patients=patients,
        ends=ends,
        days=days,
        start=coverage.start or date.min,
        end=coverage.end,
    )


def count_period_ends(shard: Shard, patients: Table, periods: Table, days: Table, end: date) -> PeriodEnds:
    found = shard.run(
        f"""SELECT if(last_day = last_record, 0, last_day - least(last_seen, $end)),
            last_day < $end AND last_record - first_record > {QUARTER_DAYS}, count(*)
        FROM (SELECT patient, max(last_day) AS last_day FROM periods GROUP BY ALL) JOIN patients USING (patient) JOIN (
            SELECT patient, min(day) AS first_record, max(day) AS last_record, max(greatest(day, until)) AS last_seen
            FROM days WHERE day <= $end GROUP BY ALL) USING (patient)
        WHERE last_day IS NOT NULL AND coalesce(death > $end, true) GROUP BY ALL""",
        patients=patients,
        periods=periods,
        days=days,
        end=end,
    )
    return Counter({(days_after, is_telling): count for days_after, is_telling, count in found})


def periods_end_on_records(ends: PeriodEnds) -> bool:
    """Whether most periods end on the last record or a fixed time after it, and so were made from the records.

    A fixed time is telling only where the period ends before the data does, and the patient was seen over some
    months: after a single stay it may be a cohort's real follow-up. Calendar months differ by up to three days.
    """
    if 2 * (ends[0, True] + ends[0, False]) > ends.total():
        return True
    telling = Counter({days: count for (days, is_telling), count in ends.items() if is_telling})
    alike = max(sum(telling[days + more] for more in range(4)) for days in range(_LONGEST_GRACE_DAYS))
    return alike >= MIN_PATIENTS and 2 * alike > telling.total()


def count_attendance(shard: Shard, contacts: Table, periods: Table) -> Attendance:
    found = Attendance(Counter(), Counter(), Counter())
    for *pattern, has_contact, is_given, count in shard.run(
        """SELECT quarters, seen, silent, has_died, first_contact IS NOT NULL,
            patient IN (SELECT patient FROM periods), count(*)
        FROM contacts GROUP BY ALL""",
        contacts=contacts,
        periods=periods,
    ):
        (found.given_patterns if is_given else found.patterns)[tuple(pattern)] += count
        found.patients["any"] += count
        if has_contact:
            found.patients["with contact"] += count
    found.patients["with period"] = shard.size(periods)
    return found


def decide_follow_up(attendance: Attendance, study: Study, ends_on_records: bool, few_contacts: bool) -> FollowUp:
    """`few_contacts` is true where a model's training records had few, whatever these records have."""
    patients = attendance.patients
    patterns = attendance.patterns + attendance.given_patterns if ends_on_records else attendance.patterns
    leaving, days = _infer_leaving(patterns) if study.infer_follow_up and patterns else (None, {})
    few_contacts |= 2 * patients["with contact"] < patients["any"] and study.contact == "record"
    return FollowUp(bool(patients["with period"]), ends_on_records, few_contacts, leaving, days)


def _infer_leaving(patterns: Counter[Pattern]) -> tuple[float, dict[Pattern, list[int]]]:
    """Fit the mix of chances and the rate of leaving by expectation-maximisation."""
    keys = sorted(patterns)
    patients = np.array([patterns[key] for key in keys], float)
    quarters, seen, silent, has_died = np.array(keys, float).T[:, :, None]
    visits = seen * np.log(_CHANCES) + (quarters - seen) * np.log1p(-_CHANCES)
    visits = np.exp(visits - visits.max(axis=1, keepdims=True))
    lengths, length_of = np.unique(silent[:, 0], return_inverse=True)
    mix, leaving = np.full(len(_CHANCES), 1 / len(_CHANCES)), 0.02
    for _ in range(100):
        unseen = (1 - _CHANCES) * (1 - leaving)  # the chance of a quarter's stay with no record
        stayed = (unseen ** lengths[:, None])[length_of] + 1e-300
        # Sums over the silent quarter in which they may have left. A recorded death shows that they did not.
        left = (1 - has_died) * leaving * (1 - stayed) / (1 - unseen)
        quarters_before_leaving = unseen / (1 - unseen) * left - (1 - has_died) * leaving * silent * stayed / (
            1 - unseen
        )
        joint = mix * visits
        total = (joint * (stayed + left)).sum(axis=1, keepdims=True)
        has_left = (joint * left / total).sum(axis=1)
        stay = (joint * (stayed * silent + quarters_before_leaving) / total).sum(axis=1)
        mix = patients @ (joint * (stayed + left) / total) / patients.sum() + 1e-9
        leaving = min(0.5, patients @ has_left / max(patients @ (quarters[:, 0] + stay + has_left), 1))
    first_quarter = (1 - has_died) * leaving * joint / total
    return float(1 - (1 - leaving) ** 4), dict(_quantiles(keys, first_quarter, unseen))


def _quantiles(keys: list[Pattern], chance: np.ndarray, unseen: np.ndarray) -> Iterator[tuple[Pattern, list[int]]]:
    """`chance` is that of leaving in the first silent quarter, by pattern and by the chance of being seen."""
    levels = (np.arange(_DRAWS) + 0.5) / _DRAWS
    sums = (1 - unseen ** np.arange(max(silent for _, _, silent, _ in keys) + 1)[:, None]) / (1 - unseen)
    for key, by_chance in zip(keys, chance, strict=True):
        gone = sums[: key[2] + 1] @ by_chance  # by the end of each silent quarter
        if (reached := levels[levels < gone[-1]]).size:
            yield key, np.ceil(np.interp(reached, gone, np.arange(len(gone))) * QUARTER_DAYS).astype(int).tolist()


def spells(
    shard: Shard, patients: Table, periods: Table, contacts: Table, ends: Table, follow_up: FollowUp, end: date
) -> Table:
    """Each unbroken stretch of a patient's follow-up.

    `entry` starts the patient's history. `first_day` is null where no start is given, and `last_day` where the spell
    lasts to the data's end. `is_given` says whether the data states the end, which otherwise is no fact to select by.
    After `outcomes_end` the records would not show an outcome.
    """
    leaving = shard.make_from(
        {"quarters": "BIGINT", "seen": "BIGINT", "silent": "BIGINT", "has_died": "BOOLEAN", "draws": "VARCHAR"},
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
                LEFT JOIN leaving USING (quarters, seen, silent, has_died))
        SELECT patient, given_start AS first_day, CASE WHEN final_day < $end THEN final_day END AS last_day, is_given,
            coalesce(given_start, if($diagnoses_are_contacts, first_record, first_contact)) AS entry,
            first_record, last_seen, outcomes_end
        FROM judged JOIN ends USING (patient)""",
        patients=patients,
        periods=periods,
        contacts=contacts,
        leaving=leaving,
        ends=ends,
        draws=_DRAWS,
        end=end,
        ends_on_records=follow_up.ends_on_records,
        diagnoses_are_contacts=follow_up.diagnoses_are_contacts,
    )

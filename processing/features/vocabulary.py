"""The codes that give inputs: those which most patients have, chosen without a look at the outcome."""

from collections import Counter
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.records.meanings import Meanings
from heartline.processing.study import Study


class Term(NamedTuple):
    code: str  # with its system, such as loinc/8480-6
    description: str  # "" where the records have none
    unit: str  # of its values
    patients: int


def count_codes(shard: Shard, rows: Table, events: Table, meanings: Table, start: date | None) -> Counter[str]:
    """The patients who have each code in time for one of their rows."""
    # A code's first meaning stands for it, since grouping by a number is quicker than by its name.
    found = shard.run(
        """WITH codes AS (
            SELECT meaning, code, min(meaning) OVER (PARTITION BY code) AS number FROM meanings WHERE code IS NOT NULL)
        SELECT code, patients FROM codes JOIN (
            SELECT number AS meaning, count(DISTINCT patient) AS patients
            FROM events JOIN codes USING (meaning)
                JOIN (SELECT patient, max(cutoff) AS cutoff FROM rows GROUP BY ALL) USING (patient)
            WHERE time <= cutoff AND coalesce(time >= $start, true) GROUP BY number) USING (meaning)""",
        rows=rows,
        events=events,
        meanings=meanings,
        start=start,
    )
    return Counter(dict(found))


def choose_vocabulary(counts: Iterable[Counter[str]], meanings: Meanings, study: Study) -> tuple[list[Term], int]:
    """The terms in order of their codes, and how many more codes had enough patients but were past the cap."""
    patients = sum(counts, Counter())
    common = sorted((-count, code) for code, count in patients.items() if count >= study.inputs.min_patients)
    descriptions: dict[str | None, str] = {}
    units = {}
    for coding in sorted(meanings.codings, key=lambda each: (each.rows, each.description)):
        if meaning := meanings.by_coding.get(coding.id):
            units[meaning.code] = meaning.unit
            descriptions[meaning.code] = coding.description or descriptions.get(meaning.code, "")
    chosen = sorted(code for _, code in common[: study.inputs.max_codes])
    return [Term(code, descriptions[code], units[code], patients[code]) for code in chosen], len(common) - len(chosen)

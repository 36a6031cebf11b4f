"""Choosing the vocabulary (the codes that become inputs) and their time windows. The outcome plays no part."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.records.event_types import STAY_TYPE, EventTypes
from heartline.processing.records.known_times import KNOWN_TO_INPUTS
from heartline.processing.records.naming import is_standard
from heartline.processing.study import Study

USUAL_WINDOWS = (365,)
# The windows for a history of up to so many days. Each costs time and memory, so there are never more than two.
_WINDOWS: dict[float, tuple[float, ...]] = {
    0.1: (),
    1: (0.125,),
    4: (0.5,),
    30: (1, 7),
    180: (7, 30),
    540: (30, 90),
    float("inf"): USUAL_WINDOWS,
}
_SHARE_OF_HISTORIES = 0.75  # the chosen length covers this share of the histories that go back at all


class Term(NamedTuple):
    """One code of the vocabulary."""

    code: str  # with its system, such as loinc/8480-6
    description: str  # "" where the records have none
    unit: str  # of its values
    patients: int


class CodeChoices(NamedTuple):
    """What a build decided about the inputs from codes."""

    vocabulary: list[Term]
    windows_days: Sequence[float]
    past_the_cap: int = 0  # the codes that had enough patients, and were left out
    precursors: Sequence[str] = ()  # see `precursors.py`


def input_events(shard: Shard, events: Table, stays: Table, start: date | None) -> Table:
    """A view of all that inputs are made of, from the history's start on: `patient`, `type_id`, `known`, `value`."""
    return shard.view(
        f"""SELECT patient, type_id, known, value FROM (
            SELECT patient, type_id, time, known, value FROM events
            UNION ALL SELECT patient, {STAY_TYPE}, first_day, known, NULL FROM stays)
        WHERE time >= DATE '{start or date.min}'::TIMESTAMP""",
        events=events,
        stays=stays,
    )


def first_records(shard: Shard, rows: Table, events: Table, types: Table) -> Table:
    """For each `patient` with a row and each input's `code`: when it was first `known`, and their last `cutoff`."""
    return shard.make(
        f"""SELECT patient, code, min({KNOWN_TO_INPUTS}) AS known, cutoff
        FROM (SELECT patient, type_id, min(known) AS known FROM events GROUP BY ALL)
            JOIN (SELECT type_id, delay_days, unnest(inputs) AS code FROM types) USING (type_id)
            JOIN (SELECT patient, max(cutoff) AS cutoff FROM rows GROUP BY ALL) USING (patient)
        GROUP BY ALL""",
        rows=rows,
        events=events,
        types=types,
    )


def count_codes(shard: Shard, firsts: Table) -> Counter[str]:
    """The patients who have each code in time for one of their rows."""
    return Counter(dict(shard.run("SELECT code, count(*) FROM firsts WHERE known <= cutoff GROUP BY 1", firsts=firsts)))


def count_history_lengths(shard: Shard, firsts: Table) -> Counter[float]:
    """How far back each patient's records of each code go from their last row, by the lengths of `_WINDOWS`."""
    tests = ", ".join(f"count(*) FILTER (days <= '{length}'::DOUBLE)" for length in _WINDOWS)
    [counts] = shard.run(
        f"SELECT {tests} FROM (SELECT epoch(cutoff - known) / 86400 AS days FROM firsts WHERE known <= cutoff)",
        firsts=firsts,
    )
    return Counter(dict(zip(_WINDOWS, counts, strict=True)))


def choose_windows(histories: Mapping[float, int]) -> tuple[float, ...]:
    """Windows that suit the history's length: hours in intensive care, and a year in a clinic."""
    instant, *_, everything = (histories.get(length, 0) for length in _WINDOWS)
    if instant >= 0.9 * everything:  # as in a table of each patient's state on one day
        return ()
    enough = instant + _SHARE_OF_HISTORIES * (everything - instant)
    return next(windows for length, windows in _WINDOWS.items() if histories.get(length, 0) >= enough)


def commonest_codes(patients: Mapping[str, int], study: Study, listed: Collection[str | None] = ()) -> list[str]:
    """The codes that enough patients have to be inputs, those with the most patients first."""
    common = [
        code
        for code, count in patients.items()
        # A rare code of no standard form could be a note about a patient.
        if count >= study.inputs.min_patients and (count >= MIN_PATIENTS or is_standard(code) or code in listed)
    ]
    return sorted(common, key=lambda code: (-patients[code], code))


def choose_vocabulary(patients: Counter[str], types: EventTypes, study: Study) -> tuple[list[Term], int]:
    """The terms in order of their codes, and how many more codes had enough patients but were past the cap."""
    listed = {each.code for each in types.by_coding.values() if each.measurement}
    common = commonest_codes(patients, study, listed)
    chosen, units = sorted(common[: study.inputs.max_codes]), types.units
    terms = [Term(code, types.descriptions.get(code, ""), units.get(code, ""), patients[code]) for code in chosen]
    return terms, len(common) - len(chosen)

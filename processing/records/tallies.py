"""Counting a shard's feeds by the day, for `Arrivals`.

DuckDB sorts the records by feed, patient and day, and NumPy counts the runs. Grouping them takes twice as long,
since nearly every group has one row.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from heartline.common.threads import in_turn
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.arrays import Arrays, whole_patients
from heartline.processing.records.absurd_values import IS_PLACEHOLDER
from heartline.processing.records.arrivals import (
    DAYS_WATCHED,
    FOLLOWED,
    INPUTS_OF_TYPES,
    KIND,
    RECENT_DAYS,
    RECORDS,
    SIZES,
    VALUES,
    YEAR,
    Counted,
    Feed,
    Watched,
)
from heartline.processing.records.days import DEATH, KIND_BITS, KINDS
from heartline.processing.records.patients import People

Tallies = dict[Feed, list[Counted]]
ROWS_AT_A_TIME = 200_000
_PATIENT_BITS = 32  # the low bits of a row's `number`. The others give its feed
_HAS_RECORD, _HAS_VALUE = 1, 2  # the bits of its `marks`


def count_kinds(shard: Shard, people: People, days: Table, last_day: date, periods_are_real: bool) -> Tallies:
    """Count each kind of record at each site. If `periods_are_real`, no record is expected after a period's end."""
    sites = [site for (site,) in shard.run("SELECT DISTINCT site FROM rows WHERE site <> ''", rows=people.patients)]
    feeds = [*(Feed(KIND, name) for name in (*KINDS, DEATH)), Feed(FOLLOWED, "")]
    return _tally(
        shard,
        f"""WITH {KIND_BITS},
        ends AS (SELECT patient, max(coalesce(last_day, $last)) AS last_day FROM periods WHERE $real GROUP BY ALL)
        SELECT feed, place, position, ago, {_HAS_RECORD} AS marks, NULL AS size FROM (
            SELECT bit_count(bit - 1) AS feed, patient, $last - day AS ago FROM days JOIN bits ON kinds & bit <> 0
            UNION ALL SELECT {len(KINDS)}, patient, $last - death FROM patients WHERE is_possible(death)
            UNION ALL SELECT {len(KINDS) + 1}, patient, $last - least(death, last_day, $last)
            FROM patients LEFT JOIN ends USING (patient)) JOIN numbered USING (patient)
        WHERE ago BETWEEN 0 AND {DAYS_WATCHED - 1}""",
        feeds,
        sites,
        numbered=_numbered(shard, people.patients, sites),
        patients=people.patients,
        periods=people.periods,
        days=days,
        last=last_day,
        real=periods_are_real,
    )


def count_inputs(
    shard: Shard, events: Table, types: Table, patients: Table, watched: Watched, last_day: date
) -> Tallies:
    """Count the records and values of the watched inputs, and sum the values' sizes, in which a new unit is a shift.

    The sizes are for all the years, since a change of any age mixes two units in the inputs. They take in each event
    that `is_absurd`, since a changed unit makes values look so.
    """
    names = [(feed, name, name in watched.by_site) for feed, name in enumerate(watched.names)]
    inputs = shard.make(
        f"SELECT DISTINCT type_id, feed, by_site FROM ({INPUTS_OF_TYPES}) JOIN names USING (name)",
        types=types,
        names=shard.make_from({"feed": "INTEGER", "name": "VARCHAR", "by_site": "BOOLEAN"}, names),
    )
    return _tally(
        shard,
        f"""SELECT feed, if(by_site, place, 0) AS place, position, ago,
            -- Some systems write 0 for a result that they have lost.
            CASE WHEN is_absurd OR ago >= {watched.days} THEN 0 WHEN value <> 0 THEN {_HAS_RECORD | _HAS_VALUE}
                ELSE {_HAS_RECORD} END AS marks,
            CASE WHEN value > 0 AND day >= of_age AND NOT {IS_PLACEHOLDER} THEN log2(value) END AS size
        FROM (SELECT *, time::DATE AS day, $last - day AS ago FROM events
            WHERE ago BETWEEN 0 AND {DAYS_WATCHED - 1} AND (ago < {watched.days} OR value > 0))
            JOIN inputs USING (type_id) JOIN numbered USING (patient)""",
        [Feed(RECORDS, name) for name in watched.names],
        watched.sites,
        numbered=_numbered(shard, patients, watched.sites),
        events=events,
        inputs=inputs,
        last=last_day,
    )


def _numbered(shard: Shard, patients: Table, sites: Sequence[str]) -> Table:
    """Each patient's `position`, and their site's `place` among these, from 1, with 0 for any other."""
    return shard.make(
        """SELECT patient, of_age, row_number() OVER (ORDER BY patient) AS position, coalesce(place, 0) AS place
        FROM patients LEFT JOIN places USING (site)""",
        patients=patients,
        places=shard.make_from({"place": "INTEGER", "site": "VARCHAR"}, list(enumerate(sites, 1))),
    )


def _tally(shard: Shard, records: str, feeds: Sequence[Feed], sites: Sequence[str], **given: Any) -> Tallies:
    """`records` is a query for `feed`, `place`, `position`, days `ago`, `marks` and `size`. The first is in `feeds`."""
    places = [None, *sites]
    parts = shard.parts(
        f"""SELECT ((feed::BIGINT * {len(places)} + place) << {_PATIENT_BITS}) + position AS number,
            ago::SMALLINT AS ago, marks::TINYINT AS marks, coalesce(size::DOUBLE, 'nan') AS size
        FROM ({records}) ORDER BY 1, 2""",
        ROWS_AT_A_TIME,
        **given,
    )
    tallies = defaultdict(list)
    for found in in_turn((partial(_count_part, rows) for rows in whole_patients(parts)), shard.threads):
        for number, part, counted in found:
            feed = feeds[number // len(places)]
            tallies[Feed(part or feed.part, feed.name, places[number % len(places)])].append(counted)
    return dict(tallies)


def _count_part(rows: Arrays) -> list[tuple[int, str | None, Counted]]:
    """The counts of each feed's own records, and under their names those of its values and sizes."""
    if not len(rows["ago"]):
        return []
    # From here on, there is one entry for each day of a patient in a feed.
    firsts = np.flatnonzero(_changes(rows["number"]) | _changes(rows["ago"]))
    number, ago, marks = rows["number"][firsts], rows["ago"][firsts], np.bitwise_or.reduceat(rows["marks"], firsts)
    has_size = ~np.isnan(rows["size"])
    sizes = np.add.reduceat(has_size, firsts, dtype=np.int32)
    mean_size = np.add.reduceat(np.where(has_size, rows["size"], 0), firsts) / np.maximum(sizes, 1)
    found = []
    for part, is_seen in ((None, marks & _HAS_RECORD), (VALUES, marks & _HAS_VALUE), (SIZES, sizes)):
        seen = np.flatnonzero(is_seen)
        feed = number[seen] >> _PATIENT_BITS
        for first, end in pairwise([*np.flatnonzero(_changes(feed)), len(seen)]):
            own = seen[first:end]
            counted = _count_feed(number[own], ago[own], mean_size[own] if part == SIZES else None)
            found.append((int(feed[first]), part, counted))
    return found


def _count_feed(patient: np.ndarray, ago: np.ndarray, size: np.ndarray | None) -> Counted:
    weights = [None] if size is None else [None, size, size**2]
    daily = np.array([np.bincount(ago, each) for each in weights])
    days, is_latest = np.flatnonzero(daily[0]), _changes(patient)
    patient_years = np.count_nonzero(is_latest | _changes(ago // YEAR))
    lately = np.count_nonzero(ago[is_latest] < (YEAR if size is None else RECENT_DAYS))
    return Counted(days, daily[:, days], (int(is_latest.sum()), int(patient_years), int(lately)))


def _changes(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before. None may be negative."""
    return np.diff(values, prepend=-1) != 0

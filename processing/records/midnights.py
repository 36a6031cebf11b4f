"""Deciding whether 00:00:00 is a time of day, or stands for a date that has none. That is a fact about the column.

Events hold a true midnight as the day's first microsecond, which tells it from a bare date. See the macro `known_at`.
"""

from collections import Counter, defaultdict

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.codings import DOMAINS, VISIT

_COLUMNS = ("time", "until", "recorded")
# The greatest share of midnights in a column of times. A bare date that is taken for midnight makes a result known too
# soon, which is a leak. It only makes an admission's row earlier, so the starts of visits get the benefit of the doubt.
_MOST_MIDNIGHTS, _MOST_MIDNIGHT_VISITS = 0.2, 0.5
Midnights = Counter[tuple[str, int, bool]]  # values, by column, by `type_id`, and by whether they are at midnight


def count_midnights(shard: Shard, events: Table, types: Table) -> Midnights:
    """Columns are named by their kind of record, such as `visit.until`, and so alike in every format."""
    counted = " UNION ALL ".join(
        f"""SELECT '{name}' AS name, type_id, {name} = {name}::DATE AS is_midnight, count(*) AS count
        FROM events WHERE {name} IS NOT NULL GROUP BY ALL"""
        for name in _COLUMNS
    )
    found = shard.run(
        f"SELECT domain || '.' || name, type_id, is_midnight, count FROM ({counted}) JOIN types USING (type_id)",
        events=events,
        types=types,
    )
    return Counter({(column, type_id, is_midnight): count for column, type_id, is_midnight, count in found})


def find_timed_columns(counts: Midnights) -> list[str]:
    """The columns in which midnight is one time among others."""
    by_column = defaultdict(list)
    for column, type_id in {key[:2] for key in counts}:
        by_column[column].append((counts[column, type_id, True], counts[column, type_id, False]))
    timed = []
    for column, by_type in by_column.items():
        midnights, others = map(sum, zip(*by_type, strict=True))
        is_visit = column == f"{VISIT}.time"
        # A test that is always dated midnight shows that this column writes bare dates so.
        has_bare_dates = not is_visit and any(bare >= MIN_PATIENTS and bare > rest for bare, rest in by_type)
        most = _MOST_MIDNIGHT_VISITS if is_visit else _MOST_MIDNIGHTS
        if midnights <= most * (midnights + others) and not has_bare_dates:
            timed.append(column)
    return sorted(timed)


def with_true_midnights(shard: Shard, events: Table, types: Table, timed_columns: list[str]) -> Table:
    """A view of the events, in which the midnights of these columns are marked as times of day."""
    # The names come from a model's file, so they are only compared here, and never written into SQL.
    marked = []
    for name in _COLUMNS:
        if domains := [each for each in DOMAINS if f"{each}.{name}" in timed_columns]:
            is_true = f"{name} = {name}::DATE AND list_contains({domains}, domain)"
            marked.append(f"if({is_true}, {name} + INTERVAL 1 MICROSECOND, {name}) AS {name}")
    if not marked:
        return events
    return shard.view(
        f"SELECT events.* REPLACE ({', '.join(marked)}) FROM events JOIN types USING (type_id)",
        events=events,
        types=types,
    )

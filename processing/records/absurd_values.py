"""Finding values that lie absurdly far from the others of their code, such as a creatinine of 9999.

Many real tests have a long tail, so distance from the median proves nothing. But a real tail has no wide gaps, while a
placeholder or a value in the wrong unit lies beyond one. Measurements that the study lists have their `plausible` range
instead.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.records.event_types import EventTypes
from heartline.processing.records.profile import ValueLimits

PLACEHOLDERS = (99, 999, 9999, 99999, 999999, 9999999, 99999999, 999.9, 999.99, 9999.9, 9999.99)
IS_PLACEHOLDER = f"(abs(value) IN {PLACEHOLDERS})"
IS_ABSURD = f"abs(value) > placeholder_limit AND (abs(value) > value_limit OR {IS_PLACEHOLDER})"
_GAP = 8  # a gap is this many times the greatest usual value
_GAP_AMONG_FEW, _FEW_VALUES = 32, 200  # a small sample shows little of its tail
_SURELY_USUAL = 0.9  # this share of a code's values, from the smallest up, is never absurd
_FEWEST_VALUES = 10
Sizes = Counter[tuple[int, int]]  # a histogram of values, by type of event and by log2 rounded up


def count_sizes(shard: Shard, events: Table) -> Sizes:
    """The histogram of values. Zeros are left out, since they say nothing of how large the other values may be."""
    found = shard.run(
        f"""SELECT type_id, ceil(log2(abs(value)))::INT, count(*) FROM events
        WHERE value <> 0 AND NOT {IS_PLACEHOLDER} GROUP BY ALL""",
        events=events,
    )
    return Counter({(type_id, power): count for type_id, power, count in found})


def find_limits(by_shard: Iterable[Sizes], types: EventTypes) -> dict[str, ValueLimits]:
    """The limits of each unlisted code that ten patients have."""
    by_id = list(types.by_coding.values())
    common = types.common_codes()
    powers: dict[str, Counter[int]] = defaultdict(Counter)
    for (type_id, power), count in sum(by_shard, Sizes()).items():
        if (code := by_id[type_id].code) and code in common and not by_id[type_id].measurement:
            powers[code][power] += count
    return {code: limits_of(found) for code, found in sorted(powers.items()) if found.total() >= _FEWEST_VALUES}


def limits_of(powers: Counter[int]) -> ValueLimits:
    """Follow the histogram up from its 90th percentile until the first wide gap, where the limit lies."""
    ascending = sorted(powers)
    reached = dict(zip(ascending, accumulate(powers[power] for power in ascending), strict=True))
    middle, top = (
        next(power for power in ascending if reached[power] >= math.floor(share * powers.total()))
        for share in (0.5, _SURELY_USUAL)
    )

    gap = _GAP if powers.total() >= _FEW_VALUES else _GAP_AMONG_FEW

    def limit(top: int) -> float:
        """The longer the tail has been so far, the wider a gap in it can be by chance."""
        return 2.0**top * max(gap, 2 ** ((top - middle + 1) // 2))

    for power in ascending:
        if power > top and 2.0**power <= limit(top):
            top = power
    return ValueLimits(any_value=limit(top), placeholder=1.5 * 2.0**top)


def with_limits(shard: Shard, types: Table, limits: Mapping[str, ValueLimits]) -> Table:
    """A view of the types of event, with the `value_limit` and `placeholder_limit` that `IS_ABSURD` needs."""
    return shard.view(
        "FROM types LEFT JOIN limits USING (code)",
        types=types,
        limits=shard.make_from(
            {"code": "VARCHAR", "value_limit": "DOUBLE", "placeholder_limit": "DOUBLE"},
            [(code, each.any_value, each.placeholder) for code, each in limits.items()],
        ),
    )

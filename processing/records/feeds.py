"""Finding the feeds that end before the data does. A feed is one kind of record, at one site or at all of them.

A feed has ended early if it stops while other records go on, or if it thins out in its last months, as claims do while
they are still arriving. Follow-up is censored where the feeds that carry the outcome end. No record is dropped.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.arrays import to_numpy
from heartline.processing.readers.codings import CONDITION, DOMAINS, VISIT
from heartline.processing.records.days import ADMISSION, ALL, DEATH, KIND_BITS
from heartline.processing.records.event_types import EventTypes
from heartline.processing.study import Study
from heartline.processing.study.schema import OUTCOME

_PATIENTS, _LEAVING = "patients", "leaving"
_FEEDS = (ALL, *DOMAINS, ADMISSION, DEATH)
_MONTH, _LOOK_BACK_DAYS = 30, 730
_LONGEST_DELAY_DAYS = 540  # the longest that records take to arrive. A longer decline is a real one
_FEWEST_MISSING = 15  # at least so many records must be missing, to rule out chance
_FEWEST_ADMISSIONS = 100  # needed to judge admissions as a feed, since transfers and readmissions cluster
_FEWEST_DAYS = 10  # days with records. A table that was filled on fewer, as at a study's baseline, is no feed
# By site and kind: the days counted back from the last, and the patients on each.
Daily = dict[tuple[str | None, str], tuple[np.ndarray, np.ndarray]]


class EarlyEnd(NamedTuple):
    site: str | None  # None for all the sites together
    kind: str
    day: date  # the last on which it is complete
    has_stopped: bool  # False if it has only thinned out
    ends_follow_up: bool


@dataclass(frozen=True)
class Feeds:
    data_end: date
    early_ends: list[EarlyEnd]

    @property
    def ended_at_sites(self) -> dict[str, list[str]]:
        sites = sorted({each.site for each in self.early_ends if each.site})
        return {site: [each.kind for each in self.early_ends if each.site == site] for site in sites}

    def outcomes_end(self, site: str | None = None) -> date:
        """The last day on which an outcome would have been recorded."""
        ends = (each.day for each in self.early_ends if each.ends_follow_up and each.site in (None, site))
        return min(ends, default=self.data_end)

    def records_end(self, site: str | None = None) -> date:
        """The last day on which a patient who came would have left some record."""
        whole = (each for each in self.early_ends if each.kind == ALL)
        ends = (each.day for each in whole if (each.site == site if each.site else each.ends_follow_up))
        return min(ends, default=self.data_end)

    def of_patients(self, shard: Shard, patients: Table) -> Table:
        """`patient`, `outcomes_end` and `records_end`."""
        sites = {each.site for each in self.early_ends} - {None}
        return shard.make(
            """SELECT patient, coalesce(outcomes_end, $outcomes) AS outcomes_end,
                coalesce(records_end, $records) AS records_end
            FROM patients LEFT JOIN sites USING (site)""",
            patients=patients,
            sites=shard.make_from(
                {"site": "VARCHAR", "outcomes_end": "DATE", "records_end": "DATE"},
                [(site, self.outcomes_end(site), self.records_end(site)) for site in sites],
            ),
            outcomes=self.outcomes_end(),
            records=self.records_end(),
        )


def count_daily(shard: Shard, patients: Table, periods: Table, days: Table, last_day: date) -> Daily:
    """The patients with a record of each kind on each day, and those whose follow-up ends then."""
    found = shard.arrow(
        f"""WITH {KIND_BITS},
        ends AS (SELECT patient, max(coalesce(last_day, $last)) AS last_day FROM periods GROUP BY ALL),
        seen AS (
            SELECT site, kind, day, count
            FROM (SELECT site, day, kinds, count(*) AS count FROM days JOIN patients USING (patient) GROUP BY ALL)
                JOIN bits ON kinds & bit <> 0
            UNION ALL SELECT site, '{DEATH}', death, 1 FROM patients
            UNION ALL SELECT site, '{_PATIENTS}', $last, 1 FROM patients
            UNION ALL SELECT site, '{_LEAVING}', least(death, last_day), 1
            FROM patients LEFT JOIN ends USING (patient))
        SELECT site, kind, list($last - day) AS ago, list(count) AS count
        FROM (SELECT site, kind, day, sum(count)::BIGINT AS count FROM seen
            WHERE is_possible(day) AND day <= $last GROUP BY ALL)
        GROUP BY ALL""",
        patients=patients,
        periods=periods,
        days=days,
        last=last_day,
    )
    return {
        (site.as_py(), kind.as_py()): (to_numpy(ago.values).copy(), to_numpy(count.values).copy())
        for site, kind, ago, count in zip(*found.columns, strict=True)
    }


def find_early_ends(
    by_shard: Iterable[Daily], last_day: date, types: EventTypes, study: Study, periods_are_real: bool
) -> list[EarlyEnd]:
    """The feeds that end before `last_day`.

    If `periods_are_real`, patients whose period of follow-up has ended are not expected to have records.
    """
    parts: dict[tuple[str | None, str], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for daily in by_shard:
        for (site, kind), counts in daily.items():
            for key in {(None, kind), (site, kind)}:
                parts[key].append(counts)
    length = 1 + max((int(ago.max()) for counts in parts.values() for ago, _ in counts), default=0)

    def series(site: str | None, kind: str) -> np.ndarray:
        """A count for each day, in the calendar's order."""
        counts = (np.bincount(ago, count, length) for ago, count in parts.get((site, kind), ()))
        return sum(counts, np.zeros(length))[::-1]

    outcome_feeds, found = _outcome_feeds(types, study), list[EarlyEnd]()
    outcome_kind = {"admission": ADMISSION, "death": DEATH}.get(study.outcome.event, OUTCOME)
    whole = {kind: series(None, kind) for kind in _FEEDS}
    every_domain = sum((whole[each] for each in DOMAINS), np.zeros(length))
    sizes = {site: sum(n.sum() for _, n in counts) for (site, kind), counts in parts.items() if kind == _PATIENTS}
    for site in [None, *sorted(site for site, size in sizes.items() if site and size >= MIN_PATIENTS)]:
        leaving = series(site, _LEAVING if periods_are_real else DEATH)
        followed = series(site, _PATIENTS).sum() - np.cumsum(leaving) + leaving
        for kind in (kind for kind in _FEEDS if (site, kind) in parts):
            own, others = series(site, kind), whole[ALL] if kind == ALL else every_domain
            if kind == ADMISSION and own.sum() < _FEWEST_ADMISSIONS:
                continue
            others = others if kind == DEATH else np.maximum(others - own, 0)
            outcomes = series(site, outcome_kind) if kind in outcome_feeds else None
            stop = _stop_of_outcomes(own, others, outcomes) if outcomes is not None else _stop(own, others)
            end = _thinning(own[: stop + 1], followed[: stop + 1])
            day = last_day - timedelta(length - 1 - end)
            # A site's feed is reported only if it ends well before that feed does at all sites together.
            general = [each.day for each in found if each.site is None and each.kind == kind]
            if day >= min(general, default=last_day) - timedelta(_MONTH if general else 0):
                continue
            # A study's `data_end` says that the feeds are complete until then, but a single site may still end earlier.
            is_overruled = study.data_end is not None and site is None
            matters = outcomes is not None and not _outcomes_go_on(own, outcomes, end)
            found.append(EarlyEnd(site, kind, day, stop < length - 1, matters and not is_overruled))
    return found


def _outcome_feeds(types: EventTypes, study: Study) -> set[str]:
    """The kinds of record that carry the outcome."""
    if study.outcome.event == "death":
        return {ALL, DEATH}
    rows = Counter[str]()
    for coding in types.codings:
        if coding.id in types.by_coding and OUTCOME in types.by_coding[coding.id].concepts:
            rows[coding.domain] += coding.rows
    # A table with under a quarter of the outcome's records must not cut short everyone's follow-up.
    coded = {domain for domain, count in rows.items() if 4 * count >= rows.total()}
    if study.outcome.event == "admission":
        return {ALL, VISIT, ADMISSION, *coded}
    return {ALL, *(coded or [CONDITION])}


def _longest_recent_gap(counts: np.ndarray) -> int:
    """The days between deliveries, where records are dated by the week or the month."""
    return int(np.diff(np.flatnonzero(counts)[-30:]).max(initial=1))


def _stop(own: np.ndarray, others: np.ndarray) -> int:
    """The position of the day after which a feed all but vanishes while others go on, or else of the last day."""
    last, days = len(own) - 1, np.flatnonzero(own)
    if days.size < _FEWEST_DAYS:
        return last
    cuts = days[_FEWEST_DAYS - 1 :]
    cuts = cuts[(cuts < last - 7) & (cuts >= days[0] + 2 * _MONTH)]
    if not cuts.size:
        return last
    own_sum, others_sum = np.append(0, np.cumsum(own)), np.append(0, np.cumsum(others))
    # The usual rate comes from at most the later half of the feed's life, since a cohort's past diagnoses are often
    # entered at its start.
    starts = np.maximum(cuts - _LOOK_BACK_DAYS, (cuts + days[0]) // 2)
    before, others_before = (sums[cuts + 1] - sums[starts] for sums in (own_sum, others_sum))
    after, others_after = (sums[-1] - sums[cuts + 1] for sums in (own_sum, others_sum))
    # The records to expect after each cut: in proportion to the time left or to other feeds, whichever gives fewer.
    by_time, by_others = (last - cuts) / (cuts + 1 - starts), others_after / np.maximum(others_before, 1)
    expected = before * np.minimum(by_time, by_others)
    is_stop = (expected >= _FEWEST_MISSING) & (after <= expected / 10) & (by_others >= by_time / 4)
    if not is_stop.any():
        return last
    # Of those days, a cumulative sum (CUSUM) picks the one that best parts the usual rate from the few later records.
    first = np.flatnonzero(is_stop)[0]
    usual = before[first] / (cuts[first] + 1 - starts[first])
    cut = int(cuts[np.argmax(np.where(is_stop, own_sum[cuts + 1] - usual / 3 * cuts, -np.inf))])
    # The feed ends on its last record, if that is soon.
    if is_stop[-1] and cuts[-1] == days[-1] and days[-1] - cut <= 2 * _MONTH:
        cut = int(days[-1])
    return cut if last - cut > 2 * _longest_recent_gap(own[: cut + 1]) else last


def _stop_of_outcomes(own: np.ndarray, others: np.ndarray, outcomes: np.ndarray) -> int:
    """Like `_stop`, but if outcomes are still recorded after that fall, look for a later one."""
    stop = _stop(own, others)
    if stop == len(own) - 1 or not _outcomes_go_on(own, outcomes, stop):
        return stop
    later = _stop_of_outcomes(np.where(np.arange(len(own)) > stop, own, 0), others, outcomes)
    return later if later < len(own) - 1 else stop


def _thinning(own: np.ndarray, followed: np.ndarray) -> int:
    """The position of the last day before a feed thins out, or else of its last day.

    The change point is the peak of a cumulative sum (CUSUM; Page, Biometrika, 1954) of the shortfall from 80% of the
    usual rate. The feed ends twice as far back as that. If delays are exponential, 96% of that day's records have
    arrived.
    """
    last, days = len(own) - 1, np.flatnonzero(own)
    months = (last - days[0]) // _MONTH if days.size >= _FEWEST_DAYS else 0
    if months < 4:
        return last
    counts, patients = own[::-1][: months * _MONTH], followed[::-1][: months * _MONTH]
    monthly, patient_days = (each.reshape(months, _MONTH).sum(axis=1) for each in (counts, patients))
    rates, monthly = monthly / np.maximum(patient_days, 1), monthly[:24]
    # The usual rate is a median, so that neither the thin months nor an epidemic set it. The last year suits a growing
    # feed, and the last two years suit a long delay.
    usual = max(np.median(rates[:12]), np.median(rates[:24]))
    if usual < np.quantile(rates, 0.75) / 3:  # it has dwindled for years, as where each patient's dates are shifted
        return last
    counts = counts[:_LOOK_BACK_DAYS]
    expected = np.cumsum(usual * patients[:_LOOK_BACK_DAYS])
    seen, spans = np.cumsum(counts), np.arange(1, len(counts) + 1)
    missing = expected - seen
    # A patient's records cluster, so counts are overdispersed. Their variance is estimated from month-to-month changes:
    # the median absolute difference of two normal values is 0.95 of their standard deviation.
    dispersion = max(1, (np.median(np.abs(np.diff(monthly))) / 0.95) ** 2 / max(np.median(monthly), 1))
    # Four standard deviations rule out chance, and a month's length rules out holidays.
    is_thin = (seen <= 0.6 * expected) & (missing >= np.maximum(4 * np.sqrt(dispersion * expected), _FEWEST_MISSING))
    if not is_thin[(spans >= max(_MONTH, 2 * _longest_recent_gap(own))) & (spans <= 4 * _MONTH)].any():
        return last
    thin_days = int(np.argmax(0.8 * expected - seen)) + 1
    return max(last - min(2 * thin_days, _LONGEST_DELAY_DAYS), int(days[0]))


def _outcomes_go_on(feed: np.ndarray, outcomes: np.ndarray, end: int) -> bool:
    """Whether more outcomes follow a feed's end than its own fall explains, as when a register supplies them."""
    recent = slice(max(0, end - _LOOK_BACK_DAYS), end + 1)
    expected = feed[end + 1 :].sum() * outcomes[recent].sum() / max(feed[recent].sum(), 1)
    return bool(outcomes[end + 1 :].sum() > 1.5 * expected + 3 * np.sqrt(expected) + 2)

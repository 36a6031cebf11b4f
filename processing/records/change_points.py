"""Change-point tests for an export's daily records: where a count falls, and where a lab test's values change scale.

Both scan the possible days for the largest likelihood ratio. Sound records also have holidays, seasons, epidemics and
slow trends. So where the usual rate can be estimated in several ways, the lowest is taken, which raises fewest alarms.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.records.arrivals import YEAR, Tally

LOOK_BACK_DAYS = 2 * YEAR
# The log likelihood ratio that a change must reach. It allows for testing some thirty feeds in each export.
LEAST_EVIDENCE = 11.5
# Shares of the usual rate. A feed has stopped, had a gap, or thinned out if it falls to these.
STOPPED, IN_A_GAP, THIN = 0.1, 0.25, 2 / 3
SHORTEST_STOP, SHORTEST_THINNING = 7, 28  # days. A long weekend is no stop, and Christmas no thinning
GAP_LENGTHS = (28, 56, 112, 224, 448)
# The share of the usual rate that parts sound days from the others, for each of those three falls. These do not depend
# on how far the feed fell, so that next month's records leave the day of a fall where it was.
_DIVIDING_SHARE = {STOPPED: 0.2, IN_A_GAP: 1 / 2, THIN: 0.8}
ONE_THINNING_DAYS = 120  # falls so close together are one, as where records are still arriving
_FEWEST_TO_RESUME = 8  # records, above that share of the usual rate, that show a gap to be over
LEAST_FACTOR = 1.8  # the least change in scale that counts as another unit. Pounds and kilograms differ by 2.2
LEAST_STEADY_FACTOR = 1.25  # for a test whose values vary little, as a pressure does
_BINS, _FEWEST_DAYS, _FEWEST_VALUES = 12, 10, 10
_MEDIAN_OF_CHI_SQUARED = 0.455


class Shortfall(NamedTuple):
    start: int  # the position of its first day
    end: int  # and of the day after its last. Unless it is a gap, a further fall starts there, or the records end
    seen: float
    expected: float
    is_gap: bool = False
    deepenings: tuple["Shortfall", ...] = ()  # the further falls that soon followed, and count as part of it

    @property
    def share(self) -> float:
        return self.seen / self.expected

    @property
    def is_stop(self) -> bool:
        return not self.is_gap and self.share <= STOPPED


class Rescaling(NamedTuple):
    start: int
    factor: float


def find_shortfalls(
    tally: Tally,
    activity: np.ndarray,
    exposures: Sequence[np.ndarray],
    *,
    since: int = 0,
    gaps_since: int = 0,
    least_evidence: float = LEAST_EVIDENCE,
) -> list[Shortfall]:
    """Each gap in a feed, and each day from which it stops or thins out up to the last, in their order.

    After one fall the search goes on from the new level, as in binary segmentation. So no fall hides a later one.

    Args:
        tally: The feed's patients on each day.
        activity: The patients with any record on each day, which shows the dates that the export covers.
        exposures: Daily numbers whose fall would explain the feed's, such as the patients still followed.
        since: The position of the first day that was counted.
        gaps_since: A gap must last until this position or later.
        least_evidence: The log likelihood ratio that a shortfall must reach.
    """
    first = max(since, int(np.argmax(activity > 0)))
    daily = tally.daily.astype(float)

    def scan(start: int, end: int) -> _ShortfallScan:
        """It counts positions from `first`, and looks back no further than `start`."""
        days = slice(first, first + end)
        own = tally._replace(daily=daily[days])
        return _ShortfallScan(own, activity[days], [each[days] for each in exposures], start, least_evidence)

    def falls(start: int, end: int) -> list[Shortfall]:
        fall = scan(start, end).ending()
        return [*falls(start, fall.start), fall, *falls(fall.start, end)] if fall else []

    length = len(daily) - first
    # A gap makes the time since its start look thin, and the same months a year later look like a low season. So it is
    # filled at the usual rate, and the search goes on.
    gaps: list[Shortfall] = []
    while further := [each for each in scan(0, length).gaps(gaps_since - first) if _is_apart(each, gaps)]:
        gaps += further
        for gap in further:
            daily[first + gap.start : first + gap.end] = gap.expected / (gap.end - gap.start)
    found = [*gaps, *_in_turn(falls(0, length), daily[first:])]
    return sorted(_moved(each, first) for each in found)


def _is_apart(gap: Shortfall, others: list[Shortfall]) -> bool:
    return all(gap.end <= each.start or each.end <= gap.start for each in others)


def _moved(shortfall: Shortfall, days: int) -> Shortfall:
    deepenings = tuple(_moved(each, days) for each in shortfall.deepenings)
    return shortfall._replace(start=shortfall.start + days, end=shortfall.end + days, deepenings=deepenings)


def _in_turn(falls: list[Shortfall], daily: np.ndarray) -> Iterator[Shortfall]:
    """Falls in their order, each of which lasts until the next. One that only deepens the one before is part of it."""
    distinct = falls[:1] + [
        later
        for earlier, later in pairwise(falls)
        if later.start - earlier.start > ONE_THINNING_DAYS
        or (later.is_stop and later.end - later.start >= SHORTEST_THINNING)
    ]
    for fall, end in zip(distinct, [*(each.start for each in distinct[1:]), len(daily)], strict=False):
        usual = fall.expected / (fall.end - fall.start)
        seen, expected = float(daily[fall.start : end].sum()), usual * (end - fall.start)
        if seen <= _DIVIDING_SHARE[THIN] * expected:
            deepenings = tuple(each for each in falls if fall.start < each.start < end)
            yield Shortfall(fall.start, end, seen, expected, deepenings=deepenings)


def _cumulative(daily: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(daily))


def _log_likelihood_ratio(before: np.ndarray, seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For a change in a Poisson rate. If the rate behind the count `before` had held, `seen` would be `expected`."""
    common = (before + seen) / np.maximum(before + expected, 1e-9)
    common = np.maximum(common, 1e-9)
    return seen * np.log(np.maximum(seen, 1e-9) / np.maximum(expected * common, 1e-9)) - before * np.log(common)


def _poisson_upper_limit(count: float) -> float:
    """About the upper 97.5% limit of a Poisson count's mean."""
    return (np.sqrt(count) + 1.2) ** 2


def _records_per_patient(tally: Tally, days: int) -> float:
    """A patient's records in so many days. They come and go together, which multiplies a count's variance by this."""
    records = tally.daily.sum()
    return max(1.0, min(records / tally.patients, records / tally.patient_years * days / YEAR))


class _ShortfallScan:
    """The search for one feed's shortfalls. It keeps cumulative sums, so a stretch's count is one subtraction."""

    def __init__(
        self, tally: Tally, activity: np.ndarray, exposures: Sequence[np.ndarray], first: int, least_evidence: float
    ) -> None:
        self._tally, self._length, self._first, self._least_evidence = tally, len(tally.daily), first, least_evidence
        self._days = np.flatnonzero(tally.daily)
        self._own, self._activity = _cumulative(tally.daily), _cumulative(activity)
        self._exposures = np.array([_cumulative(each) for each in (np.ones(self._length), *exposures)])

    def ending(self) -> Shortfall | None:
        """The clearest shortfall that runs to the last day."""
        candidates = []
        for start, limit in self._endings():
            # A fall is no thinning if the days before it are so few that they may have been a high season. Days
            # that follow an earlier fall, where a later scan starts, are none.
            if not self._first and start < min(YEAR, self._length - start):
                limit = STOPPED
            candidates.append(self._evidence_for(start, self._length, limit))
        evidence, found = max(candidates, default=(0, None), key=lambda each: each[0])
        if not found or evidence < self._least_evidence:
            return None
        start, _ = self._likeliest_start(found, STOPPED if found.is_stop else THIN)
        usual = found.expected / (found.end - found.start)
        return None if self._is_usual_silence(start, self._length) else self._shortfall(start, self._length, usual)

    def gaps(self, since: int) -> Iterator[Shortfall]:
        """The shortfalls after which the feed came back."""
        is_open = np.ones(self._length + 1, bool)  # the days that are in no gap so far
        for length in GAP_LENGTHS:
            ends = np.arange(max(since, self._first + length + 1), self._length)
            rough = self._rough_evidence(ends - length, ends, IN_A_GAP)
            while rough.max(initial=0) >= self._least_evidence:
                end = int(ends[rough.argmax()])
                rough[np.abs(ends - end) < length / 2] = 0
                if is_open[end - length : end].all() and (gap := self._gap_around(end - length, end)):
                    if gap.end < self._length and is_open[gap.start : gap.end].all():
                        yield gap
                    is_open[gap.start : gap.end] = False

    def _endings(self) -> Iterator[tuple[int, float]]:
        """Starts to try, each with the share to fall to. Of lengths within a factor of √2, only the likeliest."""
        starts = np.arange(self._first + 1, self._length - SHORTEST_STOP + 1)
        lengths = self._length - starts
        limits = np.where(lengths < SHORTEST_THINNING, STOPPED, THIN)
        evidence = self._rough_evidence(starts, np.full(len(starts), self._length), limits)
        bands = np.floor(2 * np.log2(lengths))
        for band in np.unique(bands[evidence >= self._least_evidence]):
            best = np.argmax(np.where(bands == band, evidence, 0))
            yield int(starts[best]), limits[best]
        if self._days.size and self._first < self._days[-1] < self._length - SHORTEST_STOP:
            yield int(self._days[-1]) + 1, STOPPED

    def _gap_around(self, start: int, end: int) -> Shortfall | None:
        """The whole shortfall of which this stretch is a part, if it is one. It may run to the last day."""
        evidence, found = self._evidence_for(start, end, IN_A_GAP)
        if not found or evidence < self._least_evidence:
            return None
        start, cusum = self._likeliest_start(found, IN_A_GAP)
        usual = found.expected / (found.end - found.start)
        # The sum rises throughout the gap. The feed is back once the sum has fallen from its peak by a few days' worth.
        since = cusum[start:]
        is_back = np.maximum.accumulate(since) - since >= max(_FEWEST_TO_RESUME, 3 * usual)
        end = start + int(np.argmax(since[: is_back.argmax()])) if is_back.any() else self._length
        if end < self._length and self._evidence_for(start, end, _DIVIDING_SHARE[IN_A_GAP])[0] < self._least_evidence:
            return None  # seen whole, it may turn out to be a low season
        return self._shortfall(start, end, usual)._replace(is_gap=True)

    def _is_usual_silence(self, start: int, end: int) -> bool:
        """Whether a stretch is within two of the feed's usual waits, as where records are dated by the month."""
        days = self._days[self._days < start][-30:]
        return end - start <= 2 * np.diff(days).max(initial=0)

    def _evidence_for(self, start: int, end: int, limit: float) -> tuple[float, Shortfall | None]:
        """The quasi-Poisson log likelihood ratio that a stretch has at most `limit` of its usual records, or 0."""
        first = max(self._first, start - LOOK_BACK_DAYS)
        # Records on only a few days give no usual rate.
        if np.count_nonzero(self._tally.daily[first:start]) < _FEWEST_DAYS or self._is_usual_silence(start, end):
            return 0, None
        rates, dispersion = self._usual_rates(first, start)
        seen, expected = self._own[end] - self._own[start], self._expected(rates, start, end)
        if seen > STOPPED * expected:
            expected = min(expected, self._expected_by_trend(start, end))
        if not expected or seen > limit * expected:
            return 0, None
        before, days = self._own[start] - self._own[first], end - start
        evidence = _log_likelihood_ratio(before, seen, np.array(expected))
        if seen > STOPPED * expected and days > YEAR:
            # A slow decline adds up over the years. A fall shows between the year before it and the year after.
            before, days = self._own[start] - self._own[max(first, start - YEAR)], YEAR
            expected_soon = min(self._expected(rates, start, start + YEAR), before * YEAR / min(start - first, YEAR))
            seen_soon = self._own[start + YEAR] - self._own[start]
            evidence = _log_likelihood_ratio(before, seen_soon, np.array(expected_soon))
            if seen_soon > limit * expected_soon:
                return 0, None
        dispersion = max(dispersion, _records_per_patient(self._tally, days))
        return float(evidence / dispersion), Shortfall(start, end, seen, expected)

    def _likeliest_start(self, found: Shortfall, fall: float) -> tuple[int, np.ndarray]:
        """The lowest point of a cumulative sum (CUSUM; Page, 1954) that falls on sound days, and that sum.

        The day and the usual rate before it are found from each other in turn, and so do not depend on later records.
        """
        first, start = max(self._first + 1, found.start - min(found.end - found.start, YEAR)), found.start
        usual = found.expected / (found.end - found.start)
        for _ in range(3):
            cusum = _DIVIDING_SHARE[fall] * usual * np.arange(self._length + 1) - self._own
            start = first + int(np.argmin(cusum[first : found.end]))
            since = max(self._first, start - LOOK_BACK_DAYS)
            if np.count_nonzero(self._tally.daily[since:start]) >= _FEWEST_DAYS:
                usual = self._usual_rates(since, start)[0][0]
        return start, cusum

    def _shortfall(self, start: int, end: int, usual: float) -> Shortfall:
        return Shortfall(start, end, float(self._own[end] - self._own[start]), usual * (end - start))

    def _rough_evidence(self, starts: np.ndarray, ends: np.ndarray, limits: np.ndarray | float) -> np.ndarray:
        """A quick upper bound on `evidence_for`, for many stretches at once, by the mean rate of two years before."""
        firsts = np.minimum(np.maximum(self._first, starts - LOOK_BACK_DAYS), starts)
        before, seen = self._own[starts] - self._own[firsts], self._own[ends] - self._own[starts]
        earlier = self._exposures[:, starts] - self._exposures[:, firsts]
        expected = before * _least_ratio(self._exposures[:, ends] - self._exposures[:, starts], earlier)
        return np.where(seen <= limits * expected, _log_likelihood_ratio(before, seen, expected), 0)

    def _usual_rates(self, first: int, start: int) -> tuple[np.ndarray, float]:
        """The feed's usual rate per unit of each exposure, and its dispersion: its variance over a Poisson count's.

        A rate is the least of the mean, the median, which an epidemic does not raise, and the latest quarter's.
        """
        levels = np.linspace(self._activity[first], self._activity[start], _BINS + 1)[1:-1]
        edges = np.unique([first, *np.searchsorted(self._activity, levels).clip(first, start), start])
        # A few great days, such as a yearly survey's or a cohort's first, say nothing of the others: Winsorise them.
        daily = self._tally.daily[first:start]
        usual = _cumulative(np.minimum(daily, np.sort(daily)[-_FEWEST_DAYS]))
        counts, exposures = np.diff(usual[edges - first]), np.diff(self._exposures[:, edges])
        is_dense = exposures.all(axis=1)  # the others are too sparse to explain anything
        exposures, rates = exposures[is_dense], np.full(len(exposures), np.nan)
        means = counts.sum() / exposures.sum(axis=1)
        latest = _poisson_upper_limit(counts[-3:].sum()) / exposures[:, -3:].sum(axis=1)
        rates[is_dense] = np.minimum(np.minimum(means, _medians((counts + 1) / exposures)), latest)
        if len(counts) < 2:
            return rates, np.inf
        # The mean square successive difference (von Neumann and others, 1941), which a trend does not inflate.
        steps = np.diff(counts / exposures) ** 2 / (1 / exposures[:, 1:] + 1 / exposures[:, :-1]) / means[:, None]
        return rates, min(steps.sum(axis=1).min() / steps.shape[1], _medians(steps).min() / _MEDIAN_OF_CHI_SQUARED)

    def _expected(self, rates: np.ndarray, start: int, end: int) -> float:
        """A stretch's expected count: the least that any exposure gives, and at most that season's in another year."""
        exposure = self._exposures[:, end] - self._exposures[:, start]
        expected, length = float(np.nanmin(rates * exposure)), end - start
        last_year = self._activity[start] - self._activity[max(start - YEAR, 0)]
        for other in (start - YEAR, start + YEAR) if length < YEAR else ():
            # The other year counts if the export covers it, and has more than a few backdated records there.
            around = np.clip(other + length // 2 + np.array([-YEAR, YEAR]) // 2, 0, self._length)
            if self._first <= other <= self._length - length and np.diff(self._activity[around])[0] >= last_year / 4:
                edge = length // 20  # a season does not start on the same day each year
                then = (self._own[other + length - edge] - self._own[other + edge]) * length / (length - 2 * edge)
                return min(expected, _poisson_upper_limit(then))
        return expected

    def _expected_by_trend(self, start: int, end: int) -> float:
        """A stretch's expected count, if a decline over the four years before it went on at its pace."""
        if start - self._first < 2 * LOOK_BACK_DAYS:
            return np.inf
        earlier, later = np.diff(self._own[[start - 2 * LOOK_BACK_DAYS, start - LOOK_BACK_DAYS, start]])
        pace = max(later / max(earlier, 1), 0.5)  # a steeper one is the end of a burst, and no trend
        steps = (LOOK_BACK_DAYS + end - start) / 2 / LOOK_BACK_DAYS  # from the middle of one stretch to the other's
        return later / LOOK_BACK_DAYS * pace**steps * (end - start) if pace < 0.8 else np.inf


def _medians(rows: np.ndarray) -> np.ndarray:
    """Of each row. NumPy's own takes ten times as long on a dozen numbers."""
    ordered, size = np.sort(rows), rows.shape[1]
    return (ordered[:, (size - 1) // 2] + ordered[:, size // 2]) / 2


def _least_ratio(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The least of `later / earlier` in each column, whose rows are exposures. 0 if none has an earlier value."""
    ratios = np.divide(later, earlier, out=np.full(later.shape, np.inf), where=earlier > 0).min(axis=0)
    return np.where(np.isfinite(ratios), ratios, 0)


def find_rescalings(log_values: np.ndarray, repeats: float, least_evidence: float = LEAST_EVIDENCE) -> list[Rescaling]:
    """Each day from which a test's values are some factor off those before, in their order, by binary segmentation.

    Args:
        log_values: For each day, the number of values, the sum of their log2, and the sum of its squares.
        repeats: How many values a patient has in a year. These are not independent.
        least_evidence: The log likelihood ratio that a change must reach.
    """

    def between(first: int, end: int) -> list[Rescaling]:
        found = _clearest_rescaling(log_values[:, first:end], repeats, least_evidence)
        if not found:
            return []
        start = first + found.start
        return [*between(first, start), Rescaling(start, found.factor), *between(start, end)]

    return between(0, log_values.shape[1])


def least_shift(spread: float) -> float:
    """The least move in the mean of a test's log2 values that counts, given their standard deviation.

    A test with widely spread values, such as CRP, moves far with the mix of patients. A steady one does not.
    """
    return min(max(np.log2(LEAST_FACTOR), spread), max(np.log2(LEAST_STEADY_FACTOR), 1.5 * spread))


def _clearest_rescaling(log_values: np.ndarray, repeats: float, least_evidence: float) -> Rescaling | None:
    """The day from which the values differ most surely from those of the two years before, by a two-sample z test."""
    sums = np.array([_cumulative(each) for each in log_values])
    starts = np.flatnonzero(log_values[0])
    before, after = sums[:, starts] - sums[:, np.maximum(starts - LOOK_BACK_DAYS, 0)], sums[:, -1:] - sums[:, starts]
    # The usual values must be worth ten patients' years. Those of a few patients are their own, however many.
    has_enough = (before[0] >= max(2 * _FEWEST_VALUES, MIN_PATIENTS * repeats)) & (after[0] >= _FEWEST_VALUES)
    if not has_enough.any():
        return None
    starts, before, after = starts[has_enough], before[:, has_enough], after[:, has_enough]
    means = before[1] / before[0], after[1] / after[0]
    shift = means[1] - means[0]
    squares = before[2] - before[0] * means[0] ** 2, after[2] - after[0] * means[1] ** 2
    variance = np.maximum((squares[0] + squares[1]) / (before[0] + after[0]), 1e-4)
    evidence = shift**2 / variance / (1 / before[0] + 1 / after[0]) / 2
    best = int(evidence.argmax())
    spread = np.sqrt(max(squares[0][best], 0) / before[0, best])
    if abs(shift[best]) < least_shift(spread) or evidence[best] < least_evidence * repeats:
        return None
    # A few days' patients, as at a screening, can differ from the usual ones by a small factor.
    if abs(shift[best]) < np.log2(LEAST_FACTOR) and np.count_nonzero(log_values[0, starts[best] :]) < _FEWEST_DAYS:
        return None
    return Rescaling(int(starts[best]), float(2 ** shift[best]))

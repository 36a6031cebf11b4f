"""Finding groups of patients who all lack a kind of record: a site's, or a stretch of the order that files are in.

A table that was cut off, or that lost a page, leaves such a stretch and no mark on any date. Each patient's chance of
having the kind of record is that of other patients of their age who are seen as often and as lately (indirect
standardisation). The likeliest stretch is then found by a Bernoulli CUSUM (Page, 1954).
"""

import math
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.arrays import to_numpy
from heartline.processing.readers.codings import DOMAINS
from heartline.processing.records.arrivals import KIND, YEAR, Feed
from heartline.processing.records.change_points import LEAST_EVIDENCE, STOPPED
from heartline.processing.records.days import ADMISSION, ALL, DEATH
from heartline.processing.study import Study
from heartline.processing.study.sections import OUTCOME

_MOST_PATIENTS = 20_000  # a larger export is sampled by its patients' hashes, and so alike on any number of shards
_SHORTEST_STRETCH = 0.02  # of the patients. A household or a day's newcomers may well all lack something
_LEFT, _SUREST = 0.05, 0.95  # the share of its records that a hole keeps, and the highest chance of having one
_FEWEST_ALIKE = 20
# The edges of the strata.
_AGES, _RECORDS, _DAYS = (18, 45, 65, 80), (3, 10, 40), (YEAR // 2, YEAR, 2 * YEAR, 4 * YEAR)
_FACTS = ("records", "ago", "since", "first", "last")


class Hole(NamedTuple):
    feed: Feed
    patients: int
    seen: int  # of those, the ones who have the kind of record
    expected: int
    order: str | None = None  # None for a site. Otherwise "ids", "patients", or the kind of record whose order it is
    start: float = 0  # this and `end` are shares of all the patients, in that order
    end: float = 1


def sample_patients(shard: Shard, patients: Table, events: Table, types: Table, everyone: int, day: date) -> pa.Table:
    """For some patients and each kind of record: their number, days since the last and the first, and origins."""
    columns = ", ".join(
        f"coalesce(max({fact}) FILTER (domain = '{domain}'), {10**6 if fact == 'ago' else 0}) AS {domain}_{fact}"
        for domain in DOMAINS
        for fact in _FACTS
    )
    return shard.arrow(
        f"""WITH chosen AS MATERIALIZED (FROM patients WHERE hash(patient) % $step = 0),
        -- Numbers are quicker to group by than text.
        marked AS MATERIALIZED (
            SELECT type_id, list_position($domains::VARCHAR[], domain) AS place, '{OUTCOME}' IN concepts AS is_outcome,
                stay_nights = 0 AS is_admission
            FROM types),
        kinds AS (
            SELECT patient, ($domains::VARCHAR[])[place] AS domain, count(*) AS records,
                $day - max(time)::DATE AS ago, $day - min(time)::DATE AS since, min(origin) AS first,
                max(origin) AS last, bool_or(is_outcome) AS has_outcome, bool_or(is_admission) AS has_admission
            FROM events SEMI JOIN chosen USING (patient) JOIN marked USING (type_id) GROUP BY patient, place)
        SELECT patient_id, origin, coalesce(site, '') AS site, ($day - birth) // {YEAR} AS age,
            (death IS NOT NULL OR undated_death)::INT AS has_died,
            count(*) FILTER (has_outcome) AS {OUTCOME}, count(*) FILTER (has_admission) AS {ADMISSION}, {columns}
        FROM chosen LEFT JOIN kinds USING (patient) GROUP BY ALL""",
        patients=patients,
        events=events,
        types=types,
        domains=list(DOMAINS),
        step=_step(everyone),
        day=day,
    )


def _step(everyone: int) -> int:
    return max(math.ceil(everyone / _MOST_PATIENTS), 1)


def find_holes(
    samples: Iterable[pa.Table], sites: Collection[str], everyone: int, study: Study, carriers: Collection[str]
) -> list[Hole]:
    """The holes in each kind of record, from each shard's `sample_patients`. The `carriers` hold the outcome."""
    table = pa.concat_tables(samples).sort_by("patient_id")
    if len(table) < 2 * MIN_PATIENTS:
        return []
    sample, step = _Sample(table), _step(everyone)
    found = [hole for kind in (ALL, *DOMAINS, DEATH) for hole in sample.holes(kind, sites)]
    for kind in _kinds_of_outcome(study):
        explained = {each.feed.site for each in found if each.feed.name in carriers and each.feed.name != DEATH}
        others = [site for site in sites if site not in explained]
        found += sample.sites_without_outcomes(kind, others, only_inpatients=study.index.kind.needs_stays)
    return [
        each._replace(patients=each.patients * step, seen=each.seen * step, expected=each.expected * step)
        for each in found
    ]


def _kinds_of_outcome(study: Study) -> list[str]:
    """Each is tested by itself, since a site's deaths would hide its lack of admissions. Given labels need neither."""
    outcome = study.outcome
    is_coded = outcome.has_codes and not {"diagnosis", "admission"}.isdisjoint(outcome.events)
    return [kind for kind, counts in {ADMISSION: "admission" in outcome.events, OUTCOME: is_coded}.items() if counts]


class _Sample:
    def __init__(self, table: pa.Table) -> None:
        """`table` is in the order of its ids, as text."""
        self._site = np.array(table["site"].to_pylist())
        self._age, self._has_died = to_numpy(table["age"]), to_numpy(table["has_died"]) > 0
        self._outcomes = {kind: to_numpy(table[kind]) > 0 for kind in (ADMISSION, OUTCOME)}
        self._records, self._ago, self._since, first, last = (
            np.array([to_numpy(table[f"{domain}_{fact}"]) for domain in DOMAINS]) for fact in _FACTS
        )
        lengths = [len(each) for each in table["patient_id"].to_pylist()]
        self._orders = [
            ("ids", np.arange(len(table))),
            ("ids", np.argsort(lengths, kind="stable")),  # as numbers
            ("patients", np.argsort(to_numpy(table["origin"]), kind="stable")),
        ]
        # An export that is made patient by patient has the same order in all its tables, whatever that order is.
        for domain, starts, ends in zip(DOMAINS, first, last, strict=True):
            order = np.flatnonzero(starts)[np.argsort(starts[starts > 0], kind="stable")]
            is_grouped = (starts[order] < ends[order])[:-1] & (ends[order][:-1] < starts[order][1:])
            if 2 * is_grouped.sum() > len(order):
                self._orders.append((domain, order))

    def holes(self, kind: str, sites: Collection[str]) -> Iterator[Hole]:
        has, counts, strata = self._facts(kind)
        if np.count_nonzero(has & counts) < MIN_PATIENTS:
            return
        for hole in self._empty_sites(kind, sites, has, counts, strata):
            yield hole
            counts = counts & (self._site != hole.feed.site)
        found = (_stretch(kind, name, order, has, counts, strata) for name, order in self._orders if name != kind)
        if widest := max(filter(None, found), key=lambda each: each.expected - each.seen, default=None):
            yield widest

    def sites_without_outcomes(self, kind: str, sites: Collection[str], only_inpatients: bool) -> Iterator[Hole]:
        """No stretch is looked for, since many a cohort lists its cases together."""
        counts = self._outcomes[ADMISSION] if only_inpatients else self._records.sum(axis=0) > 0
        # There is no wider stratum to fall back on, since the old say nothing of how many of the young fall ill.
        strata = 10 * np.digitize(self._age, _AGES) + np.digitize(self._since.max(axis=0), _DAYS)
        return self._empty_sites(kind, sites, self._outcomes[kind], counts, np.array([strata]))

    def _empty_sites(
        self, kind: str, sites: Collection[str], has: np.ndarray, counts: np.ndarray, strata: np.ndarray
    ) -> Iterator[Hole]:
        for site in sites:
            own = counts & (self._site == site)
            chances = _chances(has, counts & ~own, strata)[own]
            evidence = _scores(has[own], chances).sum()
            if evidence >= LEAST_EVIDENCE + math.log(len(sites)) and _is_empty(has[own], chances):
                yield Hole(Feed(KIND, kind, site), int(own.sum()), int(has[own].sum()), round(chances.sum()))
                counts = counts & ~own

    def _facts(self, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Who has this kind of record, who can show its lack, and each patient's wide and narrow stratum."""
        ages, is_other = np.digitize(self._age, _AGES), np.array([domain != kind for domain in DOMAINS])
        others = self._records[is_other].sum(axis=0)
        if kind == ALL:  # those who died before an export's first day have no record in it
            return others > 0, ~self._has_died, np.array([0 * ages, ages])
        if kind == DEATH:  # few records may be its consequence, so only the time since the first one counts
            followed = np.digitize(self._since.max(axis=0), _DAYS)
            return self._has_died, others > 0, np.array([followed, 10 * ages + followed])
        often, lately = np.digitize(others, _RECORDS), np.digitize(self._ago[is_other].min(axis=0), _DAYS[1::2])
        return self._records[DOMAINS.index(kind)] > 0, others > 0, np.array([often, 100 * ages + 10 * lately + often])


def _chances(has: np.ndarray, known: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """For each patient, the share of the `known` ones who have the record, in the narrowest stratum that has enough."""
    chances = np.zeros(len(has))
    for stratum in strata:
        sizes, having = np.bincount(stratum, known)[stratum], np.bincount(stratum, has & known)[stratum]
        chances = np.where(sizes >= _FEWEST_ALIKE, having / np.maximum(sizes, 1), chances)
    return chances


def _scores(has: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Each patient's log likelihood ratio for being in a hole."""
    chances = np.minimum(chances, _SUREST)
    return np.where(has, math.log(_LEFT), np.log((1 - _LEFT * chances) / (1 - chances)))


def _is_empty(has: np.ndarray, chances: np.ndarray) -> bool:
    return len(has) >= MIN_PATIENTS and bool(has.sum() < STOPPED * chances.sum())


def _stretch(
    kind: str, name: str, order: np.ndarray, has: np.ndarray, counts: np.ndarray, strata: np.ndarray
) -> Hole | None:
    places = np.flatnonzero(counts[order])
    in_turn, chances = order[places], _chances(has, counts, strata)
    sums = np.append(0, np.cumsum(_scores(has[in_turn], chances[in_turn])))
    end = int(np.argmax(sums - np.minimum.accumulate(sums)))
    start = int(np.argmin(sums[: end + 1]))
    # A file is most often cut at its end. A stretch that could lie anywhere needs a Bonferroni correction.
    least = LEAST_EVIDENCE + (0 if end == len(places) else math.log(len(places)))
    if sums[end] - sums[start] < least or end - start < _SHORTEST_STRETCH * len(places):
        return None
    inside, outside = in_turn[start:end], counts.copy()
    outside[inside] = False
    chances = _chances(has, outside, strata)[inside]
    if _scores(has[inside], chances).sum() < least or not _is_empty(has[inside], chances):
        return None
    shares = float(places[start] / len(order)), float((places[end - 1] + 1) / len(order))
    return Hole(Feed(KIND, kind), len(inside), int(has[inside].sum()), round(chances.sum()), name, *shares)

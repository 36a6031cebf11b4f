"""Rows as time at risk: how much of each period of the horizon each was followed for, and whether an event ended it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from heartline.training.estimators.hazards import LARGEST_LOG
from heartline.training.rows import calendar_years, has_outcome

PERIODS = 5
OTHERS_PER_EVENT, FEWEST_OTHERS = 3, 5000  # rows in a sample


def sample_sizes(events: int, most_events: int) -> tuple[int, int]:
    """The rows with the event that a sample has, and the most without it."""
    events = min(events, most_events)
    return events, max(FEWEST_OTHERS, OTHERS_PER_EVENT * events)


@dataclass(frozen=True)
class Exposure:
    event: np.ndarray  # true or false
    period: np.ndarray  # in which the row ended
    time: np.ndarray  # rows by periods, from 0 to 1
    weight: np.ndarray
    patient: np.ndarray  # a number
    year: np.ndarray
    period_years: float
    is_timed: bool  # a label file says whether the outcome came, and not when

    @classmethod
    def of(cls, rows: pd.DataFrame, cause: str, horizon: float, periods: int = PERIODS) -> Self:
        """`cause` is a value of the column `event`. A table without `days` is read by `label` and `weight`."""
        if "days" in rows:
            event, weight = (rows["event"] == cause).to_numpy(bool), np.ones(len(rows))
            days = rows["days"].to_numpy(float)
        else:
            event, weight = has_outcome(rows) & (cause == "outcome"), rows["weight"].to_numpy(float, na_value=0)
            days = np.full(len(rows), horizon)
        is_timed = bool((days < np.floor(horizon)).any())
        periods = periods if is_timed else 1
        ends = (days.clip(0.5, horizon) / horizon if is_timed else np.ones(len(rows))) * periods
        patient = pd.factorize(rows["patient_id"], sort=True)[0]
        time = (ends[:, None] - np.arange(periods)).clip(0, 1)
        return cls(
            event,
            np.ceil(ends).astype(int) - 1,
            time,
            weight,
            patient,
            calendar_years(rows),
            horizon / 365.25 / periods,
            is_timed,
        )

    @property
    def patients_with_event(self) -> int:
        return len(np.unique(self.patient[self.event & (self.weight > 0)]))

    def weighted(self, factor: np.ndarray) -> Self:
        return replace(self, weight=self.weight * factor)

    def sample(self, most_events: int, seed: int) -> tuple[np.ndarray, Self]:
        """Some rows' places, and those rows weighted to stand for all. Rows without the event say little each."""
        random, factor = np.random.default_rng(seed), np.zeros(len(self.event))
        for side, size in zip((True, False), sample_sizes(int(self.event.sum()), most_events), strict=True):
            places = np.flatnonzero((self.event == side) & (self.weight > 0))
            factor[random.permutation(places)[:size]] = max(1, len(places) / max(size, 1))
        kept = np.flatnonzero(factor)
        patient = np.unique(self.patient[kept], return_inverse=True)[1]
        event, weight = self.event[kept], (self.weight * factor)[kept]
        # One event shows in several rows of its patient. Weighted so that it counts once, a penalty means the same
        # however many rows a patient has.
        weight = weight * len(np.unique(patient[event])) / (weight @ event)
        columns = event, self.period[kept], self.time[kept], weight
        return kept, type(self)(*columns, patient, self.year[kept], self.period_years, self.is_timed)

    def without_overlap(self) -> Self:
        """Each row only up to its patient's next, so that every day of follow-up and every event counts once."""
        if not self.is_timed:
            return self
        order, gap = np.lexsort((self.year, self.patient)), np.empty(len(self.year))
        is_last = np.diff(self.patient[order], append=-1) != 0
        gap[order] = np.where(is_last, np.inf, np.diff(self.year[order], append=0)) / self.period_years
        time = np.minimum(self.time, (gap[:, None] - np.arange(self.time.shape[1])).clip(0, 1))
        event = self.event & (self.time.sum(axis=1) <= gap + 1e-6)
        return replace(self, event=event, time=time)

    def with_the_dead_at_risk(self, has_died: np.ndarray, has_left: np.ndarray) -> Self:
        """Fine and Gray's time at risk, whose one hazard gives the risk with no model of death.

        The dead stay at risk to the horizon, with the chance that they would have stayed in follow-up.
        """
        leaving = np.bincount(self.period, has_left, self.time.shape[1]) / self.time.sum(axis=0).clip(1e-9)
        after = (1 - self.time) * has_died[:, None]
        hazard = after * leaving
        return replace(self, time=self.time + after * np.exp(hazard / 2 - hazard.cumsum(axis=1)))

    def expected(self, levels: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """The events expected in each row and period."""
        counts = self.time * np.exp(levels) * np.exp(np.minimum(margin, LARGEST_LOG))[:, None]
        if not self.is_timed:  # such a row was at risk only until its event, whenever that came
            whole = counts[self.event].clip(1e-12, 500)
            counts[self.event] = 1 - whole / np.expm1(whole)
        return counts

    def losses(self, levels: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """Each row's negative log likelihood, times its weight."""
        total = self.time @ np.exp(levels) * np.exp(np.minimum(margin, LARGEST_LOG))
        if self.is_timed:
            return self.weight * (total - self.event * (levels[self.period] + margin))
        return self.weight * np.where(self.event, -np.log(-np.expm1(-total.clip(1e-300))), total)

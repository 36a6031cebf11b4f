"""Holding the share of patients who have each feed against that in the training records, overall and at each site."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from heartline.processing.records.arrivals import EVERYTHING, YEAR, Arrivals, Feed
from heartline.processing.records.days import DEATH
from heartline.processing.records.profile import Profile
from heartline.processing.study.sections import OUTCOME

# A feed has vanished if at least so many patients were expected to have it, and under this share of them do.
FEWEST_EXPECTED, VANISHED = 20, 0.05
# It is scarce if the odds of having it are this many times lower. What only a minority have depends much on who the
# patients are, and so must fall further.
_TIMES_LOWER, _TIMES_LOWER_IF_RARE = 3, 8
_NEARLY_ALL = 0.95  # a higher share counts as this
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Shares:
    """Each share is of the patients who have any record in the last year."""

    arrivals: Arrivals
    profile: Profile

    def usual(self, feed: Feed) -> float:
        """Training's share. A site that training lacked is held to the lowest of any that it had."""
        profile = self.profile
        if not feed.site or not profile.sites:
            return profile.arrivals.get(feed.part, {}).get(feed.name, 0)
        sites = [profile.sites[feed.site]] if feed.site in profile.sites else profile.sites.values()
        return min(site.arrivals.get(feed.part, {}).get(feed.name, 0) for site in sites)

    def absence(self, feed: Feed) -> dict[str, Any] | None:
        """The facts, if a feed that training had is all but absent: in the last year, or a rarer one in every year."""
        usual = self.usual(feed)
        # If most of the patients seen in training's last year had the outcome or died, then little else was recorded
        # in that year, and their share is no guide to another export.
        if not usual or (feed.name in (DEATH, OUTCOME) and usual > 0.5):
            return None
        # An earlier release's profile does not say what each site had, and a site that joins brings only the living.
        is_unknown_site = feed.site and feed.site not in self.profile.sites
        if is_unknown_site and (self.profile.patients_last_year is None or feed.name == DEATH):
            return None
        own, everyone = self.arrivals.tally(feed), self.arrivals.tally(EVERYTHING._replace(site=feed.site))
        usual *= self._part_of_year(everyone.daily)
        expected = usual * everyone.patients_last_year
        is_gone = expected >= FEWEST_EXPECTED and own.patients_last_year <= VANISHED * expected
        if feed.name in (DEATH, OUTCOME) and not own.patients:
            is_gone |= expected >= 3 and usual * everyone.patient_years >= 2 * FEWEST_EXPECTED
        if not is_gone:
            return None
        day: date | None = self.arrivals.day(int(np.flatnonzero(own.daily)[-1])) if own.patients else None
        return {"seen": own.patients_last_year, "expected": round(expected), "day": day}

    def scarcity(self, feed: Feed) -> dict[str, Any] | None:
        """The facts, if far fewer patients have a feed than in training, beyond chance in either export."""
        described = self.profile.sites.get(feed.site) if feed.site else self.profile
        everyone = self.arrivals.tally(EVERYTHING._replace(site=feed.site))
        seen, patients = self.arrivals.tally(feed).patients_last_year, everyone.patients_last_year
        if not (described and described.patients_last_year and patients):
            return None
        covered = self._part_of_year(everyone.daily)
        least = min(_wilson_limits(self.usual(feed), described.patients_last_year)[0] * covered, _NEARLY_ALL)
        floor = least / (least + (_TIMES_LOWER if least > 0.5 else _TIMES_LOWER_IF_RARE) * (1 - least))
        is_sure = _wilson_limits(min(seen / patients, 1), patients)[1] < least
        if not is_sure or seen > floor * patients or least * patients - seen < FEWEST_EXPECTED:
            return None
        return {"share": round(seen / patients, 2), "usual": self.usual(feed)}

    def _part_of_year(self, activity: np.ndarray) -> float:
        """An export of a few months gives each patient less time to have a record."""
        days = np.flatnonzero(activity[-YEAR:])
        return min(1, (YEAR - days[0]) / self.profile.days_in_last_year) if len(days) else 0


def _wilson_limits(share: float, size: int) -> tuple[float, float]:
    """The score interval of a proportion (Wilson, 1927)."""
    z = _STANDARD_ERRORS
    middle, reach = size * share + z**2 / 2, z * math.sqrt(size * min(share, 1) * max(1 - share, 0) + z**2 / 4)
    return (middle - reach) / (size + z**2), (middle + reach) / (size + z**2)

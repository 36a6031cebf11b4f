"""Truth: where the true risks are known, the risks that are issued have their mean, whichever contacts are recorded.

A path trains on a made-up world. It gives some patients' issued risks, their true ones, and the number of rows that
showed training their outcome. tests/training/test_quality.py holds the default study's five-year risks to this law.
"""

from functools import partial

import numpy as np
import pandas as pd

import heartline
from benchmarks.readmission import study_of
from benchmarks.simulate_stays import ever_of, hospital, true_risk
from benchmarks.simulate_table import cohort
from heartline.processing.study import load_study
from heartline.training.train import fit
from tests.laws import cohorts as c
from tests.training.simulation import population

HORIZON = 5  # years
FASTER = 5  # than the simulator's hazards, since a common outcome narrows the tolerance


def table_of(people, leaving, dying, seed):
    """A table with `label`, `days` and `status`, and its true risks. The rates are yearly, and the same for all."""
    random = np.random.default_rng([seed, 1])
    hazard = -np.log1p(-people.true_risk) / 5 * FASTER
    ends = pd.DataFrame(
        {
            "ill": people.years_to_outcome / FASTER,
            "dead": random.exponential(size=len(people)) / max(dying, 1e-9),
            "well": np.minimum(random.exponential(size=len(people)) / max(leaving, 1e-9), HORIZON + 1),
        }
    )
    table = people[["patient_id", "age", "sex", "systolic", "bmi", "has_diabetes", "kidney"]].assign(
        label=ends.ill <= HORIZON, days=np.ceil(ends.min(axis=1) * 365.25), status=ends.idxmin(axis=1)
    )
    return table, hazard / (hazard + dying) * -np.expm1(-HORIZON * (hazard + dying))


def of_a_table(keys, leaving=0, dying=0):
    table, _ = table_of(population(3000, c.SEED), leaving, dying, c.SEED)
    rows = heartline.features(table, study=c.RECORDS_STUDY | {"table": keys}, quiet=True)
    fresh, true = table_of(population(3000, c.SEED + 1), leaving, dying, c.SEED + 1)
    return heartline.fit(rows).score(fresh, quiet=True).risk, true, rows.label.count()


def of_readmission(contacts, days):
    """The risks as they stand on the day of each discharge."""
    tables, truth = hospital(2500, c.SEED, contacts)
    rows = heartline.features(tables, study=study_of(days, **LINEAR), quiet=True)
    return heartline.fit(rows).predict(rows), true_risk(ever_of(rows, truth), days), rows.label.count()


def of_a_list(contacts, days):
    """The risks for the days that are left, of those on the last day's list who are past the early peak."""
    tables, truth = hospital(2500, c.SEED, contacts)
    rows = heartline.features(tables, study=study_of(days, **LINEAR), quiet=True)
    listed = heartline.fit(rows).score(tables, quiet=True).query(f"days_left < {days} * 2 / 3")
    true = true_risk(ever_of(listed, truth), days, days - listed.days_left.to_numpy())
    assert (listed.risk_high < listed.risk_at_index).mean() > 0.5  # the range too is for the days that are left
    assert listed.risk.between(listed.risk_low, listed.risk_high).all()
    return listed.risk, true, (rows.days > days / 3).sum()


LINEAR = {"training": {"model": "linear"}}
LABEL = {"label": "label", "ignore": ["days", "status"]}
TIMED = {"days": "days", "event": "status", "positive": "ill", "ignore": ["label"]}
PATHS = {
    "table with a label": partial(of_a_table, LABEL),
    "table with a time to event, leavers and deaths": partial(of_a_table, TIMED | {"death": "dead"}, 0.15, 0.1),
}
SLOW_PATHS = {
    "readmission in 30 days, with a family doctor": partial(of_readmission, "practice", 30),
    "readmission in a year, stays alone": partial(of_readmission, "stays", 365),
    "readmission in a year, routine care for some": partial(of_readmission, "mixed", 365),
    "a list of discharges, with aftercare": partial(of_a_list, "aftercare", 365),
}


@c.on_each(PATHS, slow=SLOW_PATHS)
def test_the_mean_risk_is_the_true_one(path):
    issued, true, rows = path()
    standard_error = np.sqrt(true.mean() * (1 - true.mean()) / rows)  # of the rate that training saw
    assert abs(issued.mean() - true.mean()) <= c.STANDARD_ERRORS * standard_error


def test_most_new_patients_ranges_hold_their_true_risk_and_narrow_with_more_patients():
    """One cohort's patients share its luck, so several are pooled. benchmarks/coverage.py measures many."""
    new, true = cohort("few-strong", 1000, c.SEED + 100)
    for patients, cohorts, widest in ((400, 4, 0.45), (4000, 2, 0.2)):
        models = [fit(cohort("few-strong", patients, c.SEED + n)[0], load_study(None)) for n in range(cohorts)]
        low, risk, high = (
            np.array([model.risk_and_range(new)[name] for model in models])
            for name in ("risk_low", "risk", "risk_high")
        )
        assert ((low < risk) & (risk < high)).all() and (high - low).mean() < widest
        assert ((low < true) & (true < high)).mean() > 0.85

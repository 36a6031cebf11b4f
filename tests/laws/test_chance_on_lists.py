"""Chance, on lists of discharges. Their patients have different days left, which alone would rank them."""

import numpy as np
import pytest

import heartline
from benchmarks.readmission import study_of
from benchmarks.simulate_stays import hospital, lists, true_risk
from tests.laws import cohorts as c

HORIZON = 90
DAYS = [f"{year}-{month:02}-15" for year in range(2019, 2024) for month in (3, 5, 8)]  # some patients are on two
LISTED = ["patient_id", "index_date", "as_of", "days_left", "risk"]


@pytest.fixture(scope="module")
def world():
    tables, truth = hospital(5000, c.SEED)
    return tables, lists(tables, truth, DAYS, HORIZON)


def judged(tables, scores):
    found = heartline.evaluate(scores, tables, study=study_of(HORIZON), quiet=True).details
    assert found["evaluated"]["rows"] == len(scores) and not found["alarms"]
    return found, found["binary_classification_metrics"]


def is_near(metric, value):
    return abs(metric["value"] - value) <= c.STANDARD_ERRORS * metric["standard_deviation"]


def random_from_the_discharge(listed):
    risk = np.random.default_rng(c.SEED).uniform(0.2, 0.4, len(listed))
    return listed[LISTED].drop(columns="days_left").assign(risk=risk)


def by_days_left_alone(listed):
    return listed[LISTED].assign(risk=true_risk(0.3, HORIZON, HORIZON - listed.days_left))


@c.on_each({"random risks": random_from_the_discharge}, slow={"the days left alone": by_days_left_alone})
def test_scores_that_know_nothing_of_the_patient_earn_nothing(world, path):
    found, metrics = judged(world[0], path(world[1]))
    assert is_near(metrics["auc"], 0.5) and metrics["auc_over_baseline"]["interval"][0] < 0
    assert found["gate"]["refusals"]


def true_for_the_days_left(listed):
    return listed[LISTED]


def true_from_the_discharge(listed):
    return listed[LISTED].drop(columns="days_left").assign(risk=true_risk(listed.ever, HORIZON))


@pytest.mark.slow
@pytest.mark.parametrize("path", [true_for_the_days_left, true_from_the_discharge])
def test_true_risks_are_calibrated(world, path):
    found, metrics = judged(world[0], path(world[1]))
    assert is_near(metrics["observed_expected"], 1) and not found["gate"]["refusals"]

"""Chance: with shuffled outcomes or random scores, AUROC is 0.5, no lead is claimed, and the gate refuses.

A path makes a cohort with nothing to learn in it, and gives its evaluation.json. Each patient has several rows that
are alike, so one who stood on both sides of a split would be recognised.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import heartline
from heartline.training.evaluation.performance import overall_metrics
from tests.laws import cohorts as c
from tests.table.cohort import labelled, timed
from tests.training.simulation import END, population, write_records

# Enough for a quarter to be held out, and for the gate's least AUROC to lie four standard errors above 0.5.
PATIENTS = 3600
# Trees that could learn each patient by heart, if a split allowed it.
DEEP_TREES = {"training": {"max_depth": 10, "min_child_weight": 0.5, "learning_rate": 0.3, "max_trees": 40}}
# Visits come once a year and outcomes dwindle, which could pass for records that thin out.
WHOLE = {"data_end": END.date()}


def often_ill(patients):
    """A common outcome narrows the intervals."""
    people = population(patients, c.SEED)
    return people.assign(years_to_outcome=people.years_to_outcome / 10)


def shuffled_table(make, outcome, random):
    """Three rows for each patient, of which two are copies, with another patient's outcome."""
    table = make(PATIENTS, c.SEED).assign(mrn=[f"M{number}" for number in range(PATIENTS)])
    table = table[["mrn", "Age", "gender", "weight", "creatinine", *outcome]].copy()
    table[outcome] = table[outcome].iloc[random.permutation(PATIENTS)].reset_index(drop=True)
    return pd.concat([table, table, table.assign(weight=table.weight + 0.1)], ignore_index=True)


def shuffled_records(folder, random):
    people = often_ill(PATIENTS)
    return write_records(people.assign(years_to_outcome=random.permutation(people.years_to_outcome)), folder)


def run_on_table(make, outcome, study, folder, random):
    shuffled_table(make, outcome, random).to_csv(folder / "table.csv", index=False)
    return c.run_steps(folder / "table.csv", study | DEEP_TREES, folder)


def run_on_copied_rows(folder, random):
    """No column names the patient, and each of them is there three times."""
    table = shuffled_table(labelled, ["readmitted"], random)[:PATIENTS].drop(columns="mrn")
    pd.concat([table] * 3).sample(frac=1, random_state=random).to_csv(folder / "table.csv", index=False)
    keys = {key: value for key, value in c.LABEL_STUDY["table"].items() if key != "patient"}
    return c.run_steps(folder / "table.csv", {"table": keys} | DEEP_TREES, folder)


def run_on_records(folder, random):
    return c.run_steps(shuffled_records(folder / "records", random), DEEP_TREES, folder)


def random_scores_of_records(folder, random):
    """Two lists of the same patients. The outcomes are their own, so age and sex do predict them."""
    people = often_ill(1200)
    records = write_records(people, folder / "records")
    scores = people[["patient_id"]].assign(risk=random.uniform(0.3, 0.7, len(people)))
    lists = pd.concat([scores.assign(index_date=day) for day in ("2016-03-31", "2016-09-30")], ignore_index=True)
    return heartline.evaluate(lists, records, study=WHOLE, quiet=True).details


def random_scores_of_table(folder, random):
    table = labelled(1500, c.SEED).drop_duplicates("mrn")
    scores = pd.DataFrame({"patient_id": table.mrn, "risk": random.uniform(0.1, 0.5, len(table))})
    return heartline.evaluate(
        scores.sample(frac=1, random_state=random), table, study=c.LABEL_STUDY, quiet=True
    ).details


PATHS = {
    "table with a label": partial(run_on_table, labelled, ["readmitted"], c.LABEL_STUDY),
    "issued scores, records": random_scores_of_records,
}
SLOW_PATHS = {
    "records": run_on_records,
    "table of copied rows": run_on_copied_rows,
    "table with a time to event": partial(run_on_table, timed, ["days", "died"], c.TIMED_STUDY),
    "issued scores, table": random_scores_of_table,
}


@c.on_each(PATHS, slow=SLOW_PATHS)
def test_nothing_is_found_where_there_is_nothing(path, tmp_path):
    """The 95% intervals are widened, since a sound one misses with one seed in twenty."""
    evaluation = path(tmp_path, np.random.default_rng([c.SEED, 1]))
    auc, lead = (evaluation["binary_classification_metrics"][name] for name in ("auc", "auc_over_baseline"))
    assert abs(auc["value"] - 0.5) <= c.STANDARD_ERRORS * auc["standard_deviation"]
    assert lead["value"] <= c.STANDARD_ERRORS * (lead["standard_deviation"] or 0)
    assert evaluation["gate"]["refusals"]


def test_cross_validation_does_not_bias_auroc():
    """A fold with many outcomes leaves few to learn from, so it gets low risks. Pooled, they would rank backwards."""
    random = np.random.default_rng(c.SEED)
    rows = pd.DataFrame({"patient_id": range(1000), "fold": np.arange(1000) % 5, "weight": 1.0, "flagged": 0})
    rows["label"] = (random.random(1000) < 0.1 + 0.1 * rows.fold) * 1
    rate_in_the_others = (rows.label.sum() - rows.groupby("fold").label.transform("sum")) / 800
    rows["risk"] = rate_in_the_others + random.normal(0, 0.001, 1000)
    auc = overall_metrics(rows, c.SEED)["auc"]
    assert roc_auc_score(rows.label, rows.risk) < 0.4
    assert abs(auc["value"] - 0.5) <= min(0.08, c.STANDARD_ERRORS * auc["standard_deviation"])

"""How often the 95% intervals and each patient's range hold the truth, in the worlds of `simulate_table.py`.

    python -m benchmarks.coverage [intervals] [noise] [ranges] [--cohorts N]

The truth for an interval is how the model that is fitted on the whole cohort does on new patients.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import logit

from benchmarks.simulate_table import NOISE, WORLDS, cohort
from benchmarks.true_risks import expected_auc
from heartline.processing.study import load_study
from heartline.training.evaluation.cross_validation import cross_validate
from heartline.training.evaluation.gate import refusals
from heartline.training.metrics.logistic import fit_logistic
from heartline.training.train import fit

NEW_PATIENTS, NEW_SEED = 10_000, 10**6 + 1
STUDY = load_study(None)


def small_cohorts(worlds: tuple[str, ...], cohorts: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Of 200 to 400 patients. The worlds take turns, each with labels and then with times to the outcome."""
    for seed in range(cohorts):
        world, patients = worlds[seed // 2 % len(worlds)], np.random.default_rng(seed).integers(200, 401)
        yield world, cohort(world, int(patients), seed)[0]


def intervals(cohorts: int) -> pd.DataFrame:
    found = []
    for world, table in small_cohorts(WORLDS, cohorts):
        metrics, model = cross_validate(table, STUDY).metrics, fit(table, STUDY)
        new, true = cohort(world, NEW_PATIENTS, NEW_SEED)
        risk, auc = model.risk(new), expected_auc(model.risk(new), true)
        truths = {
            "auc": auc,
            "auc_over_baseline": auc - expected_auc(model.parts["age_and_sex"].risk(new), true),
            "calibration_slope": fit_logistic(logit(risk)[None], true, np.ones(len(true)))[1],
            "observed_expected": true.mean() / risk.mean(),
        }
        for name, truth in truths.items():
            value = metrics[name]["value"]
            low, high = metrics[name]["interval"] or (value, value)
            found.append((name, world, low <= truth <= high, high - low, value - truth))
    table = pd.DataFrame(found, columns=["metric", "world", "covered", "width", "error"])
    by_world = table.pivot_table("covered", "metric", "world")
    return table.drop(columns="world").groupby("metric").mean().join(by_world)


def noise(cohorts: int) -> pd.Series:
    found = [cross_validate(table, STUDY).metrics for _, table in small_cohorts((NOISE,), cohorts)]
    passed = sum(not refusals({"binary_classification_metrics": each}, STUDY.gate) for each in found)
    return pd.Series({"passed the gate": passed, "mean AUROC": np.mean([each["auc"]["value"] for each in found])})


def ranges(cohorts: int) -> pd.DataFrame:
    found = []
    for patients in (400, 4000):
        for seed in range(cohorts):
            world = WORLDS[seed // 2 % len(WORLDS)]
            new, true = cohort(world, NEW_PATIENTS, NEW_SEED)
            risks = fit(cohort(world, patients, seed)[0], STUDY).risk_and_range(new)
            low, high = risks["risk_low"], risks["risk_high"]
            found.append((patients, world, np.mean((low <= true) & (true <= high)), np.mean(high - low)))
    table = pd.DataFrame(found, columns=["patients", "world", "covered", "width"])
    return table.pivot_table(["covered", "width"], "world", "patients", margins=True).drop(columns="All", level=1)


def main() -> None:
    parts = {"intervals": intervals, "noise": noise, "ranges": ranges}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART", help=", ".join(parts))
    parser.add_argument("--cohorts", type=int, default=100)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no part {min(unknown)}. Choose from {', '.join(parts)}.")
    for name in arguments.parts:
        print(f"{name}:\n{parts[name](arguments.cohorts).round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()

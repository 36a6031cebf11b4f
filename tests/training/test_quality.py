"""Is the model as good as it can honestly be, and no better? Each test runs on records, through Process.

benchmarks/true_risks.py measures every simulated world over ten seeds. Here one seed guards each cause of bias.
"""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.model_quality import shuffled
from benchmarks.simulate import SCENARIOS, World
from benchmarks.true_risks import against_truth, measure, trained
from heartline.processing.analysis.analyze import analyze
from heartline.processing.columns import head_count
from heartline.processing.step import process
from heartline.processing.study import load_study
from heartline.training.evaluation.cross_validation import cross_validate
from heartline.training.evaluation.evaluate import evaluate
from heartline.training.evaluation.gate import refusals
from heartline.training.rows import read_features
from heartline.training.scoring.score import score_records
from heartline.training.train import fit

pytestmark = pytest.mark.slow

DEFAULT = load_study(None)


def features(records, folder, study=DEFAULT):
    process(records, folder, study)
    return read_features(folder)


def cross_validated(rows, study):
    return {name: metric["value"] for name, metric in cross_validate(rows, study).metrics.items()}


@pytest.fixture(scope="module")
def synthea(sample, tmp_path_factory):
    return features(sample, tmp_path_factory.mktemp("synthea"))


def test_on_nhanes_it_beats_age_and_sex_and_is_calibrated(shared, tmp_path):
    study = DEFAULT.model_copy(update={"horizon_years": 10, "min_history_days": 0})
    metrics = cross_validated(features(shared / "data/nhanes", tmp_path, study), study)
    assert metrics["auc"] >= 0.77 and metrics["auc_over_baseline"] >= 0.06
    assert 0.9 <= metrics["observed_expected"] <= 1.1 and 0.8 <= metrics["calibration_slope"] <= 1.2


def test_on_nafld_it_does_too_and_scores_everyone_who_was_followed(shared, tmp_path):
    rows = features(shared / "data/nafld", tmp_path)
    metrics = cross_validated(rows, DEFAULT)
    assert head_count(rows.table)["positive_patients"] >= 270
    assert metrics["auc"] >= 0.815 and metrics["auc_over_baseline"] >= 0.035
    assert 0.9 <= metrics["observed_expected"] <= 1.1

    scores = score_records(fit(rows, DEFAULT), shared / "data/nafld", DEFAULT, date(2008, 1, 1)).scores
    patients, conditions = (
        pd.read_csv(next((shared / "data/nafld").glob(f"{n}.*"))) for n in ("patients", "conditions")
    )
    ill = conditions.PATIENT[
        conditions.CODE.astype(str).isin(DEFAULT.outcome.codes["snomed"]) & (conditions.START <= "2008-01-01")
    ]
    followed = patients[(patients.FOLLOW_UP_END >= "2008-01-01") & ~(patients.DEATHDATE <= "2008-01-01")]
    assert set(scores.patient_id) == {str(each) for each in set(followed.Id) - set(ill)}


def test_on_synthea_it_finds_nothing_beyond_age_and_sex_and_passes_the_gate(synthea):
    metrics = cross_validate(synthea, DEFAULT).metrics
    low, high = metrics["auc_over_baseline"]["interval"]
    assert metrics["baseline_auc"]["value"] == pytest.approx(0.74, abs=0.03) and low < 0 < high
    assert not refusals({"binary_classification_metrics": metrics}, DEFAULT.gate)


def test_shuffled_outcomes_leave_it_at_chance(synthea, study_with):
    """benchmarks/model_quality.py does this cross-validated."""
    aucs = []
    for seed in range(8):
        rows = shuffled(synthea, seed)
        test = rows.take((rows.table.split == "test") & rows.table.label.notna())
        aucs.append(
            roc_auc_score(test.table.label, fit(rows.take(rows.table.split == "train"), study_with()).risk(test))
        )
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    "habits",
    [
        {"leaving": 0.15},
        {"follow_up": "last record", "ages": (60, 90), "diagnoses_until": 7},
        {"hidden_illness": 0.7, "visits_before_diagnosis": 3},
        {"trend": -0.06},
        {"shift_years": 40, "marital_filled_at_admission": True},
    ],
    ids=lambda habits: "+".join(habits),
)
def test_habits_of_record_keeping_leave_the_risks_true(habits):
    """A high incidence keeps chance to about 5%. Unmended, each habit costs 20% or more."""
    found = measure(World(patients=5000, incidence=0.03, **habits))
    assert found["mean risk / truth"] == pytest.approx(1, abs=0.15)
    assert found["AUROC"] > found["true risks"] - 0.06


def test_three_medicines_are_found_among_two_thousand(tmp_path):
    model, truth = trained(SCENARIOS["medicines"], tmp_path)
    found = against_truth(model, tmp_path, truth)
    assert found["AUROC"] > found["true risks"] - 0.03
    given = pd.read_csv(tmp_path / "records/medications.csv", dtype=str).drop_duplicates(["PATIENT", "CODE"])
    rate = np.log(truth.failure_rate[given.PATIENT]).groupby(given.CODE.to_numpy()).agg(["mean", "size"])
    harmful = set(rate["mean"][rate["size"] > 300].nlargest(3).index)
    rows = read_features(tmp_path / "features").take(np.arange(2000))
    sizes = model.contributions(rows).T.groupby(lambda name: name.partition(":")[0].rpartition("/")[2]).sum()
    assert set(sizes.std(axis=1).reindex(rate.index).nlargest(3).index) == harmful


def test_six_years_of_records_give_five_year_risks_that_are_tested_at_four(tmp_path):
    model, truth = trained(replace(SCENARIOS["six-years"], incidence=0.02), tmp_path)
    assert against_truth(model, tmp_path, truth)["mean risk / truth"] == pytest.approx(1, abs=0.15)
    found = evaluate(tmp_path / "model", tmp_path / "features", tmp_path / "out", analyze=analyze, data_fingerprint="")
    assert found["shorter_horizon_days"] == 1461 and not found["gate"]["refusals"]
    assert found["binary_classification_metrics"]["observed_expected"]["value"] == pytest.approx(1, abs=0.1)
    assert "every figure is for the risk within 1,461 days" in (tmp_path / "out/report.html").read_text("utf-8")

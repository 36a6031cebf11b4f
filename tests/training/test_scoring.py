import csv
from datetime import date

import numpy as np
import pandas as pd
import pytest

from heartline.processing.analysis.analyze import analyze
from heartline.processing.step import process
from heartline.processing.study import load_study
from heartline.training.evaluation.evaluate import evaluate
from heartline.training.model import load_model
from heartline.training.rows import Rows
from heartline.training.scoring.files import write_scores
from heartline.training.scoring.reasons import Explainer
from heartline.training.scoring.score import score_records
from heartline.training.train import fit, train
from tests.training.simulation import QUICK, feature_table, population, write_records


def test_scores_on_a_quarters_last_day_equal_evaluates_risks(run, heartline, tmp_path):
    evaluated = heartline("evaluate", run.archive, run.records, "--out", "out")
    assert "trained on, so the figures flatter it" in evaluated.stdout and "test split" not in evaluated.stdout
    assert "share ids with its training patients</h2>" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    scoring = score_records(run.model, run.records, run.study, date(2016, 3, 31))
    expected, scores = pd.read_parquet(tmp_path / "out/predictions.parquet"), scoring.scores
    expected = expected[expected.index_date == date(2016, 3, 31)]
    assert dict(zip(scores.patient_id, scores.risk, strict=True)) == dict(expected[["patient_id", "risk"]].values)
    assert set(scores.reading_age_days) == {50} and scores.risk.is_monotonic_decreasing
    assert len(scores) + len(scoring.unscored) == 2400 and set(scoring.unscored.reason) == {"already has the outcome"}


def test_the_training_records_last_day_has_no_large_drift_and_is_scored_as_survivors(run):
    scoring = score_records(run.model, run.records, run.study)
    assert "large" not in {entry["level"] for entry in (*scoring.drift["inputs"], scoring.drift["risk"])}
    assert "risk is that of patients who survive" in scoring.findings[0].message
    reasons = scoring.scores[["reason_1", "reason_2", "reason_3"]].stack().dropna()
    assert reasons.str.match(r"Kidney disease \(snomed/709044004\), last recorded 2516 days ago, raises").any()


def test_reasons_name_what_moves_each_risk_the_most(study_with):
    rows, random = feature_table(2000), np.random.default_rng(0)
    rows = rows.assign(
        **{f"noise{n}": random.normal(size=2000) for n in range(8)}, noise_flag=random.random(2000) < 0.05
    )
    model = fit(rows, study_with())
    explainer = Explainer(model)
    largest = np.exp(model.contributions(rows).abs().max(axis=1))
    named = explainer.leading(rows).ratio_1.dropna()
    assert np.maximum(named, 1 / named).tolist() == pytest.approx(largest[largest >= np.exp(0.1)].tolist(), rel=0.01)
    usual = rows.iloc[[0] * 3].assign(age=[84, 31, 57], has_diabetes=0, kidney=0, systolic=130, bmi=28)
    found = explainer.leading(usual)
    old, young = found.ratio_1[:2]
    assert found.reason_1[0] == f"age = 84 raises the risk (hazard ratio {old:.2f})"
    assert found.reason_1[1].startswith("age = 31 lowers the risk")
    margins = model.parts["blend"].margin(Rows.of(usual))
    assert old / young == pytest.approx(np.exp(margins[0] - margins[1]), rel=0.1)
    assert not found.filter(like="reason").iloc[2].dropna().str.contains("age|systolic").any()


def test_stale_patients_are_listed_not_scored(run):
    scoring = score_records(run.model, run.records, run.study, date(2025, 1, 1))
    assert scoring.scores.empty and len(scoring.unscored) == 2400 and scoring.drift == {"inputs": [], "risk": None}
    assert "has had no record for 2 years" in set(scoring.unscored.reason)


def test_ids_stay_text_in_a_spreadsheet(tmp_path):
    ids = ["=1+1", "+1+1", "-1+2", "@SUM(A1)", " =1", "\t1", "-42", "a=b", "a\r=1"]
    table = pd.DataFrame({"patient_id": ids, "risk": 0.5})
    write_scores(table, table, tmp_path / "scores.csv")
    for name in ("scores.csv", "scores.unscored.csv"):
        with (tmp_path / name).open(newline="") as file:
            assert [row["patient_id"] for row in csv.DictReader(file)] == [f"'{each}" for each in ids[:6]] + ids[6:]


@pytest.mark.parametrize(
    ("model", "out", "message"), [("junk", "scores.csv", "not a Heartline model"), (None, "scores.xlsx", ".csv or")]
)
def test_bad_usage_gets_one_line_and_keeps_earlier_scores(run, heartline, tmp_path, model, out, message):
    for name in ("junk", out):
        (tmp_path / name).write_text("earlier")
    done = heartline("score", model or run.archive, run.records, "--out", out)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1
    assert (tmp_path / out).read_text() == "earlier"


def test_a_models_python_step_comes_from_the_user_and_its_data_end_is_dropped(heartline, tmp_path):
    (tmp_path / "steps.py").write_text("def load(rows):\n    return rows.assign(load=rows.systolic * rows.age)\n")
    settings = "".join(f"{key} = {value}\n" for key, value in QUICK.items())
    step = '[[steps]]\nname = "load"\non = "quarters"\npandas = "steps.py:load"\n'
    (tmp_path / "study.toml").write_text(f"data_end = 2020-12-31\nmin_history_days = 0\n{step}[training]\n{settings}")
    study, records = load_study(tmp_path / "study.toml"), write_records(population(800, seed=4), tmp_path / "records")
    process(records, tmp_path / "features", study)
    train(tmp_path / "features", tmp_path / "model", study)

    refused = heartline("score", "model", records, "--out", "scores.csv")
    assert refused.returncode == 2 and "--study" in refused.stderr
    (tmp_path / "study.toml").write_text(step)
    done = heartline("score", "model", records, "--out", "scores.csv", "--study", "study.toml")
    assert "as of 2021-12-31" in done.stdout, done.stderr
    assert "load" in load_model(tmp_path / "model").inputs and len(pd.read_csv(tmp_path / "scores.csv")) > 600


def test_a_setting_that_cannot_apply_and_a_date_past_the_records_are_named(run, heartline, tmp_path):
    (tmp_path / "site.toml").write_text('horizon_years = 10\nmax_set_aside = 0.5\n[outcome]\nlocal_codes = ["HF"]')
    done = heartline(
        "score", run.archive, run.records, "--out", "s.csv", "--study", "site.toml", "--as-of", "2022-03-01"
    )
    assert "risk of heart failure within 5 years" in done.stdout, done.stderr
    assert "do not apply to a trained model: horizon_years.\n" in done.stdout
    assert "The records end on 2021-12-31" in done.stdout


def test_a_code_that_the_model_uses_and_the_records_lack_is_named_first(run, tmp_path):
    records = write_records(population(60, seed=5).assign(kidney=False), tmp_path / "records")
    first = score_records(run.model, records, run.study).findings[0].message
    assert first.startswith("None of these patients has any record of Kidney disease (snomed/709044004), which")


def test_a_model_of_a_label_file_scores_everyone_and_names_no_outcome_of_its_own(tmp_path):
    people = population(400, seed=6)
    records = write_records(people, tmp_path / "records")
    labels = {
        "subject_id": people.patient_id,
        "prediction_time": pd.Timestamp("2016-06-01"),
        "boolean_value": people.age > 70,
    }
    pd.DataFrame(labels).to_parquet(tmp_path / "labels.parquet")
    (tmp_path / "study.toml").write_text('[index]\nat = "table"\nfile = "labels.parquet"\n[training]\nmodel = "linear"')
    study = load_study(tmp_path / "study.toml")
    process(records, tmp_path, study)
    train(tmp_path, tmp_path / "model", study)
    model = load_model(tmp_path / "model")
    assert (people.years_to_outcome < 1).any() and len(
        score_records(model, records, study, date(2016, 6, 1)).scores
    ) == 400
    evaluate(tmp_path / "model", tmp_path, tmp_path / "out", analyze=analyze, data_fingerprint="")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert (
        "Risk of the labelled outcome" in page
        and "survivors" not in page
        and "heart failure" not in page
        and "Person-years" not in page
    )

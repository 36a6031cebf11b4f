"""A model in use for years: its lists, its review, and a new model that challenges it."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import psycopg
import pytest

import heartline
from heartline.pipeline import job
from heartline.processing.step import process
from heartline.training.approved import build_approved
from heartline.training.estimators.fitting import HazardEstimator
from heartline.training.evaluation.challenger import against_approved
from heartline.training.rows import read_features
from heartline.training.schemes import folds_of
from tests.pipeline.support import LINEAR, ROOT

TRAINED_UNTIL, CHANGE, LAST_DAY = "2023-06-30", "2023-09-01", "2024-12-31"


def hospital(folder, *flags):
    subprocess.run([sys.executable, ROOT / "examples/how-to/make_hospital.py", folder, *flags], check=True)
    return folder


def export(whole, day, folder):
    """The records as they stood on that day."""
    folder.mkdir(exist_ok=True)
    for file in whole.iterdir():
        table = pd.read_csv(file, dtype=str)
        dates = table.columns.intersection(["BIRTHDATE", "DEATHDATE", "START", "STOP", "DATE"])
        table[dates] = table[dates].where(table[dates] <= day)
        table.dropna(subset=table.columns[0]).to_csv(folder / file.name, index=False)
    return folder


def approved_in_2023(project, whole):
    (project.folder / "study.toml").write_text((ROOT / "examples/studies/readmission.toml").read_text() + LINEAR)
    project.run(export(whole, TRAINED_UNTIL, project.folder / "export"))
    project.heartline("models", "approve", 1)


def evaluation(folder):
    return json.loads((folder / "evaluation.json").read_text())


@pytest.mark.slow
def test_three_years_of_a_hospital_whose_risks_change(project, postgres):
    whole, lists = hospital(project.folder / "whole", "--change", CHANGE), (postgres, "--table", "lists")
    approved_in_2023(project, whole)
    months = [f"{day:%F}" for day in pd.date_range("2023-07-31", LAST_DAY, freq="ME")]
    for day in months:
        project.heartline("score", "approved", export(whole, day, project.folder / "export"), "--out", *lists)
    with psycopg.connect(postgres) as database:
        days = database.execute("SELECT DISTINCT as_of::text FROM lists WHERE model_version = 1 ORDER BY 1").fetchall()
    assert [day for [day] in days] == months

    project.heartline("evaluate", *lists, "export", "--from", CHANGE, "--out", "review")
    review = evaluation(project.folder / "review")["binary_classification_metrics"]
    assert review["observed_expected"]["interval"][0] > 1.3

    screen = project.run("export", "--out", "retrained").stdout
    against = evaluation(project.folder / "retrained")["against_approved"]
    assert (against["version"], against["first_index_date"], against["verdict"]) == (1, "2023-07-01", "better")
    assert against["auc_difference"]["interval"][0] > 0.03 and not against["recalibrating_would_do"]
    assert against["approved_observed_expected"]["value"] > 1.5 > against["observed_expected"]["value"]
    assert [each["status"] for each in project.json("models", "list")] == ["pending", "approved"]
    # On the old years alone it is the worse one, so only the later rows let it be approved.
    approval = project.heartline("models", "approve", 2).stdout
    for text in (screen, approval, (project.folder / "retrained/report.html").read_text()):
        assert "It is better than the approved version 1" in text and "would not do as well" in text


@pytest.mark.slow
def test_with_no_change_the_challenger_is_not_called_better_and_the_old_model_gets_its_own_inputs(project):
    whole = hospital(project.folder / "whole")
    approved_in_2023(project, whole)
    # The new study goes without a lab test, so its feature table could not serve the approved model.
    with (project.folder / "study.toml").open("a") as study:
        study.write('[inputs]\nexclude = ["loinc/718-7"]\n')
    screen = project.run(whole, "--out", "retrained").stdout
    against = evaluation(project.folder / "retrained")["against_approved"]
    assert against["verdict"] != "better" and "is better than the approved" not in screen
    assert against["recalibrating_would_do"]

    project.heartline("evaluate", 1, whole, "--from", "2023-07-01", "--out", "since")
    since = evaluation(project.folder / "since")
    assert against["evaluated"] == since["evaluated"]
    own = since["binary_classification_metrics"]["observed_expected"]["value"]
    assert against["approved_observed_expected"]["value"] == pytest.approx(own, rel=0.005)  # but for the weights


def visits(first, last, seed, level=1.0):
    """One row for each patient, followed to `last`. The hazard of the outcome in a year is 0.15 `level` exp(x)."""
    random, span = np.random.default_rng(seed), (pd.Timestamp(last) - pd.Timestamp(first)).days
    x, before_the_end = random.normal(size=3000), random.integers(1, span, 3000)
    until_outcome = np.ceil(random.exponential(365 / (0.15 * level * np.exp(x))))
    return pd.DataFrame(
        {
            "patient": [f"{first}-{number}" for number in range(3000)],
            "seen": pd.Timestamp(last) - pd.to_timedelta(before_the_end, "D"),
            "x": x.round(2),
            "time": np.minimum(until_outcome, before_the_end).astype(int),
            "event": (until_outcome <= before_the_end).astype(int),
        }
    )


@pytest.mark.slow
def test_a_table_is_compared_on_as_much_of_the_horizon_as_has_passed(project):
    (project.folder / "study.toml").write_text(
        f'horizon_years = 3\n{LINEAR}[table]\npatient = "patient"\ndate = "seen"\ndays = "time"\nevent = "event"\n'
    )
    earlier = visits("2015-01-01", "2022-12-31", seed=1)
    earlier.to_csv(project.folder / "table.csv", index=False)
    project.run("table.csv")
    project.heartline("models", "approve", 1)
    pd.concat([earlier, visits("2023-01-01", "2023-12-31", 2, level=2)]).to_csv(
        project.folder / "table.csv", index=False
    )
    project.run("table.csv", "--out", "retrained", status=None)
    against = evaluation(project.folder / "retrained")["against_approved"]
    findings = {each["id"]: each["data"] for each in evaluation(project.folder / "retrained")["findings"]}
    assert findings["table-end-inferred"] == {"day": "2023-12-31"}
    assert 100 < against["days_so_far"] < 300 and against["first_index_date"] >= "2023-01-01"
    rows, days = pd.read_parquet(project.folder / "retrained/features.parquet"), against["days_so_far"]
    passed = (pd.Timestamp("2023-12-31") - pd.to_datetime(rows.index_date)).dt.days
    rows = rows[(rows.split == "test") & passed.between(days, 365)]
    outcomes, at_the_old_level = (rows.event == "outcome") & (rows.days <= days), 0.15 * np.exp(rows.x) * days / 365
    assert (against["evaluated"]["rows"], against["evaluated"]["positive_rows"]) == (len(rows), outcomes.sum())
    ratio = outcomes.sum() / (1 - np.exp(-at_the_old_level)).sum()
    # The old model's level for the first months rests on about 300 outcomes, and so has an error of 6%.
    assert against["approved_observed_expected"]["value"] == pytest.approx(ratio, rel=0.2)
    assert against["recalibrating_would_do"]


@pytest.mark.parametrize(
    ("keys", "label", "finding"),
    [
        ({"gap_days": 14}, "event", "another question"),
        ({}, "other", "another outcome"),
        ({"population": {"where": "x > 0"}}, "event", r"leaves out [\d,]+ of version 1's"),
    ],
)
def test_a_study_that_changes_the_question_or_the_rows_gets_no_lead_in_silence(keys, label, finding, tmp_path):
    def study(event, **more):
        table = {
            "patient": "patient",
            "date": "seen",
            "days": "time",
            "event": event,
            "ignore": list({"event", "other"} - {event}),
        }
        return heartline.load_study(
            {"name": "one", "horizon_days": 365, "table": table, "training": {"model": "linear"}, **more}
        )

    earlier, later = visits("2020-01-01", "2021-12-31", 1)[:800], visits("2022-01-01", "2023-12-31", 2)[:800]
    for name, table in {"old": earlier, "new": pd.concat([earlier, later])}.items():
        table.assign(other=table.event * (table.x > 0)).to_csv(tmp_path / f"{name}.csv", index=False)
    heartline.fit(heartline.features(tmp_path / "old.csv", study=study("event"), quiet=True)).save(
        tmp_path / "old.tar.gz"
    )
    new, features = study(label, **keys), tmp_path / "features"
    process(tmp_path / "new.csv", features, new)
    try:
        build_approved(tmp_path / "old.tar.gz", 1, tmp_path / "new.csv", new, features, "duckdb")
    except heartline.InputError as error:
        compared, words = None, str(error)
    else:
        rows = read_features(features)
        folds = list(folds_of(rows, new))
        fitted = [HazardEstimator(new).fit(fold.learn).parts["blend"] for fold in folds]
        compared, [caution, *_] = against_approved(features, rows, folds, fitted, new)
        words = caution.message
    assert re.search(finding, words) and (compared["verdict"] == "same" if "population" in keys else compared is None)


@pytest.fixture
def scheduled(first, population, tmp_path, monkeypatch):
    """Process's folders and settings as a schedule leaves them: the records as they are, and the stored study."""
    root, model = tmp_path / "ml", first.out / "model.tar.gz"
    shutil.copytree(population, root / "processing/data")
    shutil.copytree(next(first.home.glob("runs/*/study")), root / "processing/study")
    (root / "processing/approved").mkdir()
    shutil.copy(model, root / "processing/approved")
    settings = {"DATA_FINGERPRINT": "none", "MODEL_VERSION": "1", "MODEL_SHA256": job.file_digest(model)}
    for name, value in settings.items():
        monkeypatch.setenv(f"HEARTLINE_{name}", value)
    return root


def test_a_scheduled_run_works_out_the_fingerprint_and_checks_the_chosen_model(scheduled, first, monkeypatch):
    results = scheduled / "processing/results"
    job.process(scheduled)
    assert (results / "fingerprint.txt").read_text() == first.record["data_fingerprint"]
    assert "no-later-rows" in (results / "approved/approved.json").read_text()
    monkeypatch.setenv("HEARTLINE_MODEL_SHA256", "0" * 64)
    job.process(scheduled)
    assert "has changed since it was registered" in (results / "approved/approved.json").read_text()
    monkeypatch.delenv("HEARTLINE_MODEL_VERSION")
    job.process(scheduled)
    assert "approved-not-sought" in (results / "approved/approved.json").read_text()


def test_a_scheduled_run_trains_nothing_on_records_with_an_alarm(scheduled):
    file = scheduled / "processing/data/observations.csv"
    readings = pd.read_csv(file, dtype=str)
    readings[~readings.DATE.str[:4].isin(["2016", "2017"])].to_csv(file, index=False)
    with pytest.raises(heartline.InputError, match=r"Nothing was trained.*feed-gap"):
        job.process(scheduled)

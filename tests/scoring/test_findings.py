"""Findings: their words, their ids, and what an alarm and its acceptance do in training and in scoring."""

import json
import re
import runpy
import sys
from string import Formatter

import numpy as np
import pandas as pd
import pytest

import heartline
from heartline.common import rules
from heartline.common.findings import as_json, findings_in, found, in_words, settled
from heartline.processing.analysis.analyze import analyze
from heartline.processing.records import tallies
from heartline.processing.step import process
from heartline.training.evaluation.evaluate import evaluate
from heartline.training.report.numbers import count
from heartline.training.train import train
from tests.conftest import ROOT
from tests.scoring.conftest import write

LINEAR = {"training": {"model": "linear", "folds": 2}}


@pytest.fixture(scope="module")
def faults(shared):
    sys.path.insert(0, str(shared / "faults/feeds"))
    try:
        return runpy.run_path(str(shared / "faults/feeds/sites.py"))["FAULTS"]
    finally:
        sys.path.pop(0)


def alarm_ids(result):
    return [each.id for each in result.findings if each.level == "alarm"]


def until(tables, day):
    """The export as it stood on an earlier day."""
    people = tables["patients"]
    earlier = {name: rows[rows.iloc[:, 0] <= day] for name, rows in tables.items() if name != "patients"}
    return earlier | {"patients": people.assign(DEATHDATE=people.DEATHDATE.mask(day < people.DEATHDATE, ""))}


def thinned(tables, code, since, kept):
    rows = tables["observations"]
    is_lost = (code == rows.CODE) & (since <= rows.DATE) & (pd.RangeIndex(len(rows)) % 12 >= 12 * kept)
    return tables | {"observations": rows[~is_lost]}


def test_the_report_rounds_counts_and_leaves_other_numbers_alone():
    finding = found(
        rules.ROWS_SET_ASIDE, table="type 2 diabetes", reasons={"no date": 3, "stage 4": 1234}, has_lines=False
    )
    assert finding.message == "Rows of type 2 diabetes were set aside (no date: 3; stage 4: 1,234)."
    [stored] = findings_in(json.loads(json.dumps(as_json([finding]))))
    assert in_words(stored, count) == "Rows of type 2 diabetes were set aside (no date: under 10; stage 4: 1,230)."


def test_a_users_text_is_never_taken_for_a_format():
    assert found(rules.CONSTANT, column="{share:.0%} {0}").message == "{share:.0%} {0} is the same in every row."


def test_accepting_settles_only_the_alarm_that_it_names():
    first, second = (found(rules.UNIT_DIFFERS, name, input=name, factor=2) for name in "ab")
    levels = {each.id: each.level for each in settled([first, second], ["unit-differs:a", "unit-differs"])}
    assert levels == {"unit-differs:b": "alarm", "unit-differs:a": "caution"}


def test_every_rule_is_used():
    source = "".join(
        file.read_text()
        for package in ("processing", "training", "pipeline")
        for file in (ROOT / package).rglob("*.py")
    )
    for name, rule in vars(rules).items():
        if isinstance(rule, rules.Rule):
            assert re.search(rf"rules\.{name}\b", source), name
            assert all(list(Formatter().parse(sentence)) for sentence in rule.sentences)


def test_an_earlier_releases_report_keeps_its_messages():
    assert [(each.level, each.message) for each in findings_in({"warnings": ["Mind."]})] == [("note", "Mind.")]


def test_a_year_without_diagnoses_is_an_alarm_in_training_until_it_is_accepted(clinic, faults, heartline, tmp_path):
    records = write(faults["a-year-without-diagnoses"](clinic.tables), tmp_path / "records")
    done = heartline("features", records, "--out", "built")
    [alarm] = [
        each
        for each in json.loads((tmp_path / "built/quality.json").read_text())["findings"]
        if each["level"] == "alarm"
    ]
    assert done.returncode == 1 and alarm["id"] in done.stderr and (tmp_path / "built/features.parquet").exists()
    assert alarm["id"].startswith("feed-gap:condition:201") and alarm["data"]["seen"] < 5
    assert "2015-12" <= alarm["data"]["day"] < "2016" and "2016-12" <= alarm["data"]["last_day"] < "2017-02"

    (tmp_path / "study.toml").write_text(f'accept = ["{alarm["id"]}"]')
    done = heartline("features", records, "--out", "built", "--study", "study.toml")
    assert done.returncode == 0 and "Caution: The diagnoses (conditions) have a gap" in done.stderr


def test_the_gate_refuses_an_alarm_and_the_report_shows_it(clinic, faults, tmp_path):
    records = write(faults["a-year-without-diagnoses"](clinic.tables), tmp_path / "records")

    def evaluated(study):
        process(records, tmp_path / "features", study)
        train(tmp_path / "features", tmp_path / "model", study)
        folders = (tmp_path / name for name in ("model", "features", "results"))
        return evaluate(*folders, analyze=analyze, data_fingerprint=""), (tmp_path / "results/report.html").read_text()

    evaluation, report = evaluated(heartline.load_study(LINEAR))
    alarm = evaluation["findings"][0]
    assert evaluation["gate"]["alarms"] == 1 and alarm["id"] in evaluation["gate"]["refusals"][0]
    assert evaluation["alarms"] == [alarm["message"]] and alarm["id"] in report and "have a gap" in report
    # The model that was refused has not learnt to do without that year.
    assert alarm_ids(heartline.load_model(tmp_path / "model").score(records, quiet=True)) == [alarm["id"]]

    evaluation, report = evaluated(heartline.load_study(LINEAR | {"accept": [alarm["id"]]}))
    assert evaluation["gate"]["refusals"] == [] and "This alarm was accepted" in report
    assert heartline.load_model(tmp_path / "model").score(records, quiet=True).alarms == []
    decided = {each["id"] for each in evaluation["findings"] if not each["on_screen"]}
    assert decided >= {"last-day", "history-start", "windows", "growing-inputs-dropped", "leaving-inferred"}
    assert "The data is taken to end on 2021-12-29" in report and "taken to end" not in " ".join(evaluation["warnings"])


def test_an_accepted_change_keeps_its_id_and_hides_no_later_fault(clinic, model, heartline, tmp_path):
    halved = thinned(clinic.tables, "2160-0", "2020-09", 1 / 2)
    [accepted] = alarm_ids(model.score(until(halved, "2021-01-31"), quiet=True))
    assert accepted.startswith("feed-thins:loinc/2160-0:2020-0")
    assert alarm_ids(model.score(halved, quiet=True)) == [accepted]

    done = heartline("score", clinic.file, write(halved, tmp_path / "records"), "--out", "s.csv", "--accept", accepted)
    assert done.returncode == 0 and f"(accepted: {accepted})" in done.stdout
    [kept] = [each for each in json.loads((tmp_path / "s.drift.json").read_text())["findings"] if each["accepted"]]
    assert (kept["id"], kept["level"]) == (accepted, "caution")

    for kept_share, rule in ((0, "feed-stops"), (1 / 6, "feed-thins")):
        worse = thinned(clinic.tables, "2160-0", "2021-05", kept_share)
        worse["observations"] = worse["observations"].merge(halved["observations"])
        [later] = alarm_ids(model.score(worse, study={"accept": [accepted]}, quiet=True))
        assert later.startswith(f"{rule}:loinc/2160-0:2021-0")


def test_a_fall_that_soon_deepens_is_one_alarm_until_its_first_step_is_accepted(clinic, model):
    readings = clinic.tables["observations"]
    draws = readings.groupby(["PATIENT", "DATE"]).ngroup() % 20
    kept = np.select([readings.DATE >= "2021-06-25", readings.DATE >= "2021-03-10"], [3, 10], 20)
    tables = clinic.tables | {"observations": readings[draws < kept]}
    [first] = alarm_ids(model.score(tables, quiet=True))
    [second] = alarm_ids(model.score(tables, accept=first, quiet=True))
    assert first.startswith("feed-thins:reading:2021-0") and second[:-1] == first[:-1] and second > first


def test_recalibrate_refuses_an_alarm_until_it_is_accepted_and_then_remembers(clinic, model):
    halved = thinned(clinic.tables, "2160-0", "2020-09", 1 / 2)
    with pytest.raises(heartline.InputError, match="feed-thins:loinc/2160-0") as refusal:
        model.recalibrate(halved, quiet=True)
    accepted = re.search(r"\(id: (.*?)\)", str(refusal.value))[1]
    assert model.recalibrate(halved, accept=accepted, quiet=True).score(halved, quiet=True).alarms == []


@pytest.mark.parametrize("since", ["2020-09", "2021-05"])
def test_a_change_that_the_model_was_trained_on_raises_no_alarm_but_a_further_one_does(clinic, model, since):
    changed = thinned(clinic.tables, "2160-0", since, 1 / 3)
    assert len(model.score(changed, quiet=True).alarms) == 1
    rows = heartline.features(changed, study=LINEAR, quiet=True)
    trained = heartline.fit(rows)
    assert rows.attrs["quality"]["alarms"] == trained.score(changed, quiet=True).alarms == []
    [further] = alarm_ids(trained.score(thinned(changed, "2160-0", "2021-10", 0), quiet=True))
    assert further.startswith("feed-stops:loinc/2160-0")


def test_a_unit_that_changes_is_the_same_alarm_in_training_as_in_scoring(clinic, model):
    changed = clinic.rescaled("2160-0", "2021-03-10", 2.2)(clinic.tables)
    in_training = findings_in(heartline.features(changed, quiet=True).attrs["quality"])
    assert in_training[0].level == "alarm"
    assert [in_training[0].id] == alarm_ids(model.score(changed, quiet=True)) == ["unit-changes:loinc/2160-0:2021-03"]


@pytest.mark.parametrize(("since", "factor"), [("2013-01-10", 1 / 88.4), ("2018-03-10", 88.4)])
def test_training_finds_a_change_of_unit_however_old_and_keeps_the_commoner_values(clinic, since, factor):
    changed = clinic.rescaled("2160-0", since, factor)(clinic.tables)
    quality = heartline.features(changed, quiet=True).attrs["quality"]
    alarms = [each.id for each in findings_in(quality) if each.level == "alarm"]
    assert alarms == [f"unit-changes:loinc/2160-0:{since[:7]}"]
    is_later = changed["observations"].query("CODE == '2160-0'")["DATE"] >= since
    assert set_aside_values(quality) == pytest.approx(is_later.value_counts().min(), rel=0.05)


def set_aside_values(quality):
    return sum(quality["tables"]["observations"]["set_aside"].values())


@pytest.mark.slow
@pytest.mark.parametrize(("since", "factor"), [("2013-01-10", 1 / 88.4), ("2018-06-10", 2.5)])
def test_scoring_sets_aside_the_values_that_training_did(clinic, since, factor):
    changed = clinic.rescaled("2160-0", since, factor)(clinic.tables)
    rows = heartline.features(changed, study=LINEAR, quiet=True)
    scores = heartline.fit(rows).score(changed, quiet=True)
    assert set_aside_values(scores.quality) == pytest.approx(set_aside_values(rows.attrs["quality"]), rel=0.05)


@pytest.mark.slow
def test_values_in_the_models_unit_stay_when_an_accepted_change_has_outgrown_them(clinic):
    changed = clinic.rescaled("2160-0", "2019-12-01", 88.4)(clinic.tables)
    study = LINEAR | {"accept": ["unit-changes:loinc/2160-0:2019-12", "unit-changes:loinc/2160-0:2019-11"]}
    trained = heartline.fit(heartline.features(changed, study=study | {"data_end": "2019-12-20"}, quiet=True))
    scores = trained.score(changed, data_end="2021-12-31", quiet=True)
    later = changed["observations"].query("CODE == '2160-0' and DATE >= '2019-12-01'")
    assert scores.alarms and set_aside_values(scores.quality) == pytest.approx(len(later), rel=0.05)


@pytest.mark.slow
def test_a_model_that_accepted_a_change_of_unit_scores_its_own_records_as_it_learnt_them(clinic):
    changed = clinic.rescaled("2160-0", "2018-03-10", 88.4)(clinic.tables)
    study = {"accept": ["unit-changes:loinc/2160-0:2018-03"], "training": {"model": "linear"}}
    scores = heartline.fit(heartline.features(changed, study=study, quiet=True)).score(changed, quiet=True)
    assert not scores.alarms and "values-rescaled" not in [each.id for each in scores.findings]


def test_an_explanation_has_the_lists_alarms_and_can_accept_them(clinic, model):
    changed = clinic.rescaled("2160-0", "2021-03-10", 2.2)(clinic.tables)
    scores = model.score(changed, quiet=True)
    assert model.explain(changed, scores.patient_id[0]).alarms == scores.alarms != []
    assert model.explain(changed, scores.patient_id[0], accept=alarm_ids(scores)).alarms == []


@pytest.mark.slow
def test_the_feeds_counts_do_not_depend_on_where_their_rows_are_cut(clinic, monkeypatch):
    changed = clinic.rescaled("2160-0", "2018-03-10", 2.2)(clinic.tables)
    whole = heartline.features(changed, quiet=True).attrs["quality"]
    monkeypatch.setattr(tallies, "ROWS_AT_A_TIME", 997)
    assert heartline.features(changed, quiet=True).attrs["quality"] == whole

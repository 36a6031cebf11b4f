from dataclasses import replace

import pandas as pd
import pytest

from heartline import InputError
from tests.scoring.conftest import write


def broken_feeds(scores):
    return {each["feed"]: each["day"] for each in scores.drift["broken_feeds"]}


@pytest.mark.parametrize(
    ("fault", "feed", "month"),
    [
        ("old-procedures", None, None),
        ("placeholder", None, None),
        ("late-deaths", "death", "2020-10"),
        ("diagnoses-stop", "condition", "2021-07"),
        ("labs-stop", "reading", "2021-03"),
        ("creatinine-stops", "loinc/2160-0", "2017-12"),
        ("outcome-vanishes", "outcome", ""),
        ("unit-changes", "loinc/2160-0", "2021-1"),
    ],
)
def test_an_alarm_names_the_feed_and_the_day_and_the_scoring_date_stays(clinic, model, fault, feed, month):
    scores = model.score(clinic.faults[fault](clinic.tables), quiet=True)
    assert scores.drift["as_of"] == "2021-12-29"
    assert scores.risk.mean() < 0.12 or fault == "outcome-vanishes"
    if feed:
        day = broken_feeds(scores)[feed] or ""
        assert day.startswith(month) and len(scores.alarms) <= 2
    else:
        assert scores.alarms == []


def test_a_model_with_no_profile_holds_an_export_against_its_earlier_months(clinic, model):
    record = model.risk_model.record.model_copy(update={"profile": None})
    older = replace(model, risk_model=replace(model.risk_model, record=record))
    faulty = clinic.faults["old-procedures"](clinic.faults["unit-changes"](clinic.faults["late-deaths"](clinic.tables)))
    assert set(broken_feeds(older.score(faulty, quiet=True))) == {"death", "loinc/2160-0"}


def test_a_unit_that_is_not_absurd_raises_an_alarm_and_an_older_population_only_a_note(clinic, model):
    assert "about 2." in model.score(clinic.rescaled("2160-0", "2012", 2.2)(clinic.tables), quiet=True).alarms[0]
    people = clinic.tables["patients"].query("BIRTHDATE < '1948'")
    old = {name: table[table.PATIENT.isin(people.Id)] for name, table in clinic.tables.items() if name != "patients"}
    scores = model.score(old | {"patients": people}, quiet=True)
    assert scores.alarms == [] and any("very differently" in note for note in scores.drift["notes"])


def test_score_exits_with_1_and_writes_its_files_and_recalibrate_refuses(clinic, model, heartline, tmp_path):
    records = write(clinic.faults["another-unit"](clinic.tables), tmp_path / "records")
    done = heartline("score", clinic.file, records, "--out", "scores.csv")
    assert done.returncode == 1 and "Alarm: Most values of loinc/2160-0" in done.stdout
    assert pd.read_csv(tmp_path / "scores.csv").flagged.mean() < 0.3
    with pytest.raises(InputError, match="loinc/2160-0"):
        model.recalibrate(records, out=tmp_path / "new.tar.gz")
    assert not (tmp_path / "new.tar.gz").exists()


def test_nobody_known_to_be_dead_or_ill_is_scored_unless_the_past_is_asked_for(clinic, model):
    dead, ill, *_ = model.score(clinic.tables, quiet=True).patient_id
    people = clinic.tables["patients"]
    later = pd.DataFrame({"START": ["2099-01-05"], "PATIENT": ill, "CODE": "I50.9"})
    tables = clinic.tables | {
        "patients": people.assign(DEATHDATE=people.DEATHDATE.mask(people.Id == dead, "2022-03-01")),
        "conditions": pd.concat([clinic.tables["conditions"], later]),
    }
    today = model.score(tables, quiet=True)
    assert today.drift["as_of"] == "2021-12-29"
    assert today.unscored.set_index("patient_id").reason[[dead, ill]].tolist() == [
        "has died",
        "already has the outcome",
    ]
    assert {dead, ill} <= set(model.score(tables, as_of="2021-06-30", quiet=True).patient_id)


def test_what_synthea_dates_after_its_export_moves_no_date_and_raises_no_alarm(clinic, model):
    days = pd.date_range("2021-12-30", periods=60).astype(str)
    ahead = pd.DataFrame({"DATE": days, "PATIENT": clinic.tables["patients"].Id[:60], "CODE": "QALY", "VALUE": 50.0})
    scores = model.score(
        clinic.tables | {"observations": pd.concat([clinic.tables["observations"], ahead])}, quiet=True
    )
    assert (scores.drift["as_of"], scores.alarms) == ("2021-12-29", [])

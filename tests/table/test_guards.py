"""Tables that would flatter a model, or lose rows in silence: who is who, what a label means, which values count."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import heartline
from heartline.common.errors import InputError
from heartline.pipeline.runs import approval
from heartline.processing.analysis.leakage import leakage
from heartline.processing.analysis.patients import PatientCounter
from heartline.processing.analysis.table import LabelledTable
from heartline.training.rows import Rows
from heartline.training.schemes import folds_of
from heartline.training.scoring.serve import create_app
from tests.laws import cohorts
from tests.processing.records import write_synthea


def people(count, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.integers(40, 90, count),
            "sex": random.choice(["M", "F"], count),
            "creatinine": random.lognormal(0, 0.3, count).round(2),
            "systolic": random.normal(130, 18, count).round(),
        }
    )
    return table.assign(died=(random.random(count) < 0.25 * table.creatinine**2).astype(int))


def repeated(table, times):
    rows = table.loc[table.index.repeat(times)].reset_index(drop=True)
    return rows.assign(pulse=np.random.default_rng(1).normal(85, 12, len(rows)).round())


def build(data, **keys):
    return heartline.features(data, study={"table": {"label": "died"} | keys}, quiet=True)


def findings(rows):
    return {each["id"]: each for each in rows.attrs["quality"]["findings"]}


def inputs(rows):
    return heartline.input_columns(rows.columns)


# Who is the same person


@pytest.mark.parametrize("ids", [[f"k{n * 7919:x}" for n in range(120)], np.arange(120) * 7919 % 100003])
def test_a_column_whose_repeats_mark_a_person_stops_the_build_whatever_it_is_called(ids):
    table = repeated(people(120).assign(zq=ids), 3).sample(frac=1, random_state=0).assign(id=range(360))
    with pytest.raises(InputError, match='patient = "zq"'):
        build(table)
    rows = build(table, patient="zq")
    assert inputs(rows) == ["age", "sex", "creatinine", "systolic", "pulse"]


@pytest.mark.slow
def test_the_study_can_say_that_repeats_are_no_person_but_a_wrong_patient_is_an_alarm():
    table = repeated(people(60).assign(zq=[f"k{n}" for n in range(60)]), 3).assign(id=range(180))
    assert build(table, patient=False).patient_id.nunique() == 180
    assert findings(build(table, patient="id"))["same-person:zq"]["level"] == "alarm"


def test_repeated_people_with_no_id_stop_the_build_and_no_measurement_is_proposed_as_their_id():
    with pytest.raises(InputError, match='patient = "COLUMN"'):
        build(repeated(people(150), 4))


def test_a_hospital_with_its_traits_and_a_band_of_age_mark_no_person():
    table, place = people(600), np.random.default_rng(2).integers(0, 30, 600)
    table = table.assign(hospital=[f"H{n}" for n in place], region=place * 7 % 4, beds=place * 37 % 11 * 50)
    table["band"] = table.age // 10
    rows = build(table)
    assert inputs(rows) == list(table.columns.drop("died"))
    assert rows.attrs["quality"]["warnings"] == []


@pytest.mark.slow
def test_a_stays_number_a_telephone_and_a_counter_that_starts_again_are_no_inputs():
    table = people(120).assign(mrn=range(120), tel=447700900000 + np.arange(120) ** 2, zq=np.arange(120) ** 3 + 500)
    assert inputs(build(repeated(table, 2))) == ["age", "sex", "creatinine", "systolic", "pulse"]
    table = people(200).sort_values("died")
    assert "zq" not in build(table.assign(zq=table.groupby("died").cumcount()))


@pytest.mark.slow
def test_dates_that_were_saved_as_numbers_are_no_inputs():
    days = np.random.default_rng(7).integers(0, 900, 60)
    compact = (pd.Timestamp("2019-01-01") + pd.to_timedelta(days, "D")).strftime("%Y%m%d")
    assert not {"zq", "zr"} & set(build(people(60).assign(zq=43466 + days, zr=compact)))


def test_copied_rows_stay_on_one_side_of_every_split():
    origin = np.random.default_rng(3).integers(0, 150, 500)
    rows = build(people(150).iloc[origin])
    assert rows.groupby(origin).split.nunique().max() == 1
    assert findings(rows)["copies"]["data"] == {"copies": 500 - len(set(origin)), "patients": 500}
    for fold in folds_of(Rows(rows), heartline.load_study({"table": {"label": "died"}})):
        assert not set(origin[fold.test]) & set(origin[fold.may_learn])


def test_rows_that_are_equal_by_chance_are_no_copies():
    assert "twin_group" not in build(people(1000)[["age", "sex", "died"]])


@pytest.mark.slow
def test_patients_with_the_same_records_stay_on_one_side(tmp_path):
    def twice(name, rows):
        key = "Id" if name == "patients" else "PATIENT"
        return [row | {key: row[key] + copy} for copy in "ab" for row in rows]

    rows = heartline.features(write_synthea(cohorts.changed(cohorts.clinic(60), twice), tmp_path), quiet=True)
    assert rows.groupby(rows.patient_id.str[:-1])[["split", "twin_group"]].nunique().max().tolist() == [1, 1]
    assert findings(rows)["copies"]["level"] == "caution"


# What a label means


def test_a_third_value_of_a_label_needs_negative_and_is_set_aside():
    table = people(200)
    table["died"] = table.died.map({1: "Dead", 0: "Alive"}).mask(table.index % 5 == 0, "Lost")
    with pytest.raises(InputError, match=r'negative = \["alive", "lost"\]'):
        build(table, positive="Dead")
    rows = build(table, positive="Dead", negative="Alive")
    assert (len(rows), rows.label.sum()) == (160, (table.died == "Dead").sum())
    assert findings(rows)["outcomes-unknown"]["data"]["rows"] == 40


@pytest.mark.slow
def test_a_rare_third_value_is_no_survivor():
    table = people(200)
    assert len(build(table.assign(died=table.died.mask(table.index < 4, 9)), positive=1)) == 196


@pytest.mark.parametrize("name", ["CNSR", "zq"])
@pytest.mark.slow
def test_a_flag_of_censoring_is_not_taken_for_the_event(name):
    random = np.random.default_rng(4)
    death, leaving = random.exponential(900, 300), random.uniform(200, 1500, 300)
    table = people(300).drop(columns="died").assign(t=np.minimum(death, leaving), **{name: (death > leaving) * 1})
    study = {"horizon_days": 200, "table": {"days": "t", "event": name}}
    with pytest.raises(InputError, match=f"{name} may mark those who were censored"):
        heartline.features(table, study=study)
    study["table"]["positive"] = 0
    assert heartline.features(table, study=study, quiet=True).label.sum() == (death <= 200).sum()


@pytest.mark.parametrize("name", ["alive", "event_free", "LostToFollowUp"])
def test_a_flag_of_dropping_out_is_asked_about_though_its_times_are_like_an_events(name):
    death, leaving = np.random.default_rng(4).exponential(400, (2, 300))
    table = people(300).drop(columns="died").assign(t=np.minimum(death, leaving), **{name: (death > leaving) * 1})
    with pytest.raises(InputError, match=f"{name} may mark those who were censored"):
        heartline.features(table, study={"table": {"days": "t", "event": name}})


def test_labels_on_other_rows_than_the_inputs_stop_the_build():
    table = people(100).assign(mrn=range(100))
    with pytest.raises(InputError, match="hardly any value in age, sex, creatinine, systolic"):
        build(pd.concat([table.drop(columns="died"), table[["mrn", "died"]].assign(calls=table.age % 7)]))


# Leaks


def test_a_time_of_follow_up_is_a_leak_and_a_test_that_falls_with_risk_is_none():
    random = np.random.default_rng(5)
    death, leaving = random.exponential(900, 500), random.uniform(100, 1000, 500)
    died = (death < leaving) * 1
    rows = pd.DataFrame({"y": died, "zq": np.minimum(death, leaving), "egfr": random.normal(75 - 25 * died, 16)})
    table = LabelledTable.of(rows.assign(cd4=random.lognormal(5 - 1.4 * died, 1)), "y", None)
    assert [each["column"] for each in leakage(table, PatientCounter(table)) if each["leak"]] == ["zq"]


@pytest.mark.parametrize(("columns", "is_unrelated"), [("age stage nodes", True), ("age sodium urea stage", False)])
def test_a_model_of_an_unrelated_table_is_told_from_a_new_version(monkeypatch, columns, is_unrelated):
    def model(_, names):
        columns = [{"name": name, "role": "number", "input": name} for name in names.split()]
        return SimpleNamespace(
            study={"table": {"label": "died"}}, record=SimpleNamespace(profile={"table": {"columns": columns}})
        )

    monkeypatch.setattr(approval, "open_version", model)
    assert bool(approval._difference_in_data(None, "age sodium urea", columns)) == is_unrelated


# Values


def test_placeholders_and_impossible_values_are_set_aside_in_training():
    table, row = people(300), np.arange(300)
    table = table.assign(
        systolic=table.systolic.mask(row % 10 == 0, 999),
        creatinine=table.creatinine.mask(row < 7, -1).mask(row == 7, 880),
        smoker=np.where(row % 20 == 0, 9, row % 3 == 0),
        age=table.age + 10,  # up to 99, which is an age
        change=row % 7 - 1,
    )
    rows = build(table)
    assert findings(rows)["cells-impossible"]["data"]["columns"] == {"systolic": 30, "creatinine": 8, "smoker": 15}
    assert rows[["systolic", "creatinine", "smoker"]].isna().sum().tolist() == [30, 8, 15]


def test_a_column_in_two_units_stops_the_build():
    table = people(100)
    with pytest.raises(InputError, match="more than one unit"):
        build(table.assign(mass=table.systolic.astype(str) + np.where(table.index % 4, " kg", " lb")))


@pytest.fixture(scope="module")
def trained():
    table, random = people(300), np.random.default_rng(6)
    table["mass"] = [f"{each:.0f} kg" for each in random.normal(76 + 9 * table.died, 12)]
    table = table.assign(
        smoker=(random.random(300) < 0.04 + 0.1 * table.died) * 1, dx1=random.choice(["I10", "E11.9"], 300)
    )
    rows = heartline.features(table, study={"table": {"label": "died"}, "training": {"model": "linear"}}, quiet=True)
    model = heartline.fit(rows)
    return table[:100], model, create_app(model.risk_model).test_client()


CHANGES = {
    "unit-written:mass": lambda rows: rows.assign(mass=rows.mass.str.replace("kg", "lb")),
    "unit-differs:mass": lambda rows: rows.assign(mass=rows.mass.str[:-3].astype(float) * 2.2),
    "unit-differs:age": lambda rows: rows.assign(age=rows.age * 12),
    "filled-with-zeros:creatinine": lambda rows: rows.assign(creatinine=0),
    "filled-with-zeros:age": lambda rows: rows.assign(age=0),
    "values-impossible:creatinine": lambda rows: rows.assign(creatinine=rows.creatinine * 88.4),
    "coded-anew:smoker": lambda rows: rows.assign(smoker=rows.smoker + 1),
    "coded-anew:sex": lambda rows: rows.assign(sex=rows.sex.map({"M": 1, "F": 2})),
    "column-blank:dx1": lambda rows: rows.assign(dx1=None),
}


@pytest.mark.parametrize("alarm", CHANGES)
def test_a_changed_column_raises_an_alarm_and_is_refused_by_the_server(trained, alarm):
    table, model, server = trained
    changed = CHANGES[alarm](table)
    assert alarm in [each.id for each in model.score(changed, quiet=True).findings if each.level == "alarm"]
    answer = cohorts.post(server, cohorts.json_request(changed))
    assert answer.status_code == 400 and alarm.partition(":")[2] in answer.text


def test_a_placeholder_gets_the_risk_of_an_empty_cell(trained):
    table, model, _ = trained
    found, right = (
        model.score(table.assign(creatinine=table.creatinine.mask(table.index < 9, each)), quiet=True)
        for each in (999, None)
    )
    assert found.risk.tolist() == right.risk.tolist() and not found.alarms


# Files as tools save them


def with_other_sheets(table, file):
    with pd.ExcelWriter(file) as book:
        pd.DataFrame({"variable": table.columns, "meaning": "see the protocol"}).to_excel(book, sheet_name="Key")
        table.to_excel(book, sheet_name="Data", index=False)


SAVED = {
    "t.dta": lambda table, file: table.astype({"sex": "category"}).to_stata(file, write_index=False),
    "t.sav": lambda table, file: pyreadstat.write_sav(table, str(file)),
    "t.xpt": lambda table, file: pyreadstat.write_xport(table, str(file)),
    "t.xlsx": with_other_sheets,
    "t.txt": lambda table, file: file.write_text(
        "#A\tB\tC\tD\tE\n#1\t1\t1\t1\t1\n" + table.to_csv(sep="\t", index=False)
    ),
    "t.csv": lambda table, file: file.write_text("#" + table.reset_index(names="").to_csv(index=False)),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_a_tool_saves_it_gives_the_same_rows(tmp_path, name):
    table = people(60)
    SAVED[name](table, tmp_path / name)
    pd.testing.assert_frame_equal(build(tmp_path / name)[list(table)[:-1]], table.iloc[:, :-1], check_dtype=False)


@pytest.mark.slow
def test_a_repeated_heading_is_refused_unless_the_study_ignores_it(tmp_path):
    people(60).assign(a="x", b="y").rename(columns={"a": "note", "b": "note"}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="two columns of one name"):
        build(tmp_path / "t.csv")
    assert len(build(tmp_path / "t.csv", ignore="note")) == 60

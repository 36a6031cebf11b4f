"""When predictions are made, and that a row knows nothing of what came later."""

import random

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.columns import input_columns
from heartline.processing.features.index_file import stage_index
from heartline.processing.output.code_table import CodeTable
from heartline.processing.step import process, scoring_rows
from heartline.processing.study import load_study, write_study
from tests.features.hospital import PLAIN, add_history, busy_hospital, hospital
from tests.processing import records as r


def days(built, patient="a"):
    return list(built.of(patient, "age"))


def seen_yearly(first=2016, last=2021):
    records = hospital().patient("a")
    for year in range(first, last + 1):
        records.reading("a", f"{year}-02-10")
    return records


def test_by_default_a_patient_has_a_row_a_year_from_a_year_after_the_first_contact(build):
    records = seen_yearly().condition("a", "1999-01-01", r.HYPERTENSION)
    built = build(records, "data_end = 2021-12-31")
    assert days(built) == [f"{year}-03-31" for year in range(2017, 2022)]
    assert built.rows.has_hypertension.all()


def test_quarters_need_no_reading_but_stop_two_years_after_the_last_record(build):
    built = build(seen_yearly(2016, 2016), PLAIN + 'index.at = "quarters"')
    assert (days(built)[0], days(built)[-1], len(days(built))) == ("2016-03-31", "2017-12-31", 8)
    assert set(built.of("a", "heart_rate", "heart_rate_last").values()) == {(70, 70)}


def test_a_patient_with_a_period_and_no_record_has_rows(build):
    records = seen_yearly().patient("quiet", FOLLOW_UP_START="2017-01-01", FOLLOW_UP_END="2020-06-30")
    assert build(records, "data_end = 2021-12-31").of("quiet", "event", "days") == {
        "2018-03-31": ("left", 822),
        "2019-03-31": ("left", 457),
        "2020-03-31": ("left", 91),
    }


def test_claims_with_no_reading_are_enough(build):
    records = hospital().patient("a")
    for day in ("2016-05-01", "2017-11-01", "2019-01-15"):
        records.condition("a", day, "I10")
    built = build(records.condition("a", "2019-08-01", "I50.9"), "data_end = 2021-12-31")
    assert built.of("a", "event", "days") == {
        "2017-06-30": ("outcome", 762),
        "2018-06-30": ("outcome", 397),
        "2019-06-30": ("outcome", 32),
    }


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        ('at = "visits"', ["2016-01-05", "2017-03-01", "2018-01-01"]),
        ('at = "discharges"', ["2017-03-09"]),
        ('at = "events"\ncodes = ["3107*"]', ["2016-07-01"]),
    ],
)
def test_rows_from_records(build, index, expected):
    records = hospital().patient("a").visit("a", "2016-01-05T09:00:00Z").visit("a", "2016-01-05T15:00:00Z")
    records.stay("a", "2017-03-01", "2017-03-09T11:00:00Z").stay("a", "2018-01-01", "")
    records.medicine("a", "2016-07-01").medicine("a", "2016-08-01", "197361")
    assert days(build(records, f"{PLAIN}[index]\n{index}")) == expected


def listed(file):
    return f'{PLAIN}[index]\nat = "table"\nfile = "{file}"\n'


def test_an_index_file_as_a_spreadsheet_saves_it(build, tmp_path):
    (tmp_path / "index.csv").write_text(
        "Cohort\n\nPatient_ID;Index Date;Name\na;13.05.2017;x\na;01.02.2018;y\nb;01.01.2018;z\n"
    )
    built = build(seen_yearly(), listed(tmp_path / "index.csv"))
    assert days(built) == ["2017-05-13", "2018-02-01"] and "index_time" not in built.rows
    assert "1 rows of the index file are of no usable patient." in built.quality["warnings"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a,2017-05-13,1\na,soon,0", "line 3, has no date"),
        ("a,2017-05-13,1\na,2018,0", "line 3, has no date"),
        (",2017-05-13,1", "line 2, has no patient id"),
        ("a,2017-05-13,1\na,2017-05-13,0", "line 3, has another label"),
        ("a,2017-05-13,1\na,2018-05-13,", "line 3, has no boolean_value"),
        ("a,2017-05-13,maybe", "line 2, has no boolean_value"),
        ("a,01/02/2017,1", "day-first or month-first"),
    ],
)
def test_a_faulty_index_file_names_its_line(build, tmp_path, lines, message):
    (tmp_path / "index.csv").write_text(f"patient_id,index_date,boolean_value\n{lines}\n")
    with pytest.raises(InputError, match=message):
        build(seen_yearly(), listed(tmp_path / "index.csv"))


def test_a_label_file_gives_the_label_and_its_time_of_day_counts_also_in_a_job(build, study_from, tmp_path):
    records = hospital().patient("7").reading("7", "2017-05-13T08:00:00Z", 60).reading("7", "2017-05-13T18:00:00Z", 100)
    records.condition("7", "2017-05-13", r.DIABETES).condition("7", "2010-01-01")
    times = pd.to_datetime(["2017-05-13 08:00", "2017-05-13 20:00", "2017-05-14 00:00"])
    labels = pd.DataFrame({"subject_id": 7, "prediction_time": times, "boolean_value": [False, True, True]})
    labels.assign(note="Jo's ward").to_parquet(tmp_path / "labels.parquet")
    text = listed(tmp_path / "labels.parquet")
    rows = build(records, text).rows
    # The diagnosis has no time, so it may have been made after either of that day's predictions.
    assert rows[["heart_rate", "has_diabetes", "label"]].to_numpy().tolist() == [[60, 0, 0], [80, 0, 1], [80, 1, 1]]

    write_study(study_from(text), tmp_path / "job")
    stage_index(study_from(text), tmp_path / "job")
    assert "note" not in pd.read_parquet(tmp_path / "job/index.parquet")
    (tmp_path / "labels.parquet").unlink()
    process(r.write_synthea(records, tmp_path), tmp_path / "out", load_study(tmp_path / "job"), for_training=False)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out/features.parquet"), rows)


def test_inputs_at_midnight_do_not_tell_whether_the_patient_was_still_there_after_it(build, tmp_path):
    records = hospital()
    for id in ("stays", "leaves"):
        records.patient(id).reading(id, "2017-05-13T22:00:00Z", 60)
    records.reading("stays", "2017-05-14T08:00:00Z", 100).reading("stays", "2018-01-01")
    labels = pd.DataFrame({"subject_id": ["stays", "leaves"], "prediction_time": pd.Timestamp("2017-05-14")})
    labels.assign(boolean_value=[True, False]).to_parquet(tmp_path / "labels.parquet")
    built = build(records, listed(tmp_path / "labels.parquet") + "\n[inputs]\nmin_patients = 2\nwindows_days = [0.25]")
    assert built.rows.index_time.tolist() == [pd.Timestamp("2017-05-14")] * 2
    assert built.code_inputs["mean_0.25d"].tolist() == [60, 60]


@pytest.mark.parametrize("readings", [("2017-05-12T22:00:00Z", "2017-05-13T10:00:00Z"), ("2017-05-12", "2017-05-13")])
@pytest.mark.parametrize(
    ("written", "other", "seen"),
    [
        ("2017-05-13 00:00:00", "2017-05-14 12:00:00", 60),
        ("20170513000000", "20170514120000", 60),
        ("2017-05-13", "2017-05-14 12:00:00", 80),
        ("2017-05-13 00:00:00", "2017-05-14 00:00:00", 80),
    ],
)
def test_midnight_beside_other_times_sees_nothing_of_its_day(
    build, study_from, tmp_path, readings, written, other, seen
):
    records = hospital()
    for id in "ab":
        records.patient(id).reading(id, readings[0], 60).reading(id, readings[1], 100).reading(id, "2018-01-01")
    (tmp_path / "index.csv").write_text(f"patient_id,index_date\na,{written}\nb,{other}\n")
    built = build(records, text := listed(tmp_path / "index.csv"))
    assert built.of("a", "heart_rate") == {"2017-05-13": seen}

    write_study(study_from(text), tmp_path / "job")
    stage_index(study_from(text), tmp_path / "job")
    (tmp_path / "index.csv").unlink()
    data = r.write_synthea(records, tmp_path)
    process(data, tmp_path / "out", load_study(tmp_path / "job"), for_training=False)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out/features.parquet"), built.rows)


KINDS = ["years", "quarters", "measured_quarters", "visits", "discharges", "events", "table"]


def study_of(kind, folder):
    extra = {"events": 'codes = ["310798"]', "table": f'file = "{folder / "index.csv"}"'}.get(kind, "")
    chance = random.Random(5)
    lines = [
        f"{n % 12},{2015 + n // 12}-0{chance.randrange(1, 7)}-30 {chance.randrange(1, 24):02}:30:00" for n in range(60)
    ]
    (folder / "index.csv").write_text("patient_id,prediction_time\n" + "\n".join(lines).replace("02-30", "02-20"))
    keys = "data_end = 2021-12-31\nhistory_years = 30\n[inputs]\nmin_patients = 2\nwindows_days = [30, 365]\n"
    return f'{keys}[index]\nat = "{kind}"\n{extra}'


def inputs_by_key(built, cut):
    rows = built.rows[built.rows.index_date.astype(str) <= cut]
    keys = rows.patient_id + " " + rows.get("index_time", rows.index_date).astype(str)
    lines = built.code_inputs[built.code_inputs.row.isin(rows.index)]
    lines = lines.assign(row=keys[lines.row].to_numpy()).set_index(["row", "code"])
    return rows[input_columns(rows)].set_index(keys), lines


@pytest.mark.parametrize("kind", KINDS)
def test_no_later_record_changes_an_earlier_rows_inputs(build, tmp_path, kind):
    chance, study = random.Random(kind), study_of(kind, tmp_path)
    for seed, cut in enumerate(["2016-06-30", "2018-11-17"]):
        found = []
        for _ in range(2):  # one past, and two futures
            records = busy_hospital(seed=seed, last=cut)
            for patient in records.patients:
                after = str(pd.Timestamp(cut) + pd.Timedelta(days=1))[:10]
                records.reading(patient["Id"], after, chance.randrange(50, 90))
                add_history(records, chance, patient["Id"], after, "2021-12-01", chance.randrange(30))
                if chance.random() < 0.3:
                    records.condition(patient["Id"], chance.choice([after, "2020-02-02"]))
                patient["DEATHDATE"] = chance.choice(["", "2021-12-20"])
            found.append(inputs_by_key(build(records, study), cut))
        for first, second in zip(*found, strict=True):
            assert len(first) >= 8
            pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_scoring_on_a_rows_day_gives_that_rows_inputs(build, study_from, tmp_path, kind):
    records, study = busy_hospital(), study_of(kind, tmp_path)
    built = build(records, study)
    codes = CodeTable.read(built.folder)
    position = len(built.rows) // 2
    row = built.rows.iloc[position]
    found = scoring_rows(r.write_synthea(records, tmp_path), study_from(study), row.index_date, codes.vocabulary)
    [own] = found.rows.index[found.rows.patient_id == row.patient_id]
    columns = ["index_date", *input_columns(built.rows)]
    pd.testing.assert_series_equal(found.rows.loc[own, columns], row[columns], check_names=False)
    scored, trained = (
        [line | {"row": 0} for part in table.lines for line in part.to_pylist() if line["row"] == place]
        for table, place in ((found.codes, own), (codes, position))
    )
    assert len(trained) > 3 and scored == trained
    assert sorted([*found.rows.patient_id, *found.unscored.patient_id], key=int) == [str(n) for n in range(12)]


def test_after_discharge_those_are_scored_whose_horizon_is_still_open(study_from, tmp_path):
    records = hospital()
    for id, stop in {"home": "2021-12-20", "long ago": "2021-11-01", "back": "2021-12-15"}.items():
        records.patient(id).stay(id, "2021-10-30", stop)
    records.stay("back", "2021-12-28", "")
    study = study_from(f'{PLAIN}horizon_days = 30\nindex.at = "discharges"\noutcome.event = "admission"')
    found = scoring_rows(r.write_synthea(records, tmp_path), study)
    assert found.rows[["patient_id", "index_date"]].astype(str).to_numpy().tolist() == [["home", "2021-12-20"]]
    assert dict(found.unscored.to_numpy()) == {
        "back": "already has the outcome",
        "bystander": "has had no index date in the last 30 days",
        "long ago": "has had no index date in the last 30 days",
    }

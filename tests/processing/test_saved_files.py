"""Tables as people save them give the clean result, or a message that names the cause."""

import gzip
import random
from datetime import datetime

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.analysis.reading import read_table
from tests.processing import records as r


@pytest.fixture(scope="module")
def clean(build):
    return build(r.population())


def cells(change, *columns):
    def apply(records):
        for row in (row for rows in records.tables().values() for row in rows):
            row.update({column: change(row[column]) for column in columns if row.get(column)})

    return apply


def dates(pattern):
    return cells(lambda text: datetime.fromisoformat(text).strftime(pattern), "BIRTHDATE", "DEATHDATE", "START", "DATE")


def shuffled_twice(records):
    for rows in records.tables().values():
        rows *= 2
        random.Random(0).shuffle(rows)


def with_names(records):
    for rows in records.tables().values():
        for number, row in enumerate(rows):
            row.update({"": number, "NOTE": ["Müller, née", 'a "b"', "two\nlines", "5'11\""][number % 4]})


CELLS = {
    "day first": dates("%d/%m/%Y %H:%M"),
    "month first": dates("%m/%d/%Y %I:%M:%S %p"),
    "dots": dates("%d.%m.%Y %H:%M:%S"),
    "month names": dates("%d-%b-%Y %H:%M"),
    "long month names": dates("%B %d, %Y, %H:%M"),
    "year first with slashes": dates("%Y/%m/%d %H:%M"),
    "digits only": dates("%Y%m%d %H:%M"),
    "HL7": dates("%Y%m%d%H%M%S"),
    "SAS": dates("%d%b%Y:%H:%M:%S"),
    "fractions and offsets": dates("%Y-%m-%d %H:%M:%S.%f+05:30"),
    "decimal commas": cells(lambda value: str(value).replace(".", ","), "VALUE"),
    "exponents": cells(lambda value: f"{value:.6E}", "VALUE"),
    "floats for codes and ids": cells(lambda text: f"{text}.0" if text.isdigit() else text, "CODE", "PATIENT"),
    "thousands in codes": cells(lambda text: f"{int(text):,}" if text.isdigit() else text, "CODE"),
    "spaces": cells(lambda text: f" {text} ", "Id", "BIRTHDATE", "GENDER", "CODE", "VALUE", "UNITS", "DATE", "RACE"),
    "sex in words": cells({"M": "Male", "F": "FEMALE"}.get, "GENDER"),
    "unit spellings": cells(lambda u: {"/min": "bpm", "mm[Hg]": "mmHg", "kg/m2": "kg/m²"}.get(u, "x10^3/µL"), "UNITS"),
    "shuffled and exported twice": shuffled_twice,
    "an index and notes": with_names,
}
TEXTS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 7),
    "no last line end": str.rstrip,
    "blank rows": lambda text: text.replace("\n", "\n\n  \n,,\n", 5),
    "title": lambda text: "Patient export\nCreated:,2022-01-01\n\n" + text,
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "an empty last column": lambda text: text.replace("\n", ",\n"),
    "header in other case": lambda text: text[: text.index("\n")].swapcase() + text[text.index("\n") :],
    "a database client's lines": lambda text: text.replace("\n", "\n----,---\n", 1) + "\n(12 rows affected)\n",
    "a closing total": lambda text: f"{text}Total\n" if "VALUE" in text else text,
}


@pytest.mark.parametrize("change", CELLS)
def test_cells_spelt_otherwise(build, clean, new_folder, change):
    CELLS[change](records := r.population())
    folder = r.write_synthea(records, new_folder(), delimiter=";", lineterminator="\r\n", encoding="cp1252")
    pd.testing.assert_frame_equal(build(folder).rows, clean.rows, check_exact=True)


@pytest.mark.parametrize("change", TEXTS)
def test_files_laid_out_otherwise(build, clean, new_folder, change):
    for file in (folder := r.write_synthea(r.population(), new_folder())).iterdir():
        file.write_bytes(TEXTS[change](file.read_text()).encode())
    pd.testing.assert_frame_equal(build(folder).rows, clean.rows, check_exact=True)


@pytest.mark.parametrize("null", ["NULL", "NA", "\\N"])
def test_a_word_for_null_is_an_empty_cell(build, null):
    records = r.ending().followed("a", died=null, sex=null, RACE=null).patient(null).patient(null, born="1970-01-01")
    records.reading("a", "2015-01-01", unit=null).condition("a", "2016-01-01", SYSTEM=null)
    built = build(records, "max_set_aside = 0.5")
    assert built.of("a", "label", "heart_rate", "sex", "race")["2015-03-31"] == (1, 70, None, None)
    assert built.quality["tables"]["patients"]["noted"] == {}
    assert built.set_aside("patients") == {"no patient id": 2}


def test_placeholders_are_no_dates(build):
    records = r.ending().followed("a", died="9999-12-31").followed("b", died="0000-00-00")
    records.patient("c", died="20150301.0").reading("c", "2014-03-01")
    for id in "abc":
        records.reading(id, "2015-01-01").condition(id, "1900-01-01 00:00:00.000", r.DIABETES)
    built = build(records, "max_set_aside = 1")
    assert [built.of(id, "has_diabetes", "event").get("2015-03-31") for id in "abc"] == [(0, "none"), (0, "none"), None]
    assert built.quality["deaths"] == 1
    with pytest.raises(InputError, match="outcome is unusable: no date"):
        build(records.condition("a", "1899-12-30"), "max_set_aside = 1")


@pytest.mark.parametrize("written", ["20150101{}00", "20150101T{}0000", "01JAN2015:{}:00:00"])
def test_compact_times_tell_a_days_readings_apart(build, written):
    records = r.ending().followed("a")
    for hour, value in [("08", 60), ("09", 60), ("10", 90)]:
        records.reading("a", written.format(hour), value)
    assert build(records).of("a", "heart_rate")["2015-03-31"] == 70


def test_two_columns_that_could_be_the_patients_id_need_the_study(build):
    records = r.Records().patient("1", sex="M", patient_id="2").patient("2", sex="F", patient_id="1")
    records.reading("1", "2014-03-01").reading("1", "2015-01-01").reading("2", "2021-01-01").condition(
        "2", "2000-01-01"
    )
    with pytest.raises(InputError, match="both Id and PATIENT_ID"):
        build(records)
    assert build(records, "[columns.patients]\nId = 'patient_id'").of("1", "sex")["2015-03-31"] == "F"


def test_a_study_renames_columns_and_adds_codes(build, clean, new_folder):
    for file in (folder := r.write_synthea(r.population(), new_folder())).iterdir():
        text = file.read_text().replace("Id,BIRTHDATE", "MRN,DOB")
        file.write_text(text.replace(r.FAILURE, "hf01", 3).replace(r.BMI, "BMI"))
    study = "[outcome]\nlocal_codes = ['HF01']\n[measurements.bmi]\nlocal_codes = ['BMI']\n"
    with pytest.raises(InputError, match=r"patients.csv has no column Id.*\[columns.patients\]"):
        build(folder, study)
    study += "[columns.patients]\nId = 'MRN'\nBIRTHDATE = 'DOB'\n"
    pd.testing.assert_frame_equal(build(folder, study).rows, clean.rows)
    with pytest.raises(InputError, match="no column LEFT"):
        build(folder, study + "FOLLOW_UP_END = 'LEFT'")


def test_a_date_order_that_no_value_shows_must_come_from_the_study(build):
    records = r.ending().followed("a").reading("a", "2015-01-01").condition("a", "03/04/2015")
    with pytest.raises(InputError, match="column START of conditions are day-first or month-first"):
        build(records)
    assert build(records, 'date_order = "day-first"').of("a", "label")["2015-03-31"] == 1
    assert build(records, 'date_order = "month-first"').of("a", "label") == {}
    assert build(records.condition("a", "25/04/2015", "not ours")).of("a", "label")["2015-03-31"] == 1
    with pytest.raises(InputError, match="both day-first and month-first"):
        build(records.condition("a", "04/25/2015", "not ours"))


@pytest.mark.parametrize(
    ("other", "written", "value"),
    [
        ("70.5", "1,250", 1250),
        ("70,5", "1,250", 1.25),
        ("70,5", "1.250", 1250),
        ("70", "1.250", 1.25),
        ("70", "1,250", None),
    ],
)
def test_a_column_decides_whether_a_mark_groups_thousands(build, other, written, value):
    records = (
        r.ending().followed("a").reading("a", "2015-01-01", other).reading("a", "2015-01-01", written, r.PLATELETS)
    )
    assert build(records, "max_set_aside = 1").of("a", "platelets")["2015-03-31"] == value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.partition(b"\n")[2], "patients.csv has no header"),
        (lambda text: text.decode().encode("utf-16")[:-1], "Save it as UTF-8"),
        (lambda text: b"", "patients.csv is empty"),
        (lambda text: text.partition(b"\n")[0], "patients table is empty"),
        (lambda text: text.replace(b"RACE", b"id"), "two columns called Id"),
        (lambda text: b"\n".join(sorted(text.splitlines())), "record on line 1, above its header"),
    ],
)
def test_a_file_that_is_no_table_is_refused_by_name(build, new_folder, change, message):
    file = r.write_synthea(r.population(), new_folder()) / "patients.csv"
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(InputError, match=message) as refusal:
        build(file.parent)
    assert "1000" not in str(refusal.value)


@pytest.mark.parametrize("damage", [lambda data: data[:-2000], lambda data: data[:-8] + bytes(4) + data[-4:]])
def test_a_damaged_archive_stops_the_build(build, new_folder, damage):
    file = r.write_synthea(r.population(), new_folder()) / "observations.csv"
    file.with_suffix(".csv.gz").write_bytes(damage(gzip.compress(file.read_bytes())))
    file.unlink()
    with pytest.raises(InputError, match=r"observations\.csv\.gz is a truncated or damaged archive"):
        build(file.parent)


def test_truncated_parquet_stops_the_build(build, new_folder):
    file = r.write_parquet(r.population(), new_folder()) / "conditions.parquet"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"conditions\.parquet is a truncated"):
        build(file.parent)


def test_any_table_is_read_with_its_types(tmp_path):
    (tmp_path / "t.csv").write_text("Study table\n\nage;weight;group\n31;70,5;a\n\n45;NA;None\n52;1.081,5;\n")
    table = read_table(tmp_path / "t.csv")
    expected = pd.DataFrame({"age": [31, 45, 52], "weight": [70.5, None, 1081.5], "group": ["a", "None", None]})
    pd.testing.assert_frame_equal(table, expected)


def test_a_currency_or_unit_that_a_whole_column_shares_is_dropped(tmp_path):
    (tmp_path / "t.csv").write_text('cost,dose,stage,origin\n"$3,198.9",5 mg,3a,x\n-$2,7.5 mg,3b,y\n')
    expected = pd.DataFrame({"cost": [3198.9, -2], "dose": [5, 7.5], "stage": ["3a", "3b"], "origin": ["x", "y"]})
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", "no header"),
        ("a,b\n1,2\n3\n4,5\n", "line 3"),
        ("a,b\n" + "1,2\n" * 30 + "1,#DIV/0!\n", "b .*line 32"),
    ],
)
def test_any_table_with_a_fault_is_refused(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.csv")

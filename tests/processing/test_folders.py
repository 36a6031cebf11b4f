"""Every file in the data that looks like records is read or named."""

import json
import zipfile

import pandas as pd
import pytest
import xlsxwriter

from heartline.common.errors import InputError
from heartline.processing.readers.files import list_files
from heartline.processing.sources import fingerprint, select_files
from heartline.processing.study import load_study
from tests.processing import records as r


@pytest.mark.parametrize(
    ("read", "left"),
    [
        ("csv/patients.csv csv/conditions.csv", "fhir/Doe.json metadata/run.json"),
        ("patients.csv conditions_1.csv conditions_2.csv", "conditions_old.csv 2019/patients.csv"),
        ("dbo.PERSON.txt dbo.CONCEPT.txt dbo.observation_period.txt", "dbo.concept_class.txt"),
        ("patients/part-0.snappy.parquet conditions-00000-of-00002.csv.gz", ""),
        ("export/data/0.parquet export/metadata/codes.parquet", "export/labels/0.parquet"),
        ("Patient/1.ndjson Observation/1.ndjson", "notes.csv"),
        ("export.zip", ""),
    ],
)
def test_which_files_are_read(read, left):
    assert select_files(f"{read} {left}".split()) == sorted(read.split())


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a/patients.csv b/patients.csv", "several exports: a/, b/"),
        ("patients.csv conditions.csv conditions_new.csv", "conditions_new.csv may hold rows"),
        ("patients.csv conditions_20220101.csv conditions_20230101.csv", "could be the conditions table"),
        ("demographics.csv conditions.csv", "no patients table.* It has conditions.csv, demographics.csv"),
        ("dx.rds Doe.xml", r"no records.* It has dx.rds, 1 .xml file"),
    ],
)
def test_a_guess_is_refused_with_the_files_names(names, message):
    with pytest.raises(InputError, match=message):
        select_files(names.split())


def test_unread_files_are_named_but_no_patient_is(build, new_folder):
    folder = r.write_synthea(r.ending(), new_folder())
    (folder / "fhir").mkdir()
    for name in ("labs.csv", "backup.zip", "README.txt", "fhir/Jane_Doe.json"):
        (folder / name).touch()
    assert "not read: 1 .json file(s) in fhir/, backup.zip, labs.csv." in build(folder).quality["warnings"][0]


def test_a_table_may_be_zipped_alone(build_quarters, new_folder):
    folder = r.write_synthea(r.ending().condition("bystander", "2016-01-01"), new_folder())
    with zipfile.ZipFile(folder / "conditions.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(folder / "conditions.csv", "conditions.csv")
    (folder / "conditions.csv").unlink()
    assert build_quarters(folder).of("bystander", "label") == {"2014-03-31": 1}
    assert len(fingerprint(folder, load_study())) == 64


def test_links_that_run_in_circles_are_not_followed(tmp_path):
    for name in ("data/a", "data/b", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "elsewhere/1.csv").touch()
    for link, target in {"x": ".", "y": ".", "up": "..", "a/b": "../b", "b/a": "../a", "parts": "../elsewhere"}.items():
        (tmp_path / "data" / link).symlink_to(target)
    assert [file.name for file in list_files(tmp_path / "data")] == ["parts/1.csv"]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_fault_in_one_of_many_small_files_has_its_own_line(build, new_folder, ending):
    records = r.population()
    records.observations[101]["DATE"] = "soon"
    folder = r.write_synthea(records, new_folder())
    whole, rows = build(folder), pd.read_csv(folder / "observations.csv", dtype=str)
    (folder / "observations.csv").unlink()
    for n in range(0, len(rows), 50):
        part = rows[n : n + 50].iloc[:, :: -1 if n == 500 else 1]
        getattr(part, f"to_{ending}")(folder / f"observations_{n:05}.{ending}", index=False)
    built = build(folder)
    pd.testing.assert_frame_equal(built.rows, whole.rows)
    example = {"file": f"observations_00100.{ending}", "line": 2 + (ending == "csv")}
    assert built.quality["tables"]["observations"]["examples"]["date cannot be read"] == [example]


@pytest.mark.parametrize(("sheets", "cell", "message"), [(2, "A1", "2 filled sheets"), (1, "AZ1048576", "AZ1048576")])
def test_a_workbook_that_is_not_one_table_is_refused(build, new_folder, sheets, cell, message):
    folder = new_folder()
    with xlsxwriter.Workbook(folder / "patients.xlsx") as book:
        for _ in range(sheets):
            book.add_worksheet().write(cell, "Id")
    with pytest.raises(InputError, match=message):
        build(folder)


def test_a_study_may_be_a_mapping_and_a_deep_one_gets_a_message(tmp_path):
    assert load_study({"data_end": "2020-01-01", "measurements": {"bmi": {"plausible": (9, 99)}}}).data_end.year == 2020
    (tmp_path / "study.toml").write_text("seed = " + "[" * 5000 + "]" * 5000)
    (tmp_path / "study.json").write_text("[" * 5000 + json.dumps(0) + "]" * 5000)
    for study in (tmp_path / "study.toml", tmp_path, 3):
        with pytest.raises(InputError):
            load_study(study)


def test_zipped_bundles_are_read_and_their_sums_checked(build, new_folder):
    bundles, archive = r.write_bundles(r.population(), new_folder()), new_folder() / "export.zip"
    with zipfile.ZipFile(archive, "w") as packed:
        for file in bundles.iterdir():
            packed.write(file, f"fhir/{file.name}")
    pd.testing.assert_frame_equal(build(archive.parent).rows, build(bundles).rows)
    archive.write_bytes(archive.read_bytes().replace(b"8480-6", b"8480-7", 1))
    with pytest.raises(InputError, match="damaged archive"):
        build(archive.parent)

"""Others' exports, checked against values worked out from the raw files by other means."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.processing.records import SYSTOLIC

FIRST_RELEASE = Path(__file__).parents[2] / "examples/studies/first_release.toml"
SHORT = "horizon_years = 1\nmin_age = 0\nhistory_years = 100"


def test_synthea_1k_gives_the_expected_table(shared, heartline, tmp_path):
    done = heartline("features", shared / "data/synthea-1k", "--study", FIRST_RELEASE, "--out", "out")
    assert done.returncode == 0 and "Too few patients have the outcome" in done.stderr
    expected = pd.read_csv(shared / "data/synthea-1k.expected.csv.gz")
    rows = pd.read_parquet(tmp_path / "out/features.parquet").astype({"index_date": str})
    rows = rows[rows.label.notna()].reset_index(drop=True)
    pd.testing.assert_frame_equal(rows[expected.columns], expected, check_dtype=False, rtol=0, atol=1e-6)


def test_the_sample_gives_the_rows_of_the_whole_export(shared, sample, build_quarters):
    whole = build_quarters(shared / "data/synthea-11k", FIRST_RELEASE.read_text()).rows
    assert (len(whole), whole.patient_id.nunique(), whole.label.sum()) == (30_877, 7_308, 305)
    pd.testing.assert_frame_equal(build_quarters(sample, FIRST_RELEASE.read_text()).rows, whole, check_exact=True)


def assert_systolic_means(built, readings):
    raw = pd.DataFrame(readings, columns=["patient_id", "day", "value"]).astype({"patient_id": str, "value": float})
    raw["index_date"] = pd.to_datetime(raw.day.str[:10]).dt.to_period("Q").dt.end_time.dt.date
    means = raw.drop_duplicates().groupby(["patient_id", "index_date"]).value.mean()
    rows = built.rows.set_index(["patient_id", "index_date"]).systolic
    assert rows.count() >= 10
    pd.testing.assert_series_equal(rows, means.reindex(rows.index), check_names=False, atol=1e-9, rtol=0)


@pytest.mark.parametrize("layout", ["v2-2020", "v3-dbt"])
def test_older_synthea_layouts(shared, build_quarters, layout):
    folder = shared / "data/synthea-older" / layout
    raw = pd.read_csv(folder / "observations.csv")
    built = build_quarters(folder, SHORT + "\ndata_end = 2026-01-01")  # late, so that every quarter gives a row
    assert built.quality["tables"]["observations"]["read"] == len(raw)
    assert_systolic_means(built, raw[raw.CODE == SYSTOLIC][["PATIENT", "DATE", "VALUE"]].to_numpy())


def test_omop(shared, build_quarters):
    folder = shared / "data/omop-synthea27nj"
    built, raw = build_quarters(folder, SHORT), pd.read_csv(folder / "MEASUREMENT.csv")
    columns = ["person_id", "measurement_datetime", "value_as_number"]
    assert_systolic_means(built, raw[raw.measurement_source_value == SYSTOLIC][columns].to_numpy())
    assert {smokes == (day >= "2019-03-31") for day, smokes in built.of("10", "has_smoking").items()} == {True}
    assert built.rows.has_smoking.any() and built.quality["follow_up"]["given"]
    conditions = pd.read_csv(folder / "CONDITION_OCCURRENCE.csv")
    failing = conditions[conditions.condition_source_value == 88805009].person_id.astype(str)
    assert set(built.rows[built.rows.label == 1].patient_id) == set(failing) != set()


def test_fhir(shared, build_quarters):
    folder = shared / "data/fhir-r4"
    readings, onsets, sexes = [], {}, {}
    for file in folder.iterdir():
        patient, *others = (entry["resource"] for entry in json.loads(file.read_bytes())["entry"])
        sexes[patient["id"]] = patient["gender"][0].upper()
        for resource in others:
            if resource["resourceType"] == "Condition" and resource["code"]["coding"][0]["code"] == "88805009":
                onsets[patient["id"]] = pd.Timestamp(resource["onsetDateTime"][:10])
            readings += [
                (patient["id"], resource["effectiveDateTime"], part["valueQuantity"]["value"])
                for part in resource.get("component", [])
                if part["code"]["coding"][0]["code"] == SYSTOLIC
            ]
    built = build_quarters(folder, SHORT)
    assert_systolic_means(built, readings)
    rows = built.rows
    horizon = pd.to_datetime(rows.index_date) + pd.DateOffset(years=1)
    assert len(onsets) == 4 and rows.label.any()
    assert rows.label.tolist() == (pd.to_datetime(rows.patient_id.map(onsets)) <= horizon).astype(int).tolist()
    assert rows.sex.tolist() == rows.patient_id.map(sexes).tolist()

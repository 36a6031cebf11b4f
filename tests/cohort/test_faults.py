"""Small inputs that once gave wrong data in silence, each with its right result."""

import re
from zipfile import ZipFile

import pytest

from heartline.common.errors import InputError
from tests.cohort.helpers import everything_in, packets

RIGHT = {
    "dropped-values": ([{"id": "A", "s": "FEMALE"}, {"id": "B"}, {"id": "C"}], 0),
    "excel-error-cells": ([{"id": "A"}, {"id": "B"}], 3),
    "excel-made-dates": ([{"id": "A", "dx": "2020-04-25", "nodes": "0/12"}, {"id": "B"}], 2),
    "number-displays": ([{"id": "A", "er": 90, "icd9": "250.10"}, {"id": "B", "er": 90, "icd9": "174.0"}], 0),
    "xls-displays": ([{"id": "007", "dob": "1950-04", "dx": "2020-04-05"}, {"id": "8", "dob": "1925-01-02"}], 0),
    "label-rows": ([{"id": "A", "sex": "F"}, {"id": "B", "sex": "M"}], 0),
    "mixed-encodings": ([{"id": "A", "s": "Montréal", "t": "Montréal"}], 0),
    "txt-refused": ([{"id": "A"}], 0),
}


@pytest.fixture
def case(shared, run_map):
    return lambda name: run_map(
        shared / "faults/cohort" / name / "manifest.yml", shared / "faults/cohort" / name / "in"
    )


@pytest.mark.parametrize("name", RIGHT)
def test_packets_and_errors(case, name):
    results = case(name)
    assert (packets(results), len(results.at("error"))) == RIGHT[name]


def test_na_is_no_death(case):
    assert [packet["subject"]["deceased"] for packet in packets(case("na-means-dead"))] == [False, False, True]


def test_stray_quotes(case):
    with pytest.raises(InputError, match="rows 2 to 4"):
        case("stray-quote")


def test_dropped_values(case):
    assert case("dropped-values").losses["dropped_values"] == [
        {"sheet": "P", "column": "sex", "field": "DONOR.INDEX.s", "rule": "template.csv line 3"}
        | {"count": 2, "rows": [3, 4]}
    ]


def test_skipped_files(case):
    losses = case("skipped-files").losses
    assert [loss["file"].rpartition("/")[2] for loss in losses["unread_files"]] == ["site2"]
    assert losses["unused_columns"] == [{"sheet": "Deaths", "column": "died", "values": 1}]


def test_a_living_donor_has_no_survival_time(case):
    assert [error["field"] for error in case("argo-living-survival").at("error")] == ["survival_time"]


def test_a_failed_run_keeps_no_unread_column(case, tmp_path):
    assert case("checkpoint-copy").invalid == ["A"]
    assert "NAME-MARKER" not in everything_in(tmp_path)


def test_a_stray_cell(shared, example, run_map, tmp_path):
    stray = shared / "faults/other/stray-cell.xlsx"
    with ZipFile(stray) as source, ZipFile(tmp_path / "clean.xlsx", "w") as clean:
        for name in source.namelist():
            clean.writestr(name, re.sub(rb'<row r="1048576".*?</row>', b"", source.read(name)))
    results = run_map(example / "mcode.yml", stray)
    assert (len(packets(results)), results.at("error")) == (6, [])
    assert results == run_map(example / "mcode.yml", tmp_path / "clean.xlsx")


@pytest.mark.parametrize(
    ("death", "start", "end", "follow_up", "wrong"),
    [
        ("2022-03-15", "2020-02-25", "2022-03", "2021-01-01", []),
        ("2022-03-15", "2020-02", "2022-03", "2022-03", []),
        ("2022-03-25", "2020-02-25", "2022-04", "2021-01-01", ["treatment_end_date"]),
        ("2022-03", "2020-02-25", "2022-03-25", "2022-04-05", ["date_of_followup"]),
        ("2022-03-15", "2020-02-25", "2020-08-25", "2024-01-01", ["date_of_followup"]),
    ],
)
def test_moh_dates_around_a_death(shared, run_map, tmp_path, death, start, end, follow_up, wrong):
    source = shared / "faults/sheets/moh-month-after-death"
    (folder := tmp_path / "sheets").mkdir()
    for file in (source / "s").iterdir():
        text = file.read_text().replace("2020-02-25,2022-03", f"{start},{end}").replace("2021-01-01", follow_up)
        (folder / file.name).write_text(text.replace("2022-03-15", death))
    results = run_map(source / "m.yml", folder, schema=str(shared / "cohort/schemas/katsu-moh-v3/openapi.yml"))
    assert [error["field"].rpartition(".")[2] for error in results.at("error")] == wrong
    (donor,) = packets(results)
    if not wrong:  # CanDIG compares the months alone.
        ended = donor["primary_diagnoses"][0]["treatments"][0]["treatment_end_date"]
        assert ended["month_interval"] == donor["date_of_death"]["month_interval"] == 25

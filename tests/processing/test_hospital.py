"""Stays, when a fact was known, and one input for one concept, in each format."""

import importlib.util
import json
from datetime import date

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.output.code_table import CodeTable
from heartline.processing.readers.codings import READING, Coding, joined
from heartline.processing.readers.statuses import care_setting
from heartline.processing.records import icd, naming
from heartline.processing.step import process, scoring_rows, stage
from heartline.processing.study import stored_study
from tests.features.hospital import PLAIN, hospital
from tests.processing import hospital_formats as formats
from tests.processing import records as r

CASES = """class-epic class-omop-multi-day stay-ends-before-start stay-episodes stay-monthly-bills
    discharge-codes-at-admission fhir-backdated-onset icd-e-codes system-9-10 read-case fhir-coding-order
    drug-ingredient omop-no-vocabulary code-lists period-last-event-plus-60"""
ADMISSIONS = f'horizon_days = 30\n{PLAIN}outcome.event = "death"\nindex.at = "admissions"\n'
ON_VISITS = f'{PLAIN}index.at = "visits"\n'


@pytest.mark.parametrize("name", CASES.split())
def test_the_cases_of_real_hospitals(build, shared, name):
    cases = shared / "faults/hospital"
    spec = importlib.util.spec_from_file_location("check", cases / "check.py")
    spec.loader.exec_module(check := importlib.util.module_from_spec(spec))
    study = file.read_text() if (file := cases / name / "study.toml").exists() else ""
    built = build(cases / name / "records", study.replace('"index.csv"', f"'{cases / name / 'index.csv'}'"))
    assert list(check.table_faults(built.folder, json.loads((cases / name / "expect.json").read_text()))) == []


@pytest.mark.parametrize(("seed", "at"), [(0, "discharges"), (1, "admissions")])
def test_one_hospital_gives_the_same_stays_rows_and_inputs_in_each_format(build, study_from, new_folder, seed, at):
    facts, study = formats.made_up_hospital(seed), formats.STUDY.format(at)
    folders = [write(facts, new_folder()) for write in formats.WRITERS]
    stage(folders[1 + seed], staged := new_folder(), study_from(study))
    first, *others = (build(folder, study) for folder in (*folders, staged))
    for other in others:
        formats.assert_same_table(first, other)
    days = {(str(patient), end) for patient, _, end in facts.stays}
    if at == "admissions":  # on its first day, an emergency visit is not yet known to be a stay
        inpatient = [(id, day) for _, id, kind, day, _ in facts.visits if kind == "inpatient"]
        parts = ([day for own, day in inpatient if own == id and start <= day <= end] for id, start, end in facts.stays)
        days = {(str(stay[0]), min(own)) for stay, own in zip(facts.stays, parts, strict=True) if own}
    assert set(zip(first.rows.patient_id, first.rows.index_date, strict=True)) == days
    inputs = set(first.code_inputs.code)
    assert {"icd10/N18.3", "icd10/N18", "medicine/4603", "loinc/2160-0", "visit/inpatient"} <= inputs
    assert not any(name.startswith("icd9") for name in inputs) and first.code_inputs["max"].max() < 2


def test_a_patient_alone_gets_the_inputs_that_they_get_in_the_cohort(build, study_from, new_folder):
    facts, text = formats.made_up_hospital(2), "min_history_days = 0\nhistory_years = 2\noutcome.event = 'death'"
    facts.readings.append((7, date(2016, 6, 1), 9999))
    trained = build(whole := formats.write_fhir(facts, new_folder()), text)
    model = {"vocabulary": CodeTable.read(trained.folder).vocabulary, "profile": trained.quality["profile"]}
    for name in ("diagnoses", "medicines", "readings"):
        setattr(facts, name, [each for each in getattr(facts, name) if each[0] == 7])
    facts.patients, facts.visits = [7], [each for each in facts.visits if each[1] == 7]
    alone = formats.write_csv(facts, new_folder())
    pd.read_csv(alone / "MEDICATIONS.csv").drop(columns="INGREDIENT").to_csv(alone / "MEDICATIONS.csv", index=False)

    def inputs(folder):
        found = scoring_rows(folder, study_from(text), date(2017, 3, 1), **model)
        [position] = found.rows.index[found.rows.patient_id == "7"]
        lines = pd.concat(part.to_pandas() for part in found.codes.lines).query(f"row == {position}")
        return found.rows.loc[position].to_json(), lines.drop(columns="row").to_json(orient="records")

    assert inputs(alone) == inputs(whole) and "medicine\\/4603" in inputs(alone)[1]
    with pytest.raises(InputError, match="later release"):
        scoring_rows(alone, study_from(text), profile={"format_version": 99})


def test_an_older_models_study_gives_the_inputs_that_it_was_trained_on(study_from, new_folder):
    stored = study_from(formats.STUDY.format("admissions") + "inputs.windows_days = [365]").model_dump(mode="json")
    del stored["rules_version"], stored["stays"]
    facts = formats.made_up_hospital(0)
    process(formats.write_csv(facts, new_folder()), out := new_folder(), stored_study(stored), for_training=False)
    lines = pd.read_parquet(out / "code_inputs.parquet")
    assert {"9/585.3", "10/N18.3", "visit/acuteinpatient"} <= set(lines.code) and lines["max"].max() == 9999
    assert lines.query("code == '10/N18.3'").days_since.min() == 0 and "medicine/4603" not in set(lines.code)


@pytest.mark.parametrize(
    ("setting", "spellings"),
    {
        "inpatient": "EI, Acute Inpatient, Emergency Room and Inpatient Visit, 262, hospital admission",
        "nursing": "inpatient skilled nursing, SNF, IS, Non-hospital institution Visit",
        "surgery": "Ambulatory Surgical Center, outpatient surgery",
        "outpatient": "office visit, AV, Pre-admission, dialysis",
        "": "3, unclassified, Hospital Encounter",
    }.items(),
)
def test_classes_of_visit_as_sites_write_them(setting, spellings):
    assert {care_setting([each]) for each in spellings.split(", ")} == {setting}


def test_with_no_stay_the_message_lists_the_classes_and_the_study_can_name_one(build):
    records = hospital()
    for id in map(str, range(10)):
        records.patient(id).visit(id, "2015-01-01", "2015-01-02", "7").visit(id, "2016-01-01", "2016-02-01", "hospice")
    records.visit("0", "2017-01-01", kind="ask Doe")
    with pytest.raises(InputError, match=r"classes are: 7, hospice, other\. .*\[stays\]"):
        build(records, ADMISSIONS)
    built = build(records, ADMISSIONS + "stays.classes = [7]")
    assert built.quality["stays"] == {"stays": 10, "joined": 0, "without_discharge": 0, "classes": {"7": 10}}
    assert not any("smoking" in warning for warning in built.quality["warnings"])


def test_a_row_some_hours_after_admission_is_of_those_still_there_and_knows_nothing_later(build):
    records = hospital().patient("left").patient("open").patient("dies", died="2015-01-02").patient("dated")
    for id, end in {"left": "2015-01-02T09:00:00", "open": "", "dies": "2015-01-02T20:00:00"}.items():
        records.stay(id, "2015-01-01T10:00:00", end).condition(id, "2015-01-01", r.DIABETES, ENCOUNTER="lost")
        records.reading(id, "2015-01-02T09:59:00", 60).reading(id, "2015-01-02T10:01:00", 90)
    records.stay("dated", "2015-01-01", "2015-01-03", reason=r.DIABETES).condition("dated", "2015-01-01", r.DIABETES)
    built = build(records, ADMISSIONS + "index.after_hours = 24")
    found = {id: built.of(id, "heart_rate", "has_diabetes", "label") for id in built.rows.patient_id}
    assert found == {
        "dated": {"2015-01-02": (None, 1, 0)},
        "dies": {"2015-01-02": (60, 0, 1)},
        "open": {"2015-01-02": (60, 0, 0)},
    }


def test_fhirs_admissions_reasons_and_migrations(build, new_folder):
    def resource(kind, patient, **fields):
        return {"resourceType": kind, "subject": {"reference": f"Patient/{patient}"}, **fields}

    found, period = [], {"start": "2015-01-01T10:00:00", "end": "2015-01-02T18:00:00"}
    for id in map(str, range(12)):
        found.append({"resourceType": "Patient", "id": id, "birthDate": "1950-01-01"})
        visit = {"class": {"code": "EMER"}, "period": period, "id": id}
        visit["diagnosis"] = [
            {"condition": {"reference": f"Condition/{id}"}, "use": r.concept("AD" if id == "0" else "DD")}
        ]
        found.append(
            resource("Encounter", id, **visit) | ({"hospitalization": {"admitSource": {}}} if id != "11" else {})
        )
        found.append(resource("Condition", id, code=r.concept(r.DIABETES), onsetDateTime="2015-01-01") | {"id": id})
        recorded = "2017-05-05" if id == "1" else "2018-01-01"
        found.append(
            resource("Condition", id, code=r.concept(r.HYPERTENSION), onsetDateTime="2010", recordedDate=recorded)
        )
    built = build(r.write_resources(found, new_folder()), ADMISSIONS + "index.after_hours = 24")
    assert len(built.rows) == 11 and built.quality["profile"]["migration_days"] == ["2018-01-01"]
    assert [built.of(id, "has_diabetes", "has_hypertension")["2015-01-02"] for id in "012"] == [(1, 1), (0, 0), (0, 1)]


def test_a_stays_snomed_codes_in_meds_are_known_at_its_end(build, new_folder):
    facts, study = formats.made_up_hospital(4, patients=12), formats.STUDY.format("admissions")
    facts.diagnoses = [(patient, day, 10, "433144002", visit) for patient, day, _, _, visit in facts.diagnoses]
    file = formats.write_meds(facts, folder := new_folder()) / "data/0.parquet"
    table = pd.read_parquet(file)
    table.assign(code=table.code.str.replace("ICD10CM", "SNOMED")).to_parquet(file)
    built = build(folder, study + "stays.classes = ['inpatient']")
    lines = built.code_inputs.query("code == 'snomed/433144002' and days_since == 0")
    over_at_once = {(str(id), start) for _, id, _, start, end in facts.visits if start == end}
    emergencies = {(str(id), end) for _, id, kind, _, end in facts.visits if kind == "emergency"}
    known = {(row.patient_id, row.index_date) for row in built.rows.iloc[lines.row].itertuples()}
    assert "snomed/433144002" in set(built.code_inputs.code) and known <= over_at_once | emergencies


def test_an_unconfirmed_diagnosis_is_no_outcome(build):
    statuses = {"Confirmed": 1, "active": 1, "Unconfirmed": 0, "provisional": 0, "rule out": 0}
    records = hospital()
    for id, status in enumerate(statuses):
        records.patient(str(id)).visit(str(id), "2015-01-01").condition(str(id), "2016-01-01", STATUS=status)
    assert build(records, ON_VISITS).rows.label.tolist() == list(statuses.values())


def treated():
    """Twelve patients get a medicine three days before heart failure is coded. All have ICD-9's codes alone."""
    records = hospital()
    for id in map(str, range(24)):
        records.patient(id).visit(id, "2015-03-01").reading(id, "2015-02-20").medicine(id, "2015-01-01", "197361")
        records.condition(id, "2015-02-20", "V66.7").condition(id, "2015-01-01", "585.3")
        if int(id) < 12:
            records.medicine(id, "2016-01-01").condition(id, "2016-01-04", "428.0")
    return records


def test_a_code_that_the_outcome_follows_is_named_and_can_be_excluded_or_delayed(build):
    built = build(treated(), ON_VISITS + "conditions.kidney.codes.icd10 = ['N18*']")
    assert built.quality["precursors"] == ["medicine/310798"] and "medicine/310798" in built.quality["warnings"][0]
    assert {"icd10/Z51.5", "icd10/Z51"} <= set(built.code_inputs.code) and built.rows.has_kidney.all()
    keys = "inputs.exclude = ['icd10/Z51.5', 'medicine/*', 'icd10/I50*', 'lab/*']\ninputs.delay_days.observations = 10"
    built = build(treated(), ON_VISITS + keys)
    assert set(built.code_inputs.code) == {"icd10/N18.3", "icd10/N18", "visit/outpatient"}
    assert built.rows.heart_rate.isna().all() and built.rows.label.sum() == 12 and not built.quality["precursors"]
    assert any("exclude match no record: lab/*." in warning for warning in built.quality["warnings"])


def test_smoking_ends_and_begins_again(build):
    records = hospital().patient("a")
    for year, answer in enumerate(["Current smoker", "Former smoker", "Current smoker"], 2015):
        records.reading("a", f"{year}-01-01", answer, "72166-2").visit("a", f"{year}-06-01")
    assert build(records, ON_VISITS).rows.has_smoking.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("system", "code", "name", "category"),
    [
        ("", "V70.0", "icd10/Z00.00", "icd10/Z00"),
        ("", "E8490", "icd10/Y92.099", "icd10/Y92"),
        ("", "E119", "icd10/E11.9", "icd10/E11"),
        ("9", "38.9", "icd10/A41.9", "icd10/A41"),
        ("ICD9CM", "428", "icd10/I50", "icd10/I50"),
        ("ICD9CM", "428.2", "icd9/428.2", "icd10/I50"),
        ("10", "V43.5", "icd10/V43.5", "icd10/V43"),
    ],
)
def test_icd_codes_names(system, code, name, category):
    written = icd.with_revision(system, code)
    assert (naming.concept_name("condition", *written), naming.category_name("condition", *written)) == (name, category)


def test_a_code_that_comes_with_many_others_is_a_heading():
    pairs = [("1000-1", ("loinc", code), "") for code in ("2160-0", "2345-7", "718-7")]
    pairs += [("1001-9", ("site", unit), unit) for unit in ("kg", "cm", "%")]
    pairs += [("2345-7", ("site", f"glucose {n}"), "mg/dL") for n in range(4)]
    codings = [
        Coding(0, "", READING, "loinc", code, unit=unit, equivalents=joined([other]), patients=tuple(range(10)))
        for code, other, unit in pairs
    ]
    headings = naming.find_headings(codings)
    assert headings == ["loinc/1000-1", "loinc/1001-9"]
    named = [naming.standardised(each, headings).code for each in codings]
    assert named == ["2160-0", "2345-7", "718-7", "kg", "cm", "%", *["2345-7"] * 4]

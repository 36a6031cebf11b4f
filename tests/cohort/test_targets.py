import json
import re
from unittest.mock import patch

import pytest

from heartline.cohort.mapping.starter import blank_template
from heartline.cohort.targets.argo import Argo
from heartline.cohort.targets.argo_fields import outline, read_dictionary
from heartline.cohort.targets.choice import choose_target
from heartline.cohort.targets.mcode import Mcode
from heartline.common.errors import InputError
from tests.cohort.helpers import ROOT, donor, faults, packets, table


def errors(target, packet):
    return {".".join(map(str, path)): message for path, message, level in target.add(packet) if level == "error"}


def test_our_outline_of_argo_agrees_with_its_dictionary(dictionary):
    ours, theirs = outline(), read_dictionary(dictionary)
    assert {name: list(fields) for name, fields in ours.items()} == {name: list(theirs[name]) for name in theirs}
    for name, fields in ours.items():
        for key, field in fields.items():
            other = theirs[name][key]
            assert (key, field.kind, field.required, field.many) == (key, other.kind, other.required, other.many)
            assert field.codes in ({}, other.codes)
            assert [code for code in other.codes.values() if field.pattern and not field.pattern.search(code)] == []


def test_our_mcode_has_every_field_of_katsu_s(shared):
    def fields(schema, path=""):
        for key, field in schema.get("items", schema).get("properties", {}).items():
            yield f"{path}{key}"
            if key not in ("age", "tumor_marker_data_value", "gene_studied") and "label" not in str(
                list(field.get("items", field).get("properties", ()))
            ):
                yield from fields(field, f"{path}{key}.")

    schema = json.loads((shared / "cohort/schemas/katsu-mcodepacket/mcodepacket.schema.json").read_text())
    ours = {re.sub(r"DONOR\.|INDEX\.?|[*+]", "", path) + "." for path, *_ in Mcode().template_fields()}
    assert [field for field in fields(schema) if not any(path.startswith(f"{field}.") for path in ours)] == []


def test_the_dictionary_adds_code_lists_and_ranges(dictionary):
    packet = {"submitter_donor_id": "1", "vital_status": "alive", "primary_site": "Lung", "height": 0}
    assert errors(Argo(None, "P"), packet) == {}
    assert errors(Argo(dictionary, "P"), packet) == {
        "primary_site": "is not on ARGO's list",
        "height": "must be above 0",
    }


def test_argo_checks_types_ids_and_links():
    treatment = {"submitter_treatment_id": "T", "submitter_primary_diagnosis_id": "X", "treatment_type": "Ablation"}
    packet = {
        "submitter_donor_id": "a b",
        "vital_status": "Deceased",
        "survival_time": "3.9",
        "hrt_type": "a\tb",
        "hieght": 1,
        "treatment": [treatment, treatment],
    }
    assert set(errors(Argo(None, None), packet)) == {
        "program_id",
        "submitter_donor_id",
        "primary_site",
        "survival_time",
        "cause_of_death",
        "hrt_type",
        "hieght",
        "treatment.0.submitter_primary_diagnosis_id",
        "treatment.1.submitter_primary_diagnosis_id",
        "treatment.1.submitter_treatment_id",
    }


def test_mcode_checks():
    target = Mcode()
    assert (
        errors(target, donor("1", date_of_birth="1960") | {"medication_statement": [{}], "date_of_death": "2020-04"})
        == {}
    )
    packet = donor("1", date_of_birth="1960-04-01T10:00", deceased=False) | {"date_of_death": "2020-02-30"}
    assert set(errors(target, packet)) == {"subject.id", "subject.date_of_birth", "date_of_death"}


def test_a_death_date_that_cannot_be_read_does_not_pass_for_alive(tmp_path, mapped):
    template = ROOT + "D.INDEX.birth_date,{single_date(A.born)}\nD.INDEX.death_date,{date(A.died)}"
    sheet = "id,born,died\n1,1950-01-02,\n2,1950-01-02,last May\n3,1950-01-02,2020-05\n"
    sheet += "4,1950-01-02,Unknown\n5,1950-01-02,N/A\n"
    assert mapped(template, schema="records", A=sheet).invalid == ["2", "3", "4"]
    rows = [(row["BIRTHDATE"], row["DEATHDATE"]) for row in table(tmp_path / "out/patients.csv")]
    assert rows == [("1950-01-02", died) for died in ("", "invalid", "invalid", "invalid", "")]


def test_a_table_with_no_rows_left_is_removed(example, run_map, tmp_path):
    run_map(example / "argo.yml", example / "sheets")
    (tmp_path / "out/exposure.tsv").write_text("someone's own file")
    sheet = example / "sheets/Radiotherapy.csv"
    sheet.write_text(sheet.read_text().partition("\n")[0])
    run_map(example / "argo.yml", example / "sheets")
    assert not (tmp_path / "out/radiation.tsv").exists()
    assert (tmp_path / "out/exposure.tsv").exists()


@pytest.mark.parametrize(
    ("target", "values"),
    [
        ("mcode", {"id*": "id", "subject.id*": "id"}),
        ("argo", {"program_id": "id", "submitter_donor_id*": "id", "vital_status*": "alive", "primary_site*": "site"}),
        ("records", {"id*": "id", "birth_date*": "born"}),
    ],
)
def test_a_blank_template_maps_once_it_is_filled_in(mapped, target, values):
    template = blank_template(choose_target(target)).replace("DONOR.INDEX,", "DONOR.INDEX,{indexed_on(A.id)}")
    for path, column in values.items():
        template = template.replace(f"\nDONOR.INDEX.{path},", f"\nDONOR.INDEX.{path},{{single_val(A.{column})}}")
    results = mapped(template, schema=target, A="id,alive,site,born\n1,Alive,Breast,1950-01-02\n")
    assert (len(packets(results)), faults(results)) == (1, [])
    assert not any("no {function" in message for _, _, message in faults(results, "warning"))


def test_the_blank_moh_template_has_candig_s_fields(shared):
    folder = shared / "cohort/schemas/katsu-moh-v3"

    def paths(text):
        return {line.split(",")[0].replace("*", "") for line in text.splitlines() if line.startswith("DONOR")}

    ours = blank_template(choose_target(str(folder / "openapi.yml")))
    assert paths(ours) >= paths((folder / "moh_v3_template.csv").read_text())


def openapi(**fields):
    donor = {"properties": {"id": {"type": "string"}, **fields}, "additionalProperties": False}
    return json.dumps({"components": {"schemas": {"DonorWithClinicalDataSchema": donor}}})


def test_any_rule_of_the_openapi_file_counts(tmp_path, mapped):
    (tmp_path / "api.json").write_text(openapi(v={"maxLength": 2}))
    template = ROOT + "D.INDEX.v,{single_val(A.v)}\nD.INDEX.w,{single_val(A.w)}"
    results = mapped(template, schema="api.json", A="id,v,w\n1,ab,\n2,abc,\n3,,x\n")
    assert [(name, message) for name, _, message in faults(results)] == [
        ("2", "breaks the schema's rule 'maxLength: 2'"),
        ("3", "breaks the schema's rule 'additionalProperties: False'"),
    ]


def test_an_edited_openapi_file_outdates_the_checkpoint(tmp_path, mapped):
    template = ROOT + "D.INDEX.v,{single_val(A.v)}"
    (tmp_path / "api.json").write_text(openapi(v={"maxLength": 3}))
    with patch("heartline.cohort.results.write_json", side_effect=OSError), pytest.raises(OSError):
        mapped(template, schema="api.json", A="id,v\n1,abc\n")
    assert list(tmp_path.rglob("map.jsonl"))
    (tmp_path / "api.json").write_text(openapi(v={"maxLength": 2}))
    assert mapped(template, schema="api.json", A="id,v\n1,abc\n").invalid == ["1"]


@pytest.mark.parametrize("text", ["[]", "a: b", openapi(v={"$ref": "other.json#/v"}), openapi(v={"type": 5})])
def test_a_broken_openapi_file(tmp_path, mapped, text):
    (tmp_path / "api.json").write_text(text)
    with pytest.raises(InputError, match=r"api\.json"):
        mapped(ROOT, schema="api.json", A="id\n1\n")


def test_moh_also_gives_the_file_that_candig_ingests(tmp_path, mapped, run_map):
    (tmp_path / "api.json").write_text(openapi())
    url = "https://example.invalid/schema.yml"
    mapped(ROOT, schema="api.json", manifest=f"openapi_url: {url}", A="id\n1\n")
    wanted = {"openapi_url": url, "schema_class": "MoHSchemaV2", "donors": [{"id": "1"}]}
    assert json.loads((tmp_path / "out/candig.json").read_text()) == wanted
    # A manifest written for CanDIG has the URL as its schema.
    (tmp_path / "manifest.yml").write_text(f"mapping: template.csv\nidentifier: id\nschema: {url}")
    results = run_map(tmp_path / "manifest.yml", tmp_path / "sheets", schema=str(tmp_path / "api.json"))
    assert results.files["candig.json"] == wanted


CONDITION = {"id": "c", "condition_type": "primary", "code": {"id": "X:1", "label": "x"}}
DRUG = {"id": "m", "medication_code": {"id": "X:1", "label": "x"}}


@pytest.mark.parametrize(
    ("parts", "wrong"),
    [
        ({"date_of_death": "1959"}, ["date_of_death"]),
        ({"cancer_condition": CONDITION | {"date_of_diagnosis": "1960-03"}}, ["cancer_condition.date_of_diagnosis"]),
        ({"cancer_condition": [CONDITION | {"date_of_diagnosis": "2021"}]}, ["cancer_condition.0.date_of_diagnosis"]),
        ({"cancer_condition": CONDITION | {"date_of_diagnosis": "2020"}}, []),
        ({"cancer_condition": CONDITION | {"date_of_diagnosis": "2020-06-15T23:00:00Z"}}, []),
        ({"medication_statement": [DRUG | {"end_date": "2020-07"}]}, ["medication_statement.0.end_date"]),
        (
            {"medication_statement": [DRUG | {"start_date": "2019-02-02", "end_date": "2019-02-01"}]},
            ["medication_statement.0.start_date"],
        ),
    ],
)
def test_mcode_dates_must_be_in_a_possible_order(parts, wrong):
    packet = donor("1", date_of_birth="1960-04-10") | {"date_of_death": "2020-06-15"} | parts
    assert list(errors(Mcode(), packet)) == wrong


def test_records_dates_must_be_in_a_possible_order():
    patient = {"id": "1", "birth_date": "1960-01-01", "death_date": "2020-01-01", "follow_up_end": "1959-01-01"}
    patient["conditions"] = [{"start": day, "code": "x"} for day in ("1959-12-31", "2020-01-01", "2020-01-02")]
    patient["visits"] = [{"date": "2021-01-01"}]
    assert set(errors(choose_target("records"), patient)) == {
        "follow_up_end",
        "conditions.0.start",
        "conditions.2.start",
        "visits.0.date",
    }


def test_no_birth_diagnosis_or_death_lies_in_the_future(mapped):
    condition = CONDITION | {"date_of_diagnosis": "2190"}
    packet = donor("1", date_of_birth="2190-01") | {"date_of_death": "2191", "cancer_condition": condition}
    wrong = ["subject.date_of_birth", "date_of_death", "cancer_condition.date_of_diagnosis"]
    assert errors(Mcode(), packet) == dict.fromkeys(wrong, "is after today")
    patient = {"id": "1", "birth_date": "1960-01-01", "conditions": [{"start": "2190-01-01", "code": "x"}]}
    assert list(errors(choose_target("records"), patient)) == ["conditions.0.start"]
    # ARGO and MoH keep only counts of days, so the rule itself must refuse the date.
    template = "survival_time,{days_between(a, b)}\nnext_visit,{iso_date(b)}"
    results = mapped(template, A="id,a,b\n1,2020-01-01,2190-01-01\n")
    assert (packets(results), results.invalid) == ([{"next_visit": "2190-01-01"}], ["1"])

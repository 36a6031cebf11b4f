import json
import tracemalloc

import pytest

from heartline.common.errors import InputError
from heartline.processing.readers import fhir, scan
from heartline.processing.step import stage
from heartline.processing.study import load_study
from tests.processing import records as r


def people(*ids):
    records = r.ending()
    for id in ids:
        records.patient(id).reading(id, "2015-01-01")
    return records


def test_omop_resolves_descendants_source_codes_and_answers(build_quarters, new_folder):
    ids = ("descendant", "icd", "unmapped", "mapped elsewhere", "family history", "smoker")
    tables = r.omop_tables(people(*ids))
    vocabulary = {
        1: ("SNOMED", "84114007"),
        2: ("SNOMED", "42343007"),
        3: ("ICD10CM", "I50.9"),
        4: ("ICD9Proc", "42.8"),
    }
    vocabulary |= {5: ("SNOMED", "57177007"), 6: ("LOINC", "72166-2"), 7: ("SNOMED", r.SMOKING)}
    tables["concept"] += [{"concept_id": n, "vocabulary_id": s, "concept_code": c} for n, (s, c) in vocabulary.items()]
    tables["concept_ancestor"] = [{"ancestor_concept_id": 1, "descendant_concept_id": 2}]
    tables["condition_occurrence"] += [
        {"person_id": id, "condition_start_date": "2016-01-01", "condition_concept_id": standard}
        | {"condition_source_concept_id": source, "condition_source_value": text}
        for id, standard, source, text in zip(ids, (2, 99, 0, 4), (0, 3, 0, 4), ("", "", "I509", "428"), strict=False)
    ]
    tables["observation"] = [
        {"person_id": id, "observation_date": day, "observation_concept_id": question, "value_as_concept_id": answer}
        for id, day, question, answer in [("family history", "2016-01-01", 5, 1), ("smoker", "2015-01-01", 6, 7)]
    ]
    built = build_quarters(r.write_tables(tables, new_folder()))
    rows = [built.of(id, "label", "has_smoking")["2015-03-31"] for id in ids]
    assert rows == [(1, 0), (1, 0), (1, 0), (0, 0), (0, 0), (0, 1)]


def test_an_omop_observation_answered_with_no_is_no_condition(build_quarters, new_folder):
    answers = {"yes": {"value_as_concept_id": 4188539}, "no": {"value_as_concept_id": 4188540}}
    answers |= {"in words": {"value_as_string": "No"}, "bare": {}}
    records = people(*answers)
    for id in answers:
        records.condition(id, "2014-01-01", r.SMOKING)
    tables = r.omop_tables(records)
    for row in tables["observation"]:
        row.update(answers[row["person_id"]])
    built = build_quarters(r.write_tables(tables, new_folder()))
    assert [built.of(id, "has_smoking")["2015-03-31"] for id in answers] == [1, 0, 0, 1]
    assert built.set_aside("observation") == {"the answer is no": 2}


def test_omop_units_limits_and_days(build_quarters, new_folder):
    tables = r.omop_tables(people("a"))
    reading = tables["measurement"][-1]
    tables["measurement"] += [
        reading | {"value_as_number": 40, "operator_concept_id": 4171756},
        reading | {"value_as_number": 42, "unit_concept_id": 77, "unit_source_value": "NULL"},
        reading | {"value_as_number": 80, "unit_concept_id": 0, "unit_source_value": "bpm"},
        reading | {"value_as_number": 90, "measurement_datetime": "2014-12-31 23:00:00"},
    ]
    built = build_quarters(r.write_tables(tables, new_folder()), "max_set_aside = 1")
    assert built.of("a", "heart_rate") == {"2015-03-31": 70}  # of 70, 40, 80 and 90
    assert built.set_aside("measurement") == {"unknown unit": 1}


def test_fhir_statuses_dates_and_references(build_quarters, new_folder):
    def status(code):
        return {"verificationStatus": {"coding": [{"code": code}]}, "onsetDateTime": "2016-01-01"}

    cases = {
        "confirmed": (status("confirmed"), 1),
        "refuted": (status("refuted"), 0),
        "mistaken": (status("entered-in-error"), 0),
        "recorded": ({"recordedDate": "2016-01-01T10:00:00+01:00", "onsetString": "lately"}, 1),
        "period": ({"onsetPeriod": {"start": "2016-02"}, "recordedDate": "2021-01-01"}, 1),
        "period's end": ({"onsetPeriod": {"end": "2016-02"}, "recordedDate": "2021-01-01"}, 1),
        "icd": ({"onsetDateTime": "2016", "code": r.concept("I50.9", "http://hl7.org/fhir/sid/icd-10-cm")}, 1),
        "foreign": ({"onsetDateTime": "2016", "code": r.concept(r.FAILURE, "https://example.org/codes")}, 0),
    }
    by_patient = r.fhir_resources(people(*cases), "https://example.org/fhir/Patient/{}/_history/2")
    resources = [each for found in by_patient.values() for each in found]
    for id, (fields, _) in cases.items():
        subject = {"reference": f"Patient/{id}"}
        resources.append({"resourceType": "Condition", "subject": subject, "code": r.concept(r.FAILURE)} | fields)
    pulse = by_patient["confirmed"][1]
    resources += [
        pulse | {"status": "entered-in-error", "valueQuantity": {"value": 200}},
        pulse | {"valueQuantity": {"value": 90, "comparator": ">"}},
        pulse | {"subject": "confirmed"},
        pulse | {"code": r.concept("72166-2"), "valueCodeableConcept": r.concept(r.SMOKING)},
    ]
    built = build_quarters(r.write_resources(resources, new_folder()), "max_set_aside = 1")
    assert {id: built.of(id, "label")["2015-03-31"] for id in cases} == {id: label for id, (_, label) in cases.items()}
    assert built.of("confirmed", "heart_rate", "has_smoking") == {"2015-03-31": (80, 1)}
    assert built.set_aside("Condition") == {"entered in error, cancelled or refuted": 2}
    assert sorted(built.set_aside("Observation").values()) == [1, 1]


def test_athenas_vocabulary_has_quotes_that_are_text(build_quarters, new_folder):
    tables = r.omop_tables(people("a").condition("a", "2016-01-01"))
    lines = ["concept_id\tconcept_name\tvocabulary_id\tconcept_code\n"]
    for number, concept in enumerate(tables.pop("concept")):
        id, system, code = concept.values()
        name = ['"Open', '5" tube'][number % 2]
        lines.append(f"{id}\t{name}\t{system}\t{code}\n")
    (r.write_tables(tables, folder := new_folder()) / "CONCEPT.csv").write_text("".join(lines))
    assert build_quarters(folder).of("a", "label", "heart_rate") == {"2015-03-31": (1, 70)}


def test_fhirs_other_ways_to_say_when_and_what(build_quarters, new_folder):
    by_patient = r.fhir_resources(people("a"))
    patient, pulse = by_patient.pop("a")
    hl7 = {"system": "http://terminology.hl7.org/CodeSystem/v3-MaritalStatus", "code": "W"}
    patient["maritalStatus"] = {"coding": [{"system": "https://example.org/codes", "code": "M"}, hl7]}
    undated = {key: pulse[key] for key in ("resourceType", "subject", "code")} | {"issued": "2016-01-01T00:00:00Z"}
    resources = [
        *by_patient["bystander"],
        patient,
        undated | {"effectivePeriod": {"end": "2015-01-01"}, "valueInteger": 60},
        undated | {"effectiveTiming": {"event": ["2015-01-02"]}, "valueInteger": 80},
        undated | {"dataAbsentReason": r.concept("not-performed")},
    ]
    built = build_quarters(r.write_resources(resources, new_folder()))
    assert built.of("a", "heart_rate", "marital") == {"2015-03-31": (70, "W")}
    assert built.set_aside("Observation") == {"recorded as having no result": 1}


def test_healthlakes_files_are_called_by_their_names(build, new_folder):
    folder, name = r.write_ndjson(people("a"), new_folder()), "ab12-FHIR_EXPORT-cd34/Patient/Patient-1-0.ndjson"
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text('{"resourceType": "Patient", "id": "b"}')
    with pytest.raises(InputError, match=f"no birth date .{name}, line 1"):
        build(folder)


def test_a_truncated_bundle_stops_without_its_name(build, new_folder):
    folder = r.write_bundles(r.population(3), new_folder())
    (folder / "Surname.json").write_bytes((folder / "1000.json").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"^JSON file 4 of 4 in name order is truncated"):
        build(folder)


def test_fhir_is_streamed(new_folder, monkeypatch):
    monkeypatch.setattr(fhir, "BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(scan, "_BATCH_ROWS", 300)
    line = json.dumps(r.fhir_resources(people("a"))["a"][1] | {"note": "x" * 500}) + "\n"

    def peak(lines):
        folder = r.write_ndjson(people("a"), new_folder())
        (folder / "Observation.ndjson").write_text(line * lines)
        tracemalloc.start()
        try:
            stage(folder, new_folder(), load_study())
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 1.5 * peak(1_000) < len(line) * 10_000

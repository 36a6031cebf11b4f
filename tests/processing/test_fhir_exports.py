"""What only a whole FHIR export says: versions, deletions, linked patients and references."""

import gzip
import json

import pytest

from heartline.common.errors import InputError
from tests.processing import records as r

DAY = "2015-03-31"


def export(folder, *ids, **files):
    """Each patient has a pulse in 2015. The files hold further resources."""
    records = r.ending()
    for id in ids:
        records.patient(id).reading(id, "2015-01-01")
    r.write_ndjson(records, folder)
    for name, resources in files.items():
        (folder / f"{name}.ndjson").write_text("".join(json.dumps(each) + "\n" for each in resources))
    return folder


def pressure(patient, value, id=None, **meta):
    reading = {"resourceType": "Observation", "id": id or patient, "subject": {"reference": f"Patient/{patient}"}}
    reading |= {"code": r.concept(r.SYSTOLIC), "effectiveDateTime": "2015-01-01", "valueQuantity": {"value": value}}
    return reading | {"meta": meta}


def failure(subject, **more):
    subject = {"reference": subject} if isinstance(subject, str) else subject
    return {"resourceType": "Condition", "subject": subject, "code": r.concept(r.FAILURE)} | more


def deletion(url, **response):
    return {"resourceType": "Bundle", "entry": [{"request": {"method": "DELETE", "url": url}, "response": response}]}


def test_only_the_newest_version_counts(build_quarters, new_folder):
    expected = {"number": 124, "time": 124, "order": 124, "wrong": None, "right": 124, "x": 100, "y": 110}
    expected |= {"deleted": None, "restored": 124}
    first = [
        pressure("number", 124, versionId="10"),
        pressure("time", 124, lastUpdated="2022-01-01T10:00:00-05:00"),
        pressure("order", 224),
        pressure("wrong", 124, "moved", versionId="1"),
        pressure("x", 100, "local id"),
        pressure("deleted", 224),
        pressure("restored", 124, lastUpdated="2022-03-01T00:00:00Z"),
    ]
    second = [
        pressure("number", 224, versionId="9"),
        pressure("time", 224, lastUpdated="2022-01-01T12:00:00Z"),
        pressure("order", 124),
        pressure("right", 124, "moved", versionId="2"),
        pressure("y", 110, "local id"),
        deletion("https://example.org/fhir/Observation/deleted"),
        deletion("Observation/restored", lastModified="2022-02-01T00:00:00Z"),
        deletion("Patient/gone"),
    ]
    built = build_quarters(export(new_folder(), *expected, "gone", a=first, b=second))
    assert {id: built.of(id, "systolic")[DAY] for id in expected} == expected
    assert built.of("gone", "label") == {}
    assert built.set_aside("Observation") == {"deleted": 2, "replaced by a later version": 4}


def test_linked_patients_are_one_and_keep_a_death(build_quarters, new_folder):
    def patient(id, kind, other, **more):
        link = [{"type": kind, "other": {"reference": f"Patient/{other}"}}]
        return {"resourceType": "Patient", "id": id, "birthDate": "1961-01-01", "link": link} | more

    more = [
        patient("1", "replaced-by", "2"),
        patient("2", "replaced-by", "z"),
        failure("Patient/1", onsetDateTime="2016"),
    ]
    more.append(patient("3", "replaced-by", "dead", deceasedDateTime="2015-02-01"))
    built = build_quarters(export(new_folder(), "z", "dead", more=more))
    assert set(built.rows.patient_id) == {"z", "bystander"}
    assert built.of("z", "label", "age") == {DAY: (1, 54)}


@pytest.mark.parametrize("subject", ["Patient?identifier=urn:mrn|7", "Group/1", {"display": "Doe"}])
def test_an_outcome_of_no_one_patient_stops(build, new_folder, subject):
    twins = [{"resourceType": "Patient", "id": id, "birthDate": "1950"} for id in "ab"]
    twins = [each | {"identifier": [{"system": "urn:mrn", "value": "7"}]} for each in twins]
    folder = export(new_folder(), twins=twins, **{"Condition-2": [failure(subject, onsetDateTime="2016")]})
    with pytest.raises(InputError, match=r"outcome is unusable: no patient id \(Condition-2.ndjson, line 1\)"):
        build(folder, "max_set_aside = 1")


def test_mimics_shapes(build, new_folder):
    """Diagnoses are dated by their stay, medicines are references, and a procedure's code can look like a disease's."""
    folder, system = new_folder(), "http://mimic.mit.edu/fhir/mimic/CodeSystem/mimic-"
    files = {"Patient": [], "Encounter": [], "Condition": [], "Procedure": [], "MedicationRequest": []}
    files["Medication"] = [
        {
            "resourceType": "Medication",
            "id": "m",
            "code": {"coding": [{"system": "http://www.nlm.nih.gov/research/umls/rxnorm", "code": "0054"}]},
        }
    ]
    for id, code in {"ill": "42823", "well": "4019"}.items():
        own = {"subject": {"reference": f"Patient/{id}"}}
        files["Patient"].append({"resourceType": "Patient", "id": id, "birthDate": "2100-01-01", "gender": "female"})
        for year in (2180, 2181, 2183):
            period = {"start": f"{year}-05-01T10:00:00-04:00", "end": f"{year}-05-09T10:00:00-04:00"}
            stay = own | {"resourceType": "Encounter", "class": {"code": "ACUTE"}, "period": period}
            files["Encounter"] += [
                stay | {"id": f"{id}{year}"},
                stay | {"partOf": {"reference": f"Encounter/{id}{year}"}},
            ]
        coded = {"code": r.concept(code, system + "diagnosis-icd9"), "encounter": {"reference": f"Encounter/{id}2181"}}
        files["Condition"].append(own | coded | {"resourceType": "Condition"})
        done = {"code": r.concept("4281", system + "procedure-icd9"), "performedDateTime": "2180-05-02"}
        files["Procedure"].append(own | done | {"resourceType": "Procedure"})
        given = {"medicationReference": {"reference": "Medication/m"}, "authoredOn": "2180-05-02"}
        files["MedicationRequest"].append(own | given | {"resourceType": "MedicationRequest"})
    for kind, resources in files.items():
        (folder / f"Mimic{kind}.ndjson.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, resources)).encode()))
    study = "horizon_years = 2\nmin_history_days = 0\n[index]\nat = 'discharges'\n[inputs]\nmin_patients = 2"
    built = build(folder, study)
    assert built.of("ill", "event", "days") == {"2180-05-09": ("outcome", 365)}
    assert built.of("well", "event", "has_hypertension")["2180-05-09"] == ("none", 0)
    assert "0054" in built.code_inputs.to_csv() and built.quality["stays"]["joined"] == 6


def test_deep_json_gets_a_message(build, new_folder):
    folder = export(new_folder(), "a")
    (folder / "deep.json").write_text("[" * 100_000 + "]" * 100_000)
    with pytest.raises(InputError, match="nested too deeply"):
        build(folder)


def test_a_date_recorded_as_unknown_is_a_fault_only_where_it_matters(build, new_folder):
    unknown = {"extension": [{"url": "http://hl7.org/fhir/StructureDefinition/data-absent-reason"}]}
    procedure = failure("Patient/a", resourceType="Procedure", code=r.concept("40701008"), performedPeriod=unknown)
    folder = export(new_folder(), "a", more=[procedure])
    (folder / "more.ndjson").write_text((folder / "more.ndjson").read_text(), encoding="utf-16")
    assert build(folder).set_aside("Procedure") == {"date is recorded as unknown": 1}
    with pytest.raises(InputError, match="outcome is unusable: no date"):
        build(export(new_folder(), "a", more=[failure("Patient/a", _onsetDateTime=unknown)]))

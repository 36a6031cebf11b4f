"""FHIR that says of itself that it is not whole, and resources that tell of nothing that happened."""

import json
import random
from datetime import date

import pytest

from heartline.common.errors import InputError
from heartline.processing.engine.shard import open_shard
from heartline.processing.readers.codings import Coding
from heartline.processing.readers.statuses import UNCODED
from heartline.processing.records.event_types import find_event_types
from heartline.processing.records_step import requested_rows
from heartline.processing.sources import open_source
from heartline.processing.step import stage
from heartline.processing.study.files import default_study
from tests.processing import records as r
from tests.processing.test_fhir_exports import export, failure

SERVER = "https://fhir.invalid/r4"


def readings(patient, count, kind="Observation"):
    subject = {"reference": f"Patient/{patient}"}
    return [{"resourceType": kind, "id": f"{patient}{n}", "subject": subject} for n in range(count)]


def bundle(resources=(), **more):
    return {"resourceType": "Bundle", "type": "searchset", "entry": [{"resource": each} for each in resources]} | more


def pages(patient, links, totals, kind="Observation"):
    """Three pages of a search, with only these links, and with a total on only these pages."""
    found, made = readings(patient, 8, kind), []
    for page in range(3):
        to = {"self": page, "next": page + 1, "previous": page - 1}
        # The two mentions of a page differ in their host and in their parameters' order.
        urls = {name: f"{SERVER}/{kind}?patient={patient}&page={to[name]}" for name in links if 0 <= to[name] < 3}
        urls |= {"self": f"http://inner/r4/{kind}?page={page}&patient={patient}"} if "self" in urls else {}
        link = [{"relation": name, "url": url} for name, url in urls.items()]
        made.append(bundle(found[3 * page : 3 * page + 3], link=link) | ({"total": 8} if page in totals else {}))
    return made


def issue(severity, code):
    return {"resourceType": "OperationOutcome", "issue": [{"severity": severity, "code": code, "diagnostics": "Jane"}]}


def manifest(**more):
    return {"transactionTime": "2022-01-01T00:00:00Z", "output": [], "error": []} | more


def files(kind, *counts):
    return [{"type": kind, "url": f"{SERVER}/{n}"} | ({"count": each} if each else {}) for n, each in enumerate(counts)]


@pytest.fixture
def refusal(new_folder):
    def of(*documents):
        folder = new_folder()
        for number, each in enumerate(documents):
            (folder / f"{number:02}.json").write_text(json.dumps(each, indent=1))
        try:
            open_source(folder, default_study())
        except InputError as error:
            assert "Jane" not in str(error) and SERVER not in str(error)
            return str(error)
        return None

    return of


@pytest.mark.parametrize(
    ("links", "totals", "missed"),
    [
        (("self", "next", "previous"), (0, 1, 2), (0, 1, 2)),
        (("self", "next", "previous"), (), (0, 1, 2)),
        (("self", "next"), (0,), (1, 2)),
        (("self", "next"), (2,), (0, 1, 2)),
        (("next",), (0, 1, 2), (0, 1, 2)),
        (("next",), (0,), (1, 2)),
        (("next",), (), (2,)),
        ((), (0, 1, 2), (0, 1, 2)),
    ],
)
def test_pages_pass_in_any_order_if_all_are_there_and_only_then(refusal, links, totals, missed):
    chance = random.Random(0)
    own, others = pages("Jane", links, totals), pages("b", links, totals)
    whole = bundle(readings("Jane", 2, "Condition"))
    for _ in range(5):
        assert refusal(*chance.sample([*own, *others, whole], 7)) is None
    assert refusal(bundle([*own, whole], type="batch-response")) is None
    for lost in missed:
        left = [*own[:lost], *own[lost + 1 :], whole]
        assert "Fetch every page" in refusal(*chance.sample([*left, *others], 6))
        assert "Fetch every page" in refusal(bundle([bundle(left, type="collection")], type="batch-response"))


FAILED = {"response": {"status": "500 Internal Server Error"}}
INCLUDED = {"resource": {"resourceType": "Patient", "id": "a"}, "search": {"mode": "include"}}
SUBSETTED = {"meta": {"tag": [{"code": "SUBSETTED"}]}}
MORE = [{"relation": "next", "url": f"{SERVER}/more"}]
FIRST, SECOND = readings("a", 2)


def at(address, resources, **more):
    return bundle(resources, link=[{"relation": "self", "url": f"{SERVER}/{address}"}], **more)


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([bundle(readings("a", 2), total=2)], None),
        ([bundle(readings("a", 2), total=2, link=MORE)], "`next` page is missing"),
        ([bundle(readings("a", 2) * 2, total=4)], "`total` is 4, but only 2"),
        ([at(f"Observation?patient={id}", readings(id, 1), total=2) for id in "ab"], "`total` is 2"),
        ([at("Observation?code=1", [FIRST], total=2), at("Observation?code=2", [SECOND], total=2)], "`total` is 2"),
        ([bundle(readings(id, 1), total=2) for id in "ab"], "`total` is 2"),
        ([bundle(readings("a", 1, kind), total=2) for kind in ("Observation", "Condition")], "`total` is 2"),
        ([at("Observation", [FIRST], total=2), at("Observation?page=2", readings("b", 1), total=2)], None),
        ([at("Observation?patient=a&page=2", [FIRST], total=1)], "first page is missing"),
        ([at("Observation?patient=b", []), at("Observation?patient=a&_offset=1", [FIRST])], "first page is missing"),
        ([at("Observation?patient=a", [FIRST]), at("Observation?patient=a&_offset=1", [SECOND])], None),
        ([at("Observation?patient=a&page=1&_offset=0", [FIRST])], None),
        ([manifest(output=files("Observation", 2, 2)), readings("a", 2), readings("a", 2)], "(4), only 2"),
        ([manifest(output=files("Observation", 2, 2)), readings("a", 2), [FIRST, *readings("b", 1)]], None),
        ([bundle(total=1, entry=[INCLUDED])], "`total` is 1, but only 0"),
        (pages("a", ("self", "next"), (), "DocumentReference")[:1], None),
        ([bundle(entry=[{"response": {"status": "200 OK"}}, FAILED])], "entry that failed"),
        ([bundle(entry=[{"response": {"status": "200", "outcome": issue("fatal", "invalid")}}])], "OperationOutcome"),
        ([bundle([issue("warning", "processing"), issue("information", "informational")], total=0)], None),
        ([bundle([issue("warning", "too-costly")])], "OperationOutcome"),
        ([issue("error", "processing")], "OperationOutcome"),
        ([bundle([readings("a", 1)[0] | SUBSETTED])], "SUBSETTED"),
        ([bundle(**SUBSETTED)], "SUBSETTED"),
        ([{"resourceType": "Practitioner"} | SUBSETTED], None),
        ([manifest(output=files("Observation", 2, 1) + files("Device", 9)), readings("a", 3)], None),
        ([manifest(output=files("Observation", 2, 2)), readings("a", 3)], "Observation (4), only 3"),
        ([manifest(output=files("Observation", None, None)), readings("a", 3)], "Observation (2), only 1"),
        ([manifest(error=files("OperationOutcome", None))], "for errors"),
        ([manifest(error=files("OperationOutcome", None)), issue("information", "informational")], None),
        ([manifest(deleted=files("Bundle", None))], "for deletions"),
        ([manifest(link=MORE)], "one page of a bulk export's manifest"),
        ([manifest(link=MORE), manifest()], None),
        ([bundle(link=7, total=[], entry=[{"resource": 7, "response": [7]}], meta=7), manifest(output=7)], None),
    ],
)
def test_each_sign_of_missing_records_stops_and_a_harmless_one_does_not(refusal, documents, message):
    found = refusal(*documents)
    assert message in found if message else found is None


def test_each_manifest_is_held_against_its_own_folder(new_folder):
    folder = new_folder()
    for name, count in {"a": 1, "b": 3}.items():
        (folder / name).mkdir()
        (folder / name / "Observation.json").write_text(json.dumps(readings(name, count)))
        listed = manifest(output=files("Observation", 2), transactionTime=name)
        (folder / name / "manifest.json").write_text(json.dumps(listed))
    with pytest.raises(InputError, match=r"Observation \(2\), only 1"):
        open_source(folder, default_study())
    (folder / "a/Observation.json").write_text(json.dumps(readings("a", 2)))
    open_source(folder, default_study())


def said(text, patient="a", **more):
    return failure(f"Patient/{patient}", onsetDateTime="2016-01-01", code={"text": text}) | more


def test_a_diagnosis_with_only_text_is_counted_and_one_like_the_outcome_stops(build, study_from, new_folder):
    unknown = {"coding": [{"system": "http://terminology.hl7.org/CodeSystem/v3-NullFlavor", "code": "UNK"}]}
    alike = [said("Jane has CHF without oedema"), said("", code=unknown | {"text": "Cardiac failure"}), said("I50.9")]
    others = [said("Family history of heart failure"), said("No heart failure"), said("Gout")]
    refuted = said("Heart failure", verificationStatus=r.concept("refuted"))
    folder, staged = export(new_folder(), "a", more=[*alike, *others, refuted]), new_folder() / "staged"
    stage(folder, staged, study_from())
    assert b"Jane" not in b"".join(file.read_bytes() for file in staged.iterdir())
    for data in (folder, staged):
        with pytest.raises(InputError, match=r"no code have text that reads like the outcome, heart failure \(3: JSON"):
            build(data)
    built = build(folder, 'accept = ["outcome-uncoded"]\n[outcome]\nlocal_codes = ["*CHF*"]', measured=True)
    assert built.of("a", "label") == {"2015-03-31": 1} and "Jane" not in json.dumps(built.quality)
    counted = {each["id"]: each["data"]["rows"] for each in built.quality["findings"] if "uncoded" in each["id"]}
    assert counted == {"outcome-uncoded": 2, "diagnoses-uncoded": 3} and built.quality["alarms"] == []


@pytest.mark.parametrize(
    ("pattern", "words", "matches"),
    [
        ("*heart failure*", "No heart failure", False),
        ("*heart failure*", "Family history of heart failure", False),
        ("*heart failure*", "Heart failure: no", False),
        ("*heart failure*", "At risk of heart failure", False),
        ("*heart failure*", "Heart failure without oedema", True),
        ("*heart failure*", "No angina but heart failure, high risk", True),
        ("*family history*", "Family history of heart failure", True),
        ("No heart failure", "No heart failure", True),
    ],
)
def test_a_pattern_matches_only_what_is_said_of_the_patient(study_from, pattern, words, matches):
    study = study_from(f'[outcome]\nlocal_codes = ["{pattern}"]')
    only_text = Coding(1, "Condition", "condition", "", "", answer=words, status=UNCODED)
    types = find_event_types([only_text, Coding(2, "conditions", "condition", "", words)], study)
    assert [types.matches[id].names for id in (1, 2)] == [["outcome"] * matches] * 2


def test_text_beside_a_local_code_gets_a_warning_that_shows_neither(build, study_from, new_folder):
    local = {"coding": [{"system": "urn:oid:1.2.3", "code": "Jane1"}], "text": "Jane has heart failure"}
    folder, staged = export(new_folder(), "a", more=[said("", code=local)]), new_folder() / "staged"
    stage(folder, staged, study_from())
    assert b"Jane" not in b"".join(file.read_bytes() for file in staged.iterdir())
    quality = build(staged).quality
    assert "like-the-outcome" in [each["id"] for each in quality["findings"]] and "Jane" not in json.dumps(quality)
    with open_shard() as shard:
        findings = requested_rows(shard, folder, study_from(), date(2017, 1, 1), [], None, False).findings
    assert [each.id for each in findings] == ["may-have-the-outcome"] and "Jane" not in repr(findings)


def test_guesses_and_intentions_have_not_happened_but_an_older_model_keeps_its_inputs(build, new_folder):
    def medicine(kind, **more):
        given = {"medicationCodeableConcept": r.concept("197361"), "authoredOn": "2014-06-01"}
        return {"resourceType": kind, "subject": {"reference": "Patient/a"}} | given | more

    more = [
        failure("Patient/a", meta={"tag": [{"display": "SYSTEM_GENERATED"}]}),
        medicine("MedicationStatement", status="intended"),
        medicine("MedicationDispense", status="preparation"),
        medicine("MedicationRequest", status="active", intent="proposal"),
        medicine("MedicationRequest", status="active", intent="order", authoredOn="2014-07-01"),
        issue("warning", "suppressed"),
    ]
    folder = export(new_folder(), "a", more=more)
    now, before = build(folder), build(folder, "rules_version = 2")
    for kind in ("MedicationStatement", "MedicationDispense", "MedicationRequest"):
        assert now.set_aside(kind) == {"only intended, proposed or in preparation": 1}
    assert before.quality["tables"]["MedicationStatement"]["used"] == 1
    assert now.set_aside("Condition") == {"a machine's guess from a note": 1}
    assert "records-suppressed" in [each["id"] for each in now.quality["findings"]]

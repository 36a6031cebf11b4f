"""Converting FHIR resources, such as Patient, Condition and Observation, into rows of people and events."""

import re
from datetime import date, timedelta

from heartline.processing.notation import verbatim
from heartline.processing.readers import fhir_elements as fhir
from heartline.processing.readers import statuses
from heartline.processing.readers.codings import (
    ANSWER,
    CONDITION,
    MEDICINE,
    PROCEDURE,
    READING,
    VISIT,
    joined,
    visit_class,
)
from heartline.processing.readers.columns import Options
from heartline.processing.readers.extract import (
    DATE_UNKNOWN,
    DELETED,
    GUESSED,
    MALFORMED,
    NO_DIAGNOSIS,
    NOT_MEASURED,
    TORN,
    UNDATED,
    WITHDRAWN,
    Extract,
)
from heartline.processing.readers.fhir_elements import BY_IDENTIFIER, Entry, Json, Nearby, text_at
from heartline.processing.readers.fhir_index import ResourceIndex

OTHER = "other resources"
_MEDICINES = ("MedicationRequest", "MedicationStatement", "MedicationAdministration", "MedicationDispense")
_DOMAINS = {"Condition": CONDITION, "Observation": READING, "Procedure": PROCEDURE, "Encounter": VISIT}
_DOMAINS |= dict.fromkeys(_MEDICINES, MEDICINE)
CLAIMS = ("Claim", "ExplanationOfBenefit")
_DOMAINS |= dict.fromkeys(CLAIMS, CONDITION)
TABLES = ["Patient", *_DOMAINS, OTHER]
_DID_NOT_HAPPEN = ("entered-in-error", "cancelled", "planned", "draft", "not-done", "not-taken", "declined")
_NOT_YET = ("intended", "proposed", "preparation", "proposal", "option")  # as a status, or as a request's intent
_NOT_VERIFIED = {"entered-in-error": WITHDRAWN, "refuted": WITHDRAWN, "differential": NO_DIAGNOSIS}
_NOT_OVER = ("arrived", "triaged", "in-progress", "onleave")
_DAYS = {"a": 365.25, "y": 365.25, "m": 30.4375, "w": 7, "d": 1}  # by the first letter of an age's unit

# The CDC's codes for the OMB categories, which US Core's extensions use.
_CATEGORIES = {
    "2106-3": "white",
    "2054-5": "black",
    "2028-9": "asian",
    "1002-5": "native",
    "2076-8": "hawaiian",
    "2131-1": "other",
    "2135-2": "hispanic",
    "2186-5": "nonhispanic",
}


class Resources:
    """Gathers the rows of some resources. An Observation with components counts as one row for each."""

    def __init__(self, index: ResourceIndex, options: Options) -> None:
        self._index, self._options = index, options
        self._extract = Extract()
        self._people: list[Json] = []
        self._events: list[Json] = []

    def extract(self, lines: int) -> Extract:
        self._extract.lines = lines
        self._extract.add_records("people", self._people)
        self._extract.add_records("events", self._events)
        return self._extract

    def add(self, entries: list[Entry], place: tuple[int, int], first_line: int, numbered: bool) -> None:
        """Add the entries of one line or bundle. If `numbered`, each entry counts as a line of its own."""
        nearby = {entry.url: entry for entry in entries if entry.url}
        for position, entry in enumerate(entries):
            line = first_line + position if numbered else first_line
            try:
                rows = [] if entry.deleted_at is not None else self._with_contained(entry, nearby)
                if not all(cell is None or type(cell) is str for _, row in rows for cell in row.values()):
                    raise TypeError
            except (AttributeError, TypeError):
                source = entry.kind if entry.kind in TABLES else OTHER
                rows = [(source, _unreadable(str(entry.resource).replace("'", '"'), MALFORMED))]
            dropped = self._index.dropped.get((*place, position))
            for source, row in rows:
                self._add(source, row | {"fault": dropped} if dropped else row, line)
            if not rows:
                self._extract.counts.add("read", OTHER)
                self._extract.counts.add("not in study", OTHER)

    def add_torn(self, text: str, line: int) -> None:
        found = re.search(rf'"resourceType"\s*:\s*"({"|".join(TABLES)})"', text)
        self._add(found[1] if found else OTHER, _unreadable(text, TORN), line)

    def _add(self, source: str, row: Json, line: int) -> None:
        self._extract.counts.numbers["read", source] += 1
        row |= {"origin": line, "source": source, "domain": _DOMAINS.get(source, CONDITION)}
        row["patient_id"] = verbatim(row.get("patient_id"))
        (self._people if source == "Patient" else self._events).append(row)

    def _with_contained(self, entry: Entry, nearby: Nearby) -> list[tuple[str, Json]]:
        if entry.kind == "Patient":
            return [("Patient", self._patient(entry))]
        outer, rows = entry.resource, []
        inside = [Entry("", each) for each in outer.get("contained") or [] if each.get("resourceType") in _DOMAINS]
        nearby = fhir.with_contained(outer, nearby)
        # A contained Encounter only dates its container. What a FamilyMemberHistory contains is a relative's.
        inside = [each for each in inside if each.kind != "Encounter" and entry.kind != "FamilyMemberHistory"]
        for each in [entry, *inside] if entry.kind in _DOMAINS else inside:
            resource = each.resource
            named = fhir.subject(resource, nearby) or fhir.subject(outer, nearby) or ""
            patient = self._index.patients.get(named, None if named.startswith(BY_IDENTIFIER) else named) or None
            fault = DELETED if patient in self._index.deleted_patients else _withdrawn(resource) or _withdrawn(outer)
            for row in self._rows(each, patient, nearby):
                row["time"] = row["time"] or fhir.when(outer, "effective") or self._visit_day(resource, nearby)
                if not row["time"] and not row.get("fault") and fhir.has_unknown_date(resource):
                    row["fault"] = DATE_UNKNOWN
                if resource.get("status") in _NOT_YET or resource.get("intent") in _NOT_YET:
                    row["status"] = f"{row.get('status', '')} {statuses.INTENDED}"
                rows.append((each.kind, row | {"patient_id": patient, "fault": fault or row.get("fault")}))
        return rows

    def _rows(self, entry: Entry, patient: str | None, nearby: Nearby) -> list[Json]:
        resource = entry.resource
        if entry.kind == "Observation":
            return self._observation(resource)
        if entry.kind == "Encounter":
            return [_encounter(resource) | {"visit": verbatim(entry.id)}]
        if entry.kind in CLAIMS:
            return [] if self._options.has_old_rules else _claimed_diagnoses(resource)
        if entry.kind in _MEDICINES:
            return [self._medicine(resource, nearby)]
        row = fhir.coded(resource.get("code")) | {"visit": verbatim(fhir.encounter(resource, nearby))}
        if entry.kind == "Procedure":
            return [row | {"time": fhir.when(resource, "performed")}]
        birth = self._index.births.get(patient or "", "")
        return [row | _condition(resource, birth, is_admitting=entry.id in self._index.admitting)]

    def _visit_day(self, resource: Json, nearby: Nearby) -> str | None:
        if visit := nearby.get(text_at(resource, "encounter", "reference")):
            return text_at(visit.resource, "period", "end") or text_at(visit.resource, "period", "start")
        return self._index.visit_days.get(fhir.encounter(resource, nearby) or "")

    def _patient(self, entry: Entry) -> Json:
        patient = entry.resource
        id = self._index.patients.get(entry.id or "", entry.id)
        death = patient.get("deceasedDateTime") or (UNDATED if patient.get("deceasedBoolean") is True else None)
        if id != entry.id:  # the record that replaces this one has the better details, but may lack the death
            return {
                "patient_id": id,
                "birth": self._index.births.get(id or "") or patient.get("birthDate"),
                "death": death,
            }
        marital = patient.get("maritalStatus") or {}
        # A site's own coding may stand before HL7's.
        codings = sorted(marital.get("coding", []), key=lambda each: "MaritalStatus" not in each.get("system", ""))
        return {
            "patient_id": id,
            "birth": patient.get("birthDate"),
            "death": death,
            "sex": patient.get("gender"),
            "marital": codings[0].get("code") if codings else marital.get("text"),
            "race": _category(patient, "us-core-race"),
            "ethnicity": _category(patient, "us-core-ethnicity"),
            "site": fhir.site(patient),
        }

    def _medicine(self, resource: Json, nearby: Nearby) -> Json:
        dates = (resource.get(key) for key in ("authoredOn", "whenHandedOver", "whenPrepared", "dateAsserted"))
        row = {"time": fhir.when(resource, "effective") or next(filter(None, dates), None)}
        if not (reference := resource.get("medicationReference")):
            return row | fhir.coded(resource.get("medicationCodeableConcept"))
        if medication := nearby.get(text_at(reference, "reference")):
            return row | fhir.medication(medication.resource)
        id = fhir.target(reference, "Medication", nearby) or ""
        found = self._index.medications.get(id, {})
        return row | (found if found.get("code") else {"system": "Medication", "code": id})

    def _observation(self, observation: Json) -> list[Json]:
        parts = observation.get("component") or []
        if not parts or any(key.startswith("value") for key in observation):
            parts = [observation, *parts]
        time, rows = fhir.when(observation, "effective") or observation.get("issued"), []
        for part in parts:
            quantity, answer = part.get("valueQuantity") or {}, part.get("valueCodeableConcept")
            is_ucum = quantity.get("system", "http://unitsofmeasure.org") == "http://unitsofmeasure.org"
            words = (part.get("valueString") or text_at(answer, "text")).strip()
            known_words = words if words.lower() in self._options.answers else ""
            row = {
                "time": time,
                "answer": joined([*fhir.codes(answer), (ANSWER, known_words)]),
                "value": quantity.get("value") or part.get("valueInteger") or part.get("valueString"),
                "unit": (quantity.get("code") if is_ucum else None) or quantity.get("unit") or quantity.get("code"),
                "fault": NOT_MEASURED if part.get("dataAbsentReason") else None,
            }
            rows.append(row | fhir.coded(part.get("code")))
        return rows


def _unreadable(text: str, fault: str) -> Json:
    """The row of a broken resource. It keeps any codes in the text, to show whether it recorded the outcome."""
    codes = re.findall(r'"code"\s*:\s*"([^"]{1,20})"', text)
    return {"fault": fault, "synonyms": joined(("", code) for code in codes)}


def _condition(condition: Json, birth: str, is_admitting: bool) -> Json:
    status = condition.get("verificationStatus") or {}
    verifications = [status] if isinstance(status, str) else [code for _, code in fhir.codes(status)]
    asserted = [each for each in condition.get("extension", []) if each.get("url", "").endswith("assertedDate")]
    recorded = condition.get("recordedDate") or condition.get("assertedDate")
    recorded = recorded or next((each.get("valueDateTime") for each in asserted), None)
    age = condition.get("onsetAge") or (condition.get("onsetRange") or {}).get("low")
    words = fhir.uncoded_words(condition.get("code"))
    holds = {
        statuses.UNCODED: words is not None,
        statuses.UNCONFIRMED: {"unconfirmed", "provisional"}.intersection(verifications),
        statuses.ADMITTING: is_admitting,
        statuses.RECORDED: recorded,
    }
    return {
        "answer": fhir.words_beside_a_local_code(condition.get("code")) if words is None else words,
        "until": recorded,
        "status": " ".join(word for word in holds if holds[word]),
        "time": fhir.when(condition, "onset") or min(filter(None, (_day_at(age, birth), recorded)), default=None),
        "fault": next((_NOT_VERIFIED[each] for each in verifications if each in _NOT_VERIFIED), None),
    }


def _claimed_diagnoses(claim: Json) -> list[Json]:
    """A claim's diagnoses, dated by the start of care and known at its end, unless one was the reason for admission.

    A diagnosis that only refers to a Condition is skipped, since that Condition is read by itself.
    """
    items = claim.get("item") or []
    served = [day for item in items if (day := item.get("servicedDate") or fhir.when(item, "serviced"))]
    start = fhir.when(claim, "billable") or min(served, default=None) or claim.get("created")
    end = text_at(claim, "billablePeriod", "end") or max(served, default=None)
    rows: dict[tuple[str, str], Json] = {}
    for diagnosis in claim.get("diagnosis") or []:
        row = fhir.coded(diagnosis.get("diagnosisCodeableConcept"))
        if not row["code"]:
            continue
        kinds = {code.lower() for concept in diagnosis.get("type") or [] for _, code in fhir.codes(concept)}
        if "admitting" in kinds:
            row["status"] = statuses.ADMITTING
        elif end:
            row |= {"status": statuses.RECORDED, "until": end}
        # A request for approval tells of care that is only planned.
        is_unsure = "differential" in kinds or claim.get("use") in ("preauthorization", "predetermination")
        row |= {"time": start, "fault": NO_DIAGNOSIS if is_unsure else None}
        # Medicare lists the principal diagnosis twice, and often the admitting one too.
        if (row["system"], row["code"]) not in rows or "admitting" in kinds:
            rows[row["system"], row["code"]] = row
    return list(rows.values())


def _day_at(age: Json | None, birth: str) -> str | None:
    """The day on which a patient had this age. A whole number, such as 60 years, gives the middle of that year."""
    if not age:
        return None
    try:
        number, days = float(age["value"]), _DAYS[(age.get("code") or age.get("unit") or "a")[0].lower()]
        born = date.fromisoformat(birth + {4: "-07-01", 7: "-15"}.get(len(birth), ""))
        if number.is_integer():
            number += 0.5
        return str(born + timedelta(number * days))
    except (KeyError, ValueError, OverflowError):
        return None


def _encounter(encounter: Json) -> Json:
    period = encounter.get("period") or {}
    concepts = [*(encounter.get("type") or []), *(encounter.get("reasonCode") or [])]
    written = encounter.get("class") or {}
    kind = visit_class(written.get("code") or "unclassified")
    # Some servers' classes are numbers of their own, which only the display explains.
    setting = statuses.care_setting([kind]) or statuses.care_setting([text_at(written, "display")])
    holds = {
        statuses.ONGOING: encounter.get("status") in _NOT_OVER,
        statuses.HOSPITALIZED: encounter.get("hospitalization"),
    }
    return {
        "status": " ".join([setting, *(word for word in holds if holds[word])]),
        "time": period.get("start"),
        "until": period.get("end"),
        "system": VISIT,
        # Models of release 0.2 have an input called visit/transfer. Later ones name a visit by its status.
        "code": "transfer" if kind == "inpatient" and encounter.get("partOf") else kind,
        "synonyms": joined(code for concept in concepts for code in fhir.codes(concept)),
    }


def _withdrawn(resource: Json) -> str | None:
    if fhir.has_tag(resource, "SYSTEM_GENERATED"):  # as HealthLake marks what its language processing infers
        return GUESSED
    return WITHDRAWN if resource.get("status") in _DID_NOT_HAPPEN or resource.get("doNotPerform") is True else None


def _category(patient: Json, extension: str) -> str | None:
    codes = {
        part.get("valueCoding", {}).get("code")
        for outer in patient.get("extension", [])
        if outer.get("url", "").endswith(extension)
        for part in outer.get("extension", [])
        if part.get("url") == "ombCategory"
    }
    return "multiple" if len(codes) > 1 else _CATEGORIES.get(codes.pop()) if codes else None

"""Reading the elements that FHIR's resources share: bundle entries, references, codes and dates."""

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from heartline.processing.readers.codings import INGREDIENT, STANDARD_SYSTEMS, Code, joined, split, system_name

Json = dict[str, Any]
BY_IDENTIFIER = "?"  # starts a reference that gives an identifier, which no id can
TYPED = "typed\t"  # starts a diagnosis's `answer` if that is the text beside a local code


class Entry(NamedTuple):
    url: str
    resource: Json
    deleted_at: str | None = None  # when the entry deleted the resource, or "" if it does not say. None for others

    @property
    def kind(self) -> str:
        return str(self.resource.get("resourceType"))

    @property
    def id(self) -> str | None:
        return str(self.resource["id"]) if self.resource.get("id") else _last_part(self.url)


Nearby = Mapping[str, Entry]  # the resources of one document, by the references that mean them


def entries(content: Any) -> list[Entry]:
    """Every resource in a document, which may be a bundle or a list."""
    if isinstance(content, list):
        return [entry for each in content for entry in entries(each)]
    if not isinstance(content, dict):
        return [Entry("", {})]
    if content.get("resourceType") != "Bundle":
        return [Entry("", content)]
    found = []
    for entry in objects_at(content, "entry"):
        if text_at(entry, "request", "method").upper() == "DELETE":
            kind, _, id = text_at(entry, "request", "url").partition("/_history")[0].rpartition("/")
            when = text_at(entry, "response", "lastModified") or text_at(content, "meta", "lastUpdated")
            found.append(Entry("", {"resourceType": _last_part(kind), "id": id}, when))
        else:
            url = text_at(entry, "fullUrl")
            found += [each._replace(url=each.url or url) for each in entries(entry.get("resource"))]
    return found


def text_at(element: Any, *path: str) -> str:
    for key in path:
        element = element.get(key) if isinstance(element, dict) else None
    return element if isinstance(element, str) else ""


def objects_at(element: Any, key: str) -> list[Json]:
    """The objects of an element that repeats."""
    listed = element.get(key) if isinstance(element, dict) else None
    return [each for each in (listed if isinstance(listed, list) else [listed]) if isinstance(each, dict)]


def has_tag(resource: Json, word: str) -> bool:
    if not (meta := resource.get("meta")):
        return False
    tags = (*objects_at(meta, "tag"), *objects_at(meta, "security"))
    return any(word in (each.get("code"), each.get("display")) for each in tags)


def identifiers(resource: Json) -> list[str]:
    """Each way in which a reference can name the resource by an identifier."""
    given = resource.get("identifier")
    pairs = [(text_at(each, "system"), text_at(each, "value")) for each in given] if isinstance(given, list) else []
    return [f"{BY_IDENTIFIER}{start}|{value}" for system, value in pairs if value for start in (system, "")]


def target(reference: Json | None, kind: str, nearby: Nearby) -> str | None:
    """The id of the resource of this kind that a reference means, or else its identifier."""
    if not reference:
        return None
    text = reference.get("reference") or ""
    if entry := nearby.get(text):
        if entry.kind != kind:
            return None
        # A contained resource's id means nothing outside its container.
        return next(iter(identifiers(entry.resource)), None) if text.startswith("#") else entry.id
    if found := re.search(rf"(?:^urn:uuid:|(?:^|/){kind}/)([^/]+)|^([\w.-]+)$", text):
        return found[1] or found[2]
    if found := re.search(rf"{kind}\?(?:.*&)?identifier=(?:([^|&]*)\|)?([^&]+)", unquote(text)):
        return f"{BY_IDENTIFIER}{found[1] or ''}|{found[2]}"
    return None if text else next(iter(identifiers({"identifier": [reference.get("identifier")]})), None)


def subject(resource: Json, nearby: Nearby) -> str | None:
    return target(resource.get("subject") or resource.get("patient"), "Patient", nearby)


def encounter(resource: Json, nearby: Nearby) -> str | None:
    context = resource.get("context")
    return target(resource.get("encounter") or (context if isinstance(context, dict) else None), "Encounter", nearby)


def with_contained(resource: Json, nearby: Nearby) -> Nearby:
    inside = {f"#{each.get('id')}": Entry("", each) for each in resource.get("contained") or []}
    return ChainMap(inside, nearby) if inside else nearby  # type: ignore[arg-type]


def _last_part(url: str) -> str | None:
    return re.split("[/:=|]", url.partition("/_history")[0])[-1] or None


def site(patient: Json) -> str | None:
    organization = patient.get("managingOrganization")
    return _last_part(text_at(organization, "reference") or text_at(organization, "identifier", "value"))


def when(resource: Json, element: str) -> str | None:
    """The earliest date that a choice element, such as `onset[x]`, gives."""
    if exact := resource.get(f"{element}DateTime") or resource.get(f"{element}Instant"):
        return exact
    if re.fullmatch(r"\d{4}(-\d\d){0,2}", written := text_at(resource, f"{element}String")):
        return written
    period, timing = resource.get(f"{element}Period") or {}, resource.get(f"{element}Timing") or {}
    return period.get("start") or period.get("end") or min(timing.get("event") or [], default=None)


def has_unknown_date(resource: Json) -> bool:
    dates = (value for key, value in resource.items() if re.match("_?(effective|performed|onset|authored|period)", key))
    return any("data-absent-reason" in str(date) for date in dates)


def codes(concept: Json | None) -> list[Code]:
    """A CodeableConcept's codes, with those of a standard system first."""
    found = [(each.get("system") or "", each.get("code") or "") for each in (concept or {}).get("coding") or []]
    if not all(isinstance(part, str) for code in found for part in code):
        raise TypeError
    return sorted((code for code in found if code[1]), key=lambda code: system_name(code[0]) not in STANDARD_SYSTEMS)


def uncoded_words(concept: Json | None) -> str | None:
    """The words of a CodeableConcept that has no code, or only one which says that there is none. None for others."""
    if any(not re.search("(?i)null-?flavor|data-absent-reason", system) for system, _ in codes(concept)):
        return None
    shown = (text_at(each, "display") for each in objects_at(concept, "coding") if not each.get("code"))
    return " ".join((text_at(concept, "text") or " ".join(shown)).split())


def words_beside_a_local_code(concept: Json | None) -> str | None:
    """The text of a CodeableConcept that has no standard code, marked as `TYPED`, unless a display repeats it."""
    text = text_at(concept, "text")
    if not text or any(system_name(system) in STANDARD_SYSTEMS for system, _ in codes(concept)):
        return None
    return None if text == coded(concept)["description"] else TYPED + " ".join(text.split())


def medication(resource: Json) -> Json:
    """A Medication's codes, with those of its active ingredients among the synonyms."""
    ingredients = resource.get("ingredient") or []
    row = coded(resource.get("code") or next((each.get("itemCodeableConcept") for each in ingredients), None))
    active = [codes(each.get("itemCodeableConcept")) for each in ingredients if each.get("isActive") is not False]
    marked = [(INGREDIENT + system, code) for each in active for system, code in each[:1]]
    return row | {"synonyms": joined([*split(row["synonyms"]), *marked])}


def admitting_diagnoses(encounter: Json, nearby: Nearby) -> list[str]:
    """The ids of the Conditions that an Encounter gives as the reason for admission."""
    references = list(encounter.get("reasonReference") or [])
    for each in encounter.get("diagnosis") or []:
        if any(code == "AD" for _, code in codes(each.get("use") or each.get("role"))):
            references.append(each.get("condition"))
    return [id for each in references if (id := target(each, "Condition", nearby))]


def coded(concept: Json | None) -> Json:
    (system, code), *others = codes(concept) or [("", "")]
    # `text` is what a person typed, so only a coding's own display is taken.
    shown = [each.get("display") for each in (concept or {}).get("coding") or [] if each.get("code") == code]
    return {"system": system, "code": code, "synonyms": joined(others), "description": next(iter(shown), None)}

"""Naming inputs so that one clinical concept is one input, however a record is coded.

One of a record's codes gives its name, such as `loinc/8480-6`. The record also counts in its groups: an ICD category,
or a medicine's ingredients.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.notation import is_null
from heartline.processing.readers.codings import (
    CONDITION,
    DISCHARGE,
    INPATIENT,
    MEDICINE,
    OBSERVATION,
    PROCEDURE,
    READING,
    STANDARD_SYSTEMS,
    VISIT,
    Code,
    Coding,
    is_empty_code,
    joined,
    split,
    system_name,
)
from heartline.processing.readers.extract import NO_DIAGNOSIS, NOT_YET
from heartline.processing.readers.statuses import INTENDED, SETTINGS, UNCONFIRMED, plain_class
from heartline.processing.records import icd
from heartline.processing.records.codes import SHAPES, plain_code

# The systems that a code is taken to be in when its row names none and it has their shape.
_USUAL_SYSTEMS = {
    CONDITION: ("snomed", "icd10", "icd9"),
    READING: ("loinc",),
    OBSERVATION: ("loinc", "snomed"),
    PROCEDURE: ("snomed",),
}
# Of several codes for one thing, the one whose system comes first names it, as among OMOP's standard concepts.
_PREFERRED = ("loinc", MEDICINE, "snomed", "icd10", "icd9")
_USUAL_HEADINGS = ("loinc/8716-3", "loinc/85353-1", "snomed/46680005")  # vital signs
_FAMILIES_OF_A_HEADING, _CODES_OF_A_HEADING = 3, 10
STAY = "visit/inpatient"  # the input that counts stays
_ICD_PROCEDURES = {icd.ICD9: "icd9proc", icd.ICD10: "icd10pcs"}  # procedure 42.81 is not diagnosis 428.1
# The OID of ICD-9-CM as a whole, which has both diagnoses and procedures.
_GENERAL_ICD9 = re.compile(r"(?im)^(urn:oid:)?2\.16\.840\.1\.113883\.6\.2(?=\t|$)")
ICD_DOMAINS = (CONDITION, OBSERVATION)


def written_name(domain: str, system: str, code: str) -> str | None:
    """A code with its system, the same in every format, so that a model trained on one format can score another.

    >>> written_name("condition", "", "i509"), written_name("reading", "http://loinc.org", "8480-6")
    ('icd10/I50.9', 'loinc/8480-6')
    """
    if is_empty_code(domain, code):
        return None
    system = "" if is_null(system) else system.strip().lower()
    if system_name(system) in STANDARD_SYSTEMS:
        system = system_name(system)
    usual = _USUAL_SYSTEMS.get(domain, ())
    system = system or next((name for name in usual if re.fullmatch(SHAPES[name], plain_code(code, name))), "")
    # A medicine's number does not show whether it is RxNorm's, so the name does not say.
    system = MEDICINE if system == "rxnorm" else system or domain
    plain = plain_code(code, system)
    if system in icd.ICD:
        plain = icd.dotted(system, plain)
    return f"{system}/{plain if system in STANDARD_SYSTEMS or plain.isdigit() else code.strip()}"


def _icd_code(domain: str, system: str, code: str) -> Code | None:
    """The revision and the plain code, if it is one of ICD's diagnoses. A procedure's number can look like one."""
    revision, _, rest = (written_name(domain, system, code) or "").partition("/")
    return (revision, rest.replace(".", "")) if revision in icd.ICD and domain in ICD_DOMAINS else None


def concept_name(domain: str, system: str, code: str) -> str | None:
    """The `written_name`, with ICD-9 turned into ICD-10.

    >>> concept_name("condition", "ICD9CM", "585.3")
    'icd10/N18.3'
    """
    if (found := _icd_code(domain, system, code)) and (new := icd.as_icd10(*found)):
        return written_name(domain, icd.ICD10, new)
    return written_name(domain, system, code)


def counterpart_names(coding: Coding) -> list[str]:
    """All the names in ICD-10 that an ICD-9 diagnosis could have had, of which `concept_name` gives one."""
    revision, code = _icd_code(coding.domain, coding.system, coding.code) or ("", "")
    children = icd.counterparts(revision, code) if revision == icd.ICD9 else []
    return [f"{icd.ICD10}/{icd.dotted(icd.ICD10, each)}" for each in (set.intersection(*children) if children else ())]


def category_name(domain: str, system: str, code: str) -> str | None:
    """The name of a diagnosis's ICD category, such as icd10/N18, or None for a code of another system."""
    found = _icd_code(domain, system, code)
    category = icd.category(*found) if found else None
    return "/".join(category) if category else None


def group_names(coding: Coding) -> dict[str, str]:
    """The groups that a `standardised` coding counts in, each with its description."""
    if coding.domain == MEDICINE:
        named = {written_name(MEDICINE, system, code): words for system, code, words in coding.broader}
        return {name: words for name, words in named.items() if name}
    codes = [(coding.system, coding.code), *((system, code) for system, code, _ in coding.broader)]
    categories = filter(None, (category_name(coding.domain, *code) for code in codes))
    return {name: f"Any diagnosis in the category {name.partition('/')[2]}" for name in categories}


def is_standard(name: str | None) -> bool:
    """Whether an input's name is shaped as a standard code, and so is no note however few patients have it."""
    system, _, code = (name or "").partition("/")
    if system == VISIT:
        return code in SETTINGS
    # A long number in the wrong column must not pass for one of SNOMED's or RxNorm's.
    shapes = SHAPES | {"snomed": r"[1-9]\d{2,14}[01]0\d", MEDICINE: r"\d{1,7}"}
    return system in shapes and bool(re.fullmatch(shapes[system], code.replace(".", "")))


def shared(patients_by_text: Iterable[tuple[str | None, Iterable[int]]], least: int = MIN_PATIENTS) -> set[str]:
    """The texts that at least `least` patients have. Any rarer text could be a note about one of them."""
    having: dict[str | None, set[int]] = defaultdict(set)
    for text, patients in patients_by_text:
        having[text].update(patients)
    return {text for text, patients in having.items() if text and len(patients) >= least}


def _equal_codes(coding: Coding) -> dict[str, Code]:
    """The codes of equal rank that a record has, by name."""
    codes = [(coding.system, coding.code), *split(coding.equivalents)]
    return {name: code for code in codes if (name := written_name(coding.domain, *code))}


def _rank(name: str) -> tuple[int, str]:
    system = name.partition("/")[0]
    return _PREFERRED.index(system) if system in _PREFERRED else len(_PREFERRED), name


def find_headings(codings: list[Coding]) -> list[str]:
    """The codes that only head a panel, as "vital signs" comes with a pulse, a weight and a blood pressure.

    A heading comes with many different codes. But a site may have several codes of its own for one concept, so codes
    count as different only if they are standard codes of different categories, have different units, or are very many.
    """
    several = [(coding, _equal_codes(coding)) for coding in codings if coding.equivalents]
    common = shared((name, coding.patients) for coding, codes in several for name in codes)
    families: dict[str, dict[str, str]] = defaultdict(dict)  # by code, and then by the code that it comes with
    for coding, codes in several:
        for name in common.intersection(codes):
            others = sorted(codes.keys() - {name, *_USUAL_HEADINGS}, key=_rank)
            # ICD's codes are broad, and a medicine has a local code for each of its packages.
            if not others or _icd_code(coding.domain, *codes[name]):
                continue
            if _rank(others[0])[0] < len(_PREFERRED):
                families[name][others[0]] = category_name(coding.domain, *codes[others[0]]) or others[0]
            elif coding.domain != MEDICINE:
                families[name][others[0]] = coding.unit.strip().lower()
    headings: set[str] = set()
    for name in sorted(families, key=lambda name: (-len(families[name]), name)):
        others_of = {other: family for other, family in families[name].items() if other not in headings}
        if len(set(others_of.values())) >= _FAMILIES_OF_A_HEADING or len(others_of) >= _CODES_OF_A_HEADING:
            headings.add(name)
    return sorted(headings)


def with_later_rules(coding: Coding, rules_version: int) -> Coding:
    """The coding as it is read today, or for an earlier release's model as that model was trained on it."""
    if INTENDED in coding.statuses:
        status = " ".join(word for word in coding.statuses if word != INTENDED)
        coding = replace(coding, status=status, fault=coding.fault or (NOT_YET if rules_version >= 3 else ""))
    if rules_version < 3 or not _GENERAL_ICD9.search(f"{coding.system}\n{coding.synonyms}"):
        return coding
    return replace(
        coding,
        system=_GENERAL_ICD9.sub(icd.ICD9, coding.system),
        synonyms=_GENERAL_ICD9.sub(icd.ICD9, coding.synonyms),
        equivalents=_GENERAL_ICD9.sub(icd.ICD9, coding.equivalents),
    )


def standardised(coding: Coding, headings: Collection[str]) -> Coding:
    """The coding with its preferred code as `system` and `code`. All its other codes stay among its synonyms."""
    if coding.domain == VISIT:
        return _with_code(coding, (VISIT, coding.setting)) if _names_only_a_class(coding) else coding
    if source_codes := split(coding.source_code):
        coding = replace(coding, synonyms=joined([*coding.codes, *source_codes]), source_code="")
        if re.fullmatch(r"[A-Za-z]?\d[\w.-]*", source_codes[0][1].strip()):  # words would make a worse name than the id
            coding = _with_code(coding, source_codes[0])
    if coding.domain == CONDITION:
        coding = _with_revisions(coding)
    elif coding.domain == PROCEDURE and (revision := icd.revision_named(coding.system)):
        coding = _with_code(coding, (_ICD_PROCEDURES[revision], coding.code))
    codes = _equal_codes(coding)
    specific = [name for name in codes if name not in headings and name not in _USUAL_HEADINGS]
    # A reading with only a heading could be of anything, so it gets no code. Other records keep theirs.
    candidates = specific if specific or coding.domain == READING else list(codes)
    chosen = codes[min(candidates, key=_rank)] if candidates else ("", "")
    if coding.domain == MEDICINE:  # a code that comes with many products is their ingredient
        broader = [code for name, code in codes.items() if name in headings and is_standard(name) and code != chosen]
    else:
        broader = [code for code in codes.values() if code != chosen and category_name(coding.domain, *code)]
    if written_name(coding.domain, coding.system, coding.code) not in specific:
        coding = replace(coding, description="")  # it is of the code that came first, and so of the heading
    coding = replace(
        _with_code(coding, chosen) if codes else coding,
        equivalents="",
        broader=(*coding.broader, *((*code, "") for code in broader)),
        fault=coding.fault or (NO_DIAGNOSIS if UNCONFIRMED in coding.statuses else ""),
    )
    if coding.domain == MEDICINE:  # so that a study can list an ingredient
        return replace(coding, synonyms=joined([*split(coding.synonyms), *((s, c) for s, c, _ in coding.broader)]))
    return coding


def _names_only_a_class(coding: Coding) -> bool:
    """In MEDS, a code such as HOSPITAL_ADMISSION//URGENT says more than the visit's class, and keeps its name."""
    return bool(coding.setting) and plain_class(coding.system) == ""


def _with_code(coding: Coding, code: Code) -> Coding:
    if code == (coding.system, coding.code):
        return coding
    others = joined(each for each in coding.codes if each != code)
    return replace(coding, system=code[0], code=code[1], synonyms=others)


def _with_revisions(coding: Coding) -> Coding:
    def revised(system: str, code: str) -> Code:
        return icd.with_revision("" if is_null(system) else system, code)

    system, code = revised(coding.system, coding.code)
    return replace(
        coding,
        system=system,
        code=code,
        synonyms=joined(revised(*each) for each in split(coding.synonyms)),
        equivalents=joined(revised(*each) for each in split(coding.equivalents)),
        broader=tuple((*revised(system, code), words) for system, code, words in coding.broader),
    )


def only_marks_a_stay(coding: Coding) -> bool:
    """Whether a visit says no more than that a stay began or ended, which the input `STAY` counts already."""
    name = written_name(coding.domain, coding.system, coding.code)
    is_bare = not coding.system or name in (STAY, "/".join(DISCHARGE))
    return coding.domain == VISIT and is_bare and (INPATIENT in coding.codes or DISCHARGE in coding.codes)

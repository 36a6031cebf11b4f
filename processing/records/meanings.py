"""What each coding means to the study: its name as an input, the listed concepts that it stands for, and its unit."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.notation import is_null
from heartline.processing.readers.codings import (
    CONDITION,
    DISCHARGE,
    DOMAINS,
    INPATIENT,
    MEDICINE,
    OBSERVATION,
    PROCEDURE,
    READING,
    STANDARD_SYSTEMS,
    Coding,
    system_name,
)
from heartline.processing.readers.extract import DATE_UNKNOWN
from heartline.processing.records import units
from heartline.processing.records.codes import ICD, SHAPES, Match, Matcher, listed_codes, plain_code
from heartline.processing.study import Study
from heartline.processing.study.schema import ANY_SYSTEM, Measurement

# The systems that a code is taken to be in when its row names none and it has their shape.
_USUAL_SYSTEMS = {
    CONDITION: ("snomed", "icd10", "icd9"),
    READING: ("loinc",),
    OBSERVATION: ("loinc", "snomed"),
    PROCEDURE: ("snomed",),
}
_COLUMNS = {
    "coding": "UBIGINT",
    "source": "VARCHAR",
    "domain": "VARCHAR",
    "code": "VARCHAR",
    "measurement": "VARCHAR",
    "concepts": "VARCHAR[]",
    "is_stay": "BOOLEAN",
    "is_discharge": "BOOLEAN",
    "identity": "INTEGER",
    "fault": "VARCHAR",
    "unit": "VARCHAR",
    "factor": "DOUBLE",
    "low": "DOUBLE",
    "high": "DOUBLE",
    "note": "VARCHAR",
}


@dataclass(frozen=True)
class Meaning:
    coding: int
    source: str
    domain: str
    code: str | None  # its name as an input, such as loinc/8480-6
    measurement: str | None
    concepts: list[str]  # the conditions that it stands for, with the outcome and the index codes
    is_stay: bool
    is_discharge: bool
    identity: int  # two events repeat each other only if this is equal
    fault: str | None
    unit: str  # that its values are converted to
    factor: float | None  # None if they cannot be
    low: float | None
    high: float | None
    note: str | None


@dataclass(frozen=True)
class Meanings:
    """The codings that matter to the study. All others are not in the study."""

    by_coding: dict[int, Meaning]
    codings: list[Coding]  # all of them
    matches: dict[int, Match]

    def table(self, shard: Shard) -> Table:
        """One row for each `Meaning`, with `meaning`, a small number that events refer to it by."""
        rows = [(number, *astuple(meaning)) for number, meaning in enumerate(self.by_coding.values())]
        return shard.make_from({"meaning": "INTEGER", **_COLUMNS}, rows)


def input_name(coding: Coding) -> str | None:
    """The same for one code in every format, so that a model trained on one format can score another."""
    if is_null(coding.code):
        return None
    system = "" if is_null(coding.system) else coding.system.strip().lower()
    if system_name(system) in STANDARD_SYSTEMS:
        system = system_name(system)
    usual = _USUAL_SYSTEMS.get(coding.domain, ())
    system = system or next((name for name in usual if re.fullmatch(SHAPES[name], plain_code(coding.code, name))), "")
    # A medicine's number does not show whether it is RxNorm's, so the name does not say.
    system = MEDICINE if system == "rxnorm" else system or coding.domain
    code = plain_code(coding.code, system)
    if system in ICD and len(code) > (head := 4 if system == "icd9" and code.startswith("E") else 3):
        code = f"{code[:head]}.{code[head:]}"
    return f"{system}/{code if system in STANDARD_SYSTEMS or code.isdigit() else coding.code.strip()}"


def is_shown_freely(name: str | None) -> bool:
    """Whether an input's name is shaped as a standard code, and so is no note however few patients have it."""
    system, _, code = (name or "").partition("/")
    if system == "snomed":  # so that a long number in the wrong column does not pass
        return bool(re.fullmatch(r"[1-9]\d{2,14}[01]0\d", code))
    return bool(re.fullmatch(SHAPES.get(system, "$^"), code.replace(".", "")) and code)


def private_units(codings: list[Coding]) -> set[str]:
    """Units that we do not know and that only one patient has, which could be notes in the wrong column."""
    patients: dict[str, set[int]] = defaultdict(set)
    for coding in codings:
        patients[coding.unit].update(coding.patients)
    return {unit for unit, have in patients.items() if len(have) < 2 and not is_null(unit) and not units.is_known(unit)}


def find_meanings(codings: list[Coding], study: Study, known_units: Mapping[str, str]) -> Meanings:
    """`known_units` are a trained model's, by input name. Any other code's unit is its commonest."""
    matcher = Matcher(study)
    matches = {coding.id: matcher.match(coding) for coding in codings if coding.domain in DOMAINS}
    names = {coding.id: input_name(coding) for coding in codings}
    written: dict[str | None, Counter[str]] = defaultdict(Counter)
    private = private_units(codings)
    for coding in codings:
        if not is_null(coding.unit) and coding.unit not in private:
            written[names[coding.id]][coding.unit.strip()] += coding.rows
    usual = {name: max(sorted(rows), key=rows.__getitem__) for name, rows in written.items()} | dict(known_units)
    identities: dict[tuple, int] = {}
    meanings = {}
    for coding in codings:
        match, code = matches.get(coding.id), names[coding.id]
        # A line that cannot be read is counted as a fault whatever it was about.
        if match is None or not (match.listed or study.uses_unlisted_codes or (coding.fault and not coding.code)):
            continue
        name = next((name for name in study.measurements if name in match.names), None)
        concepts = [each for each in match.names if each not in study.measurements]
        # A date that is known to be missing is harmless, except on a record that the study asks for.
        fault = None if coding.fault == DATE_UNKNOWN and match.listed else coding.fault or match.fault
        if name:
            unit, (low, high) = study.measurements[name].unit, study.measurements[name].plausible
            code = _measurement_name(study.measurements[name], coding) or code
        else:
            unit, low, high = usual.get(code, ""), None, None
        factor, note = _conversion(coding, unit, study.measurements[name] if name else None)
        key = (name,) if name else (code, *concepts, INPATIENT in coding.codes)
        meanings[coding.id] = Meaning(
            coding=coding.id,
            source=coding.source,
            domain=coding.domain,
            code=code,
            measurement=name,
            concepts=concepts,
            is_stay=INPATIENT in coding.codes,
            is_discharge=DISCHARGE in coding.codes,
            identity=identities.setdefault(key, len(identities)),
            fault=fault,
            unit=unit,
            factor=factor,
            low=low,
            high=high,
            note=note,
        )
    return Meanings(meanings, codings, matches)


def _measurement_name(measurement: Measurement, coding: Coding) -> str | None:
    """All of a measurement's codes are one input, so that a model works at a site that uses another of them."""
    listed = [each for each in listed_codes("", measurement) if not re.search(r"[*?\[]", each.code)]
    # LOINC first, whatever the order in which a stored study has its systems.
    for each in sorted(listed, key=lambda each: (each.system != "loinc", each.system == ANY_SYSTEM, each.system)):
        system = "" if each.system == ANY_SYSTEM else each.system
        return input_name(replace(coding, domain=READING, system=system, code=each.code))
    return None


def _conversion(coding: Coding, wanted: str, listed: Measurement | None) -> tuple[float | None, str | None]:
    """The factor to the wanted unit, and what the quality report notes of it."""
    if is_null(coding.unit):
        return 1.0, "no unit, taken to be the study's" if listed else None
    # Only the row's own code, or the measurement's, can tell the analyte. Staging keeps no other.
    codes = [coding.code, *(code for codes in (listed.codes.values() if listed else ()) for code in codes)]
    factor = units.factor(coding.unit, wanted, codes, listed.factors if listed else {}) if wanted else 1.0
    if factor is None:
        return None, "value not used: its unit is not the code's usual one"
    return factor, None if factor == 1 else f"converted to the {'study' if listed else 'code'}'s unit"

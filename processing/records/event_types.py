"""Deciding what each distinct code means to the study: the inputs that it feeds, its concepts and its unit.

The result is a small table of event types. Each event refers to one by its `type_id`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields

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
    VISIT,
    Coding,
    split,
)
from heartline.processing.readers.extract import DATE_UNKNOWN
from heartline.processing.readers.statuses import ADMITTING, INPATIENT_CARE, ONGOING, RECORDED
from heartline.processing.records import naming, units
from heartline.processing.records.codes import Match, Matcher, listed_codes
from heartline.processing.records.exclusions import Exclusions
from heartline.processing.records.free_text import without_free_text
from heartline.processing.records.icd import with_revision
from heartline.processing.records.profile import Profile
from heartline.processing.records.stays import nights_for_a_stay
from heartline.processing.study import Study
from heartline.processing.study.sections import ANY_SYSTEM, OUTCOME, Measurement

UNUSUAL_UNIT = "value not used: its unit is not the code's usual one"
STAY_TYPE = 0  # the `type_id` of a whole stay, which no event has
_STAY = Coding(0, "", VISIT, *INPATIENT, status=INPATIENT_CARE, description="Stay in hospital")
_TABLES = {
    CONDITION: "conditions",
    READING: "observations",
    OBSERVATION: "observations",
    MEDICINE: "medications",
    PROCEDURE: "procedures",
    VISIT: "encounters",
}


@dataclass(frozen=True)
class EventType:
    """What the study makes of all the events that have one coding."""

    coding: int
    source: str
    domain: str
    code: str | None  # its name as an input, such as loinc/8480-6
    inputs: list[str]  # the inputs that it feeds: its own, and those of its groups
    is_excluded: bool  # by `[inputs] exclude`, from listed inputs too
    delay_days: int  # before inputs know of it
    measurement: str | None
    concepts: list[str]  # the conditions that it stands for, with the outcome and the index codes
    stay_nights: int | None  # how many midnights such a visit must span to be a stay. None if it never is
    visit_class: str | None
    is_discharge: bool
    is_ongoing: bool
    reasons: list[str]  # the names of the diagnoses that a visit was for
    is_diagnosis: bool  # if so, it is known only once it is recorded or its stay is over
    is_admitting: bool  # a diagnosis that was the reason for admission
    has_recorded_date: bool
    identity: int  # two events can be duplicates only if this is equal
    fault: str | None
    unit: str  # the unit to which its values are converted
    factor: float | None  # the factor to that unit. None if there is none
    intercept: float  # which is then added, as between Fahrenheit and Celsius
    low: float | None
    high: float | None
    note: str | None


_SQL_TYPES: dict[object, str] = {
    bool: "BOOLEAN",
    int: "INTEGER",
    int | None: "INTEGER",
    float: "DOUBLE",
    float | None: "DOUBLE",
    str: "VARCHAR",
    str | None: "VARCHAR",
    list[str]: "VARCHAR[]",
}
_COLUMNS = {each.name: _SQL_TYPES[each.type] for each in fields(EventType)} | {"coding": "UBIGINT"}


@dataclass(frozen=True)
class EventTypes:
    by_coding: dict[int, EventType]  # those that matter to the study, in the order of their `type_id`
    codings: list[Coding]  # all of them, each with the code that names it
    matches: dict[int, Match]
    headings: list[str]
    ingredients: dict[str, list[str]]  # by medicine
    descriptions: dict[str, str]  # by input
    unmatched_exclusions: list[str]

    def common_codes(self) -> set[str]:
        """The codes of these types that ten patients have."""
        typed = (each for each in self.codings if each.id in self.by_coding)
        return naming.shared((self.by_coding[each.id].code, each.patients) for each in typed)

    def table(self, shard: Shard) -> Table:
        """One row for each `EventType`, with `type_id`, a small number that events refer to it by."""
        rows = [(number, *vars(each).values()) for number, each in enumerate(self.by_coding.values())]
        return shard.make_from({"type_id": "INTEGER", **_COLUMNS}, rows)

    @property
    def units(self) -> dict[str, str]:
        return {each.code: each.unit for each in self.by_coding.values() if each.code}


def input_name(coding: Coding, study: Study) -> str | None:
    """The name of a coding as an input. A listed measurement is named by `_measurement_name` instead."""
    name = naming.written_name if study.has_old_rules else naming.concept_name
    return name(coding.domain, coding.system, coding.code)


def private_units(codings: list[Coding]) -> set[str]:
    """Units that we do not know and that under ten patients have, which could be notes in the wrong column."""
    rare = {each.unit for each in codings} - naming.shared((each.unit, each.patients) for each in codings)
    return {unit for unit in rare if not is_null(unit) and not units.is_known(unit)}


def find_event_types(
    codings: list[Coding],
    study: Study,
    profile: Profile | None = None,
    known_units: Mapping[str, str] | None = None,
    staged_headings: Collection[str] = (),
) -> EventTypes:
    """What the study makes of each coding.

    Headings, ingredients and units come from a model's `profile`, or else from these codings. `known_units` gives each
    input's unit for a model that has no profile.
    """
    headings: list[str] = []
    matcher = Matcher(study)
    codings = [naming.with_later_rules(coding, study.rules_version) for coding in codings]
    codings = without_free_text(codings, study, matcher)
    if not study.has_old_rules:
        headings = profile.headings if profile else sorted({*naming.find_headings(codings), *staged_headings})
        codings = [naming.standardised(coding, set(headings)) for coding in codings]
    # A table's types get neighbouring numbers, so that a query on diagnoses or visits skips the other tables' rows.
    everything = [_STAY, *sorted(codings, key=lambda each: (each.domain, each.source))]
    matches = {coding.id: matcher.match(coding) for coding in codings if coding.domain in DOMAINS}
    names = {coding.id: input_name(coding, study) for coding in everything}
    groups = {coding.id: {} if study.has_old_rules else naming.group_names(coding) for coding in everything}
    common = naming.shared((names[coding.id], coding.patients) for coding in codings)
    ingredients = profile.ingredients if profile else _ingredients(codings, names, groups, common)
    usual_units = _commonest_units(codings, names) | dict(profile.units if profile else known_units or {})
    builder = _EventTypeBuilder(study, usual_units, common)
    types = {}
    for coding in everything:
        match, name = Match() if coding is _STAY else matches.get(coding.id), names[coding.id]
        # A line that cannot be read is counted as a fault whatever it was about.
        is_unreadable = coding.fault and not coding.code
        if match is not None and (coding is _STAY or match.listed or study.uses_unlisted_codes or is_unreadable):
            types[coding.id] = builder.build(
                coding, match, name, {*groups[coding.id], *ingredients.get(name or "", ())}
            )
    descriptions = {name: words for each in groups.values() for name, words in each.items() if words}
    for coding in sorted(everything, key=lambda each: (each.rows, each.description)):
        if coding.id in types and coding.description:
            descriptions[types[coding.id].code or ""] = coding.description
    return EventTypes(types, codings, matches, headings, ingredients, descriptions, builder.exclusions.unmatched)


def _ingredients(
    codings: list[Coding], names: Mapping[int, str | None], groups: Mapping[int, Mapping[str, str]], common: set[str]
) -> dict[str, list[str]]:
    """Each common medicine's ingredients. If some of its records give them, they hold for its other records too."""
    medicines = [coding for coding in codings if coding.domain == MEDICINE]
    common_groups = naming.shared((group, coding.patients) for coding in medicines for group in groups[coding.id])
    found: dict[str, set[str]] = defaultdict(set)
    for coding in medicines:
        if (name := names[coding.id]) and name in common:
            found[name] |= common_groups.intersection(groups[coding.id]) - {name}
    return {name: sorted(each) for name, each in sorted(found.items()) if each}


def _commonest_units(codings: list[Coding], names: Mapping[int, str | None]) -> dict[str, str]:
    written: dict[str, Counter[str]] = defaultdict(Counter)
    private = private_units(codings)
    for coding in codings:
        if not is_null(coding.unit) and coding.unit not in private:
            written[names[coding.id] or ""][units.spelt(coding.unit)] += coding.rows
    return {name: max(sorted(rows), key=rows.__getitem__) for name, rows in written.items()}


class _EventTypeBuilder:
    """Makes each coding's `EventType`, and keeps what they have in common."""

    def __init__(self, study: Study, usual_units: Mapping[str, str], common_names: set[str]) -> None:
        self._study, self._usual_units, self._common_names = study, usual_units, common_names
        self._identities: dict[tuple, int] = {}
        self.exclusions = Exclusions(study.inputs.exclude)

    def build(self, coding: Coding, match: Match, code: str | None, groups: set[str]) -> EventType:
        study = self._study
        name = next((name for name in study.measurements if name in match.names), None)
        concepts = [each for each in match.names if each not in study.measurements]
        if name:
            unit, (low, high) = study.measurements[name].unit, study.measurements[name].plausible
            code = _measurement_name(study.measurements[name]) or code
        else:
            unit, low, high = self._usual_units.get(code or "", ""), None, None
        conversion, note = _conversion(coding, unit, study.measurements[name] if name else None, study.rules_version)
        inputs = sorted(groups | {code} if code else groups)
        fed = [*inputs, name, *(f"has_{each}" for each in concepts)]
        if study.inputs.exclude and study.rules_version >= 3:
            fed += naming.counterpart_names(coding)
        is_excluded = self.exclusions.has_code(coding.domain, coding.system, coding.code, fed)
        if study.has_old_rules:
            feeds_inputs, statuses = coding is not _STAY, []
        else:
            feeds_inputs, statuses = coding is _STAY or not naming.only_marks_a_stay(coding), coding.statuses
        is_visit, nights = coding.domain == VISIT, nights_for_a_stay(coding, study.stays.classes)
        # Two records of a diagnosis are duplicates even if only one has a date of recording.
        key = (name,) if name else (code, *inputs, *concepts, nights, *sorted(set(statuses) - {RECORDED}))
        is_finding = coding.domain == OBSERVATION and not coding.answer
        is_diagnosis = coding.domain == CONDITION or (is_finding and bool({OUTCOME, *study.conditions} & {*concepts}))
        shown_class = coding.code if code in self._common_names else "other"
        return EventType(
            coding=coding.id,
            source=coding.source,
            domain=coding.domain,
            code=code,
            inputs=inputs if feeds_inputs and not is_excluded else [],
            is_excluded=is_excluded,
            delay_days=getattr(study.inputs.delay_days, _TABLES[coding.domain]),
            measurement=name,
            concepts=concepts,
            stay_nights=nights,
            visit_class=coding.setting or shown_class if is_visit else None,
            is_discharge=DISCHARGE in coding.codes,
            is_ongoing=ONGOING in coding.statuses,
            reasons=_reasons(coding) if nights is not None else [],
            is_diagnosis=is_diagnosis and not study.has_old_rules,
            is_admitting=ADMITTING in statuses,
            has_recorded_date=RECORDED in coding.statuses,
            identity=self._identities.setdefault(key, len(self._identities)),
            # A date recorded as unknown is harmless, unless the study lists the code. Then it counts as a missing date.
            fault=None if coding.fault == DATE_UNKNOWN and match.listed else coding.fault or match.fault,
            unit=unit,
            factor=conversion.factor if conversion else None,
            intercept=conversion.intercept if conversion else 0.0,
            low=low,
            high=high,
            note=note,
        )


def _reasons(visit: Coding) -> list[str]:
    codes = (with_revision(system, code) for system, code in split(visit.synonyms) if system != VISIT)
    return sorted(filter(None, {naming.concept_name(CONDITION, *code) for code in codes}))


def _measurement_name(measurement: Measurement) -> str | None:
    """The one input name for all of a measurement's codes, so that a model works at a site that uses another."""
    listed = [each for each in listed_codes("", measurement) if not re.search(r"[*?\[]", each.code)]
    if not listed:
        return None
    # LOINC first, whatever the order in which a stored study has its systems.
    first = min(listed, key=lambda each: (each.system != "loinc", each.system == ANY_SYSTEM, each.system))
    return naming.written_name(READING, "" if first.system == ANY_SYSTEM else first.system, first.code)


def _conversion(
    coding: Coding, wanted: str, listed: Measurement | None, rules_version: int
) -> tuple[units.Conversion | None, str | None]:
    """The conversion to the wanted unit, and what the quality report notes of it."""
    if is_null(coding.unit):
        return units.SAME, "no unit, taken to be the study's" if listed else None
    # Only the row's own code, or the measurement's, can tell the analyte. Staging keeps no other.
    codes = [coding.code, *(code for codes in (listed.codes.values() if listed else ()) for code in codes)]
    given = listed.factors if listed else {}
    conversion = units.conversion(coding.unit, wanted, codes, given, rules_version) if wanted else units.SAME
    if conversion is None:
        return None, UNUSUAL_UNIT
    return conversion, None if conversion == units.SAME else f"converted to the {'study' if listed else 'code'}'s unit"

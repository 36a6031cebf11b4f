"""The checks that stop a build: a missing table, an unusable record of the outcome, or too many faulty rows.

Messages give files and lines, and never a cell, which could be a personal detail.
"""

from collections.abc import Iterable

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.engine.counts import EXAMPLES, Counts, Key
from heartline.processing.readers.extract import MALFORMED, TORN, UNDATED
from heartline.processing.readers.fhir_resources import CLAIMS
from heartline.processing.readers.recognition import how_to_add
from heartline.processing.readers.source import Source
from heartline.processing.records.codes import ROUNDED
from heartline.processing.records.event_types import EventTypes
from heartline.processing.records.reasons import (
    CONFLICTING_BIRTH,
    NO_CODE_LIKE_OUTCOME,
    NO_DATE,
    NO_PATIENT,
    UNKNOWN_PATIENT,
    UNREADABLE_DATE,
    UNREADABLE_DEATH,
    is_fault,
    set_aside_for,
)
from heartline.processing.study import Study
from heartline.processing.study.sections import OUTCOME

_HIDES_AN_OUTCOME = (NO_DATE, UNREADABLE_DATE, NO_PATIENT, TORN, MALFORMED, ROUNDED)
_MISWRITTEN = (*_HIDES_AN_OUTCOME, UNKNOWN_PATIENT, "unknown unit")
_ADVICE = {
    UNREADABLE_DEATH: f"Write a date, '{UNDATED}' for a death on an unknown day, and nothing for the living",
    UNREADABLE_DATE: "Write dates with a four-digit year, such as 2021-12-09",
    "unknown unit": "Correct the unit (in OMOP, `concept` must list it), or give it in the study's `factors`",
    "implausible value": "Check the unit, and the study's `plausible` range",
    NO_PATIENT: "Fill in the id (in FHIR, `subject` must give the id or an identifier of one Patient)",
    UNKNOWN_PATIENT: "Check that the tables spell their patient ids alike, and that no patient is missing",
    TORN: "Export the file again, with all the header's fields on each line",
}


def _where(origins: Iterable[int], source: Source, counts: Counts) -> str:
    found = [source.locate(origin, counts) for origin in sorted(origins)[:EXAMPLES]]
    lines: dict[str, list[str]] = {}
    for each in found:
        lines.setdefault(each["file"], []).append(str(each["line"]))
    return "; ".join(f"{file}, {'lines' if len(at) > 1 else 'line'} {', '.join(at)}" for file, at in lines.items())


def check_needed_tables(source: Source, counts: Counts, study: Study) -> None:
    needed = [source.format.patients]
    if study.outcome.event == "diagnosis":
        needed.append(source.format.diagnoses)
    if study.needs_visits:
        needed.append(source.format.visits)
    others = [name for (name,) in counts.under("unread file")]
    unread = f" Not read: {listed(others)}." if others else ""
    for table in needed:
        if table == "Condition" and any(counts["read", claim] for claim in CLAIMS):
            continue
        if source.format.name == "fhir" and not counts["read", table]:
            raise InputError(f"The data has no {table} resource. Export it again.{unread}")
        if table not in source.tables:
            raise InputError(f"The data has no {table} table, which this study needs. {how_to_add(table)}{unread}")
        if not counts["read", table]:
            raise InputError(f"The {table} table is empty. Export it again.")


def check_some_stays(counts: Counts, types: EventTypes, study: Study) -> None:
    if not study.needs_stays or counts["stays", "stays"]:
        return
    classes = sorted({each.visit_class for each in types.by_coding.values() if each.visit_class and each.source})
    if study.stays.classes is None:
        cause = "none is of an inpatient class, or is in a hospital and spans two midnights"
    else:
        cause = "none is of a class that the study names"
    raise InputError(
        f"The study needs stays in hospital, and no visit is one: {cause}. The visits' classes are: "
        f'{listed(classes, 30) or "none"}. Name those that are stays in the study, as in [stays] classes = ["3"].'
    )


def check_request(source: Source, counts: Counts, study: Study) -> None:
    """The checks for a request, whose few records may lack any table but that of patients.

    A share such as 5% means nothing among so few rows, so a faulty value is just set aside. The request is refused only
    if one fault spoils half of a table's rows, or of a measurement's.
    """
    if not counts["read", source.format.patients]:
        raise InputError("The request holds no patient. Send each patient's own row, or Patient resource.")
    check_faults(source, counts, study, in_request=True)


def check_faults(source: Source, counts: Counts, study: Study, in_request: bool = False) -> None:
    """Refuse conflicting births, unusable records of the outcome, and more faults than the study allows."""
    if conflicts := sorted(counts.under(CONFLICTING_BIRTH)):
        origins = counts.origins[CONFLICTING_BIRTH, *conflicts[0]]
        raise InputError(
            f"One patient id has conflicting birth dates ({_where(origins, source, counts)}). Correct the date, or "
            "give each person an id of their own."
        )
    _check_uncoded_outcomes(source, counts, study, in_request)
    faults = {key: count for key, count in counts.under("set aside").items() if is_fault(key[2])}
    for table, name, reason in sorted(faults, key=repr):
        if OUTCOME in (name or "").split(",") and reason in _HIDES_AN_OUTCOME:
            where = _where(counts.origins["set aside", table, name, reason], source, counts)
            raise InputError(
                f"A record of the outcome is unusable: {reason} ({where}). Without it a patient would pass for "
                f"healthy. {_ADVICE.get(reason, 'Correct it')}."
            )
    for what, keys, total in _groups(source, counts, study):
        own = {key: faults[key] for key in keys if key in faults}
        if in_request:
            _check_writing(what, own, total, source, counts)
        else:
            _check_share(what, own, total, source, counts, study)
    for (table,), unclear in counts.under("unclear sex").items():
        if unclear > study.max_set_aside * counts["people", table]:
            raise InputError(
                f"The sex of {unclear:,} rows of {table} is not understood "
                f"({_where(counts.origins['unclear sex', table], source, counts)}). Write M and F, or male and female."
            )


def check_deaths(source: Source, counts: Counts, study: Study) -> None:
    """A patient whose death cannot be dated is set aside whole, and a few in a hundred can be most of the dead.

    That biases what is learnt or measured. It does no harm to a list, on which they would not be anyway.
    """
    faults = set_aside_for(counts, UNREADABLE_DEATH)
    _check_share("deaths", faults, counts.total("dead") + sum(faults.values()), source, counts, study)


def _check_uncoded_outcomes(source: Source, counts: Counts, study: Study, in_request: bool) -> None:
    found = set_aside_for(counts, NO_CODE_LIKE_OUTCOME)
    if not found or rules.OUTCOME_UNCODED.name in study.accept:
        return
    where = _where((origin for key in found for origin in counts.origins["set aside", *key]), source, counts)
    in_the_study = (
        ", or add their words to the outcome's `local_codes`. If those that are left are not the outcome, put "
        f'accept = ["{rules.OUTCOME_UNCODED.name}"] in the study'
    )
    raise InputError(
        f"Diagnoses with no code have text that reads like the outcome, {study.outcome.name} ({sum(found.values()):,}: "
        f"{where}). Their patients would pass for healthy. Give them a code{'' if in_request else in_the_study}."
    )


def _groups(source: Source, counts: Counts, study: Study) -> Iterable[tuple[str, list[Key], int]]:
    """The sets of rows to which `max_set_aside` applies: each one's name, the keys of its counts, and its size."""
    reasons, checked = counts.under("set aside"), counts.under("checked")
    for table in source.tables:
        # A torn line of no known code says nothing of the study's rows, so it is weighed against the whole table.
        torn = [key for key in reasons if key[0] == table and key[2] in (TORN, MALFORMED)]
        yield f"rows of {table}", torn, counts["read", table]
        # Rows with a listed code are weighed apart, so that a mass of other rows cannot hide their faults.
        for words, is_listed in ((f"rows of {table} that the study uses", True), (f"rows of {table}", False)):
            keys = [key for key in (*reasons, *checked) if key[0] == table and key[1] not in study.measurements]
            keys = [key for key in keys if (key[1] is not None) == is_listed and key not in torn]
            yield words, keys, sum(checked.get(key, 0) for key in keys)
    outcomes = [key for key in (*reasons, *checked) if OUTCOME in (key[1] or "").split(",")]
    yield "records of the outcome", outcomes, sum(checked.get(key, 0) for key in outcomes)
    for name in study.measurements:
        total = sum(count for key, count in checked.items() if key[1] == name)
        yield f"{name} readings", [key for key in reasons if key[1] == name], total


def _check_writing(what: str, faults: dict[Key, int], total: int, source: Source, counts: Counts) -> None:
    for key in sorted(faults, key=repr):
        if key[2] in _MISWRITTEN and 2 * sum(faults[other] for other in faults if other[2] == key[2]) >= total:
            advice = _ADVICE.get(key[2], "Correct them").partition(", or give it in the study")[0]
            where = _where(counts.origins["set aside", *key], source, counts)
            raise InputError(f"Half or more of the {what} are unusable: {key[2]} ({where}). {advice}.")


def _check_share(what: str, faults: dict[Key, int], total: int, source: Source, counts: Counts, study: Study) -> None:
    faulty = sum(faults.values())
    if faulty > study.max_set_aside * total:
        key = max(sorted(faults, key=repr), key=faults.__getitem__)
        advice = next((words for reason, words in _ADVICE.items() if key[2].endswith(reason)), "Correct these rows")
        if source.format.name == "meds" and key[2] == UNKNOWN_PATIENT:
            advice = "Give every subject a MEDS_BIRTH record, since age is an input"
        raise InputError(
            f"{faulty:,} of {total:,} {what} ({faulty / total:.1%}) had to be set aside, and the study allows "
            f"{study.max_set_aside * 100:g}%. The main reason: {key[2]} "
            f"({_where(counts.origins['set aside', *key], source, counts)}). {advice}, or raise max_set_aside."
        )

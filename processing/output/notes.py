"""The warnings that a build prints for its user, and stores in `quality.json`."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from heartline.common.text import listed
from heartline.processing.build import Question
from heartline.processing.engine.counts import Counts
from heartline.processing.features.precursors import WITHIN_DAYS
from heartline.processing.readers.events import ROWS_IN_TEXTS
from heartline.processing.readers.source import Source
from heartline.processing.records.codes import listed_codes
from heartline.processing.records.coverage import STRAY_GAP_DAYS, Coverage
from heartline.processing.records.days import ALL
from heartline.processing.records.event_types import UNUSUAL_UNIT, EventTypes
from heartline.processing.records.events import BAD_END
from heartline.processing.records.feeds import EarlyEnd
from heartline.processing.records.ingest import Survey
from heartline.processing.records.lookalikes import like_the_outcome
from heartline.processing.records.reasons import ABSURD, NO_VALUE, is_fault
from heartline.processing.study import Study
from heartline.processing.study.files import default_study
from heartline.processing.study.schema import ANY_SYSTEM, OUTCOME, Concept

_MOST_FEEDS = 5  # that get a warning of their own


def on_records(
    source: Source, counts: Counts, survey: Survey, study: Study, tables: dict[str, Any], absurd: dict[str, int]
) -> list[str]:
    """The warnings about any records, for training or for scoring. Those that bear on the labels come first."""
    return [
        *_feed_warnings(survey.feeds.early_ends, survey.coverage),
        *_coverage_warnings(survey.coverage, study),
        *_outcome_warnings(source, counts, survey.types, study),
        *_record_warnings(tables, counts, survey.types, study),
        *_absurd_warnings(absurd),
        *_code_warnings(survey.types, study),
    ]


def on_training(quality: dict[str, Any], question: Question, precursors: list[str]) -> list[str]:
    """The warnings that `quality` has already, with those about the rows to train on."""
    return [
        *_precursor_warnings(precursors, question.study),
        *_index_warnings(quality, question),
        *quality["warnings"],
        *_stay_notes(quality["stays"], question.study),
    ]


def set_aside_warnings(counts: Counts) -> list[str]:
    """For the server, whose callers get no `quality.json`: each fault for which rows or values went unused."""
    faults = Counter[tuple[str, str]]()
    for (table, _, reason), count in counts.under("set aside").items():
        if is_fault(reason) or reason == ABSURD:
            faults[table, reason] += count
    faults.update({key: count for key, count in counts.under("noted").items() if key[1] == UNUSUAL_UNIT})
    return [f"Rows of {table} set aside: {count:,} ({reason})." for (table, reason), count in sorted(faults.items())]


def _precursor_warnings(precursors: list[str], study: Study) -> Iterator[str]:
    if precursors:
        yield (
            f"The outcome, {study.outcome.name}, nearly always follows within {WITHIN_DAYS} days of a first record of "
            f"{listed(precursors, 12)}. Such a code may be its treatment or its work-up, which is a leak that flatters "
            "the model. If so, add it to `exclude` under [inputs], or set `gap_days`."
        )


def _index_warnings(quality: dict[str, Any], question: Question) -> Iterator[str]:
    """The rows of an index file that were lost. The user chose each of them, and so is told."""
    if not question.index_file:
        return
    flow = [entry for entry in quality["flow"] if entry["rows"] is not None]
    if not quality["sample"] and (unknown := len(question.index_file.rows) - flow[0]["rows"]):
        yield f"{unknown:,} rows of the index file are of no usable patient."
    if lost := flow[0]["rows"] - flow[-1]["rows"]:
        losses = sorted(((one["rows"] - two["rows"], two["step"]) for one, two in pairwise(flow)), reverse=True)
        rules = "; ".join(f'"{step}": {count:,}' for count, step in losses if count)
        yield f"{lost:,} of {flow[0]['rows']:,} rows of the index file fail a rule of the study ({rules})."


def _feed_warnings(early_ends: list[EarlyEnd], coverage: Coverage) -> Iterator[str]:
    """The feeds that end early, first those that end follow-up. If all of a site's records end, one note says so."""
    whole = {each.site: each for each in early_ends if each.kind == ALL}
    notable = [
        each
        for each in sorted(early_ends, key=lambda each: not each.ends_follow_up)
        if each.kind == ALL
        or each.site not in whole
        or (whole[each.site].day - each.day).days > 30
        or (each.ends_follow_up and not whole[each.site].ends_follow_up)
    ]
    for each in notable[:_MOST_FEEDS]:
        records = "records" if each.kind == ALL else f"{each.kind} records"
        if each.site:
            records += f" of the site {each.site}"
        if each.has_stopped:
            fact = f"The {records} stop on {each.day}, though others go on to {coverage.end}."
        else:
            fact = f"The {records} thin out after {each.day}, as if some had not yet arrived."
        if not each.ends_follow_up:
            yield f"{fact} What comes later lacks them."
        elif each.site:
            yield f"{fact} Its patients are followed for outcomes until then."
        else:
            yield f"{fact} Outcomes are followed until then. If the records are complete for longer, set `data_end`."
    if len(notable) > _MOST_FEEDS:
        yield "More kinds of record or sites end early. quality.json lists them under `early_ends`."


def _absurd_warnings(absurd: dict[str, int]) -> Iterator[str]:
    if absurd:
        codes = listed(sorted(absurd, key=absurd.__getitem__, reverse=True), 12)
        yield (
            f"Values that lie absurdly far from the others of their code were set aside ({sum(absurd.values()):,}), "
            f"in {codes}. They may be placeholders such as 9999, or in another unit."
        )


def _stay_notes(stays: dict[str, Any], study: Study) -> Iterator[str]:
    """A study about stays rests on which visits counted as one, so its user is always told."""
    if not study.needs_stays or not stays["classes"]:
        return
    note = f"Stays: {stays['stays']:,}, from visits of these classes: {listed(list(stays['classes']), 12)}."
    if stays["joined"]:
        note += f" Visits joined to an earlier one, as transfers are: {stays['joined']:,}."
    if stays["without_discharge"]:
        note += f" Stays with no discharge: {stays['without_discharge']:,}."
    yield f"{note} [stays] in the study changes this."


def _coverage_warnings(coverage: Coverage, study: Study) -> list[str]:
    if (coverage.end - coverage.last_record).days > STRAY_GAP_DAYS:
        return [
            f"The study's data_end, {coverage.end}, is long after the last {study.contact}, {coverage.last_record}. "
            "If the records stop there too, outcomes are missed and risks come out too low."
        ]
    return []


def _outcome_warnings(source: Source, counts: Counts, types: EventTypes, study: Study) -> list[str]:
    """What could make the labels wrong."""
    warnings = []
    if codes := sorted({*like_the_outcome(types, study), *(code for (code,) in counts.under("like the outcome"))}):
        warnings.append(
            f"These codes are described like {study.outcome.name}, but the study does not count them: "
            f"{listed(codes, 12)}. 'heartline codes' shows them. Add those that mean it to the outcome's `local_codes`."
        )
    if names := sorted(name for (name,) in counts.under("unread file")):
        warnings.append(
            f"These files were not read: {listed(names, 20)}. If one is part of a table, give it that name."
        )
    if source.format.deaths and not counts["read", source.format.deaths]:
        warnings.append(f"The {source.format.deaths} table is absent or empty, so every patient is taken to be alive.")
    return warnings


def _record_warnings(tables: dict[str, Any], counts: Counts, types: EventTypes, study: Study) -> list[str]:
    warnings = []
    matches = types.matches
    unmatched = [each for each in types.codings if (m := matches.get(each.id)) and m.other_system and not m.listed]
    for table, account in tables.items():
        if faults := {reason: count for reason, count in account["set_aside"].items() if is_fault(reason)}:
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in faults.items())
            warnings.append(f"Rows of {table} were set aside ({reasons}). quality.json gives the first lines.")
        if bad_ends := account["noted"].get(BAD_END):
            warnings.append(
                f"In {table}, stays have an end that cannot be read or is before their start ({bad_ends:,}). "
                "They count as admissions with no discharge."
            )
        if inside := account["noted"].get(ROWS_IN_TEXTS):
            warnings.append(
                f"In {table}, lines with as many fields as a row stand inside quoted texts ({inside:,}), and were "
                "read as text. If they are rows, two stray quotes enclose them."
            )
        if others := sum(each.rows for each in unmatched if each.source == table):
            warnings.append(
                f"Rows of {table} that have one of the study's codes under another code system were not used "
                f"({others:,}). If they mean the same, add the code to `local_codes`."
            )
    for name in study.measurements:
        empty = sum(counts["set aside", table, name, NO_VALUE] for table in tables)
        if empty > sum(counts["checked", table, name] for table in tables):
            warnings.append(f"Most {name} readings have no value ({empty:,}). Check the column that holds the values.")
    return warnings


def _code_warnings(types: EventTypes, study: Study) -> list[str]:
    """The study's concepts and codes that match no record.

    No data has every code of the long default lists, so only the user's own codes are named one by one.
    """
    matched = {each for match in types.matches.values() for each in match.listed}
    # Codes are not reported if the data does not use their system at all.
    systems = {system for _, system, _ in matched} | {ANY_SYSTEM}
    usual = {each for name, concept in _concepts(default_study()).items() for each in listed_codes(name, concept)}
    absent, unmatched = [], []
    for name, concept in _concepts(study).items():
        title = study.outcome.name if name == OUTCOME else name
        codes = listed_codes(name, concept)
        missed = [each for each in codes if each not in matched]
        if codes and len(missed) == len(codes):
            # The default inputs, such as smoking, were chosen for a diagnosis. Other studies need not hear of them.
            if study.outcome.event == "diagnosis" or name == OUTCOME or not usual.issuperset(codes):
                absent.append(title)
        elif own := [each.code for each in missed if each.system in systems and each not in usual]:
            unmatched.append(f"{listed(own)} ({title})")
    warnings = []
    if absent:
        warnings.append(f"No row has any code of {listed(absent, 12)}. 'heartline codes' lists the data's codes.")
    if unmatched:
        warnings.append(f"These codes of the study match no row: {listed(unmatched, 12)}.")
    if types.unmatched_exclusions:
        warnings.append(
            f"These patterns of [inputs] exclude match no record: {listed(types.unmatched_exclusions, 12)}. "
            "'heartline codes' lists the inputs' names."
        )
    return warnings


def _concepts(study: Study) -> dict[str, Concept]:
    return {OUTCOME: study.outcome, **study.conditions, **study.measurements}

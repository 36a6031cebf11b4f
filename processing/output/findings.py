"""The findings of a build from records, apart from those about feeds: what it decided, and what a user should check."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from heartline.common import rules
from heartline.common.findings import Finding, at_level, found
from heartline.processing.build import Question
from heartline.processing.engine.counts import Counts
from heartline.processing.features.follow_up_effects import ASSUMED, INFERRED, outcome_rate
from heartline.processing.features.precursors import WITHIN_DAYS
from heartline.processing.features.vocabulary import CodeChoices
from heartline.processing.output.value_findings import on_values, turned_to_words
from heartline.processing.readers.events import ROWS_IN_TEXTS
from heartline.processing.readers.fhir_completeness import SUPPRESSED
from heartline.processing.readers.source import Source
from heartline.processing.records.codes import listed_codes
from heartline.processing.records.coverage import STRAY_GAP_DAYS
from heartline.processing.records.event_types import UNUSUAL_UNIT, EventTypes
from heartline.processing.records.events import BAD_END, DEATHS_DISPROVED, DISPROVING_DAYS
from heartline.processing.records.follow_up import FollowUp
from heartline.processing.records.ingest import NO_KNOWN_CODE, Survey
from heartline.processing.records.lookalikes import LIKE_THE_OUTCOME, like_the_outcome
from heartline.processing.records.numbers import NO_NUMBER
from heartline.processing.records.profile import Profile
from heartline.processing.records.reasons import (
    ABSURD,
    NO_CODE,
    NO_CODE_LIKE_OUTCOME,
    NO_VALUE,
    PLACEHOLDER_DEATH,
    UNDATED_DEATH,
    UNREADABLE_DEATH,
    is_fault,
    set_aside_for,
)
from heartline.processing.study import Study
from heartline.processing.study.files import default_study
from heartline.processing.study.sections import ANY_SYSTEM, OUTCOME, Concept

# Discarded outcomes and deaths in doubt matter from this share of the recorded ones, and this number.
MANY_IN_DOUBT, FEWEST_IN_DOUBT = 0.1, 5
NOTABLE_CHANGE = 0.1  # in the outcome's rate, by inferring who left


def on_records(
    source: Source, counts: Counts, survey: Survey, study: Study, quality: dict[str, Any]
) -> Iterator[Finding]:
    """About any records, for training or for scoring. Those that bear on the labels come first."""
    yield from _on_the_outcome(source, counts, survey, study)
    yield from _on_placeholder_deaths(counts, study)
    yield from _on_what_is_lacking(counts)
    yield from on_values(counts, survey, study)
    yield from _on_tables(quality["tables"], counts, survey.types, study)
    if absurd := quality["absurd_values"]:
        codes = sorted(absurd, key=absurd.__getitem__, reverse=True)
        yield found(rules.VALUES_SET_ASIDE, values=sum(absurd.values()), codes=codes)
    yield from _on_codes(survey.types, study)
    yield from _decided_on_dates(survey, study)
    yield from _decided_on_reading(survey)


def on_training(
    quality: dict[str, Any], counts: Counts, survey: Survey, question: Question, codes: CodeChoices
) -> Iterator[Finding]:
    """About the rows to train or test on."""
    study, stays = question.study, quality["stays"]
    if codes.precursors:
        yield found(rules.PRECURSORS, outcome=study.outcome.name, days=WITHIN_DAYS, codes=codes.precursors)
    yield from _on_the_index_file(quality, question)
    # A study about stays rests on which visits counted as one, so its user is always told.
    if study.needs_stays and stays["classes"]:
        numbers = {name: stays[name] or None for name in ("stays", "joined", "without_discharge")}
        yield found(rules.STAYS, classes=list(stays["classes"]), **numbers)
    if codes.past_the_cap:
        yield found(rules.CODES_CAPPED, kept=len(codes.vocabulary), dropped=codes.past_the_cap)
    if codes.vocabulary and study.inputs.chooses_windows:
        yield found(rules.WINDOWS, days=list(codes.windows_days), has_none=not codes.windows_days)
    if diagnoses := counts["not yet known", "diagnoses"]:
        yield found(rules.DIAGNOSES_HELD_BACK, diagnoses=diagnoses)
    if unknown := counts["not yet known", "stays"]:
        yield found(rules.STAYS_NOT_YET_KNOWN, stays=unknown, hours=study.index.after_hours)
    yield from _on_follow_up(counts, survey.follow_up, study)
    yield from _on_undated_deaths(counts, study)


def _are_many(in_doubt: int, recorded: int) -> bool:
    return in_doubt >= max(FEWEST_IN_DOUBT, MANY_IN_DOUBT * recorded)


def _on_follow_up(counts: Counts, follow_up: FollowUp, study: Study) -> Iterator[Finding]:
    if discarded := counts["outcomes", "discarded"]:
        recorded = counts["outcomes", "recorded"]
        finding = found(rules.OUTCOMES_DISCARDED, discarded=discarded, recorded=recorded)
        yield finding if _are_many(discarded, recorded) else at_level(finding, rules.NOTE)
    if follow_up.without_routine_care:
        yield found(rules.NO_ROUTINE_CARE, patients=follow_up.without_routine_care)
    if follow_up.implausible_leaving:
        yield found(rules.LEAVING_IMPLAUSIBLE, per_year=round(follow_up.implausible_leaving, 4))
    if follow_up.leaving_per_year is not None:
        yield found(rules.LEAVING_INFERRED, per_year=round(follow_up.leaving_per_year, 4))
        inferred, assumed = (round(outcome_rate(counts, each), 4) for each in (INFERRED, ASSUMED))
        if abs(inferred - assumed) > NOTABLE_CHANGE * assumed:
            yield found(rules.LEAVING_MOVES_RATE, horizon=study.horizon, inferred=inferred, assumed=assumed)


def _on_undated_deaths(counts: Counts, study: Study) -> Iterator[Finding]:
    if undated := sum(count for (_, what), count in counts.under("noted").items() if what == UNDATED_DEATH):
        yield _about_deaths(found(rules.DEATHS_UNDATED, undated=undated), undated, counts, study)
    if lost := sum(set_aside_for(counts, UNREADABLE_DEATH).values()):
        yield _about_deaths(found(rules.DEATHS_SET_ASIDE, lost=lost), lost, counts, study)


def _on_placeholder_deaths(counts: Counts, study: Study) -> Iterator[Finding]:
    """A source has one way to write that a patient is alive, so a placeholder beside it may mean something else."""
    placeholders = counts.under(PLACEHOLDER_DEATH).values()
    in_doubt = sum(placeholders)
    if counts.total("alive") - in_doubt < min(in_doubt, FEWEST_IN_DOUBT):  # an empty cell is not that way
        in_doubt -= max(placeholders)
    if in_doubt:
        yield _about_deaths(found(rules.DEATHS_IN_DOUBT, placeholders=in_doubt), in_doubt, counts, study)
    if disproved := counts.total(DEATHS_DISPROVED):  # a placeholder that passes for a date
        finding = found(rules.DEATHS_DISPROVED, patients=disproved, days=DISPROVING_DAYS)
        yield _about_deaths(finding, disproved, counts, study)


def _about_deaths(finding: Finding, in_doubt: int, counts: Counts, study: Study) -> Finding:
    if not _are_many(in_doubt, counts.total("deaths")):
        return at_level(finding, rules.NOTE)
    return finding if "death" in study.outcome.events else at_level(finding, rules.CAUTION)


def on_a_request(counts: Counts, trained: Profile | None) -> Iterator[Finding]:
    """For the server, whose callers get no `quality.json`: each fault for which rows or values went unused."""
    if counts.total(NO_KNOWN_CODE):
        yield found(rules.NO_KNOWN_CODE)
    if alike := sorted(code for (code,) in counts.under(LIKE_THE_OUTCOME)):
        yield found(rules.MAY_HAVE_THE_OUTCOME, codes=alike)
    yield from _on_what_is_lacking(counts)
    if turned := turned_to_words(counts, trained):
        yield found(rules.VALUES_IN_WORDS, inputs=turned)
    faults = Counter[tuple[str, str]]()
    for (table, _, reason), count in counts.under("set aside").items():
        if is_fault(reason) or reason == ABSURD:
            faults[table, reason] += count
    faults.update({key: count for key, count in counts.under("noted").items() if key[1] in (UNUSUAL_UNIT, NO_NUMBER)})
    for table in sorted({table for table, _ in faults}):
        reasons = {reason: count for (own, reason), count in sorted(faults.items()) if own == table}
        yield found(rules.ROWS_SET_ASIDE, table, table=table, reasons=reasons, has_lines=False)


def _on_what_is_lacking(counts: Counts) -> Iterator[Finding]:
    """Diagnoses with no code, and records that a FHIR server withheld."""
    reasons = Counter[str]()
    for (_, _, reason), count in counts.under("set aside").items():
        reasons[reason] += count
    if rows := reasons[NO_CODE_LIKE_OUTCOME]:  # which stops a build, unless it was accepted
        yield found(rules.OUTCOME_UNCODED, rows=rows)
    if rows := reasons[NO_CODE]:
        yield found(rules.DIAGNOSES_UNCODED, rows=rows)
    if messages := counts.total(SUPPRESSED):
        yield found(rules.RECORDS_SUPPRESSED, messages=messages)


def _on_the_index_file(quality: dict[str, Any], question: Question) -> Iterator[Finding]:
    """The rows of an index file that were lost. The user chose each of them, and so is told."""
    if not question.index_file:
        return
    flow = [entry for entry in quality["flow"] if entry["rows"] is not None]
    if not quality["sample"] and (unknown := len(question.index_file.rows) - flow[0]["rows"]):
        yield found(rules.INDEX_ROWS_UNKNOWN, rows=unknown)
    if lost := flow[0]["rows"] - flow[-1]["rows"]:
        losses = sorted(((one["rows"] - two["rows"], two["step"]) for one, two in pairwise(flow)), reverse=True)
        by_rule = {f'"{step}"': count for count, step in losses if count}
        yield found(rules.INDEX_ROWS_LOST, lost=lost, rows=flow[0]["rows"], rules=by_rule)


def _on_the_outcome(source: Source, counts: Counts, survey: Survey, study: Study) -> Iterator[Finding]:
    """What could make the labels wrong."""
    end, last_record = survey.coverage.end, survey.coverage.last_record
    if (end - last_record).days > STRAY_GAP_DAYS:
        yield found(rules.DATA_END_LATE, data_end=end, contact=study.contact, last_record=last_record)
    alike = {*like_the_outcome(survey.types, study), *(code for (code,) in counts.under(LIKE_THE_OUTCOME))}
    if alike:
        yield found(rules.LIKE_THE_OUTCOME, outcome=study.outcome.name, codes=sorted(alike))
    if names := sorted(name for (name,) in counts.under("unread file")):
        yield found(rules.FILES_UNREAD, files=names)
    if source.format.deaths and not counts["read", source.format.deaths]:
        yield found(rules.NO_DEATHS, table=source.format.deaths)


def _on_tables(tables: dict[str, Any], counts: Counts, types: EventTypes, study: Study) -> Iterator[Finding]:
    matches = types.matches
    unmatched = [each for each in types.codings if (m := matches.get(each.id)) and m.other_system and not m.listed]
    for table, account in tables.items():
        if faults := {reason: count for reason, count in account["set_aside"].items() if is_fault(reason)}:
            yield found(rules.ROWS_SET_ASIDE, table, table=table, reasons=faults, has_lines=True)
        if bad_ends := account["noted"].get(BAD_END):
            yield found(rules.STAY_ENDS_UNUSABLE, table, table=table, rows=bad_ends)
        if inside := account["noted"].get(ROWS_IN_TEXTS):
            yield found(rules.ROWS_IN_TEXTS, table, table=table, rows=inside)
        if others := sum(each.rows for each in unmatched if each.source == table):
            yield found(rules.OTHER_CODE_SYSTEM, table, table=table, rows=others)
    for name in study.measurements:
        empty = sum(counts["set aside", table, name, NO_VALUE] for table in tables)
        if empty > sum(counts["checked", table, name] for table in tables):
            yield found(rules.READINGS_EMPTY, name, measurement=name, rows=empty)


def _on_codes(types: EventTypes, study: Study) -> Iterator[Finding]:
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
            unmatched += [f"{code} ({title})" for code in own]
    if absent:
        yield found(rules.CONCEPTS_ABSENT, names=absent)
    if unmatched:
        yield found(rules.CODES_UNMATCHED, codes=unmatched)
    if types.unmatched_exclusions:
        yield found(rules.EXCLUSIONS_UNMATCHED, patterns=types.unmatched_exclusions, of_records=True)


def _concepts(study: Study) -> dict[str, Concept]:
    return {OUTCOME: study.outcome, **study.conditions, **study.measurements}


def _decided_on_dates(survey: Survey, study: Study) -> Iterator[Finding]:
    coverage = survey.coverage
    if not study.data_end:
        yield found(rules.LAST_DAY, day=coverage.end)
    if not study.history_years:
        is_as_trained = bool(coverage.start and survey.trained and survey.trained.history_start)
        yield found(
            rules.HISTORY_START,
            day=coverage.first_day,
            is_first_contact=not coverage.start,
            is_as_trained=is_as_trained,
            is_of_the_dead=bool(coverage.start) and not is_as_trained,
        )
    if survey.profile.migration_days:
        yield found(rules.MIGRATIONS, days=survey.profile.migration_days)
    if survey.profile.timed_columns:
        yield found(rules.TIMES_OF_DAY, columns=survey.profile.timed_columns)
    if survey.follow_up.diagnoses_are_contacts:
        yield found(rules.DIAGNOSES_AS_CONTACTS)
    if survey.follow_up.ends_on_records:
        yield found(rules.PERIODS_FROM_RECORDS)


def _decided_on_reading(survey: Survey) -> Iterator[Finding]:
    if survey.types.headings:
        yield found(rules.HEADINGS, codes=survey.types.headings)
    if tables := sorted({column.partition(".")[0] for column in survey.conventions.day_first}):
        yield found(rules.DAY_FIRST, tables=tables)
    if tables := survey.conventions.decimal_commas:
        yield found(rules.DECIMAL_COMMA, tables=tables)

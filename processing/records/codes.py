"""Matching the codes in the records to the outcome, measurements and conditions that the study lists."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from heartline.processing.notation import is_null
from heartline.processing.readers.codings import (
    CONDITION,
    DIAGNOSIS,
    LOCAL,
    OBSERVATION,
    OMOP,
    READING,
    VISIT,
    Code,
    Coding,
    codes_in,
    split,
    system_name,
)
from heartline.processing.readers.statuses import UNCODED
from heartline.processing.records import icd
from heartline.processing.records.icd import ICD, ICD9, ICD10
from heartline.processing.records.wording import matches_only_a_denial
from heartline.processing.study.index_kinds import INDEX
from heartline.processing.study.schema import Study
from heartline.processing.study.sections import ANY_SYSTEM, OUTCOME, CodedFinding, Concept, Condition

ROUNDED = "code was rounded by a spreadsheet"
ENDS = "+ends "  # a prefix of a condition's name, for the codes that end it

# The form of each system's codes. Without it, ICD-9's 428* would match SNOMED's 428251008, a past appendectomy.
SHAPES = {
    "loinc": r"\d{1,7}-\d",
    "snomed": r"\d{6,18}",
    **icd.SHAPES,
}
_CASE_SENSITIVE = r"^read|ctv3"  # 137J. is a cigar smoker, and 137j. someone who gave up cigarettes
# Systems whose numbers are unrelated to diagnoses. If one equals a listed code, that is chance and needs no warning.
_UNRELATED_SYSTEMS = rf"^({LOCAL}|{OMOP}|apr|hcfa|ndc|rxnorm)$|drg|proc|pcs|cpt"


class Listed(NamedTuple):
    """One code or pattern in the study, with the name of the concept that lists it."""

    name: str
    system: str
    code: str

    @property
    def pattern(self) -> str:
        return plain_code(self.code, self.system)


class Match(NamedTuple):
    listed: frozenset[Listed] = frozenset()
    fault: str | None = None
    other_system: bool = False  # the study has this code, but in another system
    by_counterpart: frozenset[str] = frozenset()  # the names that matched only through the other ICD revision

    def __or__(self, other: "Match") -> "Match":
        fault, other_system = self.fault or other.fault, self.other_system or other.other_system
        by_counterpart = self.by_counterpart | other.by_counterpart
        if by_counterpart:
            by_counterpart -= {name for each in (self, other) for name in each.names if name not in each.by_counterpart}
        return Match(self.listed | other.listed, fault, other_system, by_counterpart)

    @property
    def names(self) -> list[str]:
        return sorted({each.name for each in self.listed})


NO_MATCH = Match()


@lru_cache(maxsize=1 << 16)
def plain_code(code: str, system: str) -> str:
    """A code without what spreadsheets and coders add to it, and in ICD without its dot."""
    code = re.sub(r"^(\d{4,})[.,]0+$", r"\1", unicodedata.normalize("NFKC", code).strip().strip("'").upper())
    if re.fullmatch(r"\d{1,3}([,. ]\d{3}){2,}", code):  # a spreadsheet's 88,805,009
        return re.sub(r"\D", "", code)
    if system in ICD or (system == ANY_SYSTEM and re.match(r"[A-Z][\d?]{2}\.|[A-Z]\d\dX$", code)):
        # The NHS pads a code of three characters with X, and coders add marks such as a dagger.
        return re.sub(r"(?<=^[A-Z]\d\d)X$|[-†+!]$", "", re.sub("[.,]", "", code))
    return code


def listed_codes(name: str, concept: Concept) -> list[Listed]:
    by_system = [*concept.codes.items(), (ANY_SYSTEM, concept.local_codes)]
    return [Listed(name, system_name(system), code) for system, codes in by_system for code in codes]


class CodeBook:
    """Looks up codes as files spell them.

    A stored model keeps its matches. With a `rules_version` of 1, no letter case counts and no ICD code is translated.
    With 2, an ICD code has only one counterpart.
    """

    def __init__(self, concepts: Iterable[tuple[str, Concept]], rules_version: int = 3) -> None:
        self.listed = [code for name, concept in concepts for code in listed_codes(name, concept)]
        self._old_rules, self._has_all_counterparts = rules_version == 1, rules_version >= 3
        having = {system: {each.name for each in self.listed if each.system == system} for system in (*ICD, ANY_SYSTEM)}
        # By ICD revision: the concepts that list none of its codes, and so match them through the other revision.
        self._lacking = {ICD9: (having[ICD10] | having[ANY_SYSTEM]) - having[ICD9], ICD10: having[ICD9] - having[ICD10]}
        self._known: dict[str, bool] = {}
        # Patterns are indexed by their text before any wildcard, so that a look-up is as quick in a long list.
        self._by_start: dict[str, dict[str, list[tuple[Listed, str]]]] = defaultdict(lambda: defaultdict(list))
        for each in self.listed:
            self._by_start[each.system][re.split(r"[*?\[]", each.pattern)[0]].append((each, each.pattern))
        self._by_parent: dict[str, list[Listed]] = defaultdict(list)  # ICD-10's codes, by each code that is above them
        for each in (each for each in self.listed if each.system == ICD10):
            for length in range(3, len(each.pattern)):
                self._by_parent[each.pattern[:length]].append(each)

    def match(self, code: str, system: str = "", could_be_icd: bool = True) -> Match:
        system = "" if is_null(system) else system_name(system)
        found = [each for name in self._by_start for each in self._in_system(plain_code(code, name), name)]
        if not found and re.fullmatch(r"\d[.,]\d{1,17}E\+?\d\d?", code.strip().upper()):
            return self._match_exponent(Decimal(code.replace(",", ".")))
        # An OMOP concept id looks like any other number, so it matches only if the row says that it is one.
        found = [
            each
            for each in found
            if (could_be_icd or each.system not in ICD) and (each.system != OMOP or system == OMOP)
        ]
        if not self._old_rules:
            found = [each for each in found if _case_agrees(each, system, code)]
        if not system:
            return Match(frozenset(found))
        listed = frozenset(each for each in found if each.system in (system, ANY_SYSTEM))
        return Match(listed, other_system=bool(found) and not listed and not re.search(_UNRELATED_SYSTEMS, system))

    def has(self, code: str) -> bool:
        """Whether the code, or a counterpart of it, is listed in any system."""
        if code not in self._known:
            found = self.match(code) | self.match(code, OMOP)
            for revision in ICD if self._has_all_counterparts else ():
                found |= self._match_counterpart(code, revision)
            self._known[code] = bool(found.listed)
        return self._known[code]

    def match_any(self, codes: Iterable[Code], could_be_icd: bool = True) -> Match:
        found = NO_MATCH
        for system, code in codes:
            found |= self.match(code, system, could_be_icd)
            if could_be_icd and not self._old_rules:
                found |= self._match_counterpart(code, "" if is_null(system) else system_name(system))
        return found

    def _match_counterpart(self, code: str, system: str) -> Match:
        for revision, other in icd.OTHER_REVISION.items():
            plain = plain_code(code, revision)
            if self._lacking[revision] and system in ("", revision) and re.fullmatch(SHAPES[revision], plain):
                translated = icd.dotted(other, icd.counterpart(revision, plain) or "")
                found = set(self.match(translated, other).listed if translated else ())
                if self._has_all_counterparts:
                    found |= self._listing_most(icd.counterparts(revision, plain), other)
                listed = frozenset(each for each in found if each.name in self._lacking[revision])
                return Match(listed, by_counterpart=frozenset(each.name for each in listed))
        return NO_MATCH

    def _listing_most(self, children: list[set[str]], revision: str) -> set[Listed]:
        """The matches of the concepts that list a counterpart of at least half of a code's children."""
        found = [{each for code in counterparts for each in self._listing(code, revision)} for counterparts in children]
        votes = Counter(name for listed in found for name in {each.name for each in listed})
        return {each for listed in found for each in listed if 2 * votes[each.name] >= len(children)}

    def _listing(self, counterpart: str, revision: str) -> set[Listed]:
        # The mappings lead to whole codes, so a listed code under one of those is newer than they are.
        newer = self._by_parent.get(counterpart, ()) if revision == ICD10 else ()
        return {*self.match(icd.dotted(revision, counterpart), revision).listed, *newer}

    def _in_system(self, code: str, system: str) -> list[Listed]:
        near = [each for end in range(len(code) + 1) for each in self._by_start[system].get(code[:end], ())]
        return [
            each
            for each, pattern in near
            if pattern == code or (fnmatchcase(code, pattern) and re.fullmatch(SHAPES.get(system, ".+"), code))
        ]

    def _match_exponent(self, number: Decimal) -> Match:
        """Match a code in scientific notation. A spreadsheet shows 88805009 as 8.88E+07, and saves what it shows."""
        digits = len(number.as_tuple().digits)
        numeric = [
            each for each in self.listed if each.pattern.isascii() and each.pattern.isdigit() and each.system != OMOP
        ]
        near = frozenset(each for each in numeric if Decimal(f"{Decimal(each.pattern):.{digits - 1}E}") == number)
        return Match(near, ROUNDED if near and digits <= number.adjusted() else None)


def _case_agrees(listed: Listed, system: str, code: str) -> bool:
    is_padded = len(listed.code) == 5 and listed.code.endswith(".")  # as only Read codes are
    is_sensitive = is_padded or re.search(_CASE_SENSITIVE, system) or re.search(_CASE_SENSITIVE, listed.system)
    return not is_sensitive or fnmatchcase(code.strip().strip("'"), listed.code)


def _within(cell: str) -> list[str]:
    """The diagnoses in a cell that holds more than a code: a list, `ICD10:I50.9`, `I50.9*` or `I50.9 Heart failure`."""
    found = re.fullmatch(
        r"(?i)\s*(?:(?:icd|snomed|sct)[\w-]*[:/|# ]+)?([^\s:|*]+)\*?(?:[\s:|]+[-(]? ?[a-z]{3}.*)?", cell
    )
    codes = [found[1]] if found and DIAGNOSIS.fullmatch(found[1]) else codes_in(cell)
    return [code for code in codes if code != cell]


class Matcher:
    """Matches codings to all of a study's codes, each only in the kinds of record where it can occur."""

    def __init__(self, study: Study) -> None:
        conditions: dict[str, CodedFinding] = {OUTCOME: study.outcome, **study.conditions, **study.comorbidities}
        for name, each in study.conditions.items():
            if any(each.ended_by.values()):
                conditions[ENDS + name] = Condition(codes=each.ended_by, answer_to=each.answer_to)
        version = study.rules_version
        self._reads_denials = version >= 3  # an earlier model keeps the matches that it was trained with
        self._measurements = CodeBook(study.measurements.items(), version)
        self._conditions = CodeBook(conditions.items(), version)
        self._questions = CodeBook(
            (name, Concept(codes=each.answer_to)) for name, each in conditions.items() if any(each.answer_to.values())
        )
        self._index = CodeBook([(INDEX, study.index)], version)
        admissions = [(OUTCOME, study.outcome)] if "admission" in study.outcome.events else []
        self._admissions = CodeBook(admissions, version)
        self._known: dict[str, bool] = {}

    def could_match(self, code: str) -> bool:
        """Whether the code means something to the study in any system and any kind of record."""
        if code not in self._known:
            books = (self._measurements, self._conditions, self._questions, self._index)
            self._known[code] = any(book.has(each) for book in books for each in {code, *_within(code)})
        return self._known[code]

    def listed_parts(self, code: str) -> list[str]:
        """The codes within a cell that the study could mean, without the rest of its text."""
        parts = [each for each in _within(code) if self.could_match(each)]
        return parts or ([code] if self.could_match(code) else [])

    def match(self, coding: Coding) -> Match:
        codes, domain = coding.codes, coding.domain
        # A medicine's or a procedure's number can look like an ICD code of a disease.
        could_be_icd = domain in (CONDITION, OBSERVATION, VISIT)
        if could_be_icd:
            codes += [(system, each) for system, code in codes for each in _within(code)]
        match = self._index.match_any(codes, could_be_icd)
        if domain in (READING, OBSERVATION):
            match |= self._measurements.match_any(codes)
        if domain == VISIT:  # its reason may be only a suspicion, so it is no diagnosis
            match |= self._admissions.match_any(codes)
        elif domain != READING:
            match |= self._conditions.match_any(codes, could_be_icd)
        if could_be_icd and (self._reads_denials or UNCODED in coding.statuses):
            match = self._without_denied(match, codes)
        # The same code as the answer to another question, such as "family history of", stands for no condition.
        if asked := coding.answer and self._questions.match_any(codes).names:
            answered = self._conditions.match_any(split(coding.answer)).listed
            match |= Match(frozenset(each for each in answered if each.name in asked))
        return match

    def _without_denied(self, match: Match, codes: list[Code]) -> Match:
        """A condition's pattern such as `*heart failure*` must not match "No heart failure"."""
        patterns = (
            each for each in match.listed if each.system == ANY_SYSTEM and each not in self._measurements.listed
        )
        denied = {each for each in patterns if any(matches_only_a_denial(each.code, code) for _, code in codes)}
        return match._replace(listed=match.listed - denied) if denied else match

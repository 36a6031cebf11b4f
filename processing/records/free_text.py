"""Reading a diagnosis's words: whether they sound like the outcome, and what to do where they are all that it has."""

import re
from collections.abc import Iterable
from dataclasses import replace

from heartline.processing.readers.codings import CONDITION, LOCAL, Coding, joined
from heartline.processing.readers.extract import DATE_UNKNOWN
from heartline.processing.readers.fhir_elements import TYPED
from heartline.processing.readers.statuses import UNCODED, UNCONFIRMED
from heartline.processing.records.codes import Matcher
from heartline.processing.records.reasons import NO_CODE, NO_CODE_LIKE_OUTCOME
from heartline.processing.records.wording import said_of_the_patient
from heartline.processing.study import Study
from heartline.processing.study.sections import OUTCOME

_SAME_WORDS = {"cardiac": "heart", "ventricular": "heart", "renal": "kidney", "hepatic": "liver"}
_SAME_WORDS |= dict.fromkeys(("hf", "chf", "ccf", "hfref", "hfpef", "hfmref"), "heart failure")
_EMPTY_WORDS = {"the", "outcome", "of", "and", "disorder", "unspecified"}


def _words(text: str) -> set[str]:
    words = re.findall(r"\w+", text.lower())
    return {each for word in words for each in _SAME_WORDS.get(word, word).split()} - _EMPTY_WORDS


def outcome_phrases(study: Study, of_the_outcome: Iterable[Coding]) -> list[set[str]]:
    """The words of the outcome's name, and those of its commonest code."""
    commonest = max(of_the_outcome, key=lambda each: each.rows, default=None)
    return [
        words for text in (study.outcome.name, commonest.description if commonest else "") if (words := _words(text))
    ]


def reads_like(text: str, phrases: list[set[str]]) -> bool:
    """Whether a clause of the text has all the words of a phrase, and says them of the patient.

    >>> [reads_like(text, [{"heart", "failure"}]) for text in ("CHF without oedema", "Oedema without CHF")]
    [True, False]
    """
    return any(phrase <= words for words in map(_words, said_of_the_patient(text)) for phrase in phrases)


def _with_searchable_words(coding: Coding) -> Coding:
    """What was typed beside a local code is searched as its description is, but is never shown or staged."""
    if not coding.answer.startswith(TYPED):
        return coding
    return replace(coding, answer="", search_text=f"{coding.search_text}; {coding.answer.removeprefix(TYPED)}")


def without_free_text(codings: list[Coding], study: Study, matcher: Matcher) -> list[Coding]:
    """Give each diagnosis that has only words the study's own code for them, or else its reason to be set aside.

    The words go no further than this, since they could be a note about the patient.
    """
    codings = list(map(_with_searchable_words, codings))
    if not any(UNCODED in coding.statuses for coding in codings):
        return codings
    described = (each for each in codings if each.domain == CONDITION and each.description)
    phrases = outcome_phrases(study, (each for each in described if OUTCOME in matcher.match(each).names))

    def read(coding: Coding) -> Coding:
        words, coding = coding.answer, replace(coding, answer="")
        as_a_code = replace(coding, system=LOCAL, code=words, synonyms="", equivalents="", description="")
        if listed := sorted((LOCAL, each.code) for each in matcher.match(as_a_code).listed):
            status = " ".join(word for word in coding.statuses if word != UNCODED)
            return replace(as_a_code, code=listed[0][1], synonyms=joined(listed[1:]), status=status)
        if coding.fault not in ("", DATE_UNKNOWN) or UNCONFIRMED in coding.statuses:
            return coding
        is_alike = reads_like(words, phrases) or OUTCOME in matcher.match(replace(as_a_code, system="")).names
        if is_alike and study.outcome.event == "diagnosis":
            return replace(as_a_code, system="", code="", fault=NO_CODE_LIKE_OUTCOME)
        # The models of release 0.3 learnt from such a record as a contact.
        return replace(as_a_code, system="", code="", fault=NO_CODE) if study.rules_version >= 3 else coding

    return [read(coding) if UNCODED in coding.statuses else coding for coding in codings]

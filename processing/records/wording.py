"""Telling what a diagnosis's words say of the patient from what they deny, doubt or say of a relative."""

import re
from fnmatch import fnmatchcase

_DENIES_WHAT_FOLLOWS = r"(?i)\b(no|not|never|without|w/o|denie[sd]|negative for|free of|absence of|risk (of|for))\b.*"
_NOT_THE_PATIENTS = (
    r"(?i)family h|\bfhx?\b|\b(mother|father|sister|brother|parent|sibling)s?\b|screening|\bat[ -]risk\b(?! (of|for))"
    r"|(?<!high.)\brisk( (score|assessment|factors?))?\W*$|suspected|rule[d ]+out|\br/o\b|excluded"
    r"|([:=-] ?(no|none|negative|not (present|found))|\b(absent|denied))\W*$"
)


def said_of_the_patient(text: str) -> list[str]:
    """The clauses of a text, without what they deny.

    >>> said_of_the_patient("Mother had CHF; gout without tophi")
    ['gout']
    """
    clauses = (each for each in re.split(r"(?i);|\. |\bbut\b", text) if not re.search(_NOT_THE_PATIENTS, each))
    return [said for each in clauses if (said := re.sub(_DENIES_WHAT_FOLLOWS, "", each).strip())]


def matches_only_a_denial(pattern: str, text: str) -> bool:
    """Whether a pattern of words matches a text, but nothing that it says of the patient.

    A pattern with a denial of its own, such as `*family history*`, asks for just such a text.
    """
    pattern, text, words = pattern.upper(), text.upper(), pattern.replace("*", " ")
    if not (re.search("[A-Z]{2}", pattern) and _has_a_denial(text) and fnmatchcase(text, pattern)):
        return False
    said = "; ".join(said_of_the_patient(text))
    return not _has_a_denial(words) and not fnmatchcase(said, pattern)


def _has_a_denial(text: str) -> bool:
    return bool(re.search(_DENIES_WHAT_FOLLOWS, text) or re.search(_NOT_THE_PATIENTS, text))

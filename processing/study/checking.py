"""Checking a study's keys, and turning the first fault into a message that says how to mend it."""

import difflib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from pydantic import ValidationError

from heartline.common.errors import InputError
from heartline.processing.study.schema import Study
from heartline.processing.study.section import Section

# How to write a key, where pydantic's own words would not tell. `*` is a name or a position.
_FORMS = {
    "name": "up to 40 lower-case letters, digits and hyphens, such as heart-failure-5y",
    "data_end": "a date, such as 2021-12-09",
    "columns.*": 'a table of names, such as [columns.patients] with Id = "MRN" below it',
    "table.*": 'a column\'s name or value in quotes; or for values and patterns a list, such as ["dx*"]',
    "views*": 'a SELECT in quotes under [views], such as patients = "SELECT mrn AS Id, ... FROM raw.people"',
    "subgroups*": 'SQL over one row in quotes under [subgroups], such as elderly = "age >= 80"',
    "accept*": 'a list of the ids of findings, such as ["feed-gap:condition:2016-01"]',
    "steps": "written [[steps]], with two brackets",
    "population.require": 'a list of conditions, such as ["diabetes"]',
    "population.exclude": 'a list of conditions, such as ["diabetes"]',
    "stays.classes*": 'a list of classes or concept ids, such as ["inpatient", "8870"]',
    "inputs.exclude*": 'a list of inputs\' names, such as ["icd10/Z51.5", "procedure/*"]',
    "inputs.windows_days*": "a list of up to 8 positive numbers of days, such as [0.25, 30]",
    "inputs.delay_days": "given for each table, as in delay_days.conditions = 30",
    "*codes": 'a list in quotes, such as ["I50*"]',
    "*codes.*": 'a list with each code in quotes, such as ["428.0"]',
    "*.factors*": 'a table of units and positive numbers, such as {"mmol/L" = 38.67}',
    "*.plausible*": "[lowest, highest]",
}


def checked_study(values: dict[str, Any], origin: str) -> Study:
    try:
        return Study.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one look absent, so it is the fault to name.
        fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(f"{origin}: {_in_words(fault)}") from None


def _in_words(fault: Mapping[str, Any]) -> str:
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"] if part != "[key]")
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(fault["loc"][-1].lower(), _keys(Section) - {fault["loc"][-1]}, n=1)
        if fault["loc"][-1] in Study.model_fields:
            return f"unknown key '{key}'. Put '{fault['loc'][-1]}' at the top of the file, above every [table]."
        return f"unknown key '{key}'. " + (f"Did you mean '{close[0]}'?" if close else "'heartline study' lists all.")
    if fault["loc"][-1:] == ("[key]",):
        return f"'{key}': a name starts with a lower-case letter, and has up to 48 such letters, digits and _."
    for pattern, form in _FORMS.items():
        if fnmatchcase(key, pattern):
            return f"'{key}' must be {form}."
    message = fault["msg"].removeprefix("Value error, ")
    if not message[:2].isupper():  # as in SMOTE or SQL
        message = message[0].lower() + message[1:]
    return f"'{key}': {message}." if key else f"{message}."


def _keys(section: type[Section]) -> set[str]:
    return set(section.model_fields).union(*map(_keys, section.__subclasses__()))

"""Reading the name of a model's input. One made from a code is "CODE:SUMMARY", as in "loinc/8480-6:mean_365d"."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from heartline.processing.features.summaries import VALUE_SUMMARIES

AGE_AND_SEX = ("age", "sex")
_WORDS = {"days_since": "days since the last record", "count": "records"}
_WORDS |= {name: summary.words for name, summary in VALUE_SUMMARIES.items()}


def code_of(name: str) -> str:
    return name.rpartition(":")[0]


def summary_of(name: str) -> str:
    return name.rpartition(":")[2]


def summary_in_words(summary: str) -> str:
    """A summary as a report shows it.

    >>> summary_in_words("mean_365d"), summary_in_words("count_0.25d")
    ('mean in 365 days', 'records in 6 hours')
    """
    if summary in _WORDS:
        return _WORDS[summary]
    what, _, window = summary.rpartition("_")
    days = float(window.removesuffix("d"))
    return f"{_WORDS[what]} in {days:g} days" if days > 1 else f"{_WORDS[what]} in {24 * days:.3g} hours"


class Subjects:
    """Gives an input's subject: the measurement, condition or code that it is about.

    `systolic`, `systolic_last` and `loinc/8480-6:mean_365d` all have the subject `systolic`.
    """

    def __init__(self, study: Mapping[str, Any]) -> None:
        self._listed = {
            f"{system}/{code}": prefix + name
            for prefix, group in (("", "measurements"), ("has_", "conditions"))
            for name, concept in study[group].items()
            for system, codes in concept["codes"].items()
            for code in codes
        }
        self._by_code: dict[str, str] = {}  # since trying every pattern is slow

    def __call__(self, name: str, from_code: bool) -> str:
        if not from_code:
            return name.removesuffix("_last")
        if (code := code_of(name)) not in self._by_code:
            matching = (listed for pattern, listed in self._listed.items() if fnmatchcase(code, pattern))
            self._by_code[code] = next(matching, code)
        return self._by_code[code]

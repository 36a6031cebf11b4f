"""Matching the patterns of `[inputs] exclude`, to records and to a table's columns and codes."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from heartline.processing.readers.columns import matches
from heartline.processing.records.naming import written_name


class Exclusions:
    """Says what the patterns exclude, and remembers which of them have matched."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._patterns = patterns
        self._matched: set[str] = set()

    @property
    def unmatched(self) -> list[str]:
        """The patterns that have matched nothing so far. A misspelt one would leave a leak among the inputs."""
        return [pattern for pattern in self._patterns if pattern not in self._matched]

    def has_code(self, domain: str, system: str, code: str, inputs: Iterable[str | None]) -> bool:
        """A pattern may name any input that the code feeds, the code as written, or its kind, as `procedure/*`.

        >>> Exclusions(("ICD9/v667",)).has_code("condition", "icd9", "V66.7", ["icd10/Z51.5", "icd10/Z51"])
        True
        """
        if not self._patterns:
            return False
        names = filter(None, (*inputs, written_name(domain, system, code), f"{domain}/{code.strip()}"))
        return self._has(names, lambda name, pattern: fnmatchcase(_comparable(name), _comparable(pattern)))

    def has_column(self, *names: str) -> bool:
        """Whether a pattern names a table's column, which has these names."""
        return self._has(names, matches)

    def has_input(self, *names: str) -> bool:
        """Whether a pattern names one of these inputs from a table's values, such as `ward/ICU`, in any letter case."""
        return self._has(names, lambda name, pattern: fnmatchcase(name.casefold(), pattern.casefold()))

    def _has(self, names: Iterable[str], fits: Callable[[str, str], bool]) -> bool:
        found = {pattern for name in names for pattern in self._patterns if fits(name, pattern)}
        self._matched |= found
        return bool(found)


def _comparable(name: str) -> str:
    """A name as patterns are matched to it: in lower case except for Read codes, and in ICD without dots."""
    if name.lower().startswith("icd"):
        return name.replace(".", "").lower()
    return name if name.startswith(("read", "ctv3")) else name.lower()

"""Matching the columns that a reader wants to a table's header, under their usual names or the study's."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from heartline.common.errors import InputError

MORE_CODES = "code "  # the prefix of the role of each further column of codes, such as DX2
# Endings of columns that only describe a claim's diagnosis, such as DX1_POA. A pattern such as DX* skips them.
_ABOUT_A_CODE = re.compile(r"(poa|desc|description|name|type|system|version|vrsn|date|dt|count|cnt|flag|ind)(cd)?\d*$")
# The plain names of a column that says whose row it is, in a user's single table.
PATIENT = re.compile(
    r"(patient|pat|pt|person|subject|subj|member|bene|participant)(id|no|nr|nbr|num|number|key)|"
    r"patient|subject|mrn|usubjid"
)
CodeFilter = Callable[[str], bool]


@dataclass(frozen=True)
class Options:
    """All that a reader is told of the study."""

    # The user's names, by table and usual name. CODE may have several, and patterns.
    columns: Mapping[str, Mapping[str, str | list[str]]] = field(default_factory=dict)
    accepts_usual_names: bool = False  # a renamed column may still have its usual name
    wanted: CodeFilter | None = None  # a reader may skip events whose code fails this test, to save time
    is_question: CodeFilter | None = None  # the codes whose answer in words may matter
    answers: frozenset[str] = frozenset()  # those answers, in lower case. Any other text could be a note.
    has_old_rules: bool = False  # read no more than release 0.2 did, for a model that was trained by it


@dataclass(frozen=True)
class Columns:
    """The columns to read from one table.

    A role is Heartline's name for a column, such as `patient_id`. Each role has the names that its column may have in a
    file, the usual one first.
    """

    table: str
    required: Mapping[str, Sequence[str]]
    optional: Mapping[str, Sequence[str]] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    code_names: Sequence[str] = ()  # the names and patterns of the columns of codes, where there may be several
    accepts_usual_names: bool = False
    is_vocabulary: bool = False  # Athena writes these with tabs and no quoting, so their quotes are text
    advice: str = ""  # for a missing column, where the study cannot rename it

    def renamed_by(self, options: Options) -> "Columns":
        """These columns with the names that the study gives them."""
        usual = {plain_name(names[0]): role for role, names in {**self.required, **self.optional}.items()}
        own = {
            k: v for table, names in options.columns.items() if table.lower() == self.table for k, v in names.items()
        }
        for name in own:
            if plain_name(name) not in usual:
                known = ", ".join(names[0] for names in (*self.required.values(), *self.optional.values()))
                raise InputError(f"The study renames 'columns.{self.table}.{name}', but the columns are: {known}.")
        renamed, code_names = {}, list[str]()
        for name, given in own.items():
            role, names = usual[plain_name(name)], [given] if isinstance(given, str) else given
            if plain_name(name) == role == "code" and self.table != "data":
                code_names = names
            elif len(names) != 1:
                raise InputError(f"'columns.{self.table}.{name}' in the study must be one column's name.")
            renamed[role] = " or ".join(names)
        return replace(self, renamed=renamed, code_names=code_names, accepts_usual_names=options.accepts_usual_names)

    def found_in(self, header: Sequence[str]) -> dict[str, list[int]]:
        """The positions in a header that match each role."""
        cells = [plain_name(cell) for cell in header]
        found = {}
        for role, names in {**self.required, **self.optional}.items():
            if role == "code" and self.code_names:
                is_there = any(_is_code(cell, each) for cell in header for each in self.code_names)
                if is_there or not self.accepts_usual_names:
                    continue  # these columns are matched below
            elif role in self.renamed:
                names = [self.renamed[role], *names] if self.accepts_usual_names else [self.renamed[role]]
            for name in names:
                if positions := [n for n, cell in enumerate(cells) if cell == plain_name(name)]:
                    found[role] = positions
                    break
        if "code" not in found and self.code_names:
            taken = {position for positions in found.values() for position in positions}
            places = [
                n
                for n, cell in enumerate(header)
                if n not in taken and any(_is_code(cell, each) for each in self.code_names)
            ]
            found |= {f"{MORE_CODES}{number}" if number else "code": [n] for number, n in enumerate(places)}
        return found

    def positions(self, header: Sequence[str], file: str) -> dict[str, int]:
        """Each role's position in a file's header. A missing or ambiguous column is an error."""
        found = self.found_in(header)
        # A column that the study renames is required too, or deaths or follow-up could be missed without a word.
        for role, names in {**self.required, **self.optional}.items():
            if role not in found and (role in self.required or role in self.renamed):
                advice = self.advice or (
                    "If it has another name there, give that in the study: "
                    f'[columns.{self.table}] {names[0]} = "its name".'
                )
                raise InputError(f"{file} has no column {self.renamed.get(role, names[0])}. {advice}")
        for name in () if self.accepts_usual_names else self.code_names:
            if not any(_is_code(cell, name) for cell in header):
                raise InputError(f"{file} has no column {name}, which the study lists in 'columns.{self.table}.CODE'.")
        # `id` might only number the table's rows, and joining on it would give patients each other's records.
        if (
            self.table == "patients"
            and "patient_id" not in self.renamed
            and {"id", "patientid"} <= {*map(plain_name, header)}
        ):
            raise InputError(
                f"{file} has both Id and PATIENT_ID. Say in the study which one the other tables use: "
                '[columns.patients] Id = "its name".'
            )
        for positions in found.values():
            if len(positions) > 1:
                raise InputError(f"{file} has two columns called {header[positions[0]].strip()}. Remove or rename one.")
        return {role: positions[0] for role, positions in found.items()}


def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation, so that "Patient ID" equals "patient_id"."""
    return re.sub(r"[\W_]", "", name).casefold()


def find_column(header: Collection[str], name: str) -> str | None:
    """The column of this name, or else the only one that differs just in letter case, spaces or punctuation."""
    if name in header:
        return name
    alike = [column for column in header if plain_name(column) == plain_name(name)]
    return alike[0] if len(alike) == 1 else None


def required_column(header: Collection[str], name: str, setting: str) -> str:
    """As `find_column`, for a name that the user gave in a `setting`."""
    if found := find_column(header, name):
        return found
    spellings = {plain_name(column): column for column in header}
    close = difflib.get_close_matches(plain_name(name), spellings, n=1, cutoff=0.75)
    advice = f"Did you mean '{spellings[close[0]]}'?" if close else "Give it a name from the table's header."
    raise InputError(f"The table has no column '{name}', which is {setting}. {advice}")


def matches(name: str, pattern: str) -> bool:
    """Whether a column has a name, in any spelling, or fits a pattern with * or ?.

    >>> matches("Diag 1", "diag_*"), matches("DX10", "dx?")
    (True, False)
    """
    if "*" not in pattern and "?" not in pattern:
        return plain_name(name) == plain_name(pattern)
    name, pattern = (re.sub(r"[\s_-]+", "_", each.strip()).casefold() for each in (name, pattern))
    return fnmatchcase(name, pattern)


def _is_code(name: str, pattern: str) -> bool:
    return matches(name, pattern) and (
        plain_name(name) == plain_name(pattern) or not _ABOUT_A_CODE.search(plain_name(name))
    )

"""Giving each column of a user's table a role, such as number, category or id.

The study may give the role. Otherwise the column's name and values decide it, and the outcome plays no part.
"""

import re
from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, ValidationError

from heartline.common.errors import InputError
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.cells import FLAGS, are_bands, distinct, folded, numbers
from heartline.processing.columns import MAX_CATEGORIES, SUBGROUPS, is_input
from heartline.processing.engine.shard import Shard
from heartline.processing.readers.columns import PATIENT, find_column, matches, plain_name, required_column
from heartline.processing.records.demographics import standard
from heartline.processing.records.exclusions import Exclusions
from heartline.processing.study import Study
from heartline.processing.text_table import TextTable

INPUT_ROLES = ("number", "category", "codes")
OUTCOME_ROLES = ("label", "days", "event", "death")
# The roles of the columns that nothing reads, with the words for them.
UNUSED = {
    "ignored": "ignored by the study",
    "id": "ids",
    "personal": "names or contact details",
    "other date": "dates",
    "text": "free text",
    "empty": "empty",
    "other race": "race or ethnicity",
}
# These match a name's words, as `_words` gives them.
_ID = re.compile(
    r"(.* )?(id|uuid|guid|key|nbr|csn|identifier)|"
    r"(encounter|enc|visit|stay|record|row|case|claim|account) ?(id|no|nr|num|number)|"
    r"unnamed \d+|index"
)
_PERSONAL = re.compile(
    r"((.* )?(patient|pt|member|first|last|full|given|family|middle|maiden|sur|fore) ?)?name|first|last|"
    r"(.* )?(ssn|phone|telephone|e ?mail|address|street|zip|zip ?code|post(al)? ?code|nhs (no|number))"
    r"( (no|number|\d))?"
)
_NOTE = re.compile(r"(.* )?(notes?|comments?|remarks?|narrative|free ?text)( text)?")
_DATED = re.compile(r"(.* )?(\w*date|dt|dob|dod|datetime|timestamp)( .*)?")
_SUBGROUPS = {"race": re.compile(r"\b(race(eth\w*)?|racial)\b"), "ethnicity": re.compile(r"\b(ethnic\w*|hispanic)\b")}
_DIAGNOSES = re.compile(
    r"(primary|principal|secondary)?(icd(9|10)?)?"
    r"(diag|diagnos[ie]s|dx|dgns|icd(9|10)?)(code|cd)?s?\d*"
)
_USUAL_NAMES = {"age": "age|ageyears|ageinyears|ageyrs|patientage", "sex": "sex|gender|patientsex|patientgender"}
_ICD_CODE = r"(?i)([A-Z]\d\d|\d{3}|\d\d(?=[.,]))(\.?\w{1,4})?([ ,;|].*)?"
_DATE = r"(?i)(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{1,2}[- ]?[a-z]{3,9}[- ]?\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4})([T ,].*)?"
_FEWEST_LEVELS, _MOST_WORDS = 10, 3
_FEWEST_TO_JUDGE = 50  # rows, before numbers that never repeat are taken for ids


class TableColumn(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str  # in the user's table
    role: str
    input: str | None = None  # its name in the feature table
    # The categories that ten patients share, the commonest first. For a column of numbers, its words for missing.
    categories: list[str] = []
    system: str = ""  # the prefix of its inputs' names, for codes other than diagnoses


class TableProfile(BaseModel):
    """All that a model must remember of its table's columns, so that one row is read as it would be among many."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format_version: Literal[1, 2] = 1  # see `excludes_as_records`
    columns: list[TableColumn]

    @classmethod
    def stored(cls, profile: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(profile.get("table"))
        except ValidationError:
            raise InputError(
                "The model's profile of its table is damaged, or is of a later release. Upgrade Heartline, or train "
                "the model again."
            ) from None

    @property
    def excludes_as_records(self) -> bool:
        """Whether `exclude` is matched as for records. In format 1 it knew a code only by its inputs' exact names.

        A model keeps the rule that it was trained by, since its risks would otherwise change.
        """
        return self.format_version > 1

    def having(self, *roles: str) -> list[TableColumn]:
        return [column for column in self.columns if column.role in roles]

    def name_of(self, role: str) -> str | None:
        return next((column.name for column in self.having(role)), None)


def survey(shard: Shard, table: TextTable, study: Study) -> TableProfile:
    """Give every column a role."""
    named = _named_roles(table, study)
    if "patient" not in named.values() and (patient := _patient_column(table, named)):
        named[patient] = "patient"
    is_row = ~table.repeats_header()
    patients = next((table.cells[name] for name, role in named.items() if role == "patient"), table.cells.index)
    columns: list[TableColumn] = []
    for name in table.header:
        if name not in table.cells:
            columns.append(TableColumn(name=name, role=table.staged[name]))
            continue
        cells = table.given(name)[is_row]
        role = named.get(name) or _role_by_name(name, cells) or _role_by_values(shard, table, cells, study)
        if role in SUBGROUPS and any(column.role == role for column in columns):
            role = "other race"
        details: dict[str, Any] = {}
        if role in ("number", "category"):
            details["input"] = _input_name(name, table, columns)
        if role == "category":
            details["categories"] = _shared_categories(
                as_sexes(cells) if details["input"] == "sex" else cells, patients
            )
        if role == "number":
            details["categories"] = _shared_categories(cells[numbers(shard, cells, ".").isna()], patients)
        if role == "codes":
            details["system"] = _system(name, cells)
        columns.append(TableColumn(name=name, role=role, **details))
    # Without `exclude` the formats mean the same, and release 0.3 can use the model too.
    profile = TableProfile(format_version=2 if study.inputs.exclude else 1, columns=columns)
    if not profile.having(*INPUT_ROLES):
        raise InputError("The table has no column to learn from. List its inputs under [table] numbers or categories.")
    return profile


def own_columns(table: TextTable, study: Study) -> dict[str, str]:
    """The column that the study names for each role. `death` is left out if it is a value of `event` instead."""
    assert study.table
    names = {role: getattr(study.table, role) for role in (*OUTCOME_ROLES, "patient", "date", "site")}
    if not table.find(names["death"]):
        del names["death"]
    return {role: name for role, name in names.items() if name}


def _named_roles(table: TextTable, study: Study) -> dict[str, str]:
    roles: dict[str, str] = {}
    for role, written in own_columns(table, study).items():
        name = required_column(table.cells.columns, written, f"`{role}` under [table]")
        if roles.setdefault(name, role) != role:
            raise InputError(f"The column {name} is both `{roles[name]}` and `{role}` under [table]. Keep one.")
    for key, role in {"ignore": "ignored", "codes": "codes", "categories": "category", "numbers": "number"}.items():
        for pattern in getattr(study.table, key):
            # A misspelt pattern would leave a leak among the inputs.
            if not (found := [name for name in table.header if matches(name, pattern)]):
                raise InputError(f"'{pattern}', in `{key}` under [table], matches no column. Correct or remove it.")
            for name in found:
                if role == "ignored" or not _subgroup(name):
                    roles.setdefault(name, role)
    exclusions = Exclusions(study.inputs.exclude)
    for name in table.cells:
        if roles.get(name) in (None, *INPUT_ROLES) and is_excluded(name, table, exclusions):
            roles[name] = "ignored"
    return roles


def is_excluded(name: str, table: TextTable, exclusions: Exclusions) -> bool:
    """A pattern may name the column, or the input that it would become, as `sex` for a column of gender."""
    return exclusions.has_column(name, _input_name(name, table, []))


def _patient_column(table: TextTable, named: dict[str, str]) -> str | None:
    """Find the patient's id by its name. Without it a patient could be in both splits, which flatters a model."""
    free = [name for name in table.cells if PATIENT.fullmatch(plain_name(name)) or plain_name(name) in ("id", "pid")]
    free = [name for name in free if named.get(name) in (None, "ignored") and table.given(name).nunique() > 2]
    found = [name for name in free if PATIENT.fullmatch(plain_name(name))] or free
    return min(found, key=lambda name: (table.given(name).isna().sum(), table.given(name).nunique()), default=None)


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z0-9])", " ", name).strip().lower()


def _subgroup(name: str) -> str | None:
    return next((role for role, pattern in _SUBGROUPS.items() if pattern.search(_words(name))), None)


def _role_by_name(name: str, cells: pd.Series) -> str | None:
    words, values = _words(name), distinct(cells)
    if values.empty:
        return "empty"
    if subgroup := _subgroup(name):
        return subgroup
    if words == "split" and len(values) < 10 and all(standard("split", value)[0] for value in values):
        return "split"
    if _DIAGNOSES.fullmatch(plain_name(name)) and values.str.fullmatch(_ICD_CODE).mean() > 0.5:
        return "codes"
    if _NOTE.fullmatch(words) and (values.str.contains("[A-Za-z]") & ~values.str.lower().isin(FLAGS)).any():
        return "text"
    if len(values) <= 2:  # a flag, such as has_phone
        return None
    if PATIENT.fullmatch(plain_name(name)):
        return "id"
    if _PERSONAL.fullmatch(words):
        return "personal"
    if _ID.fullmatch(words):
        # An id with few values, such as admission_type_id, is the key to a list of categories.
        is_key = len(values) <= MAX_CATEGORIES and len(values) * MIN_PATIENTS <= cells.count()
        return "category" if is_key else "id"
    # A date may be written as a number, such as 20211209 or Excel's 44539.
    if _DATED.fullmatch(words) and values.str.fullmatch(r"\d{5,}(\.\d+)?").mean() > 0.5:
        return "other date"
    return None


def _role_by_values(shard: Shard, table: TextTable, cells: pd.Series, study: Study) -> str:
    filled, values = cells.dropna(), distinct(cells)
    if values.str.fullmatch(_DATE).mean() > 0.5:
        return "other date"
    read = numbers(shard, filled, ".")
    is_banded = are_bands(values)
    # Yes and no are 1 and 0, but a no among other words, as in No, Steady and Up, is a category.
    is_worded = values.str.lower().isin(FLAGS).any() and (read.isna().any() or read.nunique() < 2)
    if read.notna().all() and not is_banded and not is_worded:
        return "id" if len(filled) == len(cells) and _is_serial(read) else "number"
    words = folded(filled[read.isna()])
    # A measurement may have a few words for a missing value, such as "not done", however often they occur.
    is_measured = (
        read.nunique() > _FEWEST_LEVELS and words.nunique() <= _MOST_WORDS and not words.str.contains(r"\d").any()
    )
    if (is_measured or read.isna().mean() <= study.max_set_aside) and not is_banded and not is_worded:
        return "number"
    sizes = folded(filled).value_counts()
    if len(sizes) > MAX_CATEGORIES and read.notna().mean() > 0.5 and not is_banded:
        raise InputError(
            f"The column {cells.name} holds numbers, but {read.isna().sum():,} of its cells are none, first in "
            f"{table.where(read.isna())}. Empty those cells, or list the column under [table] numbers, codes or ignore."
        )
    is_shared = sizes[sizes >= MIN_PATIENTS].sum() * 2 >= len(filled)
    return "category" if is_shared or (len(sizes) <= MAX_CATEGORIES and 2 * len(sizes) <= len(filled)) else "text"


def _is_serial(values: pd.Series) -> bool:
    """Whether numbers look like ids: whole, unique, and ascending, dense in their range, or all of one long length."""
    if len(values) < _FEWEST_TO_JUDGE or not values.is_unique or (values % 1 != 0).any():
        return False
    low, high = values.min(), values.max()
    is_long = low >= 1e5 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool(values.is_monotonic_increasing or high - low < 2 * len(values) or is_long)


def _input_name(name: str, table: TextTable, earlier: list[TableColumn]) -> str:
    """The column's own name, unless it holds age or sex, or the feature table has another use for that name."""
    taken = {column.input for column in earlier}
    for usual, spellings in _USUAL_NAMES.items():
        if (
            re.fullmatch(spellings, plain_name(name))
            and usual not in taken
            and find_column(table.header, usual) in (None, name)
        ):
            return usual
    chosen = name
    while not is_input(chosen.casefold()) or chosen in taken or (chosen != name and chosen in table.header):
        chosen = f"input_{chosen}"
    return chosen


def as_sexes(cells: pd.Series) -> pd.Series:
    """M and F, however they are spelt. A value that is not understood stays as it is."""
    spellings = {value: standard("sex", value) for value in distinct(cells)}
    return cells.map({value: sex if known else value for value, (sex, known) in spellings.items()}).astype("str")


def _shared_categories(cells: pd.Series, patients: pd.Series | pd.Index) -> list[str]:
    cells = cells.dropna()
    if cells.empty:
        return []
    rows = pd.DataFrame({"key": folded(cells), "spelling": cells, "patient": pd.Series(patients)[cells.index]})
    shared = rows[rows.groupby("key")["patient"].transform("nunique") >= MIN_PATIENTS]
    counts = shared.groupby(["key", "spelling"]).size().sort_values(ascending=False, kind="stable")
    usual = dict(reversed(counts.index.tolist()))
    keys = shared.groupby("key")["patient"].nunique().sort_values(ascending=False, kind="stable").index
    return [re.sub(r"^(-?\d+)[.,]0+$", r"\1", usual[key]) for key in keys]


def _system(name: str, cells: pd.Series) -> str:
    """The prefix for a column's codes: none for diagnoses, or else the column's name without its number.

    This keeps procedure 4281 apart from diagnosis 428.1, and lets PR1 and PR2 share their inputs.
    """
    if not re.search("proc|prcdr|pcs|cpt|drg|drug|med|rx|ndc|atc|^pr[0-9]", plain_name(name)):
        is_icd = distinct(cells).str.match(r"(?i)[A-Z]\d\d|\d{3}\.\d").mean() > 0.5
        if is_icd or re.search("diag|dx|dgns|icd|cond", plain_name(name)):
            return ""
    return re.sub(r"\d+$", "", plain_name(name)) or "code"

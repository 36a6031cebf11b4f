"""Giving each column of a user's table a role, such as number, category or id.

The study may give the role. Otherwise the column's values decide it, where its name may suggest one.
"""

import re
from typing import Any

import pandas as pd

from heartline.common.errors import InputError
from heartline.common.small_counts import MIN_PATIENTS
from heartline.common.text import quoted
from heartline.processing.cells import (
    FLAGS,
    are_bands,
    distinct,
    folded,
    marks_by_column,
    numbers,
    unambiguous_numbers,
)
from heartline.processing.columns import MAX_CATEGORIES, SUBGROUPS, is_input
from heartline.processing.engine.shard import Shard
from heartline.processing.features.row_sql import all_names
from heartline.processing.readers.columns import PATIENT, find_column, matches, plain_name, required_column
from heartline.processing.records.demographics import standard
from heartline.processing.records.exclusions import Exclusions
from heartline.processing.study import Study
from heartline.processing.table.copies import patients_of, people_of
from heartline.processing.table.identifiers import are_ids
from heartline.processing.table.profile import (
    INPUT_ROLES,
    OUTCOME_ROLES,
    UNUSED,
    NumberScale,
    TableColumn,
    TableProfile,
)
from heartline.processing.table.repeats import Marker, ask_who, find_markers
from heartline.processing.table.scales import learn_scale, split_units, usual_unit
from heartline.processing.text_table import TextTable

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
_RACES = {"white", "black", "asian"}
_DATE = r"(?i)(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{1,2}[- ]?[a-z]{3,9}[- ]?\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4})([T ,].*)?"
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_SERIAL_DAYS = 29221, 51136  # a spreadsheet's numbers for 1980 and 2040. No measurement keeps to so narrow a band
_FEWEST_LEVELS, _MOST_WORDS = 10, 3


def survey(shard: Shard, table: TextTable, study: Study) -> TableProfile:
    """Give every column a role, and learn what each input's values are like."""
    assert study.table
    named = _named_roles(table, study)
    if study.table.patient is None and (patient := _patient_column(table, named)):
        named[patient] = "patient"
    table = table.take(~table.repeats_header())
    patients = patients_of(table, next((name for name, role in named.items() if role == "patient"), None))
    roles = _roles(shard, table, named, patients, study)
    people = people_of(table, roles, patients)
    if not people.equals(patients):  # ten copies of one row are not ten patients who share a value
        roles = _roles(shard, table, named, people, study)
    markers = [] if study.table.patient is False else _markers(table, roles, named, people, bool(study.table.patient))
    if markers and not study.table.patient:
        raise ask_who(markers, roles)
    same_person = next((each.column for each in markers if each.could_be_id), None)
    if same_person and same_person not in named:
        roles = _roles(shard, table, named | {same_person: "id"}, patients_of(table, same_person), study)
        people = patients_of(table, same_person)
    columns: list[TableColumn] = []
    # A column that is no input may still be read by the study's SQL, and then its type must not vary between files.
    read = [name for name, role in roles.items() if role in UNUSED and name.lower() in all_names(study)]
    measured = [name for name in read if _role_by_values(shard, table, table.given(name), people, study) == "number"]
    scales = _scales(shard, table, [name for name, role in roles.items() if role == "number"] + measured, people)
    for name, role in roles.items():
        if role in SUBGROUPS and any(column.role == role for column in columns):
            role = "other race"
        cells, details = table.given(name), dict[str, Any]()
        if role in ("number", "category"):
            details["input"] = _input_name(name, table, columns)
        if role == "category":
            cells = as_sexes(cells) if details["input"] == "sex" else cells
            details["categories"] = _shared_categories(cells, people)
            details["rare"] = _share(~is_shared(folded(cells.dropna()), people))
        if role == "number":
            is_word = numbers(shard, split_units(cells)[0], ".").isna()
            details |= {"categories": _shared_categories(cells[is_word], people), "scale": scales[name]}
        if name in measured:
            details["scale"] = scales[name]
        if role == "codes":
            details |= {"system": _system(name, cells), "filled": _share(cells.notna())}
        columns.append(TableColumn(name=name, role=role, **details))
    profile = TableProfile(format_version=3, columns=columns, same_person=same_person)
    if not profile.having(*INPUT_ROLES):
        raise InputError("The table has no column to learn from. List its inputs under [table] numbers or categories.")
    return profile


def _share(is_meant: pd.Series) -> float:
    """To two digits, so that it counts no single patient."""
    return float(f"{is_meant.mean():.2g}") if len(is_meant) else 0.0


def _roles(shard: Shard, table: TextTable, named: dict[str, str], people: pd.Series, study: Study) -> dict[str, str]:
    def role_of(name: str) -> str:
        cells = table.given(name)
        return _role_by_name(name, cells, people) or _role_by_values(shard, table, cells, people, study)

    return {name: named.get(name) or role_of(name) for name in table.cells}


def _markers(
    table: TextTable, roles: dict[str, str], named: dict[str, str], people: pd.Series, is_settled: bool
) -> list[Marker]:
    """The columns by which some of the `people` are the same person still."""
    compared = {name: "outcome" for name, role in roles.items() if role in OUTCOME_ROLES}
    for name, role in roles.items():
        if role in (*INPUT_ROLES, *SUBGROUPS, "other date", "ignored"):
            compared[name] = next((each for each in _USUAL_NAMES if each == _input_name(name, table, [])), role)
    # A column that the study lists as an input is one. One that it only ignores still says whose row it is.
    candidates = [name for name, role in roles.items() if named.get(name) in (None, "ignored") and role != "empty"]
    cells = pd.DataFrame({name: table.given(name) for name in roles})
    found = find_markers(cells[~people.duplicated()], compared, candidates, with_pairs=not is_settled)
    # Where several are as likely, a name that suggests an id decides which is proposed.
    return sorted(found, key=lambda each: not (each.could_be_id and PATIENT.fullmatch(plain_name(each.column))))


def _scales(shard: Shard, table: TextTable, names: list[str], people: pd.Series) -> dict[str, NumberScale]:
    bare, unit = {}, {}
    for name in names:
        cells, units = split_units(table.given(name))
        # A word after a number could be a name, unless ten patients have it.
        unit[name] = usual_unit(cells, units.where(is_shared(units, people), "")) if (units != "").any() else ""
        bare[name] = cells.where(units.isin(["", unit[name]]))
    marks = marks_by_column(shard, bare)
    values = unambiguous_numbers(shard, table, bare, marks)
    return {name: learn_scale(values[name], bare[name], unit[name], marks[name], people) for name in names}


def is_shared(cells: pd.Series, people: pd.Series) -> pd.Series:
    """Whether ten people have each cell's value."""
    return people[cells.index].groupby(cells).transform("nunique") >= MIN_PATIENTS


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


def _role_by_name(name: str, cells: pd.Series, people: pd.Series) -> str | None:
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
        is_key = len(values) <= MAX_CATEGORIES and len(values) * MIN_PATIENTS <= people[cells.notna()].nunique()
        return "category" if is_key else "id"
    # A date may be written as a number, such as 20211209 or Excel's 44539.
    if _DATED.fullmatch(words) and values.str.fullmatch(r"\d{5,}(\.\d+)?").mean() > 0.5:
        return "other date"
    return None


def _role_by_values(shard: Shard, table: TextTable, cells: pd.Series, people: pd.Series, study: Study) -> str:
    filled, values = cells.dropna(), distinct(cells)
    if values.str.fullmatch(_DATE).mean() > 0.5:
        return "other date"
    if _are_races(filled):
        return "race"
    read = numbers(shard, _in_one_unit(table, filled, study), ".")
    if read.nunique() > _FEWEST_LEVELS and (
        read.between(*_SERIAL_DAYS).all() or values.str.fullmatch(_COMPACT_DATE).all()
    ):
        return "other date"
    if are_ids(cells, read, people):
        return "id"
    is_banded = are_bands(values)
    # Yes and no are 1 and 0, but a no among other words, as in No, Steady and Up, is a category.
    is_worded = values.str.lower().isin(FLAGS).any() and (read.isna().any() or read.nunique() < 2)
    if read.notna().all() and not is_banded and not is_worded:
        return "number"
    words = folded(filled[read.isna()])
    # A measurement may have a few words for a missing value, such as "not done", however often they occur.
    is_measured = (
        read.nunique() > _FEWEST_LEVELS and words.nunique() <= _MOST_WORDS and not words.str.contains(r"\d").any()
    )
    has_few_words = read.isna().mean() <= min(study.max_set_aside, 0.5)  # no limit makes numbers of a column of words
    if (is_measured or has_few_words) and not is_banded and not is_worded:
        return "number"
    sizes = folded(filled).value_counts()
    if len(sizes) > MAX_CATEGORIES and read.notna().mean() > 0.5 and not is_banded:
        raise InputError(
            f"The column {cells.name} holds numbers, but words in {read.isna().sum():,} cells, first in "
            f"{table.where(read.isna())}. Empty those cells, or list the column under [table] numbers, codes or ignore."
        )
    is_common, holders = is_shared(folded(filled), people), people[filled.index].nunique()
    is_short_list = len(sizes) <= MAX_CATEGORIES and 2 * len(sizes) <= holders
    # In a table of under ten patients, no value could be shared.
    if is_common.mean() >= 0.5 or (is_short_list and (is_common.any() or people.nunique() < MIN_PATIENTS)):
        return "category"
    return "text"


def _are_races(cells: pd.Series) -> bool:
    """Whether most cells name one of the census's largest groups. Race must not become an input under another name."""
    sizes = cells.value_counts().head(MAX_CATEGORIES)
    groups = sizes.groupby([standard("race", value)[0] for value in sizes.index]).sum()
    usual = groups[groups.index.isin(_RACES)]
    return len(usual) > 1 and 2 * usual.sum() > len(cells)


def _in_one_unit(table: TextTable, cells: pd.Series, study: Study) -> pd.Series:
    """The cells without their usual unit. Those of a measurement in several units are refused, as kg and lb are."""
    bare, units = split_units(cells)
    if not (units != "").any():
        return cells
    is_other = (units != "") & (units != usual_unit(bare, units))
    is_measured = bare[units != ""].nunique() > _FEWEST_LEVELS and units.nunique() <= _MOST_WORDS
    # A single letter after a number, as in stage 3a or bed 12B, is part of a category.
    if is_other.any() and not (is_measured and not units[is_other].str.fullmatch("[a-z]").all()):
        return cells
    if is_other.mean() > study.max_set_aside:
        raise InputError(
            f"The column {cells.name} has numbers in more than one unit, first in {table.where(is_other)}. Convert "
            f"them, or set the {is_other.sum():,} in a rarer unit aside with numbers = {quoted([str(cells.name)])} "
            "under [table]."
        )
    return bare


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


def _shared_categories(cells: pd.Series, patients: pd.Series) -> list[str]:
    cells = cells.dropna()
    if cells.empty:
        return []
    rows = pd.DataFrame({"key": folded(cells), "spelling": cells, "patient": patients[cells.index]})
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

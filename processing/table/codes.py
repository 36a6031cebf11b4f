"""Turning a table's columns of codes, such as diag_1 to diag_3, into the same sparse inputs that records give."""

import re
from functools import partial

import pandas as pd
import pyarrow as pa

from heartline.processing.cells import distinct, respelt
from heartline.processing.features.vocabulary import Term, commonest_codes
from heartline.processing.output.code_table import CodeTable
from heartline.processing.readers.codings import CONDITION, Code
from heartline.processing.records import icd, naming
from heartline.processing.records.exclusions import Exclusions
from heartline.processing.study import Study

_SCHEMA = pa.schema([("row", pa.int32()), ("term", pa.int32()), ("days_since", pa.float32()), ("count", pa.float32())])


def codes_of(columns: list[tuple[pd.Series, str]], exclusions: Exclusions, excludes_as_records: bool) -> pd.Series:
    """A name for each code and category, labelled by its row. `columns` are cells, each with their system."""

    def inputs(code: str, system: str) -> list[str]:
        names = _input_names(code, system)
        if system or not excludes_as_records:
            return [] if exclusions.has_input(*names) else names
        return [] if exclusions.has_code(*_diagnosis(code), names) else names

    found = [pd.Series([], pd.Index([], dtype=int), dtype=object)]
    for cells, system in columns:
        names = {
            cell: [name for code in _split(cell, system) for name in inputs(code, system)] for cell in distinct(cells)
        }
        found.append(cells.dropna().astype(object).map(names.__getitem__).explode().dropna())
    return pd.concat(found).astype("str")


def _diagnosis(code: str) -> tuple[str, str, str]:
    # ICD-9's 038 is 38 once it has been a number.
    return CONDITION, *icd.with_revision(icd.ICD9 if re.fullmatch(r"\d\d?", code) else "", code)


def diagnoses_in(cell: str) -> list[Code]:
    return [_diagnosis(code)[1:] for code in _split(cell, "")]


def _input_names(code: str, system: str) -> list[str]:
    """The inputs that a code counts in. A diagnosis has no `system`, and counts in its category too."""
    if system:
        return [f"{system}/{code.upper().removesuffix('.0')}"]
    diagnosis = _diagnosis(code)
    return [*dict.fromkeys(filter(None, (naming.concept_name(*diagnosis), naming.category_name(*diagnosis))))]


def without_rare_codes(
    columns: dict[str, tuple[pd.Series, str]], codes: pd.Series, people: pd.Series, study: Study
) -> dict[str, pd.Series]:
    """The cells with only the codes that can be inputs, that the study excludes, or that count in an ICD category."""
    common = set(commonest_codes(people[codes.index].groupby(codes.to_numpy()).nunique().to_dict(), study))
    exclusions = Exclusions(tuple(each for each in study.inputs.exclude if "*" not in each))

    def may_stay(code: str, system: str) -> bool:
        names = _input_names(code, system)
        is_icd = not system and bool(naming.category_name(*_diagnosis(code)))
        return is_icd or not common.isdisjoint(names) or exclusions.has_input(*names)

    def kept(cell: str, system: str) -> str:
        # A separator alone is a filled cell with no code.
        return ";".join(code for code in _split(cell, system) if may_stay(code, system)) or ";"

    return {name: respelt(cells, partial(kept, system=system)) for name, (cells, system) in columns.items()}


def _split(cell: str, system: str) -> list[str]:
    cell = re.sub(r"^(\d{1,3}),(\d\d?)$", r"\1.\2", cell)  # a spreadsheet took the code for a number
    parts = re.split(r"[,;|]" if system else r"[,;|\s]", cell.strip("[]{}"))
    return [code for part in parts if (code := part.strip(" '\""))]


def choose_terms(codes: pd.Series, patients: pd.Series, study: Study) -> tuple[list[Term], int]:
    """The codes that most patients have, in order, and how many more had enough patients but were past the cap."""
    counts = patients[codes.index].groupby(codes.to_numpy()).nunique()
    common = commonest_codes(counts.to_dict(), study)
    chosen = common[: study.inputs.max_codes] if study.inputs.all_codes else []
    return [Term(code, "", "", int(counts[code])) for code in sorted(chosen)], len(common) - len(chosen)


def code_table(codes: pd.Series, vocabulary: list[Term]) -> CodeTable:
    """How often each row has each term. `codes` are labelled by their rows' positions in the feature table."""
    terms = pd.Index([term.code for term in vocabulary], dtype="str").get_indexer(codes)
    lines = pd.DataFrame({"row": codes.index, "term": terms})[terms >= 0]
    counts = lines.groupby(["row", "term"]).size().reset_index(name="count")
    counts["days_since"] = 0.0  # training reads from this whether a row has the code at all
    return CodeTable.of(vocabulary, [pa.Table.from_pandas(counts, _SCHEMA).replace_schema_metadata()])

"""Turning a table's columns of codes, such as diag_1 to diag_3, into the same sparse inputs that records give."""

import re

import pandas as pd
import pyarrow as pa

from heartline.processing.cells import distinct
from heartline.processing.features.vocabulary import Term, commonest_codes
from heartline.processing.output.code_table import CodeTable
from heartline.processing.readers.codings import CONDITION
from heartline.processing.records import icd, naming
from heartline.processing.records.exclusions import Exclusions
from heartline.processing.study import Study

_SCHEMA = pa.schema([("row", pa.int32()), ("term", pa.int32()), ("days_since", pa.float32()), ("count", pa.float32())])


def codes_of(columns: list[tuple[pd.Series, str]], exclusions: Exclusions, excludes_as_records: bool) -> pd.Series:
    """A name for each code and category, labelled by its row. `columns` are cells, each with their system."""

    def inputs(code: str, system: str) -> list[str]:
        """The inputs that a code counts in. A diagnosis has no `system`, and counts in its category too."""
        if system:
            name = f"{system}/{code.upper().removesuffix('.0')}"
            return [] if exclusions.has_input(name) else [name]
        # ICD-9's 038 is 38 once it has been a number.
        diagnosis = CONDITION, *icd.with_revision(icd.ICD9 if re.fullmatch(r"\d\d?", code) else "", code)
        names = [*dict.fromkeys(filter(None, (naming.concept_name(*diagnosis), naming.category_name(*diagnosis))))]
        is_excluded = exclusions.has_code(*diagnosis, names) if excludes_as_records else exclusions.has_input(*names)
        return [] if is_excluded else names

    found = [pd.Series([], pd.Index([], dtype=int), dtype=object)]
    for cells, system in columns:
        names = {
            cell: [name for code in _split(cell, system) for name in inputs(code, system)] for cell in distinct(cells)
        }
        found.append(cells.dropna().astype(object).map(names.__getitem__).explode().dropna())
    return pd.concat(found).astype("str")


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

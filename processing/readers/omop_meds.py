"""Reading the conventions that OMOP_MEDS, a converter from OMOP to MEDS, adds to the MEDS standard.

A record with a duration is two events, whose codes end in //start and //end. `table_name` is the OMOP table that an
event came from. Units and demographics are concept ids, with no vocabulary to explain them.
"""

import pyarrow as pa
import pyarrow.compute as pc

from heartline.processing.readers import codings as kinds
from heartline.processing.readers.arrays import repeated, scalar, texts

UNUSED = "an era, a period, or the end of a record that is no stay"
_DOMAINS = {
    "condition_occurrence": kinds.CONDITION,
    "drug_exposure": kinds.MEDICINE,
    "procedure_occurrence": kinds.PROCEDURE,
    "visit_occurrence": kinds.VISIT,
}
# Eras repeat the records that they were derived from. A period's two ends may lie in different blocks of a file.
_UNUSED_TABLES = ["condition_era", "drug_era", "dose_era", "observation_period"]
STAY = r"visit/+(ip|erip|9201|262)|cms place of service/+(21|8717)"


def in_usual_form(rows: pa.Table) -> pa.Table:
    """The rows with one event for each record, and a discharge for each stay's end. Other MEDS is unchanged."""
    is_end = pc.ends_with(rows["code"], "//end")
    is_discharge = pc.match_substring_regex(rows["code"], f"^({STAY})//end$", ignore_case=True)
    is_unused = pc.and_(is_end, pc.invert(is_discharge))
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns["code"] = pc.replace_substring_regex(rows["code"], "//start$", "")
    columns["code"] = pc.if_else(is_discharge, scalar("Visit//discharge"), columns["code"])
    if "unit" in columns:
        columns["unit"] = pc.replace_substring_regex(columns["unit"], "^0$", "")  # the id for no concept
    if "table" in columns:
        is_unused = pc.or_(is_unused, pc.is_in(columns["table"], texts(_UNUSED_TABLES)))
        columns["domain"] = looked_up(columns["table"], _DOMAINS)
        if "value" in columns:  # a medicine's or a procedure's is its quantity, and no result
            columns["value"] = pc.if_else(pc.is_valid(columns["domain"]), repeated("", len(rows)), columns["value"])
    return pa.table(columns).filter(pc.invert(is_unused))


def looked_up(cells: pa.ChunkedArray, meanings: dict[str, str]) -> pa.ChunkedArray:
    """Each cell's meaning, or null."""
    return texts(list(meanings.values())).take(pc.index_in(cells, texts(list(meanings))))

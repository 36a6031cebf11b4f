"""Running all the exploratory analyses on one table, and turning their findings into warnings."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from heartline.common.disclosure import count
from heartline.common.errors import InputError
from heartline.processing.analysis import summary
from heartline.processing.analysis.correlation import HIGH_VIF, correlations, multicollinearity
from heartline.processing.analysis.leakage import leakage
from heartline.processing.analysis.patients import PatientCounter
from heartline.processing.analysis.quick_model import quick_model
from heartline.processing.analysis.table import PATIENT, LabelledTable, find_column
from heartline.processing.readers.columns import plain_name

ANALYSIS_FORMAT = 1
MOSTLY_MISSING = 0.5
MANY_DUPLICATES, MANY_OUTLIERS = 0.01, 0.05
RARE_CLASS = 0.05


def analyze(rows: pd.DataFrame, label: str, group: str | None = None) -> dict[str, Any]:
    """The content of analysis.json. `group` is the column that names the patient, if its name does not show it."""
    if rows.empty:
        raise InputError("The table has no rows.")
    # pandas keeps a table's ids in its index as readily as in a column.
    rows = rows.reset_index([name for name in rows.index.names if name and name not in rows]).rename(columns=str)
    label = find_column(rows, label, "--label")
    named = [name for name in rows.columns if PATIENT.fullmatch(plain_name(name)) and name != label]
    group = group or min(named, key=lambda name: plain_name(name) != "patientid", default=None)
    if group:
        group = find_column(rows, group, "--group")
    if group == label:
        raise InputError("--group must name the patient's column, not the label.")
    labelled = rows[rows[label].notna()]
    table = LabelledTable.of(labelled, label, group)
    counter = PatientCounter(table)
    binned = summary.binned_columns(table, counter)
    with threadpool_limits(1):  # sums in one order, so that the results repeat exactly
        analyses = {
            "high_vif": HIGH_VIF,
            "table": {
                "rows": len(labelled),
                "unlabelled_rows": len(rows) - len(labelled),
                "duplicate_rows": _duplicates(labelled),
                "patients": count(table.patients) if group else None,
                "label": label,
                "positive": table.positive,
                "group": group,
            },
            "class_balance": summary.class_balance(table),
            "columns": summary.column_summaries(table),
            "histograms": summary.histograms(table, binned),
            "correlation": correlations(table),
            "multicollinearity": multicollinearity(table),
            "quick_model": quick_model(table),
            "label_bias": summary.label_bias(table, binned),
            "leakage": leakage(table, counter),
        }
    warnings = [dict(zip(("kind", "column", "message"), found, strict=True)) for found in _warnings(analyses)]
    return {"warnings": warnings, "format_version": ANALYSIS_FORMAT, **analyses}


def _duplicates(rows: pd.DataFrame) -> int:
    # Parquet's lists and structs come as objects that cannot be hashed.
    return int(rows.astype({name: str for name in rows.columns if rows[name].dtype == object}).duplicated().sum())


def _warnings(analyses: dict[str, Any]) -> Iterator[tuple[str, str | None, str]]:
    table, share = analyses["table"], analyses["class_balance"]["positive_share"]
    rows, label = table["rows"], table["label"]
    for result in analyses["leakage"]:
        if result["leak"]:
            yield "leakage", result["column"], f"{result['column']} may give the label away: {result['leak']}."
    if table["unlabelled_rows"]:
        yield "missing", label, f"Rows without a label were left out: {table['unlabelled_rows']:,}."
    if table["duplicate_rows"] > MANY_DUPLICATES * rows:
        yield "duplicates", None, f"{table['duplicate_rows']:,} of {rows:,} rows repeat an earlier row exactly."
    if min(share, 1 - share) < RARE_CLASS:
        yield "imbalance", label, f"{share:.1%} of rows are positive, so accuracy would say little about a model."
    for column in analyses["columns"]:
        name = column["column"]
        if column["missing"] > MOSTLY_MISSING * rows:
            yield "missing", name, f"{name} is missing in {column['missing'] / rows:.0%} of rows."
        elif column["distinct"] == 1 and not column["missing"]:
            yield "constant", name, f"{name} is the same in every row."
        if (column.get("outliers") or 0) > MANY_OUTLIERS * rows:
            yield "outliers", name, f"{name} is far outside its usual range in {column['outliers']:,} rows."
    for column in (analyses["multicollinearity"] or {}).get("columns", []):
        if column["vif"] >= HIGH_VIF:
            name = column["column"]
            yield "multicollinearity", name, f"{name} largely repeats other columns (VIF {column['vif']:.1f})."

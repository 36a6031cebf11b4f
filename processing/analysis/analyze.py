"""Running all the exploratory analyses on one table, and saying what they found."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from heartline.common import rules
from heartline.common.disclosure import count
from heartline.common.errors import InputError
from heartline.common.findings import Finding, as_entry, found
from heartline.processing.analysis import summary
from heartline.processing.analysis.correlation import HIGH_VIF, correlations, multicollinearity
from heartline.processing.analysis.leakage import leakage
from heartline.processing.analysis.patients import PatientCounter
from heartline.processing.analysis.quick_model import quick_model
from heartline.processing.analysis.table import PATIENT, LabelledTable
from heartline.processing.readers.columns import plain_name, required_column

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
    label = required_column(rows.columns, label, "--label")
    named = [name for name in rows.columns if PATIENT.fullmatch(plain_name(name)) and name != label]
    group = group or min(named, key=lambda name: plain_name(name) != "patientid", default=None)
    if group:
        group = required_column(rows.columns, group, "--group")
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
    warnings = [{"kind": kind, "column": column, **as_entry(each)} for kind, column, each in _findings(analyses)]
    return {"warnings": warnings, "format_version": ANALYSIS_FORMAT, **analyses}


def _duplicates(rows: pd.DataFrame) -> int:
    # Parquet's lists and structs come as objects that cannot be hashed.
    return int(rows.astype({name: str for name in rows.columns if rows[name].dtype == object}).duplicated().sum())


def _findings(analyses: dict[str, Any]) -> Iterator[tuple[str, str | None, Finding]]:
    """Each finding, after its kind and its column."""
    table, share = analyses["table"], analyses["class_balance"]["positive_share"]
    rows, label = table["rows"], table["label"]
    for result in analyses["leakage"]:
        if result["leak"]:
            name = result["column"]
            yield "leakage", name, found(rules.LEAK, name, column=name, evidence=result["leak"])
    if table["unlabelled_rows"]:
        yield "missing", label, found(rules.UNLABELLED_ROWS, rows=table["unlabelled_rows"])
    if table["duplicate_rows"] > MANY_DUPLICATES * rows:
        yield "duplicates", None, found(rules.DUPLICATE_ROWS, repeats=table["duplicate_rows"], rows=rows)
    if min(share, 1 - share) < RARE_CLASS:
        yield "imbalance", label, found(rules.RARE_CLASS, share=share)
    for column in analyses["columns"]:
        name = column["column"]
        if column["missing"] > MOSTLY_MISSING * rows:
            yield "missing", name, found(rules.MOSTLY_MISSING, name, column=name, share=column["missing"] / rows)
        elif column["distinct"] == 1 and not column["missing"]:
            yield "constant", name, found(rules.CONSTANT, name, column=name)
        if (column.get("outliers") or 0) > MANY_OUTLIERS * rows:
            yield "outliers", name, found(rules.OUTLIERS, name, column=name, rows=column["outliers"])
    for column in (analyses["multicollinearity"] or {}).get("columns", []):
        if column["vif"] >= HIGH_VIF:
            name = column["column"]
            yield "multicollinearity", name, found(rules.COLLINEAR, name, column=name, vif=column["vif"])

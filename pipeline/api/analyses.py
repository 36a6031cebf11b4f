"""Analysing any labelled table for target leakage, redundant columns and label bias."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from heartline.common.errors import InputError
from heartline.common.files import check_replaceable, whole_file, whole_files
from heartline.pipeline.api.arguments import Location
from heartline.pipeline.api.display import draw, facts_table
from heartline.pipeline.api.progress import showing_progress
from heartline.pipeline.storage.addresses import refuse_address
from heartline.processing.analysis.analyze import analyze as run_analyses
from heartline.processing.analysis.reading import read_table
from heartline.training.report.pages import analysis_page


@dataclass(frozen=True, repr=False)
class Analysis:
    """The analyses of a labelled table, from `analyze`.

    Attributes:
        details: The content of analysis.json.

    >>> analysis = heartline.analyze(heartline.open_run().features(), "label")
    >>> list(analysis.warnings.columns), analysis.leaks
    (['kind', 'column', 'message'], [])
    """

    details: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Analysis: {len(self.details['warnings'])} warnings>"

    @property
    def warnings(self) -> pd.DataFrame:
        """A row for each warning, with its `kind`, `column` and `message`."""
        return pd.DataFrame(self.details["warnings"], columns=["kind", "column", "message"])

    @property
    def leaks(self) -> list[str]:
        """The columns that may give the label away."""
        return [each["column"] for each in self.details["warnings"] if each["kind"] == "leakage"]

    def chart(self, name: str = "spearman") -> Figure:
        """One of the report's charts, as a Matplotlib figure.

        Args:
            name: The chart. A wrong name raises an InputError that lists the right ones.

        >>> table = heartline.open_run().features()[["patient_id", "label", "age", "systolic"]]
        >>> heartline.analyze(table, "label").chart("spearman").savefig("correlations.png")
        """
        return draw(name, {}, self.details)

    def write_report(self, file: Location) -> None:
        """Write the analyses as one HTML page.

        Args:
            file: Where the page goes.

        >>> table = heartline.open_run().features()[["patient_id", "label", "age", "systolic"]]
        >>> heartline.analyze(table, "label").write_report("analysis.html")
        """
        with whole_file(Path(file), "analyze") as draft:
            draft.write_text(analysis_page(self.details), encoding="utf-8")

    def _repr_html_(self) -> str:
        by_kind = self.warnings.groupby("kind", sort=False)["message"].agg(list).to_dict()
        return facts_table({"rows": f"{self.details['table']['rows']:,}", "leakage": "No sign of any."} | by_kind)


def analyze(
    table: pd.DataFrame | Location, label: str, *, group: str | None = None, out: Location | None = None
) -> Analysis:
    """Summarise a labelled table, and look for target leakage.

    Args:
        table: A DataFrame, or a CSV or Parquet file.
        label: The column that has two classes.
        group: The column that names the patient, if its name does not show it.
        out: A folder for analysis.json and the report.

    >>> rows = heartline.features(records, quiet=True)
    >>> heartline.analyze(rows.assign(hint=rows["label"]), "label").leaks
    ['hint']
    """
    if isinstance(table, Mapping):
        raise InputError("`analyze` takes one table: a DataFrame, or a CSV or Parquet file.")
    refuse_address(table, "table")
    inputs = [] if isinstance(table, pd.DataFrame) else [Path(table)]
    if out:
        check_replaceable(Path(out), ["analysis.json", "report.html"], "analyze", inputs)
    with showing_progress():
        rows = table if isinstance(table, pd.DataFrame) else read_table(Path(table), label)
        details = run_analyses(rows, label, group)
        if out:
            with whole_files(Path(out), "analyze", inputs) as draft:
                (draft / "analysis.json").write_text(json.dumps(details, indent=1, allow_nan=False), encoding="utf-8")
                (draft / "report.html").write_text(analysis_page(details), encoding="utf-8")
    return Analysis(details)

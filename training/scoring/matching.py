"""Matching issued scores to the study's rows and their outcomes: by ids and dates, and never by position."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heartline.common.errors import InputError
from heartline.processing.cells import plain_ids
from heartline.processing.features.flow import NoIndexDatesError
from heartline.processing.step import process
from heartline.processing.study import Study
from heartline.processing.table.profile import TableProfile
from heartline.training.rows import days_of, read_features

_NO_MATCH = (
    "No score is of a patient and a day that the study has a row for. Check the ids and the dates, and that the "
    "records go on after the scores."
)
_OCCASION = ["row", "index_date", "since"]  # a row of the study on one list. It gets one score


@dataclass(frozen=True)
class Matched:
    """A line for each score that can be judged. A row that was on several lists has a line for each."""

    table: pd.DataFrame  # of the feature table
    scores: pd.DataFrame  # in the same order
    quality: dict[str, Any]
    left_out: int  # scores with no row
    merged: int  # scores that gave way to a later one of their day, or were averaged with another
    has_given_labels: bool


def study_rows(data: Path, study: Study, work: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The study's feature table without its inputs from codes, and its quality.json."""
    folder = Path(tempfile.mkdtemp(dir=work)) / "features"
    plain = study.model_copy(update={"inputs": study.inputs.model_copy(update={"all_codes": False})})
    quality = process(data, folder, plain, for_training=False)
    return read_features(folder).table, quality


def match(scores: pd.DataFrame, data: Path, study: Study, work: Path) -> Matched:
    """`scores` are as `read_scores` gives them, with `since`: the days from the index date to the list's."""
    has_dates = bool(scores["index_date"].notna().all())
    # A time of day, or a label from the study's file, is known only to the study's own index.
    is_own_index = bool(study.table or study.index.kind.is_timed or study.index.path or "index" in study.views)
    has_labels = not is_own_index and bool(scores["given_label"].notna().all())
    if not (has_dates or study.table):
        raise InputError(
            "The scores have no column index_date. If it has another name there, give that in the study: "
            '[columns.scores] index_date = "its name".'
        )
    try:
        table, quality = study_rows(data, study if is_own_index else _indexed_by(scores, study, has_labels, work), work)
    except NoIndexDatesError as error:  # its message is about an index file, which the user may not have given
        raise (error if is_own_index else InputError(_NO_MATCH)) from None
    keys = ["patient", "index_date"] if has_dates and "index_date" in table else ["patient"]
    rows = _with_keys(table).assign(row=np.arange(len(table)))
    if study.table:
        _check_ids(rows, keys, quality)
    facts = [name for name in ("row", "index_time", "days") if name in rows]
    joined = _with_keys(scores).reset_index(names="line").merge(rows[[*keys, *facts]], on=keys)
    if "index_time" in joined:  # a later score may know more than its row does
        joined = joined[joined["time"] <= joined["index_time"]]
    if "days" in joined:  # a patient who had the outcome, died or left by a list's day was not at risk on it
        joined = joined[(joined["since"] == 0) | (joined["days"] > joined["since"])]
    if joined.empty:
        raise InputError(_NO_MATCH)
    lines = joined["line"].nunique()
    for when in ("issued", "time"):  # the latest of a day's scores counts
        joined = joined[joined[when].isna() | (joined[when] == _by_occasion(joined)[when].transform("max"))]
    single = _averaged(joined)
    own_rows = table.iloc[single["row"]].reset_index(drop=True)
    return Matched(own_rows, single, quality, len(scores) - lines, max(lines - len(single), 0), has_labels)


def _indexed_by(scores: pd.DataFrame, study: Study, has_labels: bool, work: Path) -> Study:
    """The study, with the scores as its index file."""
    file = Path(tempfile.mkdtemp(dir=work)) / "scores.parquet"
    names = {"time": "prediction_time", "given_label": "boolean_value"} if has_labels else {"index_date": "index_date"}
    scores[["patient_id", *names]].rename(columns=names).to_parquet(file, index=False)
    # Any index codes stay, since they show which contacts are not routine.
    index = study.index.model_copy(update={"at": "table", "file": file.name}).with_path(file)
    return study.model_copy(update={"index": index})


def _with_keys(table: pd.DataFrame) -> pd.DataFrame:
    """The table with `patient`: an id that still matches if "12" has become "12.0", or a UUID has changed case."""
    table = table.assign(patient=plain_ids(table["patient_id"]))
    return table.assign(index_date=days_of(table["index_date"])) if "index_date" in table else table


def _check_ids(rows: pd.DataFrame, keys: list[str], quality: dict[str, Any]) -> None:
    """Refuse a user's table whose rows only their position would tell apart."""
    if not TableProfile.stored(quality["profile"]).name_of("patient"):
        raise InputError(
            "The table has no column of ids, and a row's position changes when a table is sorted or a row is removed. "
            "Give `patient` under [table], and put those ids in the scores' patient_id."
        )
    if rows.duplicated(keys).any():
        raise InputError(
            "A patient has several rows in the table, and nothing says which a score is for. Give `date` under "
            "[table] and an index_date in the scores, with one row for each patient and date."
        )


def _by_occasion(joined: pd.DataFrame) -> Any:
    return joined.groupby(_OCCASION, dropna=False)


def _averaged(joined: pd.DataFrame) -> pd.DataFrame:
    """One score for each occasion. Nothing but the order of lines ranks those of one moment, so they are averaged."""
    groups = _by_occasion(joined)
    if mixed := int((groups["model_digest"].nunique() > 1).sum()):
        raise InputError(f"{mixed:,} patients have scores of several models for one day. Evaluate one model's alone.")
    how = {"risk": "mean", "score": "mean", "flagged": "max", "days_left": "max"}
    return groups.agg(how).reset_index()

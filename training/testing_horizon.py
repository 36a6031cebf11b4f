"""Testing at a shorter horizon, for records that are only just long enough for the study's.

Six years of records, less one of history, can teach a five-year risk. But hardly a row has five whole years after it,
so hardly one has a label to test on. The model is then tested on its risk for the first four fifths of the horizon.
Recent rows, such as last year's lists, are tested on as much of the horizon as has passed.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from heartline.processing.columns import has_outcome
from heartline.processing.features.censoring import weights_of
from heartline.processing.study import Study
from heartline.training.estimators.exposure import PERIODS
from heartline.training.rows import Rows, ages, days_of


def testable(rows: Rows, study: Study, data_end: str | None) -> Rows:
    """The rows as they are, or with labels for the shorter horizon if that at least doubles the patients to test on."""
    if not data_end or not {"event", "index_date"} <= set(rows.table) or rows.table["label"].notna().all():
        return rows
    shorter = replace(rows, periods=PERIODS - 1)
    labelled = labelled_at(rows.table, tested_days(shorter, study), last_known_day(data_end, study))
    before, after = (each["patient_id"][each["label"] == 1].nunique() for each in (rows.table, labelled))
    if after <= 2 * before:
        return rows
    return replace(shorter, table=rows.table.assign(label=labelled["label"], weight=labelled["weight"]))


def last_known_day(data_end: str | np.datetime64, study: Study) -> np.datetime64:
    """The last day whose outcomes are known, since a diagnosis may have to wait for its confirmation."""
    return np.datetime64(data_end) - np.timedelta64(study.outcome.confirm_within_days or 0, "D")


def labelled_at(table: pd.DataFrame, days: int, last: np.datetime64) -> pd.DataFrame:
    """The table with its outcomes as they stood after so many days. A row has a label if those had passed by `last`."""
    table = _ended_at(table, days)
    is_whole = days_of(table["index_date"]) <= last - np.timedelta64(days, "D")
    has_left = (table["event"] == "left").to_numpy(bool)
    whole, weight = table[is_whole], np.full(len(table), np.nan)
    split = whole["split"].tolist() if "split" in whole else ["train"] * len(whole)
    weight[is_whole] = weights_of(whole["days"].to_numpy(), has_left[is_whole], split, ages(whole))
    return table.assign(label=(table["event"] == "outcome").astype(float).where(is_whole & ~has_left), weight=weight)


def horizon_so_far(table: pd.DataFrame, last: np.datetime64, study: Study, fewest: int) -> tuple[int | None, int]:
    """For recent rows: the horizon to test at, in days, and how many patients have the outcome within it.

    It is the one that shows the most outcomes, or None for the study's own, if that shows at least half as many
    and no fewer than `fewest`.
    """
    passed = (last - days_of(table["index_date"])).astype(int)
    cases = table.assign(passed=passed)[has_outcome(table)]

    def outcomes_by(days: int) -> int:
        return cases["patient_id"][(cases["days"] <= days) & (cases["passed"] >= days)].nunique()

    shorter = [int(days) for days in np.unique(passed) if study.gap_days < days < study.days_in_horizon]
    days = max(shorter, key=outcomes_by, default=None)
    whole, so_far = table["patient_id"][table["label"] == 1].nunique(), outcomes_by(days) if days else 0
    is_enough = whole >= fewest and 2 * whole >= so_far
    return (None, whole) if is_enough or not days else (days, so_far)


def tested_days(rows: Rows, study: Study) -> int:
    """The horizon that the rows' labels are for."""
    return int(study.days_in_horizon * (rows.periods or PERIODS) / PERIODS)


def ended(rows: Rows, study: Study) -> pd.DataFrame:
    """The table, with `days` and `event` as they stood at that horizon."""
    return _ended_at(rows.table, tested_days(rows, study)) if rows.periods else rows.table


def _ended_at(table: pd.DataFrame, days: int) -> pd.DataFrame:
    goes_on = (table["days"] > days) | ((table["days"] == days) & (table["event"] == "left"))
    return table.assign(days=table["days"].clip(upper=days), event=table["event"].mask(goes_on, "none"))

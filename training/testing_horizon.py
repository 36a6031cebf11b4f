"""Testing at a shorter horizon, for records that are only just long enough for the study's.

Six years of records, less one of history, can teach a five-year risk. But hardly a row has five whole years after it,
so hardly one has a label to test on. The model is then tested on its risk for the first four fifths of the horizon.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from heartline.processing.features.censoring import weights_of
from heartline.processing.study import Study
from heartline.training.estimators.exposure import PERIODS
from heartline.training.rows import Rows, ages, days_of


def testable(rows: Rows, study: Study, data_end: str | None) -> Rows:
    """The rows as they are, or with labels for the shorter horizon if that at least doubles the patients to test on."""
    if not data_end or not {"event", "index_date"} <= set(rows.table) or rows.table["label"].notna().all():
        return rows
    shorter = replace(rows, periods=PERIODS - 1)
    table, days = ended(shorter, study), tested_days(shorter, study)
    last = np.datetime64(data_end) - np.timedelta64(days + (study.outcome.confirm_within_days or 0), "D")
    is_whole, has_left = days_of(table["index_date"]) <= last, (table["event"] == "left").to_numpy(bool)
    known = is_whole & ~has_left
    label = (table["event"] == "outcome").astype(float).where(known)
    before, after = (table["patient_id"][each == 1].nunique() for each in (table["label"], label))
    if after <= 2 * before:
        return rows
    whole, weight = table[is_whole], np.full(len(table), np.nan)
    split = whole.get("split", ["train"] * len(whole))
    weight[is_whole] = weights_of(whole["days"].to_numpy(), has_left[is_whole], split, ages(whole))
    return replace(shorter, table=rows.table.assign(label=label, weight=weight))


def tested_days(rows: Rows, study: Study) -> int:
    """The horizon that the rows' labels are for."""
    return int(study.days_in_horizon * (rows.periods or PERIODS) / PERIODS)


def ended(rows: Rows, study: Study) -> pd.DataFrame:
    """The table, with `days` and `event` as they stood at that horizon."""
    table, days = rows.table, tested_days(rows, study)
    if not rows.periods:
        return table
    goes_on = (table["days"] > days) | ((table["days"] == days) & (table["event"] == "left"))
    return table.assign(days=table["days"].clip(upper=days), event=table["event"].mask(goes_on, "none"))

"""The risk that a list gives: for the days that are left, if the prediction follows an event such as a discharge."""

from datetime import date

import numpy as np
import pandas as pd

from heartline.processing.study import Study
from heartline.training.model import RiskModel
from heartline.training.rows import Rows, days_of


def risks_on(day: date, model: RiskModel, rows: Rows, study: Study) -> pd.DataFrame:
    """`risk` and `flagged` for patients who are without the outcome at the end of `day`, by the rows' own index.

    After an event there are also `risk_at_index` and `days_left`.
    """
    at_index = model.risk(rows)
    if not study.index.kind.occasion:
        return pd.DataFrame({"risk": at_index, "flagged": at_index >= model.threshold}, rows.table.index)
    whole = horizon_days(rows.table["index_date"], study)
    passed = (np.datetime64(day) - days_of(rows.table["index_date"])).astype(int)
    risk = model.risk(rows, since=passed / whole)
    columns = {"risk": risk, "flagged": risk >= model.threshold, "risk_at_index": at_index, "days_left": whole - passed}
    return pd.DataFrame(columns, rows.table.index)


def horizon_days(index_dates: pd.Series, study: Study) -> np.ndarray:
    """The days in each index date's horizon. A horizon in years ends on the same day of the calendar."""
    days = pd.to_datetime(index_dates)
    length = pd.DateOffset(years=study.horizon_years or 0, days=study.horizon_days or 0)
    return (days + length - days).dt.days.to_numpy()

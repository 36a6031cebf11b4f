"""The risk that a list gives: for the days that are left, if the prediction follows an event such as a discharge."""

from datetime import date

import numpy as np
import pandas as pd

from heartline.processing.study import Study
from heartline.training.model import RiskModel
from heartline.training.rows import Rows, days_of


def risks_on(day: date, model: RiskModel, rows: Rows, study: Study) -> pd.DataFrame:
    """`risk`, its range and `flagged` for patients without the outcome at the end of `day`, by the rows' own index.

    After an event there are also `risk_at_index` and `days_left`.
    """
    if not study.index.kind.occasion:
        risks = model.risk_and_range(rows)
        return pd.DataFrame(_with_flag(risks, model), rows.table.index)
    whole = horizon_days(rows.table["index_date"], study)
    passed = (np.datetime64(day) - days_of(rows.table["index_date"])).astype(int)
    risks = model.risk_and_range(rows, since=passed / whole)
    others = {"risk_at_index": model.risk(rows), "days_left": whole - passed}
    return pd.DataFrame(_with_flag(risks, model) | others, rows.table.index)


def _with_flag(risks: dict[str, np.ndarray], model: RiskModel) -> dict[str, np.ndarray]:
    """The flag comes before the range, so that it is a list's fourth column with any model."""
    return {"risk": risks["risk"], "flagged": risks["risk"] >= model.threshold} | risks


def horizon_days(index_dates: pd.Series, study: Study) -> np.ndarray:
    """The days in each index date's horizon. A horizon in years ends on the same day of the calendar."""
    days = pd.to_datetime(index_dates)
    length = pd.DateOffset(years=study.horizon_years or 0, days=study.horizon_days or 0)
    return (days + length - days).dt.days.to_numpy()

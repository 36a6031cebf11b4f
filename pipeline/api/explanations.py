"""Explaining one patient's risk: each reason for it, with its size."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import date
from numbers import Integral
from typing import TYPE_CHECKING

import pandas as pd

from heartline.common.errors import InputError
from heartline.common.findings import alarms_among
from heartline.common.text import listed
from heartline.pipeline.api.arguments import Data, local_folder
from heartline.pipeline.api.display import displayable, facts_table
from heartline.pipeline.api.progress import print_findings
from heartline.processing.columns import TABLE_ROW
from heartline.processing.study import Study
from heartline.training.model import RiskModel
from heartline.training.scoring import last_build
from heartline.training.scoring.reasons import Explainer
from heartline.training.scoring.risks import risks_on
from heartline.training.scoring.score import rows_to_score

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Explanation:
    """One patient's risk, and all that moves it. It describes the model, and not the causes of disease.

    Attributes:
        patient_id: The patient.
        index_date: The day of the prediction's inputs. None for a table without dates.
        risk: The probability of the outcome from the scoring day to the horizon's end.
        flagged: Whether the risk reaches the model's threshold.
        reasons: A row for each `subject`, such as a measurement or a diagnosis, the largest first. Its `ratio`
            multiplies the average training patient's hazard, or odds.
        scale: What the ratios are of: "hazard", or "odds" for a model that was trained on labels without times.
        risk_at_index: Where predictions follow an event, the risk as it stood on that day. Otherwise None.
        days_left: There too, the days that `risk` is for.
        risk_low: The lower end of the 95% range of `risk`. None for a model of release 0.3 or earlier.
        risk_high: Its upper end.
        table_row: For a table, the number of the row that is explained. Otherwise None.
        alarms: What makes this risk likely to be wrong, in words, as for the list.

    >>> explanation = heartline.load_model(1).explain(records, "K00010", as_of="2016-12-31")
    >>> 0 < explanation.risk < 1, list(explanation.reasons.columns)
    (True, ['subject', 'reason', 'ratio'])
    """

    patient_id: str
    index_date: date | None
    risk: float
    flagged: bool
    reasons: pd.DataFrame
    scale: str
    risk_at_index: float | None = None
    days_left: int | None = None
    risk_low: float | None = None
    risk_high: float | None = None
    table_row: int | None = None
    alarms: list[str] = field(default_factory=list)

    @property
    def _risk_in_words(self) -> str:
        ends = "" if self.risk_low is None else f" ({self.risk_low:.1%} to {self.risk_high:.1%})"
        return f"{self.risk:.1%}{ends}"

    def __repr__(self) -> str:
        return f"<Explanation: a risk of {self._risk_in_words}, with {len(self.reasons)} reasons>"

    def chart(self, most: int = 12) -> "Figure":
        """A bar for each of the largest reasons, and one for all the others together.

        Args:
            most: How many reasons get a bar of their own.

        >>> explanation = heartline.load_model(1).explain(records, "K00010", as_of="2016-12-31")
        >>> explanation.chart(most=5).savefig("reasons.png")
        """
        from heartline.training.scoring.reason_chart import reason_chart  # Matplotlib is slow to import

        return displayable(reason_chart(self.reasons, self._risk_in_words, most, self.scale))

    def _repr_html_(self) -> str:
        facts: dict[str, object] = {"Patient": self.patient_id, "As of": self.index_date, "Risk": self._risk_in_words}
        facts |= {"Row": self.table_row, "Days left": self.days_left}
        table = self.reasons.to_html(index=False, float_format="{:.2f}".format, max_rows=20)
        return facts_table(facts | {"Flagged": "yes" if self.flagged else "no"}) + table


def explain_patient(
    model: RiskModel, data: Data, study: Study, patient_id: str, as_of: date | None, table_row: int | None
) -> Explanation:
    with local_folder(data, study) as records:
        earlier = last_build.recall(last_build.asked_for(model, records, study, as_of))
        scoring, rows = earlier or rows_to_score(model, records, study, as_of)
    own = rows.table[rows.table["patient_id"] == patient_id]
    if own.empty:
        causes = scoring.unscored["reason"][scoring.unscored["patient_id"] == patient_id]
        reason = causes.iloc[0] if len(causes) else "the id is not in the records"
        raise InputError(f"This patient gets no risk: {reason}.")
    chosen, alarms = rows.take(rows.table.index == _chosen(own, table_row)), alarms_among(scoring.findings)
    print_findings(alarms)
    [risks], row = risks_on(scoring.as_of, model, chosen, study).to_dict("records"), chosen.table.iloc[0]
    return Explanation(
        patient_id,
        row.get("index_date"),
        reasons=Explainer(model).every_reason(chosen),
        scale=model.record.predictor.scale,
        table_row=int(row[TABLE_ROW]) if TABLE_ROW in row else None,
        alarms=[each.message for each in alarms],
        **risks,
    )


def _chosen(own: pd.DataFrame, table_row: int | None) -> Hashable:
    """The label of one of a patient's rows: the one that was asked for, or else the latest. Records give just one."""
    if TABLE_ROW not in own:
        if table_row is not None:
            raise InputError("`table_row` is for a model of one table. Leave it out.")
        return own.index[-1]
    if not isinstance(table_row, Integral | None):
        raise InputError("`table_row` is a whole number, as in the scores. Pass it as an int.")
    meant = own if table_row is None else own[own[TABLE_ROW] == table_row]
    if "index_date" in meant and len(meant) > 1:
        meant = meant[meant["index_date"] == meant["index_date"].max()]
    if len(meant) != 1:
        numbers = listed(sorted(own[TABLE_ROW]))
        raise InputError(f"This patient's scored rows in the table are {numbers}. Choose one with `table_row`.")
    return meant.index[0]

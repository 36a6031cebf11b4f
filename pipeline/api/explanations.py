"""All the reasons for one patient's risk."""

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

import pandas as pd

from heartline.pipeline.api.results import facts_table, shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Explanation:
    """One patient's risk, and all that moves it. It describes the model, and not the causes of disease.

    `reasons` has a row for each `subject`, the largest first. Its `ratio` multiplies the average training patient's
    hazard. `significant` says whether training showed the subject's effect to be more than chance.
    """

    patient_id: str
    index_date: date | None
    risk: float
    flagged: bool
    reasons: pd.DataFrame

    def __repr__(self) -> str:
        return f"<Explanation: a risk of {self.risk:.1%}, with {len(self.reasons)} reasons>"

    def chart(self, most: int = 12) -> "Figure":
        """A bar for each of the largest reasons, and one for all the others together.

        Args:
            most: How many reasons get a bar of their own.
        """
        from heartline.training.scoring.reason_chart import reason_chart  # Matplotlib is slow to import

        return shown(reason_chart(self.reasons, self.risk, most))

    def _repr_html_(self) -> str:
        facts = {"Patient": self.patient_id, "As of": self.index_date, "Risk": f"{self.risk:.1%}"}
        table = self.reasons.to_html(index=False, float_format="{:.2f}".format, max_rows=20)
        return facts_table(facts | {"Flagged": "yes" if self.flagged else "no"}) + table

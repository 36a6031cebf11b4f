"""`Evaluation`: a model's metrics, subgroups and charts on some records."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from heartline.common.findings import Finding, as_json
from heartline.pipeline.api.display import draw, facts_table
from heartline.training.report import verdict
from heartline.training.report.cautions import all_findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Evaluation:
    """How a model did on some records, from `Run.review`, `Model.evaluate` or `evaluate`.

    Attributes:
        details: The content of evaluation.json.
        quality: The content of quality.json: what became of every record.
        predictions: Each tested row, with its label and its risk.
        analysis: The content of analysis.json, with the leak test. Only a run has one.

    >>> evaluation = heartline.open_run().review()
    >>> list(evaluation.estimates.columns)
    ['value', 'low', 'high']
    """

    details: dict[str, Any]
    quality: dict[str, Any]
    predictions: pd.DataFrame
    analysis: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<Evaluation: {self.headline}>"

    @property
    def headline(self) -> str:
        """The verdict in one line: whether the model passes the gate, and whether it beats the baseline."""
        return verdict.headline(self.details, self.analysis)

    @property
    def findings(self) -> list[Finding]:
        """Every alarm, caution and note about this test and its records, the gravest first."""
        return all_findings(self.details, self.quality, self.analysis)

    @property
    def alarms(self) -> list[str]:
        """What makes these figures likely to be wrong, in words."""
        return as_json(self.findings)["alarms"]

    @property
    def cautions(self) -> list[str]:
        """What else could make these figures mislead, in words."""
        return as_json(self.findings)["warnings"]

    @property
    def metrics(self) -> dict[str, float | None]:
        """Each metric's value, by its name in evaluation.json."""
        return {name: each["value"] for name, each in self._metrics.items()}

    @property
    def estimates(self) -> pd.DataFrame:
        """Each metric with its 95% interval."""
        rows = {name: [each["value"], *(each.get("interval") or [None, None])] for name, each in self._metrics.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "low", "high"], dtype=float)

    @property
    def subgroups(self) -> pd.DataFrame:
        """Results by age, sex, year and so on. They are withheld where too few patients had the outcome."""
        columns = {
            "AUROC": "auc",
            "Observed/expected": "observed_expected",
            "Sensitivity": "recall",
            "Specificity": "specificity",
        }
        rows = {
            (each["by"], each["group"]): {
                title: verdict.estimate(each["metrics"][name]) if each["metrics"] else "withheld"
                for title, name in columns.items()
            }
            for each in self.details["subgroups"]
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def chart(self, name: str) -> "Figure":
        """One of the report's charts.

        Args:
            name: Such as "roc", "calibration" or "decision". A wrong name lists them all.

        >>> heartline.open_run().review().chart("roc").savefig("roc.png")
        """
        return draw(name, self.details, self.analysis)

    @property
    def _metrics(self) -> dict[str, dict[str, Any]]:
        return {name: each for name, each in self.details["binary_classification_metrics"].items() if "value" in each}

    def facts(self) -> dict[str, object]:
        """The verdict, the headline metrics and the cautions, by their titles.

        >>> list(heartline.open_run().review().facts())[:3]
        ['Verdict', 'Refused because', 'AUROC']
        """
        return {
            "Verdict": self.headline[0].upper() + self.headline[1:],
            "Refused because": self.details["gate"]["refusals"],
            **{title: verdict.estimate(self._metrics[name]) for title, name in verdict.headline_metrics(self.details)},
            "Alarms": self.alarms,
            "Cautions": self.cautions,
        }

    def _repr_html_(self) -> str:
        return facts_table(self.facts())

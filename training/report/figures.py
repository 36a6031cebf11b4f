"""The report's charts by name, each drawn from evaluation.json or analysis.json alone."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from heartline.common.errors import InputError
from heartline.training.report import charts
from heartline.training.report.verdict import baseline_name

Results = dict[str, Any]


def _looks(found: Results) -> charts.Looks:
    return charts.looks_of(baseline_name(found), found.get("comparators", []))


_OF_EVALUATION: dict[str, Callable[[Results], Figure]] = {
    "roc": lambda found: charts.roc(found["curves"]["roc"], _looks(found)),
    "precision_recall": lambda found: charts.precision_recall(
        found["curves"]["precision_recall"],
        found["binary_classification_metrics"]["prevalence"]["value"],
        _looks(found),
    ),
    "calibration": lambda found: charts.calibration(
        found["calibration"], found.get("calibration_curve"), found.get("comparator_calibration", {}), _looks(found)
    ),
    "decision": lambda found: charts.decision(found["curves"]["decision"], _looks(found)),
    "instability": lambda found: charts.instability(found["instability"]["groups"], found["threshold"]),
    "flag_instability": lambda found: charts.flag_instability(found["instability"]["groups"], found["threshold"]),
    "cumulative_incidence": lambda found: charts.cumulative_incidence(found["population"]["cumulative_incidence"]),
    "importance": lambda found: charts.importance(found["shap"]["importance"]),
    "dependence": lambda found: charts.dependence(found["shap"]["dependence"]),
}
_OF_ANALYSIS = ("pearson", "spearman", "cramers_v")
NAMES = (*_OF_EVALUATION, *_OF_ANALYSIS)


def figure(name: str, evaluation: Results, analysis: Results | None = None) -> Figure:
    if name not in NAMES:
        raise InputError(f"There is no chart '{name}'. Choose from {', '.join(NAMES)}.")
    if name in _OF_ANALYSIS:
        if not analysis:
            raise InputError(f"The chart '{name}' is one of the analyses, which only a run and 'analyze' make.")
        return charts.heatmap(analysis["correlation"][name])
    if name == "cumulative_incidence" and not evaluation.get("population"):
        raise InputError("These results hold no cumulative incidence. Evaluate the model again.")
    if name in ("importance", "dependence") and "shap" not in evaluation:
        raise InputError(f"The chart '{name}' describes a model, and these results are of risks alone.")
    if name.endswith("instability") and not evaluation.get("instability"):
        raise InputError(f"The chart '{name}' needs a model that gives each risk a range. Train the model again.")
    if name in ("calibration", "decision") and evaluation.get("in_points"):
        raise InputError(f"The chart '{name}' needs risks, and these scores are points.")
    return _OF_EVALUATION[name](evaluation)

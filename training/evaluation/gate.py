"""The gate: whether a model's metrics are good enough for it to be registered, and if not, why."""

import math
from typing import Any

from heartline.common.findings import alarms_among, findings_in
from heartline.common.text import listed
from heartline.processing.study.modelling import Gate
from heartline.training.report.verdict import baseline_of

CHANCE = 0.5  # the AUROC that the whole interval must reach, unless the study's limit is lower still


def judge(evaluation: dict[str, Any], gate: Gate) -> dict[str, Any]:
    """evaluation.json's `gate`. SageMaker's conditions cannot divide or compare with null, so each gets a number."""
    lead, ratio = _interval(evaluation, "auc_over_baseline", 0), _interval(evaluation, "observed_expected", 1)
    return {
        "min_auc": gate.min_auc,
        "min_auc_at_least": min(CHANCE, gate.min_auc),
        "auc_at_least": _interval(evaluation, "auc", _metric(evaluation, "auc") or 0)[0],
        "min_observed_expected": 1 / gate.observed_expected_factor,
        "max_observed_expected": gate.observed_expected_factor,
        "min_lead": 0 - gate.max_auc_loss,
        "min_calibration": 1 / gate.calibration_factor,
        "max_calibration": gate.calibration_factor,
        "lead_at_most": lead[1],
        "observed_expected_at_least": ratio[0],
        "observed_expected_at_most": ratio[1],
        "alarms": float(len(evaluation.get("alarms", []))),
        "refusals": refusals(evaluation, gate),
    }


def refusals(evaluation: dict[str, Any], gate: Gate) -> list[str]:
    """Why a model misses the gate's limits, which are inclusive. Empty if it meets them."""
    reasons = []
    if alarms := alarms_among(findings_in(evaluation)):
        reasons.append(f"An alarm has not been accepted: {listed(each.id for each in alarms)}.")
    auc, ratio = _metric(evaluation, "auc"), _metric(evaluation, "observed_expected")
    factor = gate.observed_expected_factor
    if auc is None:
        reasons.append("AUROC could not be measured.")
    elif auc < gate.min_auc:
        reasons.append(f"AUROC is {_beside_limit(auc, gate.min_auc)}, below the limit of {gate.min_auc:g}.")
    elif (lowest := _interval(evaluation, "auc", auc)[0]) < min(CHANCE, gate.min_auc):
        reasons.append(f"AUROC is {auc:.3f}, but its interval goes down to {lowest:.3f}: that could be chance.")
    if ratio is None:
        if not evaluation.get("in_points"):  # points claim no level of risk
            reasons.append("Observed/expected could not be measured.")
    elif ratio > factor:
        reasons.append(f"Observed/expected is {_beside_limit(ratio, factor)}, above {factor:g}: the risks are too low.")
    elif ratio < 1 / factor:
        reasons.append(
            f"Observed/expected is {_beside_limit(ratio, 1 / factor)}, below 1/{factor:g}: the risks are too high."
        )
    else:
        (low, high), limit = _interval(evaluation, "observed_expected", 1), gate.calibration_factor
        if low > limit or high < 1 / limit:
            reasons.append(
                f"Observed/expected is {low:.3f} to {high:.3f}, all outside {1 / limit:.3g} to {limit:g}: the risks "
                f"are too {'low' if low > limit else 'high'}."
            )
    low, high = _interval(evaluation, "auc_over_baseline", 0)
    if high < -gate.max_auc_loss:
        reasons.append(f"It is worse than {baseline_of(evaluation)}: its AUROC is lower by {-high:.2g} to {-low:.2g}.")
    return reasons


def _interval(evaluation: dict[str, Any], name: str, ideal: float) -> list[float]:
    """A metric's interval. One with none is no evidence against the model, so it counts as the ideal value."""
    return evaluation.get("binary_classification_metrics", {}).get(name, {}).get("interval") or [float(ideal)] * 2


def _metric(evaluation: dict[str, Any], name: str) -> float | None:
    value = evaluation.get("binary_classification_metrics", {}).get(name, {}).get("value")
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _beside_limit(value: float, limit: float) -> str:
    """The value to three decimals, or in full if it would then look equal to the limit."""
    return repr(value) if round(value, 3) == round(limit, 3) else f"{value:.3f}"

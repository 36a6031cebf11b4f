"""The migration of model format 1, whose trees gave log odds and whose baselines were logistic regressions."""

from typing import Any

from heartline.processing.study import migrated
from heartline.training.estimators.covariates import Covariate
from heartline.training.estimators.encoding import Encoder
from heartline.training.estimators.hazards import Effect, Hazard, Predictor

LIMIT = 6  # standard deviations, at which the baselines clipped their inputs


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """The record of format 2 that gives the same risks."""
    calibration, encoder = old["calibration"], Encoder.model_validate(old["encoder"])
    same = ("columns", "threshold", "candidates", "chosen", "trained_on", "population", "versions")
    return {name: old[name] for name in same} | {
        "study": migrated(old["study"]).model_dump(mode="json"),
        "inputs": encoder.inputs,
        "predictor": Predictor(outcome=Hazard(effects=[], levels=[calibration["intercept"]]), scale="odds"),
        "layout": {"encoder": encoder, "scale": calibration["slope"]},
        "linear": _baseline(old["logistic"]),
        "age_and_sex": _baseline(old["age_and_sex"]),
        "distributions": {name: [distribution] for name, distribution in old["distributions"].items()},
        "held_out": True,
    }


def _baseline(old: dict[str, Any]) -> Predictor:
    """Its coefficients were the intercept, then those of the inputs, of age's knots and of missing numbers."""
    encoder = Encoder.model_validate(old["encoder"])
    covariates, numbers = [], {}
    for each in encoder.inputs:
        if each.categories is None:
            numbers[each.name] = Covariate(
                input=each.name, kind="value", center=each.center, spread=each.spread, limit=LIMIT
            )
            covariates.append(numbers[each.name])
        else:
            # With no category there was one empty column, whose coefficient is 0.
            covariates += [Covariate(input=each.name, kind="is", category=name) for name in each.categories or [""]]
    covariates += [numbers["age"].model_copy(update={"kind": "above", "knot": knot}) for knot in old["knots"]]
    covariates += [Covariate(input=name, kind="missing") for name in numbers]
    intercept, *coefficients = old["coefficients"]
    effects = [Effect(covariate=each, coefficient=size) for each, size in zip(covariates, coefficients, strict=True)]
    return Predictor(outcome=Hazard(effects=effects, levels=[intercept]), scale="odds")

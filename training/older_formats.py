"""The migrations of stored models: each format to the next."""

from typing import Any

from pydantic_core import to_json

from heartline.training.estimators.format_2 import Covariate, DenseLayout, Effect, Encoder

LIMIT = 6  # standard deviations, at which the baselines of format 1 clipped their inputs


def from_format_3(old: dict[str, Any]) -> dict[str, Any]:
    """Its periods were of equal length, which is the default. It listed the subjects that could be given as reasons."""
    return {name: value for name, value in old.items() if name != "significant"}


def from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    record = {name: value for name, value in old.items() if name != "evident"}
    is_of_survivors = old["survivors_only"] and not old["labels_from_file"]
    return record | {"survivors_only": is_of_survivors}


def format_1_as_2(old: dict[str, Any]) -> bytes:
    """The record of format 2 that gives the same risks. Its trees gave log odds, and its baselines were logistic.

    The model's digest is that of these bytes, so even the order of the keys must stay as it is.
    """
    calibration, encoder = old["calibration"], Encoder.model_validate(old["encoder"])
    record = {
        "study": _study(old["study"]),
        "columns": old["columns"],
        "inputs": encoder.inputs,
        "vocabulary": [],
        "predictor": _logistic([], calibration["intercept"]),
        "layout": DenseLayout(encoder=encoder, scale=calibration["slope"]),
        "linear": _baseline(old["logistic"]),
        "age_and_sex": _baseline(old["age_and_sex"]),
        "threshold": old["threshold"],
        "evident": None,
        "distributions": {name: [distribution] for name, distribution in old["distributions"].items()},
        "risks": [],
        "candidates": old["candidates"],
        "chosen": old["chosen"],
        "cross_validated": {},
        "trained_on": old["trained_on"],
        "held_out": True,
        "survivors_only": False,
        "labels_from_file": False,
        "recalibrated_on": None,
        "population": old["population"],
        "versions": old["versions"],
    }
    return to_json(record, indent=1)


def _study(old: dict[str, Any]) -> dict[str, Any]:
    """With the keys that format 2 added, at the values that ask for the same rows."""

    def kept(*keys: str) -> dict[str, Any]:
        return {key: old[key] for key in keys}

    training = {key: value for key, value in old["training"].items() if key != "monotone"}
    return {
        **kept("horizon_years"),
        "horizon_days": None,
        **kept("history_years", "min_age", "data_end", "seed", "min_history_days"),
        "infer_follow_up": False,
        **kept("gap_days", "max_reading_age_years", "max_set_aside", "date_order", "columns"),
        "index": {"codes": {}, "local_codes": [], "at": "measured_quarters", "file": None},
        "population": {"require": [], "exclude": [], "max_age": None},
        "outcome": old["outcome"] | {"event": "diagnosis", "confirm_within_days": None},
        "inputs": {"all_codes": False, "windows_days": [365], "min_patients": 10, "max_codes": 1000},
        "measurements": {name: each | {"factors": {}} for name, each in old["measurements"].items()},
        **kept("conditions", "steps"),
        "comparators": {},
        "validation": {"by": "patient", "cut": None},
        "training": {"model": "xgboost", **training, "threshold": None, "monotone": old["training"]["monotone"]},
        "gate": old["gate"] | {"calibration_factor": 1.25, "max_auc_loss": 0.0},
    }


def _logistic(effects: list[Effect], intercept: float) -> dict[str, Any]:
    outcome = {"effects": effects, "levels": [intercept], "trend": {"per_year": 0.0, "first": 0.0, "last": 0.0}}
    return {"outcome": outcome, "death": None, "scale": "odds"}


def _baseline(old: dict[str, Any]) -> dict[str, Any]:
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
    return _logistic(effects, intercept)

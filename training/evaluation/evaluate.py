"""The Evaluate step, and the same evaluation on other records."""

import json
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from heartline.processing.errors import InputError
from heartline.processing.output.files import whole_files
from heartline.processing.progress import doing
from heartline.processing.study import Study, migrated
from heartline.processing.study.modelling import Gate
from heartline.training.capacity import fits_at_once
from heartline.training.evaluation import performance
from heartline.training.evaluation.cross_validation import out_of_fold, predict, with_weights
from heartline.training.evaluation.explanation import explain
from heartline.training.evaluation.gate import judge
from heartline.training.evaluation.population import describe_population
from heartline.training.evaluation.sample_size import sample_size
from heartline.training.evaluation.subgroups import subgroups
from heartline.training.evaluation.usefulness import calibration_curve, threshold_table
from heartline.training.model import RiskModel, load_model
from heartline.training.monitoring import absent_codes, input_drift
from heartline.training.overlap import overlaps
from heartline.training.report.pages import evaluation_page
from heartline.training.rows import Rows, days_of, head_count, read_features, read_quality
from heartline.training.schemes import cut_of
from heartline.training.testing_horizon import testable, tested_days

EVALUATION_FORMAT = 2
MIN_PATIENTS_PER_CLASS = 5
MOST_ANALYSED_INPUTS = 100
MOST_ANALYSED_CODES = 15
FIRST_COLUMNS = ["patient_id", "index_date", "label", "risk", "weight"]  # of predictions.parquet


def evaluate(
    model: Path,
    features: Path,
    out: Path,
    *,
    analyze: Callable[[pd.DataFrame, str], dict[str, Any]],
    data_fingerprint: str,
    gate: Gate | None = None,
) -> dict[str, Any]:
    """Evaluate by the study's scheme, and analyse the training patients. Returns evaluation.json.

    `gate` gives the two limits that are parameters of the pipeline. The others are the study's.
    """
    loaded, quality = load_model(model), read_quality(features)
    at_once = fits_at_once(features, quality["result"]["outcome_rows"])  # on AWS, this may be a smaller machine
    rows = read_features(features)
    study, by = migrated(loaded.study), loaded.study["validation"]["by"]
    rows = testable(rows, study, quality["data_end"])
    limits = study.gate.model_copy(
        update=gate.model_dump(include={"min_auc", "observed_expected_factor"}) if gate else {}
    )
    with threadpool_limits(1):  # sums in one order, so that the results repeat exactly
        if loaded.record.held_out:
            trained_on, tested = (rows.take(rows.table["split"] == split) for split in ("train", "test"))
            predicted, scope = with_weights(predict(loaded, tested, study), tested, study), "test"
        else:
            trained_on, tested = rows, rows
            predicted, scope = out_of_fold(rows, study, at_once=at_once), "cross_validation" if by == "patient" else by
        evaluation = _assess(loaded, rows, tested, predicted, quality, study, limits)
    evaluation |= {"scope": scope, "data_fingerprint": data_fingerprint}
    evaluation["sample_size"] = sample_size(loaded, predicted, len(rows.codes.vocabulary) if rows.codes else 0)
    if scope == "time":
        evaluation["cut"] = str(cut_of(rows.table, study))
    analysis = analyze(_to_analyse(loaded, trained_on, evaluation), "label")
    _write(out, loaded, evaluation, predicted, quality, analysis)
    return evaluation


def validate(
    model: RiskModel,
    features: Path,
    out: Path,
    *,
    data_fingerprint: str,
    first: date | None = None,
    last: date | None = None,
) -> dict[str, Any]:
    """Evaluate on the rows in `features`, made from other records, whose index dates lie from `first` to `last`."""
    fits_at_once(features, outcome_rows=0)  # only leaving is fitted, to a small sample
    rows, quality, study = read_features(features), read_quality(features), migrated(model.study)
    if model.record.predictor.scale == "hazard":
        rows = testable(rows, study, quality["data_end"])
    rows = within(rows, first, last)
    doing("Measuring the model")
    with threadpool_limits(1):
        predicted = with_weights(predict(model, rows, study), rows, study)
        evaluation = _assess(model, rows, rows, predicted, quality, study, study.gate)
    # The split follows from a patient's id, so a model that held the test split out saw none of it in these records.
    is_new = (rows.table["split"] == "test") & model.record.held_out & (model.record.recalibrated_on is None)
    unseen = predicted[is_new[predicted.index]]
    evaluation |= {
        "scope": "external",
        "data_fingerprint": data_fingerprint,
        "absent_codes": absent_codes(model, rows),
        "index_dates": {"from": first and str(first), "to": last and str(last)},
        "includes_training_patients": overlaps(model.record.population, rows.table["patient_id"][~is_new]),
        "test_split_auc": performance.auc(unseen, study.seed) if _measurable(unseen) else None,
    }
    _write(out, model, evaluation, predicted, quality, None)
    return evaluation


def within(rows: Rows, first: date | None, last: date | None) -> Rows:
    days, labelled = days_of(rows.table["index_date"]), rows.table["label"].notna().to_numpy()
    kept = (days >= np.datetime64(first or date.min)) & (days <= np.datetime64(last or date.max))
    if labelled.any() and not (kept & labelled).any():
        raise InputError(
            f"No row that can be followed to its horizon lies between --from and --to. Such rows run from "
            f"{days[labelled].min()} to {days[labelled].max()}."
        )
    return rows.take(kept)


def _assess(
    model: RiskModel,
    everyone: Rows,
    rows: Rows,
    predicted: pd.DataFrame,
    quality: dict[str, Any],
    study: Study,
    gate: Gate,
) -> dict[str, Any]:
    """`rows` are those of `everyone` that were held out, and `predicted` those of them with a label."""
    counts, seed = head_count(predicted), study.seed
    if not _measurable(predicted):
        raise InputError(
            f"The model cannot be evaluated: {counts['positive_patients'] or 'none'} of the {counts['patients']:,} "
            f"eligible patients who can be followed for {study.horizon} had the outcome in that time, and it takes "
            f"{MIN_PATIENTS_PER_CLASS} with it and as many without. Check that the records hold the outcome's codes, "
            "or use 'heartline score' for risks alone."
        )
    evaluation: dict[str, Any] = {
        "format_version": EVALUATION_FORMAT,
        "binary_classification_metrics": performance.overall_metrics(predicted, seed),
        "evaluated": counts,
        "shorter_horizon_days": rows.periods and tested_days(rows, study),
        "sample": quality["sample"],
        "survivors_only": model.record.survivors_only,
        "outcome_is_confirmed": bool(study.outcome.confirm_within_days),
        "largest_weight": float(predicted["weight"].max()),
        "threshold": model.threshold,
        "confusion_matrix": performance.confusion_matrix(predicted),
        "calibration": performance.calibration_bins(predicted, seed),
        "calibration_curve": calibration_curve(predicted),
        "thresholds": threshold_table(predicted),
        "population": describe_population(everyone.table, model),
        "comparators": performance.comparators(predicted, seed),
        "subgroups": subgroups(rows.table.loc[predicted.index], predicted, seed),
        "drift": input_drift(model, model.table(rows)),
        "shap": explain(model, rows),
        "curves": performance.curves(predicted),
    }
    return evaluation | {"gate": judge(evaluation, gate)}


def _measurable(rows: pd.DataFrame) -> bool:
    counts = head_count(rows)
    return min(counts["positive_patients"], counts["patients"] - counts["positive_patients"]) >= MIN_PATIENTS_PER_CLASS


def _to_analyse(model: RiskModel, rows: Rows, evaluation: dict[str, Any]) -> pd.DataFrame:
    """The labelled rows, with the inputs and codes that the model leans on most. A leak would be among them."""
    leading = [entry["column"] for entry in evaluation["shap"]["importance"] if entry["value"]]
    codes = [name for name in leading if name in model.code_inputs][:MOST_ANALYSED_CODES]
    ranked = sorted(model.inputs, key=lambda name: leading.index(name) if name in leading else len(leading))
    table = rows.take(rows.table["label"].notna()).with_codes(codes).astype({"label": int})
    table = table.assign(**{name: model.as_shown(table, name) for name in codes})
    return table.drop(columns=ranked[MOST_ANALYSED_INPUTS:]).rename(columns=model.title)


def _write(
    out: Path,
    model: RiskModel,
    evaluation: dict[str, Any],
    predicted: pd.DataFrame,
    quality: dict[str, Any],
    analysis: dict[str, Any] | None,
) -> None:
    page = evaluation_page(evaluation, model, quality, analysis)
    # A run has its quality.json from Process. For other records, this is the only account of their rows.
    companion = {"analysis.json": analysis} if analysis else {"quality.json": quality}
    predicted = predicted[list(dict.fromkeys([*FIRST_COLUMNS, *predicted]))]
    with whole_files(out) as draft:
        for name, content in {"evaluation.json": evaluation, **companion}.items():
            (draft / name).write_text(json.dumps(content, indent=1, allow_nan=False), encoding="utf-8")
        dates = pd.to_datetime(predicted["index_date"]).dt.date
        predicted.assign(index_date=dates).to_parquet(draft / "predictions.parquet", index=False)
        (draft / "report.html").write_text(page, encoding="utf-8")

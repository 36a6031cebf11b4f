"""The three kinds of evaluation, each of which writes evaluation.json, the predictions and the report.

`evaluate` is the pipeline's Evaluate step, or internal validation. `validate` tests a finished model on other records.
`evaluate_risks` tests risks that come with no model.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.files import whole_files
from heartline.common.findings import Finding, as_json, found, settled
from heartline.common.forks import side_by_side
from heartline.common.progress import doing
from heartline.processing.study import Study, migrated
from heartline.processing.study.modelling import Training, Validation
from heartline.training.capacity import fits_at_once
from heartline.training.estimators.fitting import MIN_PATIENTS_PER_CLASS, HazardEstimator
from heartline.training.estimators.sample import usable_code_inputs
from heartline.training.evaluation.assessment import NO_BASELINE, assess, check_measurable
from heartline.training.evaluation.challenger import against_approved
from heartline.training.evaluation.cross_validation import (
    cross_fitted,
    fold_jobs,
    joined,
    labelled,
    outcomes_of,
    predict,
    with_flags,
)
from heartline.training.evaluation.explanation import explain
from heartline.training.evaluation.gate import judge
from heartline.training.evaluation.instability import instability
from heartline.training.evaluation.landmarks import strata_by, with_hazard_left
from heartline.training.evaluation.performance import STRATUM, auc, is_measurable
from heartline.training.evaluation.points import as_ranks, without_calibration
from heartline.training.evaluation.sample_size import sample_size
from heartline.training.input_names import summary_of
from heartline.training.model import RiskModel, load_model
from heartline.training.monitoring import absent_codes, input_drift
from heartline.training.overlap import overlaps
from heartline.training.report.cautions import all_findings
from heartline.training.report.pages import evaluation_page
from heartline.training.rows import Rows, days_of, read_features, read_quality
from heartline.training.schemes import cut_of, folds_of, has_hold_out, hold_out
from heartline.training.testing_horizon import testable

MOST_ANALYSED_INPUTS = 100
MOST_ANALYSED_CODES = 15
FIRST_COLUMNS = ["patient_id", "index_date", "label", "risk", "score", "weight"]  # of predictions.parquet


def evaluate(
    model: Path,
    features: Path,
    out: Path,
    *,
    analyze: Callable[[pd.DataFrame, str], dict[str, Any]],
    data_fingerprint: str,
    limits: Mapping[str, float] | None = None,
    with_code: Study | None = None,
) -> dict[str, Any]:
    """Repeat the model's training without the tested patients, measure it on them, and return evaluation.json.

    Args:
        model: The model's file.
        features: The folder with the feature table that it was trained on.
        out: The folder for the results.
        analyze: Makes analysis.json from a table and the name of its label.
        data_fingerprint: The digest that identifies the records.
        limits: Those of the gate that the pipeline's parameters set. The others are the study's.
        with_code: The study with its comparators' Python code, which a model's file does not hold.
    """
    loaded, quality = load_model(model), read_quality(features)
    study = migrated(loaded.study)
    if with_code:
        study = study.model_copy(update={"comparators": with_code.comparators})
    rows = testable(read_features(features), study, quality.get("data_end"))
    if has_hold_out(rows.table, study):
        folds, scope = [hold_out(rows)], "test"
    else:
        folds = list(folds_of(rows, study))
        scope = "cross_validation" if study.validation.by == "patient" else study.validation.by
    check_measurable(labelled(rows.take(np.any([fold.test for fold in folds], axis=0))).table, study)

    def describe() -> tuple[dict[str, Any], dict[str, Any]]:
        facts = _model_facts(loaded, rows)
        return facts, analyze(_table_to_analyse(loaded, folds[0].learn if scope == "test" else rows, facts), "label")

    with threadpool_limits(1):  # sums in one order, so that the results repeat exactly
        # The folds go last, since one that is left alone can still use every core.
        (facts, analysis), *tested = side_by_side([describe, *fold_jobs(rows, study, folds)], fits_at_once(rows, study))
        predicted, threshold = with_flags(joined(tested, study), study, loaded.threshold)
        evaluation = _assess_model(loaded, predicted, rows, study, quality, threshold, facts)
        blends = [each.blend for each in tested]
        evaluation["against_approved"], of_approved = against_approved(features, rows, folds, blends, study)
    evaluation |= {"scope": scope, "data_fingerprint": data_fingerprint, "sample_size": sample_size(loaded, predicted)}
    if scope == "time":
        evaluation["cut"] = str(cut_of(rows.table, study))
    study = study.model_copy(update={"gate": study.gate.model_copy(update=limits)})
    findings = [*of_approved, *_decided_in_training(loaded, rows)]
    return _conclude(out, study, loaded, evaluation, predicted, quality, analysis, findings)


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
    rows, quality, study = read_features(features), read_quality(features), migrated(model.study)
    if len(model.record.predictor.outcome.levels) > 1:  # a model of one period has no risk for a shorter horizon
        rows = testable(rows, study, quality.get("data_end"))
    rows = within(rows, first, last)
    doing("Measuring the model")
    with threadpool_limits(1):
        predicted, threshold = with_flags(predict(model.parts, labelled(rows), study), study, model.threshold)
        evaluation = _assess_model(model, predicted, rows, study, quality, threshold)
    # A patient's split is a hash of their id. So a model that was trained without the test split has seen nobody in
    # the test split of these records either.
    is_new = pd.Series(False, rows.table.index)
    if model.record.held_out and model.record.recalibrated_on is None:
        is_new = rows.table["split"] == "test"
    unseen = predicted[is_new[predicted.index]]
    evaluation |= {
        "scope": "external",
        "data_fingerprint": data_fingerprint,
        "absent_codes": absent_codes(model, rows),
        "index_dates": {"from": str(first) if first else None, "to": str(last) if last else None},
        "includes_training_patients": overlaps(model.record.population, rows.table["patient_id"][~is_new]),
        "test_split_auc": auc(unseen, study.seed) if is_measurable(unseen) else None,
    }
    return _conclude(out, study, model, evaluation, predicted, quality)


def evaluate_risks(
    risks: np.ndarray,
    rows: Rows,
    study: Study,
    quality: dict[str, Any],
    out: Path,
    *,
    data_fingerprint: str,
    threshold: float | None = None,
    hazard_left: np.ndarray | None = None,
    in_points: bool = False,
    facts: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Evaluate anyone's risks, with no model, and write the report. Returns evaluation.json.

    Args:
        risks: One from 0 to 1 for each of `rows`, in their order.
        rows: Rows of a feature table. Those without a label are described, and not tested.
        study: The question. Its `[training]` says whom to flag.
        quality: The rows' quality.json.
        out: The folder for the results.
        data_fingerprint: The digest that identifies the records.
        threshold: The risk from which patients were flagged, if that is known.
        hazard_left: How much of the hazard lay ahead of each row when it was scored, from 0 to 1.
        in_points: Whether `risks` are points, of any size, which only rank.
        facts: More keys for evaluation.json, which say how the risks were matched to the rows.
    """
    if not (in_points or ((risks >= 0) & (risks <= 1)).all()):
        raise InputError("Every risk must be a number from 0 to 1. Divide percentages by 100.")
    has_label = rows.table["label"].notna().to_numpy()
    predicted = outcomes_of(rows.take(has_label), study).assign(risk=risks[has_label])
    check_measurable(predicted, study)
    # Age and sex are fitted to these same rows, by cross-validation, where each fold has enough outcomes for that.
    plain = study.model_copy(update={"validation": Validation(), "training": Training()})
    has_baseline = is_measurable(predicted, 2 * MIN_PATIENTS_PER_CLASS)
    with threadpool_limits(1):
        predicted["baseline_risk"] = np.average(predicted["label"], weights=predicted["weight"])
        if has_baseline:
            baseline = cross_fitted(HazardEstimator(plain, "age_and_sex"), rows, list(folds_of(rows, plain)))
            predicted["baseline_risk"] = baseline[has_label]
        if hazard_left is not None and np.ptp(left := hazard_left[has_label]):
            predicted["baseline_risk"] = with_hazard_left(predicted, left)
            predicted[STRATUM] = strata_by(left, predicted["label"].to_numpy())
        predicted, threshold = with_flags(predicted, study, threshold)
        if in_points:
            ranked = predicted.assign(risk=as_ranks(predicted["risk"]))
            evaluation = without_calibration(assess(ranked, rows, study, quality, threshold))
            predicted = predicted.rename(columns={"risk": "score"})
        else:
            evaluation = assess(predicted, rows, study, quality, threshold)
    evaluation |= {"scope": "scores", "data_fingerprint": data_fingerprint, **(facts or {})}
    if not has_baseline:
        evaluation["baseline"] = NO_BASELINE
    return _conclude(out, study, None, evaluation, predicted, quality)


def within(rows: Rows, first: date | None, last: date | None) -> Rows:
    """The rows whose index dates lie from `first` to `last`."""
    if not (first or last):
        return rows
    if "index_date" not in rows.table:
        raise InputError("These rows have no dates, so --from and --to cannot choose among them.")
    days, has_label = days_of(rows.table["index_date"]), rows.table["label"].notna().to_numpy()
    kept = (days >= np.datetime64(first or date.min)) & (days <= np.datetime64(last or date.max))
    if has_label.any() and not (kept & has_label).any():
        raise InputError(
            f"No row that can be followed to its horizon lies between --from and --to. Such rows run from "
            f"{days[has_label].min()} to {days[has_label].max()}."
        )
    return rows.take(kept)


def _assess_model(
    model: RiskModel,
    predicted: pd.DataFrame,
    rows: Rows,
    study: Study,
    quality: dict[str, Any],
    threshold: float,
    facts: dict[str, Any] | None = None,
) -> dict[str, Any]:
    check_measurable(predicted, study)
    facts = facts or _model_facts(model, rows)
    return assess(predicted, rows, study, quality, threshold, model, _leading_inputs(facts)) | facts


def _leading_inputs(evaluation: dict[str, Any]) -> list[str]:
    return [entry["column"] for entry in evaluation["shap"]["importance"] if entry["value"]]


def _model_facts(model: RiskModel, rows: Rows) -> dict[str, Any]:
    """The part of evaluation.json that describes the model itself."""
    error = model.record.predictor.outcome.level_error
    return {
        "survivors_only": model.record.survivors_only,
        "level_interval": np.exp([-1.96 * error, 1.96 * error]).tolist() if error else None,
        "drift": input_drift(model, rows),
        "instability": instability(model, rows),
        "shap": explain(model, rows),
    }


def _table_to_analyse(model: RiskModel, rows: Rows, evaluation: dict[str, Any]) -> pd.DataFrame:
    """The labelled rows, with the inputs and codes that the model relies on most. A leak would be among them."""
    leading = _leading_inputs(evaluation)
    codes = [name for name in leading if name in model.code_inputs][:MOST_ANALYSED_CODES]
    ranked = sorted(model.inputs, key=lambda name: leading.index(name) if name in leading else len(leading))
    table = labelled(rows).with_codes(codes).astype({"label": int})
    table = table.assign(**{name: model.as_shown(table, name) for name in codes})
    # The analyses recognise a feature table by these columns. Without them they would take its keys for inputs.
    marks = {"split": "train", "weight": 1.0, "days": 0, "event": "none"}
    table = table.assign(**{name: value for name, value in marks.items() if name not in table})
    return table.drop(columns=ranked[MOST_ANALYSED_INPUTS:]).rename(columns=model.title)


def _decided_in_training(model: RiskModel, rows: Rows) -> Iterator[Finding]:
    if rows.codes and (dropped := set(rows.codes.names) - set(usable_code_inputs(rows))):
        yield found(rules.GROWING_INPUTS_DROPPED, summaries=sorted(set(map(summary_of, dropped))))
    counts = model.record.trained_on
    if counts["sampled_rows"] < counts["rows"]:
        yield found(rules.ROWS_SAMPLED, sampled=counts["sampled_rows"], rows=counts["rows"])


def _conclude(
    out: Path,
    study: Study,
    model: RiskModel | None,
    evaluation: dict[str, Any],
    predicted: pd.DataFrame,
    quality: dict[str, Any],
    analysis: dict[str, Any] | None = None,
    of_training: Iterable[Finding] = (),
) -> dict[str, Any]:
    """Add the findings and the gate's verdict to an evaluation, write its files, and give it."""
    evaluation = evaluation | as_json(
        settled([*all_findings(evaluation, quality, analysis), *of_training], study.accept)
    )
    evaluation["gate"] = judge(evaluation, study.gate)
    page = evaluation_page(evaluation, study, model, quality, analysis)
    # A run has its quality.json from Process. For other records, this is the only account of their rows.
    companion = {"analysis.json": analysis} if analysis else {"quality.json": quality}
    predicted = predicted[[name for name in dict.fromkeys([*FIRST_COLUMNS, *predicted]) if name in predicted]]
    if "index_date" in predicted:
        predicted = predicted.assign(index_date=pd.to_datetime(predicted["index_date"]).dt.date)
    with whole_files(out) as draft:
        for name, content in {"evaluation.json": evaluation, **companion}.items():
            (draft / name).write_text(json.dumps(content, indent=1, allow_nan=False), encoding="utf-8")
        predicted.to_parquet(draft / "predictions.parquet", index=False)
        (draft / "report.html").write_text(page, encoding="utf-8")
    return evaluation

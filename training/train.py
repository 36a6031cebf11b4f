"""The Train step."""

import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import xgboost as xgb
from threadpoolctl import threadpool_limits

from heartline.processing.output.files import whole_files
from heartline.processing.study import Study
from heartline.training.capacity import fits_at_once
from heartline.training.estimators.covariates import code_of
from heartline.training.estimators.fitting import fit_predictors
from heartline.training.model import Record, RiskModel
from heartline.training.monitoring import with_distributions
from heartline.training.overlap import sketch
from heartline.training.rows import Rows, head_count, read_features, read_quality
from heartline.training.schemes import check_scheme, has_hold_out
from heartline.training.testing_horizon import testable


def train(features: Path, out: Path, study: Study) -> None:
    """Fit a model to the feature tables in a folder, and write its files into `out`."""
    quality = read_quality(features)
    fits_at_once(features, quality["result"]["outcome_rows"])
    rows = testable(read_features(features), study, quality["data_end"])
    check_scheme(rows.table, study)
    held_out = has_hold_out(rows.table, study)
    model = fit(rows.take(rows.table["split"] == "train") if held_out else rows, study)
    model = with_facts(model, quality, held_out)
    out.mkdir(parents=True, exist_ok=True)
    with whole_files(out) as draft:
        model.save(draft)
    # SageMaker reads its metrics from these lines.
    figures, chosen = model.record.cross_validated, model.record.chosen
    print(f"cv_auroc={figures['auroc']:.4f}\ncv_log_loss={figures['log_loss']:.6f}")
    print(f"trees={chosen.trees if chosen else 0}")


def with_facts(model: RiskModel, quality: dict[str, Any], held_out: bool = False) -> RiskModel:
    """The model, knowing what its rows alone do not show."""
    facts = {
        "held_out": held_out,
        "profile": quality.get("profile"),
        "survivors_only": not quality.get("deaths", 1),
        "labels_from_file": quality.get("labels_from_file", False),
    }
    return replace(model, record=model.record.model_copy(update=facts))


def fit(rows: Rows | pd.DataFrame, study: Study) -> RiskModel:
    """Search, fit and choose a threshold, on all of `rows`."""
    rows = Rows.of(rows)
    # Linear algebra on one thread sums in one order, which makes a run repeat exactly on any number of cores.
    with threadpool_limits(1):
        return with_distributions(fit_for_risks(rows, study), rows)


def fit_for_risks(rows: Rows, study: Study) -> RiskModel:
    """`fit` without the record of distributions, which a fold has no use for."""
    fitted = dict(vars(fit_predictors(rows, study)))
    booster = fitted.pop("booster")
    record = Record(
        **fitted,
        study=study.model_dump(mode="json"),
        columns=list(rows.table.columns),
        trained_on=head_count(rows.table),
        population=sketch(rows.table["patient_id"]),
        versions={
            "python": platform.python_version(),
            "xgboost": xgb.__version__,
            **{name: version(name) for name in ("heartline", "numpy", "pandas", "imbalanced-learn")},
        },
    )
    used = {code_of(name) for name in RiskModel(record, booster).code_inputs}
    vocabulary = [term for term in (rows.codes.vocabulary if rows.codes else []) if term.code in used]
    return RiskModel(record.model_copy(update={"vocabulary": vocabulary}), booster)

"""The Train step, which fits the model to everyone. Evaluate tests the same fitting on patients kept out of it."""

import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import xgboost as xgb
from threadpoolctl import threadpool_limits

from heartline.common.files import whole_files
from heartline.processing.columns import head_count
from heartline.processing.study import Study
from heartline.training.estimators.fitting import HazardEstimator
from heartline.training.input_names import code_of
from heartline.training.model import Record, RiskModel
from heartline.training.monitoring import with_distributions
from heartline.training.overlap import sketch
from heartline.training.rows import Rows, read_features, read_quality
from heartline.training.schemes import check_scheme
from heartline.training.testing_horizon import testable
from heartline.training.threshold import choose_threshold


def train(features: Path, out: Path, study: Study) -> None:
    """Fit a model to the feature tables in a folder, and write its files into `out`."""
    quality = read_quality(features)
    rows = testable(read_features(features), study, quality.get("data_end"))
    check_scheme(rows.table, study)
    model = with_facts(fit(rows, study), quality)
    out.mkdir(parents=True, exist_ok=True)
    with whole_files(out) as draft:
        model.save(draft)
    # SageMaker reads its metrics from these lines.
    figures, chosen = model.record.cross_validated, model.record.chosen
    print(f"cv_auroc={figures['auroc']:.4f}\ncv_log_loss={figures['log_loss']:.6f}")
    print(f"trees={chosen.trees if chosen else 0}")


def with_facts(model: RiskModel, quality: dict[str, Any]) -> RiskModel:
    """The model, knowing what its rows alone do not show."""
    facts = {
        "profile": quality.get("profile"),
        "survivors_only": is_of_survivors(quality),
        "labels_from_file": quality.get("labels_from_file", False),
    }
    return replace(model, record=model.record.model_copy(update=facts))


def is_of_survivors(quality: dict[str, Any]) -> bool:
    """Whether the records hold no death. Given labels may well be of death, so with those it says nothing."""
    return quality.get("deaths") == 0 and not quality.get("labels_from_file")


def fit(rows: Rows | pd.DataFrame, study: Study) -> RiskModel:
    """Choose the settings, fit the model and set its threshold, on all of `rows`."""
    rows = Rows.of(rows)
    # Linear algebra on one thread sums in one order, which makes a run repeat exactly on any number of cores.
    with threadpool_limits(1):
        return with_distributions(_as_model(HazardEstimator(study).fit(rows), rows, study), rows)


def _as_model(fitted: HazardEstimator, rows: Rows, study: Study) -> RiskModel:
    predictors, trees = {name: part.predictor for name, part in fitted.parts.items()}, fitted.parts["blend"].trees
    record = Record(
        study=study.model_dump(mode="json"),
        columns=list(rows.table.columns),
        inputs=fitted.inputs,
        predictor=predictors["blend"],
        layout=trees.layout if trees else None,
        linear=predictors["linear"],
        xgboost=predictors.get("xgboost"),
        age_and_sex=predictors["age_and_sex"],
        jackknife=fitted.jackknife(),
        threshold=choose_threshold(study.training, fitted.training_risks, fitted.held_out),
        candidates=fitted.candidates,
        chosen=fitted.chosen,
        cross_validated=fitted.cross_validated(),
        parameters=fitted.parameters,
        trained_on=head_count(rows.table) | {"sampled_rows": fitted.sampled_rows},
        population=sketch(rows.table["patient_id"]),
        versions={
            "python": platform.python_version(),
            "xgboost": xgb.__version__,
            **{name: version(name) for name in ("heartline", "numpy", "pandas", "scipy")},
        },
    )
    model = RiskModel(record, trees.booster, trees.refits) if trees else RiskModel(record, None)
    used = {code_of(name) for name in model.code_inputs}
    vocabulary = [term for term in (rows.codes.vocabulary if rows.codes else []) if term.code in used]
    return replace(model, record=record.model_copy(update={"vocabulary": vocabulary}))

"""Fitting a model's level to other records. What each input does stays as it was learnt."""

from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from heartline.processing.errors import InputError
from heartline.processing.study import migrated
from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.fitting import MIN_PATIENTS_PER_CLASS, outcome_exposure
from heartline.training.estimators.hazards import Hazard, Predictor
from heartline.training.estimators.poisson import fit_level
from heartline.training.evaluation.censoring import censoring_weights
from heartline.training.metrics.logistic import fit_logistic
from heartline.training.model import RiskModel
from heartline.training.monitoring import with_distributions
from heartline.training.overlap import joined
from heartline.training.rows import Rows, head_count


def recalibrate(model: RiskModel, rows: Rows, deaths: int) -> RiskModel:
    """The model with the incidence of these rows: that of the outcome, and of death. `deaths` counts their records'."""
    record, study, table = model.record, migrated(model.study), model.table(rows)
    # A model of the first release knows no time to event, so it can use only the rows with a label.
    counts = head_count(table[table["label"].notna()] if record.predictor.scale == "odds" else table)
    if min(counts["positive_patients"], counts["patients"] - counts["positive_patients"]) < MIN_PATIENTS_PER_CLASS:
        raise InputError(
            f"Too few patients to recalibrate on: {counts['positive_patients']} of {counts['patients']:,} have the "
            f"outcome, and it takes {MIN_PATIENTS_PER_CLASS} with it and as many without. Check the outcome's codes."
        )
    outcome, death = outcome_exposure(table, study), Exposure.of(table, "death", study.days_in_horizon)

    def refitted(predictor: Predictor, added: np.ndarray | float = 0) -> Predictor:
        margin = predictor.outcome.margin(table) + added
        if predictor.scale == "odds":
            level = _log_odds(margin, table["label"], censoring_weights(rows, study))
            return predictor.model_copy(update={"outcome": predictor.outcome.model_copy(update={"levels": [level]})})
        of_death = predictor.death or Hazard(effects=[], levels=[0])
        competes = death.event.any() and not study.training.monotone
        return Predictor(
            outcome=_at_level(predictor.outcome, outcome, margin),
            death=_at_level(of_death, death, of_death.margin(table)) if competes else None,
        )

    with threadpool_limits(1):
        changes = {
            "predictor": refitted(record.predictor, model.from_trees(table)),
            "linear": refitted(record.linear),
            "age_and_sex": refitted(record.age_and_sex),
            "survivors_only": not deaths,
            "recalibrated_on": counts,
            "population": joined(record.population, table["patient_id"]),
        }
        moved = replace(model, record=record.model_copy(update=changes))
        # A stated threshold is a risk, and stays. A chosen one moves with the risks, so as to flag the same patients.
        cleared = np.mean(model.risk(table) < model.threshold)
        threshold = study.training.threshold or float(np.quantile(moved.risk(table), cleared))
        return with_distributions(replace(moved, record=moved.record.model_copy(update={"threshold": threshold})), rows)


def _at_level(hazard: Hazard, exposure: Exposure, margin: np.ndarray) -> Hazard:
    levels, trend = fit_level(exposure, margin)
    return Hazard(effects=hazard.effects, levels=levels, trend=trend)


def _log_odds(margin: np.ndarray, label: pd.Series, weight: np.ndarray) -> float:
    known = label.notna().to_numpy()
    return float(
        fit_logistic(np.empty((0, known.sum())), label[known].to_numpy(float), weight[known], offset=margin[known])[0]
    )

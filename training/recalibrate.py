"""Recalibration in the large: refitting a model's baseline hazards to other records, and keeping its effects."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from threadpoolctl import threadpool_limits

from heartline.common.errors import InputError
from heartline.processing.columns import head_count
from heartline.processing.study import migrated
from heartline.training.estimators.exposure import LARGEST_LOG
from heartline.training.estimators.fitting import MIN_PATIENTS_PER_CLASS, exposure_to, outcome_exposure
from heartline.training.estimators.hazards import Hazard, HazardModel, Predictor, Trend
from heartline.training.estimators.level import at_level, tied_to_horizon
from heartline.training.model import RiskModel
from heartline.training.monitoring import with_distributions
from heartline.training.overlap import extended_sketch
from heartline.training.rows import Rows, calendar_years, outcomes
from heartline.training.threshold import threshold_flagging


def recalibrate(model: RiskModel, rows: Rows, deaths: int) -> RiskModel:
    """The model with these rows' incidence of the outcome and of death. `deaths` is the number in their records."""
    record, study, table = model.record, migrated(model.study), rows.table
    outcome = outcome_exposure(table, study, for_levels=True)
    death = exposure_to("death", table, study, for_levels=True)
    # If the model or these rows know no time to the outcome, only the rows with a label can be used.
    is_by_label = record.predictor.scale == "odds" or not outcome.is_timed
    counts = head_count(table[table["label"].notna()] if is_by_label else table)
    if min(counts["positive_patients"], counts["patients"] - counts["positive_patients"]) < MIN_PATIENTS_PER_CLASS:
        raise InputError(
            f"Too few patients to recalibrate on: {counts['positive_patients']} of {counts['patients']:,} have the "
            f"outcome, and it takes {MIN_PATIENTS_PER_CLASS} with it and as many without. Check the outcome's codes."
        )

    def refitted(part: HazardModel) -> Predictor:
        predictor, margin = part.predictor, part.margin(rows)
        if is_by_label:
            return _at_observed_rate(predictor, margin, rows)
        of_death = predictor.death or Hazard(levels=[0])
        competes, death_margin = death.event.any() and not study.training.monotone, of_death.margin(rows)
        untied = Predictor(
            outcome=at_level(predictor.outcome, outcome, margin),
            death=at_level(of_death, death, death_margin) if competes else None,
            period_ends=outcome.period_ends,
        )
        return tied_to_horizon(untied, table, outcome, margin, death_margin)

    with threadpool_limits(1):
        changes = {
            **{"predictor" if name == "blend" else name: refitted(part) for name, part in model.parts.items()},
            "survivors_only": not deaths and not record.labels_from_file,
            "recalibrated_on": counts,
            "population": extended_sketch(record.population, table["patient_id"]),
        }
        moved = replace(model, record=record.model_copy(update=changes))
        # A threshold that the study states stays. One that training chose moves, so that it flags the same share.
        flagged = float(np.mean(model.risk(rows) >= model.threshold))
        threshold = study.training.threshold or threshold_flagging(moved.risk(rows), flagged)
        return with_distributions(replace(moved, record=moved.record.model_copy(update={"threshold": threshold})), rows)


def _at_observed_rate(predictor: Predictor, margin: np.ndarray, rows: Rows) -> Predictor:
    """The predictor with no trend, and with its levels moved until the labelled rows' mean risk is their mean label."""
    label, weight = outcomes(rows.table)
    known, years = ~np.isnan(label), calendar_years(rows.table)
    death_margin = predictor.death.margin(rows) if predictor.death else np.zeros(len(rows))
    error = head_count(rows.table[known])["positive_patients"] ** -0.5
    outcome = predictor.outcome.model_copy(update={"trend": Trend(), "level_error": error})
    flat = predictor.model_copy(update={"outcome": outcome})

    def excess(shift: float) -> float:
        return (flat.moved(shift).risk_at(margin, death_margin, years) - label)[known] @ weight[known]

    return flat.moved(brentq(excess, -LARGEST_LOG, LARGEST_LOG))

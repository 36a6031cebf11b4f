"""Fitting a predictor in three steps: age and sex, then every input, then trees.

A step is kept only if it does better than the one before on patients that it has not seen, by more than chance.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xgboost as xgb

from heartline.processing.columns import input_columns
from heartline.processing.errors import InputError
from heartline.processing.folds import patient_folds
from heartline.processing.study import Study
from heartline.training.estimators.covariates import AGE_AND_SEX, Subjects
from heartline.training.estimators.encoding import Encoder, Input
from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.hazards import Hazard, Predictor
from heartline.training.estimators.linear import Linear, Regression, code_inputs_of, levelled
from heartline.training.estimators.trees import START, Candidate, Examples, TreeLayout, grow_on_all, in_parallel, search
from heartline.training.metrics.weighted import Predictions
from heartline.training.rows import Rows, head_count, outcomes

MIN_PATIENTS_PER_CLASS = 10
MOST_OUTCOME_ROWS, MOST_OTHER_EVENT_ROWS = 30_000, 2000  # in a sample. Death and leaving need only a rough model
LEAST_IMPROVEMENT = (
    2  # in log likelihood, beyond the standard error. A tiny change has a tiny one, and passes by chance
)
LEAST_GAIN = 0.05  # the share of the trees' gain that makes an input's part in them more than chance


@dataclass(frozen=True)
class Fitted:
    inputs: list[Input]
    age_and_sex: Predictor
    linear: Predictor
    predictor: Predictor  # whose margin the trees add to
    layout: TreeLayout | None
    booster: xgb.Booster | None
    candidates: list[Candidate]
    chosen: Candidate | None
    evident: list[str]
    threshold: float
    cross_validated: dict[str, float]


def fit_predictors(rows: Rows, study: Study) -> Fitted:
    _check_both_classes(rows.table)
    settings, seed, table = study.training, study.seed, rows.table
    everyone = outcome_exposure(table, study)
    places, exposure = everyone.sample(MOST_OUTCOME_ROWS, seed)
    sample = rows.take(places)
    encoder = listed_inputs(sample.table.assign(weight=exposure.weight), study)
    fold = patient_folds(exposure.patient, exposure.event, settings.folds, seed)
    learn = [fold != number for number in range(settings.folds)]

    def held_out_losses(fits: list[Linear], added: np.ndarray | float = 0) -> np.ndarray:
        return np.choose(fold, [each.losses(exposure, added) for each in fits])

    def is_better(losses: np.ndarray, than: np.ndarray) -> bool:
        gains = np.bincount(exposure.patient, than - losses)
        return bool(gains.sum() > gains.std() * len(gains) ** 0.5 + LEAST_IMPROVEMENT)

    def with_death(linear: Linear, rows: Rows, inputs: list[Input]) -> Predictor:
        death = None if settings.monotone else _death(rows, inputs, study)
        return Predictor(outcome=levelled(linear.effects, rows, everyone), death=death)

    simple = Regression.of_age_and_sex(sample.table, exposure, encoder.inputs, settings.signs)
    full = Regression(sample, exposure, encoder.inputs, settings.signs)
    simple_folds, folds = in_parallel(simple.fit, learn), in_parallel(full.fit, learn)
    fitted, whole = simple.fit(), full.fit()
    linear = age_and_sex = with_death(fitted, Rows(table), simple.inputs)
    if is_better(held_out_losses(folds), held_out_losses(simple_folds)):
        fitted, linear = whole, with_death(whole, rows, encoder.inputs)
    else:
        folds = [simpler.with_shortlist(each.shortlist) for simpler, each in zip(simple_folds, folds, strict=True)]
        fitted = fitted.with_shortlist(whole.shortlist)

    subject = Subjects(study.model_dump())
    predictor, layout, booster, candidates, chosen, evident = linear, None, None, [], None, fitted.evident(subject)
    added, outcome_patients = np.zeros(len(fold)), exposure.weight @ exposure.event
    if settings.model == "xgboost":
        examples = partial(Examples, full, encoder.model_copy(update={"inputs": full.inputs}), settings, seed)
        found = search(
            in_parallel(examples, folds, learn),
            fold,
            lambda added: held_out_losses(folds, added).sum() / outcome_patients,
            settings,
        )
        candidates = found.candidates
        if is_better(held_out_losses(folds, found.added), held_out_losses(folds)):
            chosen, added = found.best, found.added
            layout, booster = grow_on_all(partial(examples, learn=np.ones(len(fold), bool)), fitted, chosen)
            from_trees = layout.margin(booster, rows.with_codes(code_inputs_of(layout.covariates)))
            effects = [each.model_copy(update={"coefficient": START * each.coefficient}) for each in fitted.effects]
            predictor = linear.model_copy(update={"outcome": levelled(effects, rows, everyone, from_trees)})
            evident = evident | _used_by_trees(layout, booster, subject)

    margin = np.choose(fold, [each.margin for each in folds]) + added
    risk = predictor.risk_at(margin, sample.with_codes(code_inputs_of(predictor.covariates)))
    predictions = _held_out(risk, sample.table, exposure)
    threshold = settings.threshold or predictions.best_threshold(settings.sensitivity)
    figures = {"auroc": predictions.auc(), "log_loss": held_out_losses(folds, added).sum() / outcome_patients}
    return Fitted(
        *(encoder.inputs, age_and_sex, linear, predictor, layout, booster, candidates, chosen),
        *(sorted(evident), threshold, {name: float(value) for name, value in figures.items()}),
    )


def outcome_exposure(table: pd.DataFrame, study: Study) -> Exposure:
    exposure = Exposure.of(table, "outcome", study.days_in_horizon)
    if study.training.monotone and "event" in table:
        # An input that raises the hazard of death as well could lower the risk. With one hazard it cannot.
        return exposure.with_the_dead_at_risk(*((table["event"] == each).to_numpy(bool) for each in ("death", "left")))
    return exposure


def listed_inputs(table: pd.DataFrame, study: Study) -> Encoder:
    settings = study.training
    encoder = Encoder.fit(table, input_columns(table.columns), settings.impute, settings.scale, settings.one_hot)
    for name in AGE_AND_SEX:
        if name not in table:
            raise InputError(f"The feature table has no column '{name}', which every model needs.")
    numbers = [each.name for each in encoder.inputs if each.categories is None]
    for name in settings.monotone:
        if name not in numbers:
            raise InputError(f"training.monotone.{name}: no such numeric input. Choose from {', '.join(numbers)}.")
    return encoder


def rough_hazard(rows: Rows, everyone: Exposure, inputs: list[Input], seed: int) -> Hazard:
    """A linear model of an event other than the outcome."""
    places, exposure = everyone.sample(MOST_OTHER_EVENT_ROWS, seed)
    return levelled(Regression(rows.take(places), exposure, inputs).fit().effects, rows, everyone)


def _death(rows: Rows, inputs: list[Input], study: Study) -> Hazard | None:
    exposure = Exposure.of(rows.table, "death", study.days_in_horizon)
    return rough_hazard(rows, exposure, inputs, study.seed) if exposure.event.any() else None


def _held_out(risk: np.ndarray, table: pd.DataFrame, exposure: Exposure) -> Predictions:
    """Risks beside labels. Before a cut in time few rows may have a label, and then each counts as far as it went."""
    label, weight = outcomes(table)
    known = ~np.isnan(label) & (weight > 0)
    if min((label[known] == side).sum() for side in (0, 1)) < MIN_PATIENTS_PER_CLASS:
        return Predictions(risk, exposure.event, exposure.weight)
    weight = exposure.weight * weight if "days" in table else exposure.weight
    return Predictions(risk[known], label[known], weight[known])


def _used_by_trees(layout: TreeLayout, booster: xgb.Booster, subject: Subjects) -> set[str]:
    subjects = [subject(each.name, False) for each in layout.encoder.sources]
    subjects += [subject(each.input, each.from_code) for each in layout.covariates]
    by_column = booster.get_score(importance_type="total_gain")
    gains = pd.Series([by_column.get(f"f{place}", 0) for place in range(len(subjects))]).groupby(subjects).sum()
    return set(gains.index[gains > LEAST_GAIN * gains.sum()])


def _check_both_classes(rows: pd.DataFrame) -> None:
    counts = head_count(rows)
    positive, negative = counts["positive_patients"], counts["patients"] - counts["positive_patients"]
    if min(positive, negative) < MIN_PATIENTS_PER_CLASS:
        raise InputError(
            f"Too few patients to train on: {positive} with the outcome and {negative} without. "
            f"At least {MIN_PATIENTS_PER_CLASS} of each are needed. Use more records, or another horizon."
        )

"""Heartline's own estimators: age and sex, the linear model, XGBoost, and the blend of the last two.

The blend is a weighted mean of their log hazards, with the weight that does best on held-out patients. That is stacking
(Breiman, 1996). The parts share one sample and one set of folds, so fitting the blend gives the others too.
"""

from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from heartline.processing.columns import is_input
from heartline.processing.errors import InputError
from heartline.processing.study import Study
from heartline.training.capacity import rows_that_fit
from heartline.training.estimators.exposure import Exposure, Labels
from heartline.training.estimators.hazards import Hazard, HazardModel, Predictor, Trees
from heartline.training.estimators.level import at_level
from heartline.training.estimators.linear import LinearSearch
from heartline.training.estimators.regression import Fit
from heartline.training.estimators.sample import Folds, TrainingSample
from heartline.training.estimators.trees import Candidate, TreeSearch
from heartline.training.input_names import AGE_AND_SEX
from heartline.training.metrics.weighted import Predictions
from heartline.training.rows import Rows, calendar_years, head_count

Part = Literal["age_and_sex", "linear", "xgboost", "blend"]

MIN_PATIENTS_PER_CLASS = 10
TREE_SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# Trees learn the smooth curve of age badly, so they start from this share of the model of age and sex. With all of it,
# age would not be worth a first split, and they would miss whatever acts together with age.
HEAD_START = 0.6
ENOUGH_DEATHS = 200  # held out. Death needs only a rough model


class HazardEstimator:
    """Fits one `part`, and keeps in `parts` the others that it made on the way.

    With `[training] model = "linear"` there are no trees, and the blend is the linear model.
    """

    def __init__(self, study: Study, part: Part = "blend") -> None:
        self._study, self._part = study, part
        self.parts: dict[str, HazardModel] = {}
        self.candidates: list[Candidate] = []
        self.chosen: Candidate | None = None

    def risk(self, rows: Rows) -> np.ndarray:
        return self.parts[self._part].risk(rows)

    def fit(self, rows: Rows) -> Self:
        _check_both_classes(rows.table)
        if self._part == "age_and_sex":
            rows = Rows(rows.table[[name for name in rows.table if name in AGE_AND_SEX or not is_input(name)]])
        study, everyone = self._study, outcome_exposure(rows.table, self._study)
        sample = TrainingSample(rows, everyone, study, rows_that_fit(rows))
        folds = Folds(sample.exposure, study.training.folds, study.seed)
        search = LinearSearch(sample.design, sample.exposure, folds)
        simple_death, death, death_margin = _deaths(rows, sample, study)

        def model(
            coefficients: np.ndarray, margin: np.ndarray, death: Hazard | None, trees: Trees | None = None
        ) -> HazardModel:
            outcome = at_level(search.hazard(coefficients), everyone, margin)
            return HazardModel(Predictor(outcome=outcome, death=death), trees)

        simple = search.on_all_rows(search.age_and_sex)
        simple_margin = search.hazard(simple.coefficients).margin(rows)
        self.parts["age_and_sex"] = model(simple.coefficients, simple_margin, simple_death)

        found = search.every_input()
        linear = search.on_all_rows(found)
        margin = search.hazard(linear.coefficients).margin(rows)
        self.parts["linear"] = self.parts["blend"] = model(linear.coefficients, margin, death)
        held_out = folds.held_out([fit.log_cumulative_hazard for fit in found.folds])

        labels = Labels.of(sample.exposure, simple.levels)
        if study.training.model == "xgboost" and self._part in ("xgboost", "blend"):
            trees, start_share, share, held_out = self._grow_trees(
                sample, folds, labels, search.age_and_sex.folds, simple, held_out
            )
            start, tree_margin = start_share * simple.coefficients, start_share * simple_margin + trees.margin(rows)
            self.parts["xgboost"] = model(start, tree_margin, death, trees)
            margin = (1 - share) * margin + share * tree_margin
            self.parts["blend"] = model(
                (1 - share) * linear.coefficients + share * start, margin, death, trees.at_share(share)
            )

        self.inputs, self.sampled_rows = sample.inputs, len(sample.rows)
        self.parameters = {"effective": search.degrees_of_freedom(found), "offered": len(sample.design.terms)}
        # What a threshold is chosen from: every row's risk, and the tested rows' from their folds.
        predictor, years = self.parts["blend"].predictor, calendar_years(rows.table)
        self.training_risks = predictor.risk_at(margin, death_margin, years)
        places, tested = np.flatnonzero(sample.factor)[folds.is_tested], labels.take(folds.is_tested)
        # The folds' values have a level and a trend in them already, so the predictor's own are taken back out.
        own = held_out - logsumexp(predictor.outcome.levels) - predictor.outcome.trend.values(years[places])
        self.held_out = Predictions(predictor.risk_at(own, death_margin[places], years[places]), *tested)
        self.held_out_loss = tested.mean_loss(held_out)
        return self

    def _grow_trees(
        self,
        sample: TrainingSample,
        folds: Folds,
        labels: Labels,
        simple_folds: list[Fit],
        simple: Fit,
        linear: np.ndarray,
    ) -> tuple[Trees, float, float, np.ndarray]:
        """The trees, the share of age and sex that they add to, their share in the blend, and its held-out values.

        `linear` holds the linear model's.
        """

        def head_start(fit: Fit) -> np.ndarray:
            whole = fit.log_cumulative_hazard
            level = logsumexp(whole, b=labels.weight) - logsumexp(HEAD_START * whole, b=labels.weight)
            return HEAD_START * whole + level

        search, tested = TreeSearch(sample, folds, labels, self._study), labels.take(folds.is_tested)
        trials = search.trials([head_start(fit) for fit in simple_folds])
        best = min(trials, key=lambda trial: trial.candidate.log_loss)
        self.candidates, self.chosen = [trial.candidate for trial in trials], best.candidate

        def blended(share: float) -> np.ndarray:
            return (1 - share) * linear + share * best.held_out

        share = min(TREE_SHARES, key=lambda share: tested.mean_loss(blended(share)))
        baseline = folds.held_out([fit.log_cumulative_hazard for fit in simple_folds])
        if not folds.is_clearly_better(tested.losses(best.held_out), tested.losses(baseline)):
            share = TREE_SHARES[0]
        trees = Trees(*search.on_all_rows(best, head_start(simple)))
        return trees, HEAD_START * best.start_slope, float(share), blended(share)


def outcome_exposure(table: pd.DataFrame, study: Study) -> Exposure:
    exposure = Exposure.of(table, "outcome", study.days_in_horizon)
    if study.training.monotone and "event" in table:
        # An input that raises the hazard of death as well could lower the risk. With one hazard it cannot.
        return exposure.with_the_dead_at_risk(*((table["event"] == each).to_numpy(bool) for each in ("death", "left")))
    return exposure


def _deaths(rows: Rows, sample: TrainingSample, study: Study) -> tuple[Hazard | None, Hazard | None, np.ndarray]:
    """The hazard of death by age and sex, the same by every input, and each row's margin in the latter.

    The outcome's sample serves. It holds few deaths only where they are rare, and so matter little to the risk.
    """
    everyone = Exposure.of(rows.table, "death", study.days_in_horizon)
    if study.training.monotone or not everyone.event.any():
        return None, None, np.zeros(len(rows))
    exposure, simple, full = everyone.sampled(sample.factor), Hazard(levels=[0]), Hazard(levels=[0])
    if exposure.patients_with_event >= MIN_PATIENTS_PER_CLASS:
        search = LinearSearch(sample.design, exposure, Folds(exposure, study.training.folds, study.seed, ENOUGH_DEATHS))
        simple = search.hazard(search.on_all_rows(search.age_and_sex).coefficients)
        full = search.hazard(search.on_all_rows(search.lasso()).coefficients)
    margin = full.margin(rows)
    return at_level(simple, everyone, simple.margin(rows)), at_level(full, everyone, margin), margin


def _check_both_classes(rows: pd.DataFrame) -> None:
    counts = head_count(rows)
    positive, negative = counts["positive_patients"], counts["patients"] - counts["positive_patients"]
    if min(positive, negative) < MIN_PATIENTS_PER_CLASS:
        raise InputError(
            f"Too few patients to train on: {positive} with the outcome and {negative} without. "
            f"At least {MIN_PATIENTS_PER_CLASS} of each are needed. Use more records, or another horizon."
        )

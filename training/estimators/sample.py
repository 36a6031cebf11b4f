"""The rows that a model is fitted to: a case-control sample, as columns, with its folds for cross-validation."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from heartline.common.errors import InputError
from heartline.processing.columns import TABLE_ROW, TWIN_GROUP, input_columns, people
from heartline.processing.features.summaries import VALUE_SUMMARIES
from heartline.processing.folds import patient_folds
from heartline.processing.study import Study
from heartline.training.code_inputs import CodeInputs
from heartline.training.estimators.columns import as_matrix, candidate_columns, informative_columns
from heartline.training.estimators.encoding import listed_inputs
from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.splines import Design
from heartline.training.estimators.stacking import bagged_shares
from heartline.training.input_names import summary_of
from heartline.training.rows import Rows, calendar_years

EPISODE_DAYS, MOST_GROWTH, ROWS_TO_JUDGE_BY = 30, 1.2, 2000
ENOUGH_HELD_OUT = 2000  # patients with the event. Once so many have been held out, more folds would change no choice


def as_learnt(rows: Rows) -> Rows:
    """The rows with copies of a patient as one patient, and those of a user's table in an order of their own.

    Folds and trees draw rows by their place. So a table's order and ids, which mean nothing, would move its risks.
    """
    table, person = rows.table, people(rows.table)
    if TABLE_ROW not in table:
        return replace(rows, table=table.assign(patient_id=person)) if TWIN_GROUP in table else rows
    content = np.zeros(len(table), np.uint64)
    for name in (*input_columns(table), *table.columns.intersection(["label", "days"])):
        cells = pd.util.hash_pandas_object(table[name], index=False).to_numpy()
        content += pd.util.hash_array(cells + cells.sum())  # the sum tells columns apart, whatever their names
    own = pd.Series(content).groupby(person.to_numpy()).transform("sum").to_numpy()
    order = np.lexsort((content, pd.factorize(person, sort=True)[0], own))
    return replace(rows, table=table.iloc[order].assign(patient_id=pd.factorize(person.iloc[order])[0]))


class TrainingSample:
    def __init__(self, rows: Rows, everyone: Exposure, study: Study, most_rows: int) -> None:
        settings = study.training
        self.factor = everyone.case_control_weights(most_rows, study.seed)
        self.rows, self.exposure = rows.take(self.factor > 0), everyone.sampled(self.factor)
        self.inputs = listed_inputs(self.rows.table, self.exposure.weight, settings.impute, settings.scale)
        numbers = [each.name for each in self.inputs if each.categories is None]
        for name in settings.monotone:
            if name not in numbers:
                raise InputError(f"training.monotone.{name}: no such numeric input. Choose from {', '.join(numbers)}.")
        # Of two columns that are equal the first is kept, so those with a part of their own to play come first.
        inputs = sorted(self.inputs, key=lambda each: each.name not in ("age", "sex", *settings.monotone))
        candidates = list(candidate_columns(inputs, self.rows, usable_code_inputs(rows)))
        self.columns = informative_columns(candidates, self.rows, self.exposure.patient)
        self.design = Design(self.columns, self.exposure.weight, self.exposure.year, settings.signs)


def usable_code_inputs(rows: Rows) -> list[str]:
    """The inputs from codes that a model may learn from."""
    if not rows.codes:
        return []
    if "days_since" not in rows.codes.summaries:  # a table's codes have no history to grow
        return rows.codes.names
    if _is_of_episodes(rows.take(np.arange(0, len(rows), len(rows) // ROWS_TO_JUDGE_BY + 1)), rows.codes):
        return rows.codes.names
    # Some summaries grow with the length of a history. Every patient's is longest on the data's last day, where risks
    # are wanted and no outcome is known yet, so a model that leaned on them would be wrong just there.
    growing = {"count"} | {name for name, summary in VALUE_SUMMARIES.items() if summary.grows}
    return [name for name in rows.codes.names if summary_of(name) not in growing]


def _is_of_episodes(rows: Rows, codes: CodeInputs) -> bool:
    """Whether histories are brief and stay so, as in an ICU: hardly a record is old, and later rows have no more."""
    positions, years = rows.table.index.to_numpy(), np.nan_to_num(calendar_years(rows.table))

    def of_every_code(summary: str) -> sparse.csc_array:
        return as_matrix(codes.entries([f"{term.code}:{summary}" for term in codes.vocabulary], positions), len(rows))

    ages = of_every_code("days_since")
    if (ages.data > EPISODE_DAYS).sum() >= 0.01 * ages.nnz:
        return False
    records, is_later = of_every_code("count").sum(axis=1), years > np.median(years)
    return not (is_later.any() and records[is_later].mean() > MOST_GROWTH * records[~is_later].mean())


class Folds:
    """Folds of patients within a sample, by which every setting is chosen."""

    def __init__(self, exposure: Exposure, folds: int, seed: int, enough: int = ENOUGH_HELD_OUT) -> None:
        self._patient, self._seed = exposure.patient, seed
        self._fold = patient_folds(exposure.patient, exposure.event, folds, seed)
        used = min(folds, int(np.ceil(enough * folds / max(exposure.patients_with_event, 1))))
        self.learn = [self._fold != number for number in range(used)]  # for each fold, a mask of the rows
        self.is_tested = self._fold < used

    def held_out(self, by_fold: list[np.ndarray]) -> np.ndarray:
        """From each fold's values for all rows, each tested row's value in the fold that left it out."""
        return np.choose(self._fold, by_fold, mode="clip")[self.is_tested]

    def best_shares(self, choices: list[list[float]], losses: list[np.ndarray]) -> list[float]:
        by_patient = [pd.Series(each).groupby(self._patient[self.is_tested]).sum().to_numpy() for each in losses]
        return bagged_shares(choices, by_patient, self._seed)

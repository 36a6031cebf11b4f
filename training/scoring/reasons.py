"""The reasons for a patient's risk, from SHAP values (Lundberg and others, 2020), in words and as ratios.

The inputs about one measurement, condition or code have one subject, and their SHAP values add up to one reason.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from heartline.training.estimators.columns import in_parts
from heartline.training.model import EXPLAINED_AT_A_TIME, RiskModel
from heartline.training.rows import Rows

REASONS = 3
LEAST_REASON = 0.1  # the least SHAP value that is named. It changes the hazard by about a tenth


@dataclass(frozen=True)
class _Effects:
    """Some rows' SHAP values, added up by subject: all the inputs about one measurement, condition or code."""

    subjects: list[str]
    totals: np.ndarray  # rows by subjects
    shap: np.ndarray  # rows by inputs
    inputs: pd.Index
    subject_of: np.ndarray  # each input's place among the subjects

    def leading_input(self, row: int, subject: int) -> str:
        """Of a subject's inputs, the one that pushes this row's risk furthest in the subject's direction."""
        own = np.flatnonzero(self.subject_of == subject)
        return self.inputs[own[np.argmax(self.shap[row, own] * np.sign(self.totals[row, subject]))]]


class Explainer:
    """Gives the reasons for a model's risks. A server keeps one, since it works out each input's subject only once."""

    def __init__(self, model: RiskModel) -> None:
        self._model, subject = model, model.subjects
        self._subjects = {name: subject(name, model.is_from_code(name)) for name in (*model.inputs, *model.code_inputs)}
        self._ratio = f"{model.record.predictor.scale} ratio"

    def leading(self, rows: Rows | pd.DataFrame) -> pd.DataFrame:
        """What moves each row's risk furthest: `reason_1` to `reason_3`, and their sizes, `ratio_1` to `ratio_3`."""
        rows = Rows.of(rows)
        words, ratios = np.full((len(rows), REASONS), None, object), np.full((len(rows), REASONS), np.nan)
        for number, part in enumerate(in_parts(rows, EXPLAINED_AT_A_TIME)):
            effects = self._effects(part)
            sizes = np.abs(effects.totals)
            order = np.argsort(-sizes, axis=1, kind="stable")[:, :REASONS]
            places = np.argwhere(np.take_along_axis(sizes, order, axis=1) >= LEAST_REASON)
            names = [effects.leading_input(row, order[row, rank]) for row, rank in places]
            values = self._values(part, names)
            for (row, rank), name in zip(places, names, strict=True):
                effect, place = effects.totals[row, order[row, rank]], (number * EXPLAINED_AT_A_TIME + row, rank)
                ratios[place] = np.exp(effect)
                words[place] = self._sentence(self._fact(name, values[name][row]), effect)
        columns = {f"reason_{n}": each for n, each in enumerate(words.T, 1)}
        return pd.DataFrame(columns | {f"ratio_{n}": each.round(3) for n, each in enumerate(ratios.T, 1)})

    def every_reason(self, row: Rows) -> pd.DataFrame:
        """All that moves one row's risk, the largest first: `subject`, `reason` and `ratio`."""
        effects = self._effects(row)
        order = [each for each in np.argsort(-np.abs(effects.totals[0]), kind="stable") if effects.totals[0, each]]
        names, subjects = [effects.leading_input(0, each) for each in order], [effects.subjects[n] for n in order]
        values = self._values(row, names)
        return pd.DataFrame(
            {
                "subject": subjects,
                "reason": [self._fact(name, values[name][0]).removesuffix(",") for name in names],
                "ratio": np.exp(effects.totals[0, order]),
            }
        )

    def _effects(self, rows: Rows) -> _Effects:
        contributions = self._model.contributions(rows)
        subject_of, subjects = pd.factorize(np.array([self._subjects[name] for name in contributions], object))
        shap, totals = contributions.to_numpy(), np.zeros((len(subjects), len(rows)))
        np.add.at(totals, subject_of, shap.T)
        return _Effects(list(subjects), totals.T, shap, contributions.columns, subject_of)

    def _values(self, rows: Rows, names: list[str]) -> dict[str, np.ndarray]:
        table = rows.with_codes(name for name in names if self._model.is_from_code(name))
        return {name: table[name].to_numpy() if name in table else np.full(len(rows), np.nan) for name in set(names)}

    def _sentence(self, fact: str, effect: float) -> str:
        return f"{fact} {'raises' if effect > 0 else 'lowers'} the risk ({self._ratio} {np.exp(effect):.2f})"

    def _fact(self, name: str, value: Any) -> str:
        model = self._model
        title, from_code = model.title(name), model.is_from_code(name)
        if from_code and name.endswith(":days_since"):
            code = model.title(name, with_summary=False)
            if model.study.get("table") and not pd.isna(value):  # its codes have no dates
                return code
            return f"no record of {code}" if pd.isna(value) else f"{code}, last recorded {value:.0f} days ago,"
        if pd.isna(value):
            return f"{title} = 0" if from_code and ":count" in name else f"{title} missing"
        return f"{title} = {value}" if isinstance(value, str) else f"{title} = {float(value):.4g}"

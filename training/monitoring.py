"""What a model remembers of its training rows, and how other rows differ from that."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from heartline.training.drift import Distribution, drift_from, severity
from heartline.training.estimators.covariates import code_of
from heartline.training.estimators.encoding import numbers
from heartline.training.model import RiskModel
from heartline.training.rows import Rows, calendar_years

MOST_ROWS = 20_000
LATEST = 0.15  # of the rows. Patients on a scoring date are like these: older, and with more records


def with_distributions(model: RiskModel, rows: Rows) -> RiskModel:
    years, order = calendar_years(rows.table), np.random.default_rng(0).permutation(len(rows))
    distributions: dict[str, list[Distribution]] = {}
    risks = []
    for places in (order, order[years[order] >= np.quantile(years, 1 - LATEST)]):
        table = model.table(rows.take(places[:MOST_ROWS]))
        patients = pd.factorize(table["patient_id"])[0]
        risks.append(Distribution.fit(model.risk(table), patients))
        for name, values, categories in _watched(model, table):
            distributions.setdefault(name, []).append(Distribution.fit(values, patients, categories))
    return replace(model, record=model.record.model_copy(update={"distributions": distributions, "risks": risks}))


def input_drift(model: RiskModel, table: pd.DataFrame) -> list[dict[str, Any]]:
    """One entry for each input, the furthest moved first."""
    patients, references = pd.factorize(table["patient_id"])[0], model.record.distributions
    entries = [
        {"column": name, "title": model.title(name), **drift_from(references[name], values, patients)}
        for name, values, _ in _watched(model, table)
    ]
    return sorted(entries, key=severity, reverse=True)


def risk_drift(model: RiskModel, risk: np.ndarray, patients: pd.Series) -> dict[str, Any] | None:
    references = model.record.risks
    return {"column": "risk", "title": "risk", **drift_from(references, risk, patients)} if references else None


def absent_codes(model: RiskModel, rows: Rows) -> list[str]:
    """The model's codes that none of these patients has had, in words, and commonest in training first."""
    terms = sorted(model.record.vocabulary, key=lambda term: -term.patients) if len(rows) else []
    table = rows.with_codes(f"{term.code}:days_since" for term in terms)
    names = {code_of(name): name for name in model.code_inputs}
    absent = (term.code for term in terms if table[f"{term.code}:days_since"].isna().all())
    return [model.title(names[code], with_summary=False) for code in absent]


def _watched(model: RiskModel, table: pd.DataFrame) -> Iterator[tuple[str, np.ndarray, list[str] | None]]:
    for source in model.record.inputs:
        yield source.name, source.values(table), source.categories
    for name in model.code_inputs:
        values = numbers(table[name]) if name in table else np.full(len(table), np.nan)
        # The days since an old record grow by themselves, so only whether there is a record counts.
        yield name, values * 0 if name.endswith(":days_since") else values, None

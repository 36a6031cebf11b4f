"""Scoring an export: each eligible patient's risk on one day, with its reasons, the drift and any alarms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from heartline.common import rules
from heartline.common.findings import Finding, as_json, found, settled
from heartline.processing.columns import KEYS
from heartline.processing.step import ScoringRows, scoring_rows
from heartline.processing.study import Study
from heartline.training.code_inputs import CodeInputs
from heartline.training.model import RiskModel
from heartline.training.monitoring import absent_codes, input_drift, risk_drift
from heartline.training.report import cautions
from heartline.training.rows import Rows
from heartline.training.scoring import last_build
from heartline.training.scoring.alarms import on_inputs, watched_inputs
from heartline.training.scoring.reasons import Explainer
from heartline.training.scoring.risks import risks_on

MIN_ROWS_FOR_DRIFT = 200  # fewer differ from the training rows by chance alone


@dataclass(frozen=True)
class Scoring:
    as_of: date
    scores: pd.DataFrame
    unscored: pd.DataFrame  # patient_id, reason
    quality: dict[str, Any]
    drift: dict[str, Any]  # `inputs`, a list, and `risk`: each entry has `column`, `psi` and `level`
    findings: list[Finding]


def rows_to_score(model: RiskModel, data: Path, study: Study, as_of: date | None = None) -> tuple[ScoringRows, Rows]:
    """Build the model's inputs from `data`. Gives all that the build found, and its rows as a model takes them."""
    asked = last_build.asked_for(model, data, study, as_of)
    built = scoring_rows(
        data,
        study,
        as_of,
        vocabulary=model.record.vocabulary,
        profile=model.record.profile,
        trained_on_labels=model.record.labels_from_file,
        watched=watched_inputs(model, study),
    )
    rows = Rows(built.rows, CodeInputs(built.codes))
    findings = settled([*built.findings, *on_inputs(model, built, rows)], study.accept)
    built = replace(built, findings=findings)
    last_build.remember(asked, built, rows)
    return built, rows


def score_records(model: RiskModel, data: Path, study: Study, as_of: date | None = None) -> Scoring:
    """Score everyone in `data` who is eligible on `as_of`, by default the records' last real day."""
    built, rows = rows_to_score(model, data, study, as_of)
    scores = score(model, rows, study, built.as_of)
    drift: dict[str, Any] = {"inputs": [], "risk": None}
    if len(rows) >= MIN_ROWS_FOR_DRIFT:
        # Training's risks were for the whole horizon.
        of_risks = risk_drift(model, scores.get("risk_at_index", scores["risk"]).to_numpy(), scores["patient_id"])
        drift = {"inputs": input_drift(model, rows), "risk": of_risks}
    findings = settled([*_on_the_list(model, built, rows, drift), *built.findings], study.accept)
    return Scoring(built.as_of, scores, built.unscored, built.quality | as_json(built.findings), drift, findings)


def _on_the_list(model: RiskModel, built: ScoringRows, rows: Rows, drift: dict[str, Any]) -> Iterator[Finding]:
    if not len(rows):
        yield found(rules.NOBODY_SCORED)
    yield from cautions.unrecorded(absent_codes(model, rows))
    if model.record.survivors_only:
        yield found(rules.SURVIVORS_ONLY)
    if (end := built.quality["data_end"]) and str(built.as_of) > end:
        yield found(rules.RECORDS_END_EARLIER, day=end)
    yield from cautions.drifted(drift["inputs"])
    if drift["risk"] and drift["risk"]["level"] == "large":
        yield found(rules.RISKS_DRIFT)


def score(model: RiskModel, scored: Rows, study: Study, as_of: date) -> pd.DataFrame:
    """Each row's risk, flag and reasons, the highest risk first."""
    rows = scored.table
    keys = [key for key in KEYS if key in rows and key != "index_time"]
    scores = rows[keys].join(risks_on(as_of, model, scored, study).astype({"flagged": int}))
    if "last_reading" in rows:
        days = (pd.to_datetime(rows["index_date"]) - pd.to_datetime(rows["last_reading"])).dt.days
        scores = scores.assign(quarter_end=rows["quarter_end"], reading_age_days=days.astype("Int64"))
    scores = scores.join(Explainer(model).leading(scored).set_axis(rows.index))
    return scores.sort_values(["risk", *keys], ascending=[False] + [True] * len(keys), ignore_index=True)

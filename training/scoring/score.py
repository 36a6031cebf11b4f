"""Each patient's risk on one day, with its reasons, as files for people and programs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heartline.processing.output.files import whole_files
from heartline.processing.output.spreadsheets import inert
from heartline.processing.step import scoring_rows
from heartline.processing.study import Study
from heartline.training.code_inputs import CodeInputs
from heartline.training.estimators.columns import in_parts
from heartline.training.input_names import Subjects
from heartline.training.model import EXPLAINED_AT_A_TIME, RiskModel
from heartline.training.monitoring import absent_codes, input_drift, risk_drift
from heartline.training.report import verdict
from heartline.training.rows import Rows
from heartline.training.scoring.file_names import unscored_file

REASONS = 3
LEAST_REASON = 0.1  # in the log of the hazard: about a tenth of the risk
MIN_ROWS_FOR_DRIFT = 200  # fewer differ from the training rows by chance alone


@dataclass(frozen=True)
class Scoring:
    as_of: date
    scores: pd.DataFrame
    unscored: pd.DataFrame  # patient_id, reason
    quality: dict[str, Any]
    drift: dict[str, Any]  # `inputs`, a list, and `risk`: each entry has `column`, `psi` and `level`
    notes: list[str]  # what the reader of these scores should know


def score_records(model: RiskModel, data: Path, study: Study, as_of: date | None = None) -> Scoring:
    """Score everyone in `data` who is eligible on `as_of`, by default the data's end."""
    found = scoring_rows(
        data,
        study,
        as_of,
        vocabulary=model.record.vocabulary,
        profile=model.record.profile,
        trained_on_labels=model.record.labels_from_file,
    )
    rows = Rows(found.rows, CodeInputs(found.codes))
    scores = score(model, rows)
    drift: dict[str, Any] = {"inputs": [], "risk": None}
    if len(rows) >= MIN_ROWS_FOR_DRIFT:
        of_risks = risk_drift(model, scores["risk"].to_numpy(), scores["patient_id"])
        drift = {"inputs": input_drift(model, rows), "risk": of_risks}
    notes = verdict.unrecorded(absent_codes(model, rows)) + [verdict.SURVIVORS] * model.record.survivors_only
    if str(found.as_of) > (end := found.quality["data_end"]):
        notes.append(f"The records end on {end}. They may lack deaths, diagnoses and readings since then.")
    notes += verdict.drifted(drift["inputs"])
    if drift["risk"] and drift["risk"]["level"] == "large":
        notes.append("The risks are distributed very differently than in training.")
    return Scoring(found.as_of, scores, found.unscored, found.quality, drift, notes + found.quality["warnings"])


def score(model: RiskModel, scored: Rows) -> pd.DataFrame:
    """The scores of `heartline.processing.step.scoring_rows`'s rows, highest risk first."""
    risk, rows = model.risk(scored), scored.table
    why = np.concatenate([reasons(model, model.table(part)) for part in in_parts(scored, EXPLAINED_AT_A_TIME)])
    days = (pd.to_datetime(rows["index_date"]) - pd.to_datetime(rows["last_reading"])).dt.days
    scores = rows[["patient_id", "index_date"]].assign(
        risk=risk,
        flagged=(risk >= model.threshold).astype(int),
        quarter_end=rows["quarter_end"],
        reading_age_days=days.astype("Int64"),
        **{f"reason_{n}": column for n, column in enumerate(why.T, 1)},
    )
    return scores.sort_values(["risk", "patient_id"], ascending=[False, True], ignore_index=True)


def reasons(model: RiskModel, rows: pd.DataFrame) -> np.ndarray:
    """What moves each row's risk furthest, in words such as "age = 71 raises the risk". None where nothing more does.

    The inputs about one thing, such as a code's mean and its last value, make one reason. It is given only if training
    showed that thing's effect to be more than chance.
    """
    shap, significant, subject = model.contributions(rows), model.record.significant, Subjects(model.study)
    subjects: dict[str, list[str]] = {}
    for name in shap.columns:
        about = subject(name, model.is_from_code(name))
        if significant is None or about in significant:
            subjects.setdefault(about, []).append(name)
    effects = np.array([shap[names].sum(axis=1) for names in subjects.values()]).reshape(len(subjects), len(rows))
    found = np.full((len(rows), REASONS), None, object)
    leading = np.argsort(-np.abs(effects), axis=0, kind="stable")[:REASONS]
    for place, names in enumerate(subjects.values()):
        ranks, which = np.nonzero((leading == place) & (np.abs(effects[place]) >= LEAST_REASON))
        if not len(which):
            continue
        signs = np.sign(effects[place, which])
        strongest = (shap[names].to_numpy()[which] * signs[:, None]).argmax(axis=1)
        values, words = rows.reindex(columns=names).to_numpy(object)[which], [_wording(model, name) for name in names]
        for rank, row, sign, column, own in zip(ranks, which, signs, strongest, values, strict=True):
            found[row, rank] = f"{words[column](own[column])} {'raises' if sign > 0 else 'lowers'} the risk"
    return found


def _wording(model: RiskModel, name: str) -> Callable[[Any], str]:
    title, code, from_code = model.title(name), model.title(name, with_summary=False), model.is_from_code(name)

    def words(value: Any) -> str:
        if from_code and name.endswith(":days_since"):
            return f"no record of {code}" if pd.isna(value) else f"{code}, last recorded {value:.0f} days ago,"
        if pd.isna(value):
            return f"{title} = 0" if from_code and ":count" in name else f"{title} missing"
        return f"{title} = {value}" if isinstance(value, str) else f"{title} = {float(value):.4g}"

    return words


def write_scores(scores: pd.DataFrame, unscored: pd.DataFrame, file: Path) -> None:
    with whole_files(file.parent) as draft:
        for name, table in {file.name: scores, unscored_file(file).name: unscored}.items():
            if file.suffix.lower() == ".parquet":
                table.to_parquet(draft / name, index=False)
            else:
                table = table.map(lambda cell: inert(cell) if isinstance(cell, str) else cell)
                table.to_csv(draft / name, index=False, lineterminator="\r\n")

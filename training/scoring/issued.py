"""Evaluating risks that were issued earlier, such as last year's lists, against the outcomes recorded since."""

import tempfile
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.findings import as_json, findings_in, found
from heartline.processing.cells import plain_ids
from heartline.processing.columns import TABLE_ROW, has_outcome
from heartline.processing.sources import fingerprint
from heartline.processing.step import process
from heartline.processing.study import Study
from heartline.processing.study.schema import Index
from heartline.training.evaluation.evaluate import evaluate_risks
from heartline.training.evaluation.performance import MIN_PATIENTS_TO_EVALUATE
from heartline.training.rows import Rows, days_of, read_features


@dataclass(frozen=True)
class _Matched:
    """The scores that the study has a row for."""

    rows: Rows
    scores: pd.DataFrame  # in the order of the rows
    quality: dict[str, Any]


def evaluate_issued(scores: pd.DataFrame, records: Path, study: Study, work: Path, out: Path) -> dict[str, Any]:
    """Write the report on some scores into `out`, and give evaluation.json.

    Args:
        scores: As `read_scores` gives them.
        records: A folder with the patients' records since then.
        study: The question that the risks answer.
        work: A private, empty folder.
        out: The folder for the results.
    """
    scores = _distinct(scores, study)
    matched, whole_horizon = _matched(scores, records, study, work), study.days_in_horizon
    days_so_far = _horizon_so_far(matched, study)
    if days_so_far:
        shorter = {"name": study.question_name, "horizon_years": None, "horizon_days": days_so_far}
        study = study.model_copy(update=shorter)
        matched = _matched(scores, records, study, work)
    # A list leaves out those who had the outcome between their index date and its own day. That is immortal time.
    issued, indexed = pd.to_datetime(matched.scores["as_of"]), pd.to_datetime(matched.scores["index_date"])
    immortal_days = (issued - indexed).dt.days.fillna(0).clip(lower=0).to_numpy()
    # Under a constant hazard, the chance of no outcome in a share of the horizon is the whole one to that power.
    risks, share = matched.scores["risk"].to_numpy(), (study.days_in_horizon - immortal_days).clip(0) / whole_horizon
    risks = np.where(share < 1, 1 - (1 - risks) ** share, risks)

    # The scores served as an index file, of which the user knows nothing.
    of_the_file = (rules.INDEX_ROWS_UNKNOWN.name, rules.INDEX_ROWS_LOST.name)
    findings = [each for each in findings_in(matched.quality) if each.rule not in of_the_file]
    if lost := len(scores) - len(matched.scores.drop_duplicates(_keys(scores, study))):
        findings.append(found(rules.SCORES_LEFT_OUT, lost=lost, scores=len(scores)))
    if unlabelled := int(matched.rows.table["label"].isna().sum()):
        findings.append(found(rules.SCORES_CENSORED, scores=unlabelled, horizon=study.horizon))
    flagged = risks[matched.scores["flagged"].fillna(False).to_numpy(bool)]
    # Risks that were scaled down by different shares have no threshold in common.
    has_threshold = len(flagged) > 0 and not immortal_days.any()
    return evaluate_risks(
        risks,
        matched.rows,
        study,
        matched.quality | as_json(findings),
        out,
        data_fingerprint=fingerprint(records),
        threshold=float(flagged.min()) if has_threshold else None,
        facts={
            "scores": len(scores),
            "scores_left_out": lost,
            "days_so_far": days_so_far,
            "issued_after_index": bool(immortal_days.any()),
        },
    )


def _keys(scores: pd.DataFrame, study: Study) -> list[str]:
    """The columns by which a score is matched to its row."""
    has_dates = scores["index_date"].notna().all()
    if study.table:
        if TABLE_ROW in scores and scores[TABLE_ROW].notna().all():
            return ["patient", TABLE_ROW]
        return ["patient", "index_date"] if has_dates and study.table.date else ["patient"]
    if not has_dates:
        raise InputError(
            "The scores have no column index_date. A file of scores needs patient_id, index_date and risk."
        )
    return ["patient", "index_date"]


def _with_keys(table: pd.DataFrame) -> pd.DataFrame:
    """The table with `patient`: an id that still matches if "12" has become "12.0", or a UUID has changed case."""
    table = table.assign(patient=plain_ids(table["patient_id"]))
    return table.assign(index_date=days_of(table["index_date"])) if "index_date" in table else table


def _distinct(scores: pd.DataFrame, study: Study) -> pd.DataFrame:
    if scores.empty:
        raise InputError("There are no scores to evaluate.")
    keys = _keys(scores, study)
    scores = _with_keys(scores).sort_values("as_of", kind="stable").drop_duplicates([*keys, "risk"])
    if repeated := int(scores.duplicated(keys).sum()):
        raise InputError(
            f"{repeated:,} scores give another risk for the same patient and index_date. Evaluate one model's alone."
        )
    return scores


def _matched(scores: pd.DataFrame, records: Path, study: Study, work: Path) -> _Matched:
    """Build the study's rows and outcomes from the records, and keep those that have a score."""
    folder = Path(tempfile.mkdtemp(dir=work))
    asked = study.model_copy(update={"inputs": study.inputs.model_copy(update={"all_codes": False})})
    # A time of day, or a label from a file, is known only to the study's own index.
    if not (study.index.kind.is_timed or study.index.path or study.table):
        file = folder / "scores.parquet"
        scores[["patient_id", "index_date"]].to_parquet(file, index=False)
        asked = asked.model_copy(update={"index": Index(at="table", file=file.name).with_path(file)})
    quality = process(records, folder / "features", asked, for_training=False)
    rows, keys = read_features(folder / "features"), _keys(scores, study)
    if study.table and _with_keys(rows.table).duplicated(keys).any():
        raise InputError(f"A patient has several rows, so the scores need {TABLE_ROW}: each row's number, from 1.")
    joined = _with_keys(rows.table)[keys].merge(scores, "left", keys)
    has_score = joined["risk"].notna().to_numpy()
    if not has_score.any():
        raise InputError(
            "No score is of a patient and a day that the study has a row for. Check the ids and the dates."
        )
    return _Matched(Rows(rows.table[has_score].reset_index(drop=True)), joined[has_score], quality)


def _horizon_so_far(matched: _Matched, study: Study) -> int | None:
    """A shorter horizon to evaluate at, in days, or None for the study's own.

    It is the one that shows the most outcomes. The study's own is kept if it shows at least half as many.
    """
    table, end = matched.rows.table, matched.quality["data_end"]
    if not end or table["label"].notna().all():
        return None
    last = np.datetime64(date.fromisoformat(end)) - np.timedelta64(study.outcome.confirm_within_days or 0, "D")
    passed = (last - days_of(table["index_date"])).astype(int)
    cases = table.assign(passed=passed)[has_outcome(table)]

    def outcomes_by(days: int) -> int:
        return cases["patient_id"][(cases["days"] <= days) & (cases["passed"] >= days)].nunique()

    shorter = [int(days) for days in np.unique(passed) if study.gap_days < days < study.days_in_horizon]
    days = max(shorter, key=outcomes_by, default=None)
    whole, so_far = table["patient_id"][table["label"] == 1].nunique(), outcomes_by(days) if days else 0
    if whole >= MIN_PATIENTS_TO_EVALUATE and 2 * whole >= so_far:
        return None
    if so_far >= MIN_PATIENTS_TO_EVALUATE or not days:
        return days
    risks = matched.scores["risk"].groupby(table["patient_id"].to_numpy())
    followed = pd.Series(passed).groupby(table["patient_id"].to_numpy()).max().clip(0, study.days_in_horizon)
    expected = (1 - (1 - risks.mean()) ** (followed / study.days_in_horizon)).sum()
    raise InputError(
        f"It is too early to evaluate these scores. By {end}, at most {passed.max():,} days of {study.horizon} have "
        f"passed, and {cases['patient_id'].nunique():,} of {len(followed):,} patients have had the outcome, where the "
        f"risks expect about {expected:,.0f}. It takes {MIN_PATIENTS_TO_EVALUATE}. Try again with later records."
    )

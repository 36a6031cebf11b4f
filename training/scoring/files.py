"""Scores as files that say which model made them. The command, the Python API and the scoring job all write these."""

import json
from datetime import date
from pathlib import Path
from typing import Any

from heartline.processing.study import Study, migrated
from heartline.training.model import RiskModel
from heartline.training.scoring.file_names import score_files
from heartline.training.scoring.score import Scoring, score_records, write_scores

DRIFT_FORMAT = 1


def signed_scores(
    model: RiskModel, version: int | None, records: Path, study: Study, as_of: date | None
) -> tuple[Scoring, dict[str, Any]]:
    scoring = score_records(model, records, study, as_of)
    if version is not None:
        scoring.scores["model_version"] = version
    scoring.scores["model_digest"] = model.digest
    scoring.scores["model_name"] = name = migrated(model.study).question_name
    # Last, so that the other columns stand where programs have always found them.
    for size in scoring.scores.filter(like="ratio_"):
        scoring.scores[size] = scoring.scores.pop(size)
    if study.index.kind.occasion:  # `index_date` is then the event's day, and an evaluation needs the list's too
        scoring.scores["as_of"] = scoring.as_of
    alarms = [alarm.message for alarm in scoring.alarms]
    if not len(scoring.scores):
        alarms.append("No patient could be scored.")
    report = {
        "format_version": DRIFT_FORMAT,
        "model_name": name,
        "model_version": version,
        "model_digest": model.digest,
        "as_of": str(scoring.as_of),
        "scored": len(scoring.scores),
        "flagged": int(scoring.scores["flagged"].sum()),
        "unscored": len(scoring.unscored),
        "drift_measured": bool(scoring.drift["inputs"] or scoring.drift["risk"]),
        "alarm_count": len(alarms),  # a pipeline's condition cannot count a list
        "alarms": alarms,
        "broken_feeds": [{"feed": each.feed, "day": each.day and str(each.day)} for each in scoring.alarms],
        "notes": scoring.notes,
        **scoring.drift,
    }
    return scoring, report


def write_scoring(scoring: Scoring, report: dict[str, Any], file: Path, beside: Path | None = None) -> None:
    """Into a folder of Heartline's own: a job's output, or a draft of the files that will lie `beside` a user's."""
    *_, drift, quality = score_files(beside or file)
    write_scores(scoring.scores, scoring.unscored, file)
    for name, content in {drift: report, quality: scoring.quality}.items():
        file.with_name(name).write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")

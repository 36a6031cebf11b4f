"""Scores as files that say which model made them. The command, the Python API and the scoring job all write these."""

import json
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heartline.processing.output.files import check_replaceable, whole_files
from heartline.training.scoring.score import Scoring, score_records, unscored_file, write_scores

if TYPE_CHECKING:
    from heartline.pipeline.runs.models import Fetched
    from heartline.processing.study import Study
    from heartline.training.model import RiskModel

DRIFT_FORMAT = 1


def score_to_files(
    fetched: "Fetched", data: str, out: Path | None, study: "Study", as_of: date | None = None
) -> tuple[Scoring, dict[str, Any]]:
    """Score DATA on this machine, and write `out` with its companions. Gives the scores and their drift report."""
    from heartline.pipeline.runs.models import refuse_rejected
    from heartline.pipeline.storage.locations import local_data
    from heartline.processing.sources import source_files

    refuse_rejected(fetched.registered)
    if out:
        check_replaceable(out.parent, score_files(out), "score")
    with local_data(data, study) as records:
        scoring, report = signed_scores(fetched.model, fetched.version, records, study, as_of)
        if out:
            with whole_files(out.parent, "score", source_files(records), keep_earlier=True) as draft:
                write_scoring(scoring, report, draft / out.name)
    return scoring, report


def score_files(file: Path) -> list[str]:
    """The names of the scores, the patients left unscored, the drift report and the quality report."""
    return [file.name, unscored_file(file).name, f"{file.stem}.drift.json", f"{file.stem}.quality.json"]


def signed_scores(
    model: "RiskModel", version: int | None, records: Path, study: "Study", as_of: date | None
) -> tuple[Scoring, dict[str, Any]]:
    scoring = score_records(model, records, study, as_of)
    if version is not None:
        scoring.scores["model_version"] = version
    scoring.scores["model_digest"] = model.digest
    entries = [*scoring.drift["inputs"], *filter(None, [scoring.drift["risk"]])]
    alarms = [
        f"{entry['column']} has drifted far from training: its stability index is {entry['psi']:.2f}."
        for entry in entries
        if entry["level"] == "large"
    ]
    if not len(scoring.scores):
        alarms.append("No patient could be scored.")
    report = {
        "format_version": DRIFT_FORMAT,
        "model_version": version,
        "model_digest": model.digest,
        "as_of": str(scoring.as_of),
        "scored": len(scoring.scores),
        "flagged": int(scoring.scores["flagged"].sum()),
        "unscored": len(scoring.unscored),
        "drift_measured": bool(entries),
        "alarm_count": len(alarms),  # a pipeline's condition cannot count a list
        "alarms": alarms,
        "notes": scoring.notes,
        **scoring.drift,
    }
    return scoring, report


def write_scoring(scoring: Scoring, report: dict[str, Any], file: Path) -> None:
    """Into a folder of Heartline's own: a draft, or a job's output."""
    *_, drift, quality = score_files(file)
    write_scores(scoring.scores, scoring.unscored, file)
    for name, content in {drift: report, quality: scoring.quality}.items():
        file.with_name(name).write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")

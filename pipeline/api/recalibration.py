"""Recalibration: fitting a trained model's level of risk to other records, and keeping each input's effect."""

from dataclasses import dataclass
from pathlib import Path

from heartline.common.errors import InputError
from heartline.common.files import check_replaceable
from heartline.pipeline.api.arguments import Data, Location, as_trained, local_folder
from heartline.pipeline.api.feature_rows import build_rows, training_rows
from heartline.pipeline.api.progress import showing_progress
from heartline.pipeline.storage.addresses import refuse_password_in_out
from heartline.processing.study import Study
from heartline.training.model import RiskModel
from heartline.training.recalibrate import recalibrate
from heartline.training.report import cautions
from heartline.training.scoring.alarms import find_alarms
from heartline.training.scoring.score import rows_to_score


@dataclass(frozen=True)
class Recalibration:
    """What `Model.recalibrate` fitted to, and what that changed."""

    counts: dict[str, int]  # of rows and patients
    mean_risk_before: float
    mean_risk: float
    notes: list[str]


def check_model_out(out: Location, inputs: list[Path]) -> None:
    """Refuse a file that cannot take the new model, before any work is done."""
    refuse_password_in_out(out)
    if not str(out).endswith(".tar.gz"):
        raise InputError(f"Cannot write a model to {out}. Name a file that ends in .tar.gz.")
    check_replaceable(Path(out).parent, [Path(out).name], "recalibrate", inputs)


def recalibrate_on(model: RiskModel, data: Data, study: Study, quiet: bool) -> tuple[RiskModel, Recalibration]:
    with showing_progress(quiet), local_folder(data, study) as records:
        _refuse_faulty(model, records, study)
        table = build_rows(records, study, quiet, **as_trained(model))
    rows, quality = training_rows(table), table.attrs["quality"]
    fitted = recalibrate(model, rows, quality["deaths"])

    counts, notes = fitted.record.recalibrated_on or {}, []
    if counts["positive_patients"] < cautions.ENOUGH_OUTCOMES:
        notes.append("So few patients had the outcome that the new level is uncertain.")
    if fitted.record.survivors_only:
        notes.append(cautions.SURVIVORS)
    before, after = float(model.risk(rows).mean()), float(fitted.risk(rows).mean())
    return fitted, Recalibration(counts, before, after, notes + quality["warnings"])


def _refuse_faulty(model: RiskModel, records: Path, study: Study) -> None:
    scoring, rows = rows_to_score(model, records, study)
    if alarms := find_alarms(model, study, scoring, rows):
        faults = " ".join(each.message for each in alarms)
        raise InputError(
            "These records have a fault, which a recalibrated model would take for the truth. "
            f"{faults} Mend the export, or end it before the fault with --data-end."
        )

"""What runs in the image: each step on SageMaker's container layout, and the model server.

    python -m heartline.pipeline.job process | spark | train | evaluate | score | serve

A job touches only folders and environment variables. The image holds no AWS library, so nothing here may import one.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

from heartline.common import rules
from heartline.common.errors import HeartlineError, InputError
from heartline.common.files import file_digest
from heartline.common.findings import alarms_among, findings_in, found
from heartline.common.forks import allow_forks
from heartline.common.scratch import unwind_on_signals
from heartline.common.text import listed
from heartline.pipeline import spark_job
from heartline.pipeline.container import (
    ACCEPTED,
    APPROVED_DATA,
    APPROVED_FAILURE,
    APPROVED_FOLDER,
    APPROVED_VERSION,
    HYPERPARAMETERS,
    ML_ROOT,
    MODEL_CARD,
    UNSET,
    UNSET_LIMIT,
    ChangedModelError,
    as_failure,
    changed_model,
    failure_text,
    hyperparameter_values,
)
from heartline.processing.engine.memory import watch_memory
from heartline.processing.study import Study, load_study, stored_study
from heartline.processing.study.modelling import Training

_FINGERPRINT = "fingerprint.txt"  # among Process's results, if it had to work that out


def process(root: Path) -> None:
    _process(root / "processing" / "data", root, engine="duckdb")


def spark(root: Path) -> None:
    if os.environ.get("HEARTLINE_DATA_FINGERPRINT") == UNSET:
        raise InputError("With Spark, Process cannot take the records' digest itself. Give DataFingerprint.")
    if "HEARTLINE_FAILURE_FOLDER" in os.environ:  # this process is the driver that `spark_job.submit` started
        spark_job.give_memory_to_python()
    elif shutil.which(spark_job.LAUNCHER):
        return spark_job.submit()
    _process(os.environ["HEARTLINE_DATA"], root, engine="spark")


def train(root: Path) -> None:
    from heartline.training.train import train

    channels = root / "input" / "data"
    study = load_study(channels / "study")
    # What the console shows as the job's hyperparameters is what it trains with, even if someone changed them there.
    given = json.loads((root / HYPERPARAMETERS).read_bytes()) if (root / HYPERPARAMETERS).exists() else {}
    try:
        training = Training.model_validate(study.training.model_dump() | hyperparameter_values(given))
    except ValueError:
        raise InputError("A Training parameter of this execution is no JSON value that [training] takes.") from None
    train(channels / "features", root / "model", study.model_copy(update={"training": training}))


def evaluate(root: Path) -> None:
    from heartline.processing.analysis.analyze import analyze
    from heartline.training.evaluation.evaluate import evaluate
    from heartline.training.model import load_model
    from heartline.training.report.model_card import registry_card

    folder, fingerprint = root / "processing", os.environ["HEARTLINE_DATA_FINGERPRINT"]
    limits = {key: float(os.environ[f"HEARTLINE_{key.upper()}"]) for key in ("min_auc", "observed_expected_factor")}
    evaluate(
        folder / "model",
        folder / "features",
        folder / "results",
        analyze=analyze,
        data_fingerprint=(folder / "features" / _FINGERPRINT).read_text() if fingerprint == UNSET else fingerprint,
        limits={key: limit for key, limit in limits.items() if limit != UNSET_LIMIT},
        with_code=load_study(folder / "study"),
    )
    card = {"content": registry_card(load_model(folder / "model"))}
    (folder / "results" / MODEL_CARD).write_text(json.dumps(card), encoding="utf-8")


def score(root: Path) -> None:
    from heartline.training.model import load_model
    from heartline.training.scoring.files import make_list

    def day(setting: str) -> date | None:
        try:
            return None if os.environ[setting] == UNSET else date.fromisoformat(os.environ[setting])
        except ValueError:
            raise InputError("Write the parameters AsOf and DataEnd like 2021-12-09.") from None

    folder, version = root / "processing", int(os.environ["HEARTLINE_MODEL_VERSION"])
    file, study_file = folder / "model" / "model.tar.gz", folder / "study" / "study.toml"
    if file_digest(file) != os.environ["HEARTLINE_MODEL_SHA256"]:
        raise changed_model(version)
    # SageMaker has no optional inputs, so without a study, the model's file is mounted in its place too.
    has_study = not study_file.with_name(file.name).exists()
    model = load_model(file)
    study = stored_study(model.study, study_file if has_study else None, day("HEARTLINE_DATA_END"))
    if study_file.with_name(ACCEPTED).exists():
        study = study.accepting(json.loads(study_file.with_name(ACCEPTED).read_bytes()))
    files = make_list(model, version, folder / "data", study, day("HEARTLINE_AS_OF"))
    files.write(folder / "results" / f"scores.{os.environ['HEARTLINE_SCORES_FORMAT']}")
    print(f"Scored {len(files.scores):,} patients with model version {version}.", *files.drift["alarms"], sep="\n")


def serve(root: Path) -> None:
    from heartline.training.scoring.serve import serve

    host = os.environ.get("HEARTLINE_BIND_TO_HOST", "0.0.0.0")
    port, version = int(os.environ.get("SAGEMAKER_BIND_TO_PORT", "8080")), os.environ.get("HEARTLINE_MODEL_VERSION")
    folder = os.environ.get("HEARTLINE_KEEP_ANSWERS")
    serve(root / "model", host, port, int(version) if version else None, Path(folder) if folder else None)


JOBS = {job.__name__: job for job in (process, spark, train, evaluate, score, serve)}


def _process(data: Path | str, root: Path, engine: str) -> None:
    from heartline.processing.sampling import Sample
    from heartline.processing.sources import fingerprint
    from heartline.processing.step import process

    folder, size = root / "processing", os.environ.get("HEARTLINE_SAMPLE_SIZE")
    sample = Sample(int(size), os.environ["HEARTLINE_SAMPLE_BY"]) if size else None
    study, results = load_study(folder / "study"), folder / "results"
    quality = process(data, results, study, sample=sample, engine=engine)
    for entry in quality["flow"]:
        print(f"{entry['patients']:>9,}  {entry['step']}")
    is_scheduled = os.environ.get("HEARTLINE_DATA_FINGERPRINT") == UNSET  # a launcher would have worked that out
    if is_scheduled:
        if alarms := alarms_among(findings_in(quality)):
            raise InputError(
                f"Nothing was trained, since the records raise an alarm: {listed(each.id for each in alarms)}. "
                "'heartline features' explains it. Mend the export, or accept the alarm in the study."
            )
        (results / _FINGERPRINT).write_text(fingerprint(Path(data), study))
    if approved := _find_approved(folder):
        _add_approved(approved, data, study, results, engine)
    elif is_scheduled and "HEARTLINE_MODEL_VERSION" not in os.environ:  # no Choose step has looked for one either
        from heartline.training.approved import note_no_comparison

        note_no_comparison(results, found(rules.APPROVED_NOT_SOUGHT))


class _Approved(NamedTuple):
    version: int
    folder: Path
    sha256: str | None = None  # that its file must have, unless a launcher has checked it


def _find_approved(folder: Path) -> _Approved | None:
    """The question's approved model, which a launcher puts beside the study, or else the Choose step names."""
    if (brought := folder / "study" / APPROVED_FOLDER).exists():
        return _Approved(int((brought / APPROVED_VERSION).read_text()), brought)
    if (version := os.environ.get("HEARTLINE_MODEL_VERSION", UNSET)) != UNSET:
        return _Approved(int(version), folder / "approved", os.environ["HEARTLINE_MODEL_SHA256"])
    return None


def _add_approved(approved: _Approved, data: Path | str, study: Study, results: Path, engine: str) -> None:
    """Build that model's rows too, or say why they cannot be built."""
    from heartline.training.approved import build_approved, note_no_comparison

    file, failure, own_data = (approved.folder / name for name in ("model.tar.gz", APPROVED_FAILURE, APPROVED_DATA))
    try:
        if failure.exists():
            raise InputError(failure.read_text(encoding="utf-8"))
        if approved.sha256 is not None and file_digest(file) != approved.sha256:
            raise changed_model(approved.version)
        build_approved(file, approved.version, own_data if own_data.exists() else data, study, results, engine)
    except (InputError, ChangedModelError) as error:  # a fault of the old model's must not stop the new one's training
        note_no_comparison(results, found(rules.NOT_COMPARED, version=approved.version, reason=str(error)))


def _report(failure: HeartlineError, job: str, root: Path) -> int:
    """Say why a job failed, and give its exit status."""
    print(failure_text(failure), file=sys.stderr, flush=True)
    with suppress(OSError):
        output = Path(os.environ.get("HEARTLINE_FAILURE_FOLDER") or root / "output")
        output.mkdir(exist_ok=True)
        # SageMaker shows the first 1 KB of this file as the job's FailureReason or ExitMessage.
        (output / ("failure" if job == "train" else "message")).write_text(failure_text(failure), encoding="utf-8")
    return failure.exit_status


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or arguments[0] not in JOBS:
        print(f"Name one job: {', '.join(JOBS)}.", file=sys.stderr)
        return 2
    name, root = arguments[0], Path(os.environ.get("HEARTLINE_ML_ROOT", ML_ROOT))
    unwind_on_signals()  # a container's first process ignores SIGTERM unless it has a handler
    allow_forks()
    print(f"Started {name}.", flush=True)
    try:
        if name in ("train", "evaluate"):  # Process needs no watch, since it spills to disk at the limit
            watch_memory(lambda failure: os._exit(_report(failure, name, root)))
        JOBS[name](root)
    except Exception as error:
        return _report(as_failure(error), name, root)
    print(f"Finished {name}.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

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

from heartline.common.errors import HeartlineError, InputError
from heartline.common.files import file_digest
from heartline.common.scratch import unwind_on_signals
from heartline.pipeline import spark_job
from heartline.pipeline.container import (
    ACCEPTED,
    HYPERPARAMETERS,
    ML_ROOT,
    UNSET,
    as_failure,
    changed_model,
    failure_text,
    hyperparameter_values,
)
from heartline.processing.engine.memory import watch_memory
from heartline.processing.study import load_study, stored_study
from heartline.processing.study.modelling import Gate, Training


def process(root: Path) -> None:
    _process(root / "processing" / "data", root, engine="duckdb")


def spark(root: Path) -> None:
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

    # The limits are the execution's parameters, as the Gate step's are, so the report cannot disagree with it.
    gate = Gate(
        min_auc=float(os.environ["HEARTLINE_MIN_AUC"]),
        observed_expected_factor=float(os.environ["HEARTLINE_OBSERVED_EXPECTED_FACTOR"]),
    )
    folder, fingerprint = root / "processing", os.environ["HEARTLINE_DATA_FINGERPRINT"]
    evaluate(
        folder / "model",
        folder / "features",
        folder / "results",
        analyze=analyze,
        data_fingerprint=fingerprint,
        gate=gate,
        with_code=load_study(folder / "study"),
    )


def score(root: Path) -> None:
    from heartline.training.model import load_model
    from heartline.training.scoring.files import scores_and_report, write_scoring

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
    scoring, report = scores_and_report(model, version, folder / "data", study, day("HEARTLINE_AS_OF"))
    write_scoring(scoring, report, folder / "results" / f"scores.{os.environ['HEARTLINE_SCORES_FORMAT']}")
    print(f"Scored {report['scored']:,} patients with model version {version}.", *report["alarms"], sep="\n")


def serve(root: Path) -> None:
    from heartline.training.scoring.serve import serve

    host = os.environ.get("HEARTLINE_BIND_TO_HOST", "0.0.0.0")
    serve(root / "model", host, int(os.environ.get("SAGEMAKER_BIND_TO_PORT", "8080")))


JOBS = {job.__name__: job for job in (process, spark, train, evaluate, score, serve)}


def _process(data: Path | str, root: Path, engine: str) -> None:
    from heartline.processing.sampling import Sample
    from heartline.processing.step import process

    folder, size = root / "processing", os.environ.get("HEARTLINE_SAMPLE_SIZE")
    sample = Sample(int(size), os.environ["HEARTLINE_SAMPLE_BY"]) if size else None
    quality = process(data, folder / "results", load_study(folder / "study"), sample=sample, engine=engine)
    for entry in quality["flow"]:
        print(f"{entry['patients']:>9,}  {entry['step']}")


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

"""What runs in the image: each step on SageMaker's container layout, and the model server.

    python -m heartline.pipeline.job process | spark | train | evaluate | score | serve

A job touches only folders and environment variables. The image holds no AWS library, so nothing here may import one.
"""

import json
import os
import re
import shutil
import sys
import traceback
from contextlib import nullcontext, suppress
from datetime import date
from pathlib import Path

from heartline.processing.errors import HeartlineError, InputError
from heartline.processing.output.files import file_digest, is_full_disk
from heartline.processing.scratch import unwind_on_signals

ML_ROOT = "/opt/ml"
HYPERPARAMETERS = "input/config/hyperparameters.json"
UNSET = "none"  # a pipeline's parameter cannot be empty


def process(root: Path) -> None:
    _process(root / "processing" / "data", root, engine="duckdb")


def spark(root: Path) -> None:
    from heartline.pipeline import spark_job

    if "HEARTLINE_SAID" in os.environ:  # this is the driver that `submit` asked for
        spark_job.make_room_for_python()
    elif shutil.which(spark_job.LAUNCHER):
        return spark_job.submit()
    _process(os.environ["HEARTLINE_DATA"], root, engine="spark")


def train(root: Path) -> None:
    from heartline.processing.study import load_study
    from heartline.processing.study.modelling import Training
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


def hyperparameter(key: str) -> str:
    """The pipeline's parameter for a key of the study's [training]."""
    return "Training" + key.title().replace("_", "")


def hyperparameter_values(texts: dict[str, str]) -> dict[str, object]:
    return {key: json.loads(text) for key, text in texts.items() if text != UNSET}


def evaluate(root: Path) -> None:
    from heartline.processing.analysis.analyze import analyze
    from heartline.processing.study.modelling import Gate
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
    )


def score(root: Path) -> None:
    from heartline.processing.study import stored_study
    from heartline.training.model import load_model
    from heartline.training.scoring.files import signed_scores, write_scoring

    def day(setting: str) -> date | None:
        try:
            return None if os.environ[setting] == UNSET else date.fromisoformat(os.environ[setting])
        except ValueError:
            raise InputError("Write the parameters AsOf and DataEnd like 2021-12-09.") from None

    folder, version = root / "processing", int(os.environ["HEARTLINE_MODEL_VERSION"])
    file, own = folder / "model" / "model.tar.gz", folder / "study" / "study.toml"
    if file_digest(file) != os.environ["HEARTLINE_MODEL_SHA256"]:
        raise changed_model(version)
    # An input cannot be left out, so where no study is given, the model stands in for it.
    has_study = not own.with_name(file.name).exists()
    model = load_model(file)
    study = stored_study(model.study, own if has_study else None, day("HEARTLINE_DATA_END"))
    scoring, report = signed_scores(model, version, folder / "data", study, day("HEARTLINE_AS_OF"))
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
    from heartline.processing.study import load_study

    folder, size = root / "processing", os.environ.get("HEARTLINE_SAMPLE_SIZE")
    sample = Sample(int(size), os.environ["HEARTLINE_SAMPLE_BY"]) if size else None
    quality = process(data, folder / "results", load_study(folder / "study"), sample=sample, engine=engine)
    for entry in quality["flow"]:
        print(f"{entry['patients']:>9,}  {entry['step']}")


def as_failure(error: Exception, log: Path | None = None) -> HeartlineError:
    """What to tell the user of any error. An unforeseen one goes to `log`, or to standard error."""
    if is_full_disk(error):
        return HeartlineError(
            "The disk is full. Here, that is the one with Heartline's state (HEARTLINE_HOME) or with TMPDIR: free "
            "some space, as 'heartline runs prune' does. On AWS, raise --volume-gb."
        )
    if isinstance(error, HeartlineError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return HeartlineError(f"A file could not be read or written: {error.strerror}.")
    if isinstance(error, MemoryError):
        return HeartlineError("The job ran out of memory. Use a larger machine, or --sample.")
    # Only the stack: a library's message may quote a patient's record.
    with log.open("a") if log else nullcontext(sys.stderr) as stream:
        traceback.print_tb(error.__traceback__, file=stream)
    return HeartlineError(f"An unexpected {type(error).__name__} ended the run. Its log shows where.")


def changed_model(version: object) -> HeartlineError:
    return HeartlineError(
        f"The file of model version {version} has changed since it was registered. Restore it, or train again."
    )


def failure_text(error: HeartlineError) -> str:
    """A failure as text that survives SageMaker, which keeps a job's words but not its exit status."""
    return f"{'InputError' if isinstance(error, InputError) else 'HeartlineError'}: {error}"


def failure_in(text: str) -> HeartlineError | None:
    """The failure that `failure_text` wrote, out of whatever SageMaker put around it."""
    found = re.search(r"\b(Input|Heartline)Error: (.*?)(, exit code: \d+)?\s*\Z", text, re.DOTALL)
    if not found:
        return None
    return InputError(found[2]) if found[1] == "Input" else HeartlineError(found[2])


def _report(failure: HeartlineError, job: str, root: Path) -> int:
    """Say why a job failed, and give its exit status."""
    print(failure_text(failure), file=sys.stderr, flush=True)
    with suppress(OSError):
        output = Path(os.environ.get("HEARTLINE_SAID") or root / "output")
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
        if name in ("train", "evaluate"):  # the build keeps to the limit by spilling
            from heartline.processing.engine.memory_watch import watch_memory

            watch_memory(lambda failure: os._exit(_report(failure, name, root)))
        JOBS[name](root)
    except Exception as error:
        return _report(as_failure(error), name, root)
    print(f"Finished {name}.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

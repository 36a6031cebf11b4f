"""A training run as an MLflow run: its study, metrics, report and model, and no patient's row.

MLflow starts its telemetry and changes the logging when it is imported, so only a child process imports it.
"""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heartline.common.errors import HeartlineError, InputError
from heartline.common.scratch import scratch_folder
from heartline.pipeline.runs.offline import code_path, python_module
from heartline.pipeline.runs.records import RunRecord
from heartline.processing.study import migrated

_FILES = ("model.tar.gz", "evaluation.json", "report.html")  # listed by name, so that no patients' table is ever sent
_MAX_PARAM = 6000  # characters, MLflow's limit. study.json has the whole value
_DEFAULT_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # by default a mistyped address is tried for minutes
    "MLFLOW_ALLOW_FILE_STORE": "true",  # MLflow refuses a folder as its store without this
}


@dataclass(frozen=True)
class MlflowRun:
    """Where an exported run is."""

    experiment: str
    mlflow_run: str  # its id
    is_new: bool  # False if an earlier export had put it there


def export(run: RunRecord, results: Path, uri: str, experiment: str | None) -> MlflowRun:
    if not uri.strip():
        raise InputError("Name MLflow's tracking URI, such as sqlite:///mlflow.db or https://HOST.")
    if absent := [name for name in _FILES if not (results / name).exists()]:
        raise HeartlineError(f"Run {run.id} no longer has its {absent[0]}, so it cannot be exported.")
    name = migrated(run.study).question_name
    tags = {
        "name": name,
        "status": run.status,
        "model_version": run.model_version,
        "data_fingerprint": run.data_fingerprint,
        "evaluated_on": run.evaluated_on,
        "sample": run.sample["size"] if run.sample else None,
        "version": run.versions.get("heartline"),
    }
    with scratch_folder() as files:
        for file in _FILES:
            shutil.copyfile(results / file, files / file)
        (files / "study.json").write_text(json.dumps(run.study, indent=1), encoding="utf-8")
        request = {
            "uri": uri.strip(),
            "experiment": experiment or name,
            "run": run.id,
            "started": int(run.started.timestamp() * 1000),
            "ended": int((run.ended or run.started).timestamp() * 1000),
            "tags": {f"heartline.{key}": str(value) for key, value in tags.items() if value},
            "params": _params(run.study),
            "metrics": _metrics(run),
            "files": str(files),
        }
        return MlflowRun(experiment or name, **_send(request))


def _params(study: dict[str, Any]) -> dict[str, str]:
    """A section's keys, such as training.folds. Deeper keys can be units or codes, which MLflow refuses as names."""
    params: dict[str, Any] = {}
    for key, value in study.items():
        params |= {f"{key}.{inner}": each for inner, each in value.items()} if isinstance(value, dict) else {key: value}
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in params.items()}
    return {key: text[:_MAX_PARAM] for key, text in texts.items()}


def _metrics(run: RunRecord) -> dict[str, float]:
    metrics = {name: value for name, value in run.metrics.items() if value is not None}
    for name, interval in run.intervals.items():
        if interval:
            metrics[f"{name}_low"], metrics[f"{name}_high"] = interval
    return metrics | {f"cohort.{name}": count for name, count in run.cohort.items() if isinstance(count, int)}


def _send(request: dict[str, Any]) -> dict[str, Any]:
    """Run the child process. It keeps the user's environment, which holds the credentials for MLflow's server."""
    settings = _DEFAULT_SETTINGS | dict(os.environ) | {"MLFLOW_DISABLE_TELEMETRY": "true", "PYTHONPATH": code_path()}
    command = python_module("heartline.pipeline.runs.mlflow_job")
    done = subprocess.run(command, input=json.dumps(request), env=settings, capture_output=True, text=True)
    if done.returncode:
        raise HeartlineError("MLflow could not be started. Check that 'python -c \"import mlflow\"' works.")
    answer = json.loads(done.stdout.splitlines()[-1])
    if "failure" in answer:
        raise HeartlineError(
            f"MLflow did not take the run ({answer['failure']}). Check that --mlflow is a tracking URI such as "
            "sqlite:///mlflow.db or https://HOST, that it can be reached, and that you may write to the experiment."
        )
    return answer

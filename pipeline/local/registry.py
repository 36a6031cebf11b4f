"""The local model registry: a folder for each version, with its own copy of the model."""

from functools import cache
from pathlib import Path

from heartline.common.errors import InputError
from heartline.common.files import file_digest
from heartline.pipeline.runs.models import question_in
from heartline.pipeline.runs.records import ModelStatus, ModelVersion, headline_metrics, now
from heartline.pipeline.runs.results import read_json
from heartline.pipeline.runs.state import home, rename_if_absent, save, state_folder


def register(draft: Path, run: str, data_fingerprint: str, name: str | None = None) -> int:
    """Make a folder with model.tar.gz and evaluation.json the next version, pending approval."""
    metrics = headline_metrics(read_json(draft / "evaluation.json") or {})
    while True:
        number = max(_numbers(), default=0) + 1
        entry = ModelVersion(
            version=number,
            name=name,
            created=now(),
            run=run,
            data_fingerprint=data_fingerprint,
            metrics=metrics,
            model="model.tar.gz",
            sha256=file_digest(draft / "model.tar.gz"),
        )
        save(entry, draft / "version.json")
        if rename_if_absent(draft, state_folder("models") / str(number)):
            return number


def versions() -> list[ModelVersion]:
    return [_located(_read(number)) for number in sorted(_numbers(), reverse=True)]


def read_file(number: int, name: str) -> bytes | None:
    file = _folder(number) / name
    return file.read_bytes() if file.exists() else None


def decide(number: int, status: ModelStatus, note: str | None) -> ModelVersion:
    if number not in _numbers():
        raise InputError(f"There is no model version {number}. 'heartline models list' shows them.")
    entry = _read(number).model_copy(update={"status": status, "note": note, "decided": now()})
    save(entry, _folder(number) / "version.json")
    return _located(entry)


def _numbers() -> list[int]:
    return [int(folder.name) for folder in home().glob("models/*") if folder.name.isdecimal()]


def _folder(number: int) -> Path:
    return home() / "models" / str(number)


def _read(number: int) -> ModelVersion:
    file = _folder(number) / "version.json"
    return ModelVersion.parse(file.read_bytes(), file)


def _located(entry: ModelVersion) -> ModelVersion:
    """The entry with its model's whole path, and with the name and digest that earlier releases did not store.

    The stored path is relative, so that the state folder can be moved.
    """
    file = _folder(entry.version) / entry.model
    sha256 = entry.sha256 or (file_digest(file) if file.is_file() else None)
    name = entry.name or _question_of(file, sha256)
    return entry.model_copy(update={"model": str(file), "sha256": sha256, "name": name})


@cache
def _question_of(file: Path, sha256: str | None) -> str | None:
    """Cached by the file's digest, since a server reads the registry at each request."""
    return question_in(file)

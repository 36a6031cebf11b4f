"""What MODEL names: a file, an s3:// address, a version in the registry, or `approved`."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path

from heartline.pipeline.runs.history import History
from heartline.pipeline.runs.records import ModelVersion
from heartline.pipeline.storage.locations import local_file
from heartline.processing.errors import InputError
from heartline.processing.output.files import file_digest

APPROVED = "approved"
ModelName = str | int | PathLike[str]


@contextmanager
def model_file(history: History, name: ModelName, aws: bool = False) -> Iterator[tuple[Path, ModelVersion | None]]:
    """The model's path on this machine, and its version. A version must still be the file that was registered."""
    if names_a_version(name):
        entry = find_version(history.models(), str(name), aws)
        with history.model_file(entry) as file:
            yield file, entry
        return
    with local_file(fspath(name)) as path:  # type: ignore[arg-type]
        file = path / "model.tar.gz" if path.is_dir() else path
        sha256 = file_digest(file) if file.is_file() else ""
        # A copy of a rejected model is that model. One file can be several versions: the last decision on it counts.
        same = [entry for entry in history.models() if entry.sha256 == sha256 or entry.model == name]
        yield path, max(same, key=lambda entry: (bool(entry.decided), entry.decided or entry.created), default=None)


def names_a_version(name: ModelName) -> bool:
    if not isinstance(name, str):
        return isinstance(name, int)
    if name != APPROVED and not (name.isascii() and name.isdecimal()):
        return False
    if Path(name).is_file() or Path(name, "model.tar.gz").exists():
        raise InputError(f"{name} could be a version or the model of that name here. Write ./{name}, or rename it.")
    return True


def find_version(models: list[ModelVersion], name: str, aws: bool = False) -> ModelVersion:
    """The version of this number, or the highest that is approved. `models` has the newest first."""
    flag = " --aws" if aws else ""
    for entry in models:
        if entry.status == APPROVED if name == APPROVED else entry.version == int(name):
            return entry
    if name == APPROVED:
        raise InputError(f"No model is approved. Approve one with 'heartline models approve VERSION{flag}'.")
    raise InputError(f"There is no model version {name}. 'heartline models list{flag}' shows them.")


def refuse_rejected(entry: ModelVersion | None) -> None:
    if entry and entry.status == "rejected":
        why = f" ({entry.note})" if entry.note else ""
        raise InputError(f"Model version {entry.version} was rejected{why}. Use another, such as '{APPROVED}'.")

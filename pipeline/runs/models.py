"""Finding a model by its file, s3:// address, version or `approved:NAME`, and refusing a rejected one."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

from heartline.common.errors import InputError
from heartline.common.files import file_digest
from heartline.pipeline.container import ChangedModelError
from heartline.pipeline.runs.history import History
from heartline.pipeline.runs.records import ModelVersion
from heartline.pipeline.storage.locations import local_file
from heartline.processing.study import migrated

if TYPE_CHECKING:
    from heartline.training.model import RiskModel

APPROVED = "approved"
ModelName = str | int | PathLike[str]
_CONTENT_DIGESTS: dict[tuple[str, str | None], str] = {}  # by a registered file and its SHA-256


@contextmanager
def model_file(history: History, name: ModelName, aws: bool = False) -> Iterator[tuple[Path, ModelVersion | None]]:
    """The model's path on this machine, and the version that has this file. A version's file must be unchanged."""
    if names_a_version(name):
        entry = find_version(history.models(), str(name), aws)
        with history.model_file(entry) as file:
            yield file, entry
        return
    with local_file(fspath(name)) as path:  # type: ignore[arg-type]
        file = path / "model.tar.gz" if path.is_dir() else path
        sha256 = file_digest(file) if file.is_file() else ""
        # One file can be several versions: the last decision on it counts.
        same = [entry for entry in history.models() if entry.sha256 == sha256 or entry.model == name]
        yield path, max(same, key=lambda entry: (bool(entry.decided), entry.decided or entry.created), default=None)


def names_a_version(name: ModelName) -> bool:
    if not isinstance(name, str):
        return isinstance(name, int)
    if name.partition(":")[0] != APPROVED and not (name.isascii() and name.isdecimal()):
        return False
    if Path(name).is_file() or Path(name, "model.tar.gz").exists():
        raise InputError(f"{name} could be a version or the model of that name here. Write ./{name}, or rename it.")
    return True


def approved_versions(models: list[ModelVersion]) -> dict[str | None, ModelVersion]:
    """The highest approved version of each question, by its name. `models` has the newest first."""
    return {entry.name: entry for entry in reversed(models) if entry.status == APPROVED}


def find_version(models: list[ModelVersion], name: str, aws: bool = False) -> ModelVersion:
    """The version of this number, or the approved one of the question that `name` gives, or of the only question."""
    flag = " --aws" if aws else ""
    if not name.startswith(APPROVED):
        for entry in models:
            if entry.version == int(name):
                return entry
        raise InputError(f"There is no model version {name}. 'heartline models list{flag}' shows them.")

    approved, question = approved_versions(models), name.removeprefix(f"{APPROVED}:")
    how_to_approve = f"Approve one with 'heartline models approve VERSION{flag}'."
    choices = ", ".join(sorted(f"{APPROVED}:{each}" if each else str(approved[each].version) for each in approved))
    if not approved:
        raise InputError(f"No model is approved. {how_to_approve}")
    if name == APPROVED:
        if len(approved) > 1:
            raise InputError(f"Several questions have an approved model. Name one of: {choices}.")
        return next(iter(approved.values()))
    if question not in approved:
        raise InputError(f"No model named '{question}' is approved. {how_to_approve} Or name one of: {choices}.")
    return approved[question]


def open_version(history: History, entry: ModelVersion) -> "RiskModel":
    from heartline.training.model import load_model  # XGBoost is slow to import

    with history.model_file(entry) as file:
        return load_model(file)


def question_in(file: Path) -> str | None:
    """The name of the question that a model file answers. None if the file is lost or damaged."""
    from heartline.training.model import load_model  # XGBoost is slow to import

    try:
        return migrated(load_model(file).study).question_name
    except InputError:
        return None


def last_decision(history: History, model: "RiskModel", models: list[ModelVersion]) -> ModelVersion | None:
    """Of the versions with this model's content, however it is packed, the one last approved or rejected."""
    name = migrated(model.study).question_name
    decided = [entry for entry in models if entry.status != "pending" and entry.name == name]
    for entry in sorted(decided, key=lambda entry: entry.decided or entry.created, reverse=True):
        # Another release may compute another digest of the same model, so the registry stores none.
        file = (entry.model, entry.sha256)
        if file not in _CONTENT_DIGESTS:
            try:
                _CONTENT_DIGESTS[file] = open_version(history, entry).digest
            except (InputError, ChangedModelError):  # its file is lost, so it has no content to match
                continue
        if _CONTENT_DIGESTS[file] == model.digest:
            return entry
    return None


def refuse_rejected(history: History, model: "RiskModel", version: int | None) -> None:
    """Raise if the registry now rejects this model: as this version or, if that is undecided, by its content."""
    models = history.models()
    entry = next((each for each in models if each.version == version and each.status != "pending"), None)
    entry = entry or last_decision(history, model, models)
    if entry and entry.status == "rejected":
        why = f" ({entry.note})" if entry.note else ""
        twin = f", and version {version} is the same model" if version not in (None, entry.version) else ""
        other = f"{APPROVED}:{entry.name}" if entry.name else APPROVED
        raise InputError(f"Model version {entry.version} was rejected{why}{twin}. Use another, such as '{other}'.")

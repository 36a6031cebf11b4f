"""The request for a scoring run, and how it becomes the pipeline's inputs and parameters, locally and on AWS."""

import json
import shutil
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from heartline.common.errors import InputError
from heartline.pipeline.container import ACCEPTED
from heartline.pipeline.runs.models import APPROVED, names_a_version
from heartline.pipeline.runs.records import RunRecord, now
from heartline.pipeline.runs.variant import Variant
from heartline.pipeline.storage.locations import describe_data
from heartline.processing.study import load_study


@dataclass(frozen=True)
class ScoringRequest:
    data: str
    model: str = APPROVED  # or approved:NAME, or a version's number
    study: Path | None = None
    as_of: date | None = None
    data_end: date | None = None
    accept: tuple[str, ...] = ()
    format: str = "csv"

    def __post_init__(self) -> None:
        if not names_a_version(self.model):
            raise InputError(
                f"The scoring pipeline takes its model from the registry: give a version, or '{APPROVED}:NAME'."
            )

    @property
    def variant(self) -> Variant:
        return Variant(scoring=True)

    def new_record(self, run_id: str, where: Literal["local", "docker", "aws"]) -> RunRecord:
        versions = {name: version(name) for name in ("heartline", "sagemaker")}
        return RunRecord(
            id=run_id, kind="scoring", where=where, started=now(), data=describe_data(self.data), versions=versions
        )

    def write_study(self, folder: Path) -> None:
        """The user's study as study.toml, with its steps' files: the layout that a scheduled run reads too."""
        folder.mkdir(parents=True)
        if self.accept:  # in a file, since a job's settings hold only 256 characters each
            (folder / ACCEPTED).write_text(json.dumps(self.accept), encoding="utf-8")
            (folder / "study.toml").touch()
        if not self.study:
            return
        shutil.copyfile(self.study, folder / "study.toml")
        for step in load_study(self.study).steps:
            if step.file and step.source is not None:
                if not (folder / step.file).resolve().is_relative_to(folder.resolve()):
                    raise InputError(f"The scoring pipeline needs {step.file} in the study's folder, or below it.")
                (folder / step.file).parent.mkdir(parents=True, exist_ok=True)
                (folder / step.file).write_bytes(step.source)

    def parameters(self, data_uri: str, study_uri: str) -> dict[str, Any]:
        given = {"StudyUri": (self.study or self.accept) and study_uri, "AsOf": self.as_of, "DataEnd": self.data_end}
        chosen = {name: str(value) for name, value in given.items() if value}
        return {"DataUri": data_uri, "ModelVersion": self.model, "ScoresFormat": self.format, **chosen}

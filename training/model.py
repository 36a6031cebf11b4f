"""A trained model, and its files: plain JSON throughout, so that opening one runs no code."""

import gzip
import hashlib
import io
import json
import tarfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb
from pydantic import Field

from heartline.processing.errors import InputError
from heartline.processing.features.vocabulary import Term
from heartline.training.drift import Distribution
from heartline.training.estimators.covariates import Covariate, Subjects
from heartline.training.estimators.encoding import Input, ModelPart, column_of
from heartline.training.estimators.hazards import Predictor
from heartline.training.estimators.linear import code_inputs_of
from heartline.training.estimators.trees import Candidate, TreeLayout
from heartline.training.first_release import from_format_1
from heartline.training.rows import Rows

MODEL_FORMAT = 2
MANIFEST, RECORD, TREES = "manifest.json", "heartline.json", "xgboost.json"
MAX_MEGABYTES = 512
SUMMARIES = {
    "days_since": "days since the last record",
    "count": "records",
    "last": "last value",
    "mean": "mean",
    "min": "least",
    "max": "greatest",
    "first": "first value",
    "slope": "change in a day",
}


class Record(ModelPart):
    """All of a model except its trees."""

    study: dict[str, Any]
    columns: list[str]  # of the feature table, in order
    inputs: list[Input]  # the listed ones
    vocabulary: list[Term] = Field(default_factory=list)  # the codes that it uses
    profile: dict[str, Any] | None = None  # of the training records, as quality.json has it
    predictor: Predictor  # the trees add to its outcome's margin
    layout: TreeLayout | None  # of the trees, if there are any
    linear: Predictor  # the same without trees
    age_and_sex: Predictor
    threshold: float
    evident: list[str] | None = None  # what may be given as a reason. None is everything
    # In all training rows and in the latest ones. Drift is the distance to the nearer.
    distributions: dict[str, list[Distribution]] = Field(default_factory=dict)
    risks: list[Distribution] = Field(default_factory=list)
    candidates: list[Candidate]
    chosen: Candidate | None
    cross_validated: dict[str, float] = Field(default_factory=dict)  # within the training patients
    trained_on: dict[str, int]
    held_out: bool = False  # whether the test split was kept out of training
    survivors_only: bool = False  # the training records held no death
    labels_from_file: bool = False  # and not from the study's outcome
    recalibrated_on: dict[str, int] | None = None
    population: list[int]  # a sketch of the patients that it learnt from, for `overlaps`
    versions: dict[str, str]


@dataclass(frozen=True)
class RiskModel:
    record: Record
    booster: xgb.Booster | None

    @property
    def inputs(self) -> list[str]:
        """The listed inputs, which every row needs."""
        return [each.name for each in self.record.inputs]

    @cached_property
    def code_inputs(self) -> list[str]:
        """The inputs from codes that it uses. A row without one has had no record of that code."""
        return code_inputs_of(self._covariates)

    @property
    def _covariates(self) -> list[Covariate]:
        return self.record.predictor.covariates + (self.record.layout.covariates if self.record.layout else [])

    @property
    def threshold(self) -> float:
        return self.record.threshold

    @property
    def study(self) -> dict[str, Any]:
        return self.record.study

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the model's content, however it is packed."""
        return hashlib.sha256(json.dumps(_digests(self._files())).encode()).hexdigest()

    def table(self, rows: Rows | pd.DataFrame) -> pd.DataFrame:
        """The rows as one table, with a column for each of `code_inputs` that they have."""
        table = rows.with_codes(self.code_inputs) if isinstance(rows, Rows) else rows
        for name in self.inputs:
            column_of(table, name)
        return table

    def risk(self, rows: Rows | pd.DataFrame) -> np.ndarray:
        """Each row's chance of the outcome within the study's horizon."""
        table, predictor = self.table(rows), self.record.predictor
        return predictor.risk_at(predictor.outcome.margin(table) + self.from_trees(table), table)

    def from_trees(self, table: pd.DataFrame) -> np.ndarray:
        layout = self.record.layout
        return layout.margin(self.booster, table) if layout and self.booster and len(table) else np.zeros(len(table))

    def contributions(self, rows: Rows | pd.DataFrame) -> pd.DataFrame:
        """SHAP values: what each input adds to the log of each row's hazard, against the average training row."""
        table, layout = self.table(rows), self.record.layout
        parts = [(effect.covariate.input, effect.values(table)) for effect in self.record.predictor.outcome.effects]
        if layout and self.booster and len(table):
            parts += zip(layout.sources, layout.margin(self.booster, table, by_column=True).T, strict=True)
        totals = dict.fromkeys(self.inputs, np.zeros(len(table)))
        for name, part in parts:
            totals[name] = totals.get(name, 0) + part
        return pd.DataFrame(totals, index=table.index)

    def is_flag(self, name: str) -> bool:
        """Whether the model asks of an input from a code only if there is a record."""
        return {each.kind for each in self._covariates if each.input == name} == {"ever"}

    def as_shown(self, table: pd.DataFrame, name: str) -> pd.Series:
        """An input from a code as `title` words it, for charts and analyses."""
        if self.is_flag(name):
            return table[name].notna().astype(float)
        return table[name].fillna(0) if ":count_" in name else table[name]

    def title(self, name: str, with_summary: bool = True) -> str:
        """An input in words. One from a code reads "Body weight (loinc/29463-7), mean in 365 days"."""
        if name not in self.code_inputs:
            return name
        code, _, summary = name.rpartition(":")
        description = next((term.description for term in self.record.vocabulary if term.code == code), "")
        description = description or Subjects(self.study)(name, from_code=True)  # its name in the study, if it has one
        title = code if description == code else f"{description} ({code})"
        if not with_summary or self.is_flag(name):
            return title
        what, _, window = (summary, "", "") if summary in SUMMARIES else summary.rpartition("_")
        return f"{title}, {SUMMARIES[what]}" + f" in {window[:-1]} days" * bool(window)

    def save(self, folder: Path) -> None:
        for name, content in self._with_manifest().items():
            (folder / name).write_bytes(content)

    def pack(self, file: Path) -> None:
        """Write a model.tar.gz. It holds no time of day, so the same model gives the same bytes."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, content in self._with_manifest().items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        file.write_bytes(gzip.compress(archive.getvalue(), mtime=0))

    def _files(self) -> dict[str, bytes]:
        trees = {TREES: bytes(self.booster.save_raw("json"))} if self.booster else {}
        return {RECORD: self.record.model_dump_json(indent=1).encode(), **trees}

    def _with_manifest(self) -> dict[str, bytes]:
        files = self._files()
        manifest = {"format_version": MODEL_FORMAT, "sha256": _digests(files)}
        return files | {MANIFEST: json.dumps(manifest, indent=1).encode()}


def load_model(path: Path | str) -> RiskModel:
    """Open a model.tar.gz, a folder that holds one, or its unpacked files."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no model at {path}. Name the model.tar.gz that 'heartline run' wrote.")
    try:
        files = _read_files(path)
        manifest = json.loads(files.pop(MANIFEST))
        if manifest["format_version"] > MODEL_FORMAT:
            raise InputError(
                f"{path} is in model format {manifest['format_version']}, and this Heartline reads up to "
                f"{MODEL_FORMAT}. Upgrade Heartline to use it."
            )
        files = {name: files[name] for name in manifest["sha256"]}  # a folder may still hold an earlier model's trees
        if manifest["sha256"] != _digests(files):
            raise ValueError("changed since it was written")
        stored = json.loads(files[RECORD])
        record = Record.model_validate(from_format_1(stored) if manifest["format_version"] == 1 else stored)
        return RiskModel(record, xgb.Booster(model_file=bytearray(files[TREES])) if record.layout else None)
    except (KeyError, TypeError, ValueError, EOFError, tarfile.TarError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or is not a Heartline model. Name the model.tar.gz that 'heartline run' wrote."
        ) from error


def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _read_files(path: Path) -> dict[str, bytes]:
    """The model's files by name. An archive is read in memory, so nothing in it can reach the disk."""
    names = (MANIFEST, RECORD, TREES)
    if (path / "model.tar.gz").is_file():
        path = path / "model.tar.gz"
    if path.is_dir():
        return {name: (path / name).read_bytes() for name in names if (path / name).is_file()}
    with gzip.open(path) as packed:
        content = packed.read(MAX_MEGABYTES * 2**20 + 1)
    if len(content) > MAX_MEGABYTES * 2**20:
        raise InputError(f"{path} unpacks to over {MAX_MEGABYTES} MB, so it is not a Heartline model.")
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        members = {member.name.removeprefix("./"): member for member in archive if member.type == tarfile.REGTYPE}
        return {name: file.read() for name in names if name in members and (file := archive.extractfile(members[name]))}

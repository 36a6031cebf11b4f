"""A trained model, and its files: plain JSON throughout, so that opening one runs no code."""

import gzip
import hashlib
import io
import json
import tarfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb
from pydantic import Field

from heartline.common.errors import InputError
from heartline.processing.features.vocabulary import Term
from heartline.processing.study.modelling import MAX_FOLDS
from heartline.training.drift import Distribution
from heartline.training.estimators.columns import in_parts
from heartline.training.estimators.encoding import Input, ModelPart, column_of
from heartline.training.estimators.format_2 import DenseLayout
from heartline.training.estimators.hazards import HazardModel, Predictor, Trees
from heartline.training.estimators.jackknife import Jackknife
from heartline.training.estimators.trees import Candidate, TreeLayout
from heartline.training.input_names import Subjects, code_of, summary_in_words, summary_of
from heartline.training.older_formats import format_1_as_2, from_format_2, from_format_3
from heartline.training.rows import Rows

MODEL_FORMAT = 4
MANIFEST, RECORD, TREES = "manifest.json", "heartline.json", "xgboost.json"
REFITS = [f"refit-{number}.json" for number in range(1, MAX_FOLDS + 1)]  # the trees of the jackknife's refits
MAX_MEGABYTES = 512
EXPLAINED_AT_A_TIME = 2000  # rows, each of which has a number for every input


class Record(ModelPart):
    """All of a model except its trees."""

    study: dict[str, Any]
    columns: list[str]  # of the feature table, in order
    inputs: list[Input]  # the listed ones
    vocabulary: list[Term] = Field(default_factory=list)  # the codes that it uses
    profile: dict[str, Any] | None = None  # of the training records, as quality.json has it
    predictor: Predictor  # the trees add to its outcome's margin
    layout: TreeLayout | DenseLayout | None  # of the trees, if there are any
    linear: Predictor  # the linear model alone
    xgboost: Predictor | None = None  # what the trees add their whole output to, when they stand alone
    age_and_sex: Predictor
    jackknife: Jackknife | None = None  # which gives each risk its range. Formats 1 to 3 have none
    threshold: float
    # In all training rows and in the latest ones. Drift is the distance to the nearer.
    distributions: dict[str, list[Distribution]] = Field(default_factory=dict)
    risks: list[Distribution] = Field(default_factory=list)
    candidates: list[Candidate]
    chosen: Candidate | None
    cross_validated: dict[str, float] = Field(default_factory=dict)  # within the training patients
    parameters: dict[str, int] = Field(default_factory=dict)  # of the linear model: `effective`, and `offered`
    trained_on: dict[str, int]
    held_out: bool = False  # whether the test split was kept out of training, as in formats 1 and 2 it could be
    survivors_only: bool = False  # the training records held no death
    labels_from_file: bool = False  # and not from the study's outcome
    recalibrated_on: dict[str, int] | None = None
    population: list[int]  # a sketch of the patients that it learnt from, for `overlaps`
    versions: dict[str, str]

    @property
    def is_trees_alone(self) -> bool:
        """As the first release's models are."""
        return self.predictor.scale == "odds" and isinstance(self.layout, DenseLayout)


@dataclass(frozen=True)
class RiskModel:
    record: Record
    booster: xgb.Booster | None
    refits: tuple[xgb.Booster, ...] = ()
    # The format and the files that it was read from. It is written as those again, and so keeps its digest.
    _stored: list[tuple[int, dict[str, bytes]]] = field(default_factory=list, init=False, repr=False, compare=False)

    @cached_property
    def parts(self) -> dict[str, HazardModel]:
        """The model itself as `blend`, and what it is compared with: `age_and_sex`, `linear` and perhaps `xgboost`."""
        record = self.record
        trees = Trees(record.layout, self.booster, self.refits) if record.layout and self.booster else None
        parts = {
            "blend": HazardModel(record.predictor, trees, record.jackknife),
            "age_and_sex": HazardModel(record.age_and_sex),
            "linear": HazardModel(record.linear),
        }
        if record.xgboost and trees:
            parts["xgboost"] = HazardModel(record.xgboost, trees.at_share(1))
        return parts

    @property
    def inputs(self) -> list[str]:
        """The listed inputs, which every row needs."""
        return [each.name for each in self.record.inputs]

    @cached_property
    def code_inputs(self) -> list[str]:
        """The inputs from codes that it uses. A row without one has had no record of that code."""
        layout = self.record.layout
        return sorted(self.record.predictor.code_inputs | (layout.code_inputs if layout else set()))

    @property
    def threshold(self) -> float:
        return self.record.threshold

    @property
    def study(self) -> dict[str, Any]:
        return self.record.study

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the model's content, however it is packed."""
        return hashlib.sha256(json.dumps(_digests(self._files()[1])).encode()).hexdigest()

    def table(self, rows: Rows | pd.DataFrame) -> pd.DataFrame:
        """The rows as one table, with a column for each of `code_inputs` that they have. There may be thousands."""
        self._checked(rows)
        return rows.with_codes(self.code_inputs) if isinstance(rows, Rows) else rows

    def risk(self, rows: Rows | pd.DataFrame, since: np.ndarray | float = 0) -> np.ndarray:
        """Each row's chance of the outcome within the study's horizon, or in what is left `since` a share of it.

        It depends on that row alone, to the last bit. Given `Rows`, memory does not grow with the number of inputs.
        """
        return self.parts["blend"].risk(self._checked(rows), since=since)

    def risk_and_range(self, rows: Rows | pd.DataFrame, since: np.ndarray | float = 0) -> dict[str, np.ndarray]:
        """`risk` as above, and unless the model is of an older format its 95% range, `risk_low` and `risk_high`."""
        return self.parts["blend"].risk_and_range(self._checked(rows), since)

    def contributions(self, rows: Rows | pd.DataFrame) -> pd.DataFrame:
        """SHAP values: what each input adds to each row's log hazard of the outcome, or log odds, against the average.

        They cover the linear model and the trees, each at its share in the blend. A row's values add up to its log
        hazard, less a constant and the calendar trend. An input that acts only on the hazard of death has none.
        """
        blend, found = self.parts["blend"], []
        for part in in_parts(self._checked(rows), EXPLAINED_AT_A_TIME):
            totals = dict.fromkeys(self.inputs, np.zeros(len(part)))
            for source in (blend.predictor.outcome, blend.trees):
                for name, values in source.contributions(part) if source else ():
                    totals[name] = totals.get(name, 0) + values
            found.append(np.array(list(totals.values())).T)
        index = rows.table.index if isinstance(rows, Rows) else rows.index
        return pd.DataFrame(np.concatenate(found), index, list(totals), copy=False)

    def _checked(self, rows: Rows | pd.DataFrame) -> Rows:
        rows = Rows.of(rows)
        for name in self.inputs:
            if name not in rows.table:
                column_of(rows.table, name)
        return rows

    def is_from_code(self, name: str) -> bool:
        return name in self._uses_value

    def is_flag(self, name: str) -> bool:
        """Whether the model asks of an input from a code only if there is a record."""
        return name.endswith(":days_since") and not self._uses_value.get(name, True)

    @cached_property
    def _uses_value(self) -> dict[str, bool]:
        predictor, layout = self.record.predictor, self.record.layout
        hazards = [each for each in (predictor.outcome, predictor.death) if each]
        columns = [curve.column for hazard in hazards for curve in hazard.curves]
        covariates = [effect.covariate for hazard in hazards for effect in hazard.effects]
        if isinstance(layout, TreeLayout):
            columns += [feature.column for feature in layout.features.values()]
        elif layout:
            covariates += layout.covariates
        valued = {each.input for each in columns if each.low < each.high}
        valued |= {each.input for each in covariates if each.kind != "ever"}
        return {name: name in valued for name in self.code_inputs}

    def as_shown(self, table: pd.DataFrame, name: str) -> pd.Series:
        """An input from a code as `title` words it, for charts and analyses."""
        if self.is_flag(name):
            return table[name].notna().astype(float)
        return table[name].fillna(0) if ":count" in name else table[name]

    def title(self, name: str, with_summary: bool = True) -> str:
        """An input in words. One from a code reads "Body weight (loinc/29463-7), mean in 365 days"."""
        if not self.is_from_code(name):
            return name
        code = code_of(name)
        description = self._descriptions.get(code) or self.subjects(name, from_code=True)  # or the study's name
        title = code if description == code else f"{description} ({code})"
        return f"{title}, {summary_in_words(summary_of(name))}" if with_summary and not self.is_flag(name) else title

    @cached_property
    def _descriptions(self) -> dict[str, str]:
        return {term.code: term.description for term in self.record.vocabulary}

    @cached_property
    def subjects(self) -> Subjects:
        return Subjects(self.study)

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

    def _files(self) -> tuple[int, dict[str, bytes]]:
        if self._stored:
            return self._stored[0]
        boosters = zip([TREES, *REFITS], [self.booster, *self.refits], strict=False)
        trees = {name: bytes(booster.save_raw("json")) for name, booster in boosters if booster}
        return MODEL_FORMAT, {RECORD: self.record.model_dump_json(exclude_defaults=True).encode(), **trees}

    def _with_manifest(self) -> dict[str, bytes]:
        version, files = self._files()
        manifest = {"format_version": version, "sha256": _digests(files)}
        return files | {MANIFEST: json.dumps(manifest, indent=1).encode()}


def needed_inputs(model: RiskModel) -> list[str]:
    """The listed inputs that have a term in one of the hazards, or that a tree splits on, in their order."""
    predictor, layout = model.record.predictor, model.record.layout
    used = set()
    for hazard in filter(None, (predictor.outcome, predictor.death)):
        used |= {curve.column.input for curve in hazard.curves}
        used |= {effect.covariate.input for effect in hazard.effects}
    if isinstance(layout, DenseLayout) and model.booster:  # which lists every input, split on or not
        used |= {layout.sources[int(feature.removeprefix("f"))] for feature in model.booster.get_score()}
    elif layout:
        used |= set(layout.sources.values())
    return [name for name in model.inputs if name in used]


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
        version = manifest["format_version"]
        if version == 1:
            version, files = 2, {RECORD: format_1_as_2(json.loads(files[RECORD])), TREES: files[TREES]}
        stored = json.loads(files[RECORD])
        stored = from_format_2(stored) if version == 2 else stored
        record = Record.model_validate(from_format_3(stored) if version <= 3 else stored)
        model = RiskModel(record, None)
        if record.layout:
            names = [TREES, *REFITS[: len(record.jackknife.centres) if record.jackknife else 0]]
            booster, *refits = (xgb.Booster(model_file=bytearray(files[name])) for name in names)
            model = RiskModel(record, booster, tuple(refits))
        model._stored.append((version, files))
        return model
    except (KeyError, TypeError, ValueError, EOFError, tarfile.TarError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or is not a Heartline model. Name the model.tar.gz that 'heartline run' wrote."
        ) from error


def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _read_files(path: Path) -> dict[str, bytes]:
    """The model's files by name. An archive is read in memory, so nothing in it can reach the disk."""
    names = (MANIFEST, RECORD, TREES, *REFITS)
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

"""Trained models: using them, and their place in the registry."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from heartline.pipeline.api.arguments import Data, Day, Location, StudyKeys, as_day, as_keys, local_folder, located
from heartline.pipeline.api.progress import showing_progress
from heartline.pipeline.api.results import Evaluation, facts_table
from heartline.pipeline.api.tables import build_table, link_of, load_study, tell
from heartline.pipeline.runs.history import open_history
from heartline.pipeline.runs.models import APPROVED, Fetched, ModelName, fetch_model, refuse_rejected
from heartline.pipeline.runs.records import ModelStatus, checked_note
from heartline.pipeline.runs.results import read_json
from heartline.processing.errors import InputError
from heartline.processing.output.files import whole_file, whole_files
from heartline.processing.scratch import scratch_folder
from heartline.processing.sources import fingerprint, source_files
from heartline.processing.step import process
from heartline.processing.study import Study, migrated, stored_study
from heartline.training import recalibrate, train
from heartline.training.evaluation import cross_validation
from heartline.training.rows import Rows
from heartline.training.scoring.files import score_to_files

if TYPE_CHECKING:
    from heartline.pipeline.aws.endpoint import Endpoint


class Scores(pd.DataFrame):
    """Each scored patient's risk and reasons, highest first, as the file of `heartline score` has them."""

    _metadata = ["unscored", "drift", "quality"]  # noqa: RUF012
    unscored: pd.DataFrame  # everyone else, with the reason
    drift: dict[str, Any]
    quality: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model. `study` arguments say only how to read other records, as `--study` does for the commands."""

    _fetched: Fetched
    _aws: bool = False
    _stack: str | None = None

    def __repr__(self) -> str:
        version = f" {self.version}, {self.status}" if self.version else ""
        return f"<Model{version}: {self.study.outcome.name} within {self.study.horizon}>"

    @property
    def version(self) -> int | None:
        return self._fetched.version

    @property
    def status(self) -> str | None:
        """In the registry, when the model was opened."""
        return self._fetched.registered.status if self._fetched.registered else None

    @property
    def study(self) -> Study:
        return migrated(self._fetched.model.study)

    @property
    def threshold(self) -> float:
        return self._fetched.model.threshold

    @property
    def digest(self) -> str:
        return self._fetched.model.digest

    @property
    def inputs(self) -> list[str]:
        return [*self._fetched.model.inputs, *self._fetched.model.code_inputs]

    def score(
        self,
        data: Data,
        *,
        as_of: Day = None,
        study: StudyKeys = None,
        data_end: Day = None,
        out: Location | None = None,
        quiet: bool = False,
    ) -> Scores:
        """Each eligible patient's risk on `as_of`, by default the data's end. `out` is a .csv or .parquet file.

        >>> scores = heartline.load_model(1).score(records, quiet=True)
        >>> len(scores) + len(scores.unscored) == len(records["patients"])
        True
        """
        applied = self._applied(study, data_end)
        with showing_progress(quiet), located(data) as location:
            found, drift = score_to_files(self._current(), location, Path(out) if out else None, applied, as_day(as_of))
        tell([f"{len(found.unscored):,} patients were not scored: see `.unscored`.", *found.notes], quiet)
        scores = Scores(found.scores)
        scores.unscored, scores.drift, scores.quality = found.unscored, drift, found.quality
        return scores

    def features(self, data: Data, *, study: StudyKeys = None, data_end: Day = None) -> pd.DataFrame:
        """The feature table of other records, as this model needs it, with a column for each of its inputs."""
        model = self._fetched.model
        table = build_table(data, self._applied(study, data_end), vocabulary=model.record.vocabulary)
        link = link_of(table)
        return model.table(link.rows(table)) if link else table

    def predict(self, rows: pd.DataFrame) -> pd.Series:
        """The risk for each row of a feature table.

        >>> model = heartline.load_model(1)
        >>> bool(model.predict(heartline.features(records, study=model.study, quiet=True)).between(0, 1).all())
        True
        """
        refuse_rejected(self._current().registered)
        model = self._fetched.model
        if not isinstance(rows, pd.DataFrame):
            raise InputError(f"`predict` takes a DataFrame of rows, not a {type(rows).__name__}.")
        if set(model.code_inputs) <= set(rows):
            return pd.Series(model.risk(rows), rows.index, name="risk")
        # Without its column, a code would pass for one that the patient never had, and the risk would be wrong.
        link, needed = link_of(rows), {(term.code, term.unit) for term in model.record.vocabulary}
        has_all = link and needed <= {(term.code, term.unit) for term in link.codes.vocabulary}
        if not (
            link and has_all and {name.rpartition(":")[2] for name in model.code_inputs} <= {*link.codes.summaries}
        ):
            absent = next(name for name in model.code_inputs if name not in rows)
            raise InputError(f"The rows lack inputs of the model, such as {absent}. Make them with `model.features`.")
        return pd.Series(model.risk(link.rows(rows)), rows.index, name="risk")

    def evaluate(
        self,
        data: Data,
        *,
        study: StudyKeys = None,
        data_end: Day = None,
        first: Day = None,
        last: Day = None,
        out: Location | None = None,
    ) -> Evaluation:
        """Test the model on other records, on the index dates from `first` to `last`. `out` gets the report.

        >>> heartline.load_model(1).evaluate(other_records).metrics["auc"] > 0.6
        True
        """
        from heartline.training.evaluation.evaluate import validate

        model, applied = self._fetched.model, self._applied(study, data_end)
        dates = {"first": as_day(first), "last": as_day(last)}
        with showing_progress(), local_folder(data, applied) as records, scratch_folder() as work:
            quality = process(
                records, work / "features", applied, vocabulary=model.record.vocabulary, for_training=False
            )
            validate(model, work / "features", work / "results", data_fingerprint=fingerprint(records), **dates)
            if out:
                with whole_files(Path(out), "evaluate", source_files(records)) as draft:
                    shutil.copytree(work / "results", draft, dirs_exist_ok=True)
            details = read_json(work / "results" / "evaluation.json") or {}
            return Evaluation(details, quality, pd.read_parquet(work / "results" / "predictions.parquet"))

    def recalibrate(self, data: Data, *, study: StudyKeys = None, data_end: Day = None) -> "Model":
        """A new model whose risks are right on average for other records.

        >>> heartline.load_model(1).recalibrate(other_records).save("other.tar.gz")
        """
        model = self._fetched.model
        table = build_table(data, self._applied(study, data_end), vocabulary=model.record.vocabulary)
        return Model(Fetched(recalibrate.recalibrate(model, _rows_of(table), table.attrs["quality"]["deaths"]), None))

    def save(self, file: Location) -> None:
        """Write the model as a .tar.gz, which `load_model` and the commands open."""
        with whole_file(Path(file), "recalibrate") as draft:
            self._fetched.model.pack(draft)

    def approve(self, note: str | None = None) -> "Model":
        """Mark this version as approved, and give it as it then stands.

        >>> heartline.load_model(1).approve("Reviewed").status
        'approved'
        """
        return self._decide("approved", note)

    def reject(self, note: str | None = None) -> "Model":
        """Mark this version as rejected, so that it scores nobody."""
        return self._decide("rejected", note)

    def deploy(
        self, *, instance: str | None = None, image: str | None = None, wait: bool = True, **size: int
    ) -> "Endpoint":
        """Serve this version on AWS: serverless (`memory_mb`, `max_concurrency`), or on an `instance` (`instances`)."""
        from heartline.pipeline.aws import endpoint

        if not (self._aws and self.version):
            raise InputError("Only a version in the registry on AWS can be deployed. Open it with aws=True.")
        hosting = endpoint.RealTime(instance, **size) if instance else endpoint.Serverless(**size)
        with showing_progress():
            return endpoint.deploy(self.version, hosting, stack=self._stack, image=image, wait=wait)

    def serve(self, port: int = 8080) -> None:
        """Answer requests for risks on 127.0.0.1, as an endpoint would, until interrupted."""
        from heartline.training.scoring.serve import serve

        refuse_rejected(self._current().registered)
        with scratch_folder() as folder:
            self._fetched.model.save(folder)
            serve(folder, "127.0.0.1", port)

    def _applied(self, study: StudyKeys, data_end: Day) -> Study:
        return stored_study(self._fetched.model.study, as_keys(study), as_day(data_end))

    def _current(self) -> Fetched:
        """A notebook may hold a model for days, in which someone else may reject it."""
        if not self.version:
            return self._fetched
        entries = [each for each in open_history(self._aws, self._stack).models() if each.version == self.version]
        return replace(self._fetched, registered=entries[0] if entries else self._fetched.registered)

    def _decide(self, status: ModelStatus, note: str | None) -> "Model":
        if not self.version:
            raise InputError("This model is not in the registry. A run registers one when it passes the gate.")
        entry = open_history(self._aws, self._stack).decide(self.version, status, checked_note(note))
        return replace(self, _fetched=replace(self._fetched, registered=entry))

    def _repr_html_(self) -> str:
        model, entry, counts = self._fetched.model, self._fetched.registered, self._fetched.model.record.trained_on
        return facts_table(
            {
                "Predicts": f"{self.study.outcome.name} within {self.study.horizon}",
                "Version": entry and f"{entry.version}, {entry.status}",
                "Note": entry and entry.note,
                "AUROC": entry and entry.metrics.get("auc") and f"{entry.metrics['auc']:.3f}",
                "Trained on": f"{counts['patients']:,} patients, {counts['positive_patients']:,} with the outcome",
                "Inputs": f"{len(model.inputs)} listed, and {len(model.code_inputs)} from codes",
                "Flags from": f"a risk of {self.threshold:.1%}",
                "Digest": self.digest[:12],
            }
        )


def load_model(name: ModelName = APPROVED, *, aws: bool = False, stack: str | None = None) -> Model:
    """Open a model by its file, its s3:// address or its version. "approved" is the latest such version.

    >>> heartline.load_model(1).study.horizon
    '5 years'
    """
    return Model(fetch_model(name, aws=aws, stack=stack), aws, stack)


def list_models(*, aws: bool = False, stack: str | None = None) -> pd.DataFrame:
    """One row for each registered version, newest first.

    >>> heartline.list_models().index.min().item()
    1
    """
    facts = ["version", "status", "created", "run", "note"]
    rows = [{name: getattr(each, name) for name in facts} | each.metrics for each in open_history(aws, stack).models()]
    return pd.DataFrame(rows, columns=None if rows else facts).set_index("version")


def undeploy(version: int | None = None, *, stack: str | None = None) -> "Endpoint":
    """Remove the stack's endpoint on AWS, with `version` only if it serves that one."""
    from heartline.pipeline.aws import endpoint

    return endpoint.undeploy(version, stack=stack)


def _rows_of(table: pd.DataFrame) -> Rows:
    link = link_of(table)
    plain = table.assign(index_date=pd.to_datetime(table["index_date"]))
    plain.attrs = {}  # pandas would copy them at each of training's many steps
    return link.rows(plain) if link else Rows.of(plain)


def _study_for(rows: pd.DataFrame, study: StudyKeys | Study) -> Study:
    """The study that made the rows, with the given settings for training. Under any other, the model would be wrong."""
    given, link = load_study(study), link_of(rows)
    if not link:
        if study is None:
            raise InputError("These rows do not say which study made them. Pass that study too.")
        return given
    if study is None:
        return link.study
    own, made, default = (each.for_processing().model_dump() for each in (given, link.study, load_study()))
    if own not in (made, default):
        key = next(key for key in own if own[key] != made[key])
        raise InputError(f"The rows were made with another `{key}`. Make them again with this study.")
    return link.study.model_copy(update={key: getattr(given, key) for key in ("training", "validation", "gate")})


def fit(rows: pd.DataFrame, study: StudyKeys | Study = None) -> Model:
    """Train on all these rows of a feature table, as the pipeline's Train step does. Nothing is tested or registered.

    The question is that of the study which made the rows, so `study` need only have settings for training.

    >>> rows = heartline.features(records, quiet=True)
    >>> heartline.fit(rows, {"training": {"model": "linear"}})
    <Model: heart failure within 5 years>
    """
    with showing_progress():
        model = train.fit(_rows_of(rows), _study_for(rows, study))
    if quality := rows.attrs.get("quality"):
        model = train.with_facts(model, quality)
    return Model(Fetched(model, None))


def cross_validate(rows: pd.DataFrame, study: StudyKeys | Study = None, folds: int = 5) -> pd.DataFrame:
    """The rows that have a label, each with its `risk` from a model that never saw its patient.

    >>> rows = heartline.features(records, quiet=True)
    >>> len(heartline.cross_validate(rows, {"training": {"model": "linear"}}, folds=2)) == int(rows["label"].count())
    True
    """
    prepared = _rows_of(rows)
    with showing_progress():
        predicted = cross_validation.cross_validate(prepared, _study_for(rows, study), folds).predictions
    return predicted.set_axis(rows.index[prepared.table.index.get_indexer(predicted.index)])

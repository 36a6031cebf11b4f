"""`Model`, the handle on a trained model: scoring with it, testing it, approving it and serving it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from heartline.common.errors import InputError
from heartline.common.files import whole_file
from heartline.common.findings import alarms_among
from heartline.pipeline.api import registry
from heartline.pipeline.api.arguments import (
    Data,
    Day,
    Ids,
    Location,
    StudyKeys,
    as_day,
    as_keys,
    as_trained,
    load_study,
    local_folder,
    study_of,
)
from heartline.pipeline.api.display import facts_table
from heartline.pipeline.api.evaluations import Evaluation
from heartline.pipeline.api.explanations import Explanation, explain_patient
from heartline.pipeline.api.feature_rows import build_rows, link_of
from heartline.pipeline.api.histories import open_history
from heartline.pipeline.api.lists import Destination, Scores
from heartline.pipeline.api.progress import print_findings, print_notes, showing_progress
from heartline.pipeline.api.recalibration import Recalibration, check_model_out, recalibrate_on
from heartline.pipeline.runs.comparing import flattened
from heartline.pipeline.runs.models import (
    APPROVED,
    ModelName,
    last_decision,
    model_file,
    names_a_version,
    refuse_rejected,
)
from heartline.pipeline.runs.records import ModelVersion
from heartline.pipeline.runs.results import check_evaluation_out
from heartline.processing.sources import source_files
from heartline.processing.study import Study, migrated
from heartline.training.model import RiskModel, needed_inputs
from heartline.training.model import load_model as read_model
from heartline.training.scoring.files import make_list

if TYPE_CHECKING:
    from heartline.pipeline.aws.endpoint import Endpoint


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model, from `load_model` or `fit`.

    The `study` argument of its methods says only how to read other records, as `--study` does for the commands.

    Attributes:
        risk_model: The fitted estimator, for Heartline's own use. Its interface may change between releases.
        recalibration: For a model that `recalibrate` has just made: the `counts` of rows and patients,
            `mean_risk_before`, `mean_risk`, `findings` and `notes`. Otherwise None.

    >>> model = heartline.load_model(1)
    >>> model.name, model.version, model.status
    ('heart-failure-5y', 1, 'pending')
    """

    risk_model: RiskModel
    _entry: ModelVersion | None = None  # None for a model that the registry does not know
    _file: Path | None = None  # None for a model that was made in memory
    _aws: bool = False
    _stack: str | None = None
    recalibration: Recalibration | None = None

    def __repr__(self) -> str:
        version = f" {self.version}, {self.status}" if self.version else ""
        return f"<Model{version}: {self.study.outcome.name} within {self.study.horizon}>"

    @property
    def version(self) -> int | None:
        """Its number in the registry. None for a model that is not registered."""
        return self._entry.version if self._entry else None

    @property
    def name(self) -> str:
        """The name of the question that it answers, as in `approved:NAME`."""
        return self.study.question_name

    @property
    def status(self) -> str | None:
        """Its status in the registry when it was opened: "pending", "approved" or "rejected". None if unregistered."""
        return self._entry.status if self._entry else None

    @property
    def study(self) -> Study:
        """The study that it was trained with."""
        return migrated(self.risk_model.study)

    @property
    def threshold(self) -> float:
        """The risk from which a patient is flagged."""
        return self.risk_model.threshold

    @property
    def digest(self) -> str:
        """A hash of its content, which every file of scores carries as `model_digest`."""
        return self.risk_model.digest

    @property
    def inputs(self) -> list[str]:
        """The names of its inputs: those that the study lists, then those from codes."""
        return [*self.risk_model.inputs, *self.risk_model.code_inputs]

    def score(
        self,
        data: Data,
        *,
        as_of: Day = None,
        study: StudyKeys = None,
        data_end: Day = None,
        accept: Ids = (),
        out: Location | None = None,
        table: str | None = None,
        previous: Location | None = None,
        quiet: bool = False,
    ) -> Scores:
        """Each eligible patient's risk, flag and reasons. Look at the result's `alarms` before you act on it.

        Args:
            data: The records: a folder, an address, or a dict of DataFrames by table name.
            as_of: The scoring date. By default it is the records' last real day, and nobody is scored who is known
                to have died or to have the outcome.
            study: How to read these records, and the model's Python steps if it has any.
            data_end: The last day that the records cover. By default it is found from them.
            accept: The ids of alarms that you have looked into. Each becomes a caution.
            out: A .csv or .parquet file for the scores, with their companions beside it. Or a database's URL.
            table: The database's table, in which this list replaces the question's list of the same day. After an
                alarm, the table is left as it was.
            previous: An earlier list's file, for `newly_flagged`. By default it is the table's latest earlier list.
            quiet: Print no progress, alarms or notes.

        >>> scores = heartline.load_model(1).score(records, quiet=True)
        >>> len(scores) + len(scores.unscored) == len(records["patients"]), scores.alarms
        (True, [])
        """
        self._refuse_rejected()
        applied = study_of(self.risk_model, study, data_end, accept)
        destination = Destination(out, table, previous, applied)
        with showing_progress(quiet), local_folder(data, applied) as records:
            files = make_list(self.risk_model, self.version, records, applied, as_day(as_of))
            scores = destination.issue(files, source_files(records, applied))
        unscored = f"{len(scores.unscored):,} patients were not scored: see `.unscored`."
        print_notes([*self.study_notes(study), unscored], quiet)
        print_findings(scores.findings, quiet)
        return scores

    def explain(
        self,
        data: Data,
        patient_id: str | int,
        *,
        as_of: Day = None,
        study: StudyKeys = None,
        data_end: Day = None,
        accept: Ids = (),
        table_row: int | None = None,
    ) -> Explanation:
        """One patient's risk, as `score` gives it, with every reason and its size.

        Args:
            data: Records that hold the patient's.
            patient_id: The patient. If they get no risk, an InputError says why.
            as_of: The scoring date. By default it is the records' last real day.
            study: How to read these records, and the model's Python steps if it has any.
            data_end: The last day that the records cover. By default it is found from them.
            accept: The ids of alarms that you have looked into.
            table_row: Which of the patient's rows in a table, by its `table_row` in the scores. By default it is their
                latest, and without dates it is needed if they have several.

        >>> model = heartline.load_model(1)
        >>> highest = model.score(records, quiet=True).iloc[0]
        >>> explanation = model.explain(records, highest.patient_id)
        >>> bool(explanation.risk == highest.risk)
        True
        """
        self._refuse_rejected()
        applied = study_of(self.risk_model, study, data_end, accept)
        return explain_patient(self.risk_model, data, applied, str(patient_id), as_day(as_of), table_row)

    def features(self, data: Data, *, study: StudyKeys = None, data_end: Day = None) -> pd.DataFrame:
        """The feature table of other records, with a column for each of this model's inputs.

        Args:
            data: The records.
            study: How to read them, and the model's Python steps if it has any.
            data_end: The last day that they cover. By default it is found from them.

        >>> model = heartline.load_model(1)
        >>> set(model.inputs) <= set(model.features(other_records))
        True
        """
        model = self.risk_model
        table = build_rows(data, study_of(self.risk_model, study, data_end), **as_trained(model))
        link = link_of(table)
        return model.table(link.rows(table)) if link else table

    def predict(self, rows: pd.DataFrame) -> pd.Series:
        """The risk for each row of a feature table.

        Args:
            rows: From `features`, or from `heartline.features` on the training records. An input that the model does
                not use may be absent.

        >>> model = heartline.load_model(1)
        >>> bool(model.predict(heartline.features(records, study=model.study, quiet=True)).between(0, 1).all())
        True
        """
        self._refuse_rejected()
        model = self.risk_model
        if not isinstance(rows, pd.DataFrame):
            raise InputError(f"`predict` takes a DataFrame of rows, not a {type(rows).__name__}.")
        unused = dict.fromkeys({*model.inputs} - {*needed_inputs(model)} - {*rows}, float("nan"))
        rows = rows.assign(**unused) if unused else rows
        if set(model.code_inputs) <= set(rows):
            return pd.Series(model.risk(rows), rows.index, name="risk")
        # Without its column, a code would pass for one that the patient never had, and the risk would be wrong.
        link = link_of(rows)
        if not (link and link.has_inputs_of(model)):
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
        quiet: bool = False,
    ) -> Evaluation:
        """Test the model on other records, with the full report.

        Args:
            data: The records, with outcomes.
            study: How to read them, and the model's Python steps if it has any.
            data_end: The last day that they cover. By default it is found from them.
            first: Use only index dates from this day on.
            last: Use only index dates up to this day.
            out: A folder for the report and its files.
            quiet: Print no progress or notes.

        >>> heartline.load_model(1).evaluate(other_records).metrics["auc"] > 0.6
        True
        """
        from heartline.pipeline.api.validation import validate_on  # Matplotlib is slow to import

        if out:
            check_evaluation_out(out)
        applied = study_of(self.risk_model, study, data_end)
        print_notes(self.study_notes(study), quiet)
        with showing_progress(quiet):
            evaluation = validate_on(self.risk_model, data, applied, as_day(first), as_day(last), out)
        print_findings(alarms_among(evaluation.findings), quiet)
        return evaluation

    def recalibrate(
        self,
        data: Data,
        *,
        study: StudyKeys = None,
        data_end: Day = None,
        accept: Ids = (),
        out: Location | None = None,
        quiet: bool = False,
    ) -> "Model":
        """A new model whose risks are right on average for other records. Records that raise an alarm are refused.

        Args:
            data: The records, with outcomes.
            study: How to read them, and the model's Python steps if it has any.
            data_end: The last day that they cover. Set it to before a feed broke to use the sound part.
            accept: The ids of alarms that you have looked into. Each becomes a caution.
            out: A .tar.gz file for the new model.
            quiet: Print no progress or notes.

        >>> heartline.load_model(1).recalibrate(other_records, quiet=True).save("other.tar.gz")
        """
        own_files = [self._file, self._file / "model.tar.gz"] if self._file else []
        if out:
            check_model_out(out, own_files)
        applied = study_of(self.risk_model, study, data_end, accept)
        fitted, change = recalibrate_on(self.risk_model, data, applied, quiet)
        if out:
            with whole_file(Path(out), "recalibrate", own_files) as draft:
                fitted.pack(draft)
        print_notes(self.study_notes(study), quiet)
        print_findings(change.findings, quiet)
        return Model(fitted, recalibration=change)

    def study_notes(self, study: StudyKeys) -> list[str]:
        """A note that names the keys of `study` which cannot change a trained model, if it has any.

        Args:
            study: A TOML file, or a dict of its keys.

        >>> heartline.load_model(1).study_notes({"horizon_years": 10})
        ['These keys of the study do not apply to a trained model: horizon_years.']
        """
        given = flattened(load_study(study).model_dump(mode="json"))
        default = flattened(load_study().model_dump(mode="json"))
        used = flattened(study_of(self.risk_model, study).model_dump(mode="json"))
        changed = [key for key, value in given.items() if value not in (default.get(key), used.get(key))]
        unused = {
            ".".join(key.split(".")[:2])
            for key in changed
            if not key.endswith(("local_codes", "steps", "data_end", "accept"))
        }
        if not unused:
            return []
        name = study if isinstance(as_keys(study), Path) else "the study"
        return [f"These keys of {name} do not apply to a trained model: {', '.join(sorted(unused))}."]

    def save(self, file: Location) -> None:
        """Write the model as a .tar.gz, which `load_model` and the commands open.

        Args:
            file: Where to write it.

        >>> heartline.load_model(1).save("copy.tar.gz")
        """
        with whole_file(Path(file), "recalibrate") as draft:
            self.risk_model.pack(draft)

    def approve(self, note: str | None = None, *, anyway: bool = False, quiet: bool = False) -> "Model":
        """Mark this version as approved, and give it as it then stands.

        Args:
            note: The reason, which the registry keeps.
            anyway: Approve it even if the version that it replaces is clearly better, or of unrelated data.
                Without this, such a version raises HeartlineError.
            quiet: Do not print its paired difference from that version.

        >>> heartline.load_model(1).approve("Reviewed").status
        'approved'
        """
        return self._with_decision(
            registry.approve(self._require_version(), note, anyway, self._aws, self._stack), quiet
        )

    def reject(self, note: str | None = None, *, quiet: bool = False) -> "Model":
        """Mark this version as rejected, so that it scores nobody. An endpoint that serves it is removed.

        Args:
            note: The reason, which the registry keeps.
            quiet: Print no notes.

        >>> heartline.load_model(1).reject("Too few sites").status
        'rejected'
        """
        return self._with_decision(registry.reject(self._require_version(), note, self._aws, self._stack), quiet)

    def deploy(
        self, *, instance: str | None = None, image: str | None = None, wait: bool = True, **size: int
    ) -> "Endpoint":
        """Serve this version on AWS, and give its endpoint.

        Args:
            instance: An instance type, such as "ml.m5.large". Without one, the endpoint is serverless.
            image: The image's URI. By default it is the one that trained the model.
            wait: Return only when the endpoint is in service.
            **size: `memory_mb` and `max_concurrency` for a serverless endpoint, or else `instances`.

        >>> model = heartline.load_model(1, aws=True).approve("Reviewed")
        >>> model.deploy(memory_mb=4096)
        Endpoint(name='heartline--heart-failure-5y', version=1, status='in service')
        """
        if not (self._aws and self.version):
            raise InputError("Only a version in the registry on AWS can be deployed. Open it with aws=True.")
        return registry.deploy(self.version, instance=instance, image=image, wait=wait, stack=self._stack, **size)

    def serve(self, port: int = 8080, *, keep_answers: Location | None = None) -> None:
        """Answer requests for risks, as an endpoint would, until interrupted or the model is rejected.

        Args:
            port: On 127.0.0.1. `/invocations` takes a patient's records, as tables or as a FHIR bundle, or whole rows.
            keep_answers: A folder in which to keep each risk that is issued, for `evaluate`. They are patient data.

        >>> heartline.load_model(1).serve(port=8642)
        Serving on http://127.0.0.1:8642/invocations. Ctrl-C stops it.
        """
        from heartline.pipeline.api.serving import serve_here  # Flask is slow to import

        serve_here(self.risk_model, self.version, port, keep_answers, self._refuse_rejected, is_on_aws=self._aws)

    def _refuse_rejected(self) -> None:
        """A notebook or a server may hold a model for days, in which someone else may reject it."""
        refuse_rejected(open_history(self._aws, self._stack), self.risk_model, self.version)

    def _require_version(self) -> int:
        if not self.version:
            raise InputError("This model is not in the registry. A run registers one when it passes the gate.")
        return self.version

    def _with_decision(self, decision: registry.Decision, quiet: bool) -> "Model":
        print_notes(decision.notes, quiet)
        return replace(self, _entry=decision.entry)

    def _repr_html_(self) -> str:
        model, entry, counts = self.risk_model, self._entry, self.risk_model.record.trained_on
        return facts_table(
            {
                "Name": self.name,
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
    """Open a trained model.

    Args:
        name: Its file, its s3:// address or its version. "approved:NAME" is that question's approved version, and
            plain "approved" serves while only one question has one.
        aws: Use the registry on AWS, and not this machine's.
        stack: The stack that has that registry.

    >>> heartline.load_model(1).study.horizon
    '5 years'
    """
    history = open_history(aws, stack)
    with model_file(history, name, aws) as (path, entry):
        model = read_model(path)
    if not names_a_version(name):
        entry = last_decision(history, model, history.models()) or entry
    return Model(model, entry, path, aws, stack)

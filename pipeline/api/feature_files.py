"""Building the feature table without the pipeline, and writing it to a folder, an s3:// prefix or a feature group."""

from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.files import check_replaceable, whole_files
from heartline.common.findings import Finding, findings_in, found
from heartline.common.scratch import scratch_folder
from heartline.pipeline.api.arguments import (
    Data,
    Engine,
    Location,
    SampleMethod,
    StudyKeys,
    as_sample,
    as_trained,
    load_study,
    located,
    study_of,
)
from heartline.pipeline.api.options import check_options
from heartline.pipeline.api.progress import showing_progress
from heartline.pipeline.storage.addresses import refuse_password_in_out
from heartline.pipeline.storage.locations import is_database, is_s3, local_data, whole_objects
from heartline.processing.output.parts import replace_with_csv
from heartline.processing.sources import source_files
from heartline.processing.step import check_trainable, process
from heartline.processing.study import Study

if TYPE_CHECKING:
    from heartline.pipeline.api.models import Model

FORMATS = ("parquet", "csv", "meds")


def write_features(
    data: Data,
    out: Location | None = None,
    *,
    study: StudyKeys | Study = None,
    model: "Model | None" = None,
    format: Literal["parquet", "csv", "meds"] = "parquet",
    sample: int | None = None,
    sample_by: SampleMethod = "random",
    engine: Engine = None,
    feature_group: str | None = None,
    stack: str | None = None,
) -> dict[str, Any]:
    """Write the tables to a folder, an s3:// prefix or a feature group. Gives the content of quality.json.

    With a feature group, that also has `feature_group_rows`: how many were put there. With a `model`, the
    rows have a column for each of its inputs, as its server takes them, and `study` says only how to read the records.

    Args:
        data: A folder of records, an s3:// prefix, a database's URL or a dict of DataFrames by table name. With
            `[table]`, one file or DataFrame. None is the bundled sample.
        out: A folder or an s3:// prefix.
        study: A TOML file, or a dict of its keys. None is the default study.
        model: Write the inputs of this model.
        format: "parquet" or "csv" for the tables, or "meds" for a MEDS dataset.
        sample: Take only so many patients.
        sample_by: How to choose them: "random", "first" or "stratified".
        engine: "duckdb" or "spark". By default Spark is used only for a PySpark step.
        feature_group: The group of SageMaker's Feature Store to put the rows in.
        stack: The CloudFormation stack on AWS. By default it is "heartline".

    >>> heartline.write_features(records, "dataset", format="meds")["source"]
    'synthea'
    """
    settings = study_of(model.risk_model, study) if model and not isinstance(study, Study) else load_study(study)
    chosen = as_sample(sample, sample_by)
    if format not in FORMATS:
        raise InputError(f"There is no format {format}. Choose one of: {', '.join(FORMATS)}.")
    as_meds = format == "meds"
    lacks_dates = settings.table and not settings.table.date
    check_options(
        {
            "Say where the results go: --out DIR, or --feature-group NAME.": out is None and not feature_group,
            "A feature group needs a date for each row. Give `date` under [table].": feature_group and lacks_dates,
            "--model gives a feature table, not MEDS. Leave out --format meds.": model and as_meds,
            "--stack needs --feature-group.": stack and not feature_group,
            "A feature group takes the feature table, not MEDS. Leave out --format meds.": feature_group and as_meds,
        }
    )
    refuse_password_in_out(out)
    if feature_group:
        from heartline.pipeline.aws import feature_store  # boto3 is slow to import

        feature_store.check_group_name(feature_group)

    with ExitStack() as opened:
        opened.enter_context(showing_progress())
        location = opened.enter_context(located(data))
        # Spark reads a folder or a URI itself.
        in_place = engine == "spark" and not is_database(location)
        records = location if in_place else opened.enter_context(local_data(location, settings))
        draft = opened.enter_context(_draft_for(out, location, records, settings))
        options = as_trained(model.risk_model) if model else {"as_meds": as_meds}
        quality = process(records, draft, settings, sample=chosen, engine=engine, for_training=False, **options)
        if model:
            from heartline.training.scoring.whole_rows import widen_features  # pandas is slow to import

            widen_features(draft, model.risk_model)
        if feature_group:
            quality["feature_group_rows"] = feature_store.ingest(draft / "features.parquet", feature_group, stack=stack)
        if format == "csv":
            for file in sorted(draft.glob("*.parquet")):
                replace_with_csv(file)
    return quality


def _draft_for(out: Location | None, data: str, records: Path | str, study: Study) -> AbstractContextManager[Path]:
    if out is None:
        return scratch_folder()
    if is_s3(str(out)):
        return whole_objects(str(out), "features", data, study)
    inputs = [] if "://" in str(records) else source_files(Path(records), study)
    if study.index.path:
        inputs.append(study.index.path)
    check_replaceable(Path(out), ["quality.json"], "features", inputs)
    return whole_files(Path(out), "features", inputs)


def build_findings(quality: dict[str, Any], study: Study) -> list[Finding]:
    """The build's findings, and why a run could not train on this table, if it could not."""
    try:
        check_trainable(quality, study)
    except InputError as error:
        return [*findings_in(quality), found(rules.CANNOT_TRAIN, reason=str(error))]
    return findings_in(quality)
